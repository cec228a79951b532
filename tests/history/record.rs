//! What happened, and between which moments.

use std::{fmt, time::Duration};

use cofferdam::Source;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::faults::{NetworkFault, ServerFault};

pub type Key = u64;
/// The number of the query that read the row, so that an answer names its own load.
pub type Value = u64;

/// A key's state in the table. Each write, a delete too, makes the next version.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub version: u32,
    pub exists: bool,
}

#[derive(Clone, Debug)]
pub struct Read {
    pub instance: usize,
    pub key: Key,
    pub value: Option<Value>,
    /// The source, and whether it was marked stale. `get_many` tells neither.
    pub marks: Option<(Source, bool)>,
    /// As `health` said just before.
    pub cut_off: bool,
}

#[derive(Clone, Debug)]
pub enum What {
    Write {
        key: Key,
        row: Row,
    },
    Query {
        number: Value,
        rows: Vec<(Key, Row)>,
    },
    Read(Read),
    /// With no key, a clear. It is not `delivered` if it failed, or was cancelled.
    Invalidate {
        instance: usize,
        key: Option<Key>,
        delivered: bool,
    },
    /// A `sync` that succeeded.
    Sync {
        instance: usize,
    },
    /// `health` showed no pending invalidation.
    Drained {
        instance: usize,
    },
    Network {
        instance: usize,
        fault: NetworkFault,
    },
    Server(ServerFault),
}

#[derive(Clone)]
pub struct Event {
    pub start: Duration,
    pub end: Duration,
    pub what: What,
}

impl Event {
    pub fn concerns(&self, wanted: Key) -> bool {
        match &self.what {
            What::Write { key, .. } | What::Read(Read { key, .. }) => *key == wanted,
            What::Query { rows, .. } => rows.iter().any(|(key, _)| *key == wanted),
            What::Invalidate { key, .. } => key.is_none_or(|key| key == wanted),
            _ => true,
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:.4}..{:.4} ",
            self.start.as_secs_f64(),
            self.end.as_secs_f64()
        )?;
        match &self.what {
            What::Read(read) => write!(f, "{read:?}"),
            What::Network { instance, fault } => write!(f, "FAULT {fault:?} at instance {instance}"),
            What::Server(fault) => write!(f, "FAULT {fault:?}"),
            other => write!(f, "{other:?}"),
        }
    }
}

pub struct History {
    began: Instant,
    events: Mutex<Vec<Event>>,
}

impl History {
    pub fn new() -> Self {
        Self {
            began: Instant::now(),
            events: Mutex::default(),
        }
    }

    pub fn now(&self) -> Duration {
        self.began.elapsed()
    }

    /// Records something that has just ended.
    pub fn add(&self, start: Duration, what: What) {
        self.events.lock().push(Event {
            start,
            end: self.now(),
            what,
        });
    }

    /// In the order of their starts.
    pub fn events(&self) -> Vec<Event> {
        let mut events = self.events.lock().clone();
        events.sort_by_key(|event| event.start);
        events
    }
}
