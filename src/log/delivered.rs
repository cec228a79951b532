//! Invalidations that Redis acknowledged, and that a failover could still swallow.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

use super::Record;
use crate::entry::Position;

/// How long each is remembered.
pub(crate) const MEMORY: Duration = Duration::from_secs(30);
const MAX_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(crate) struct Delivered {
    deliveries: VecDeque<Delivery>,
    bytes: usize,
    /// When the newest of those that did not fit was delivered.
    overflowed: Option<Instant>,
}

#[derive(Clone)]
pub(crate) struct Delivery {
    at: Instant,
    /// A load stamped here or later began after the invalidation.
    pub position: Position,
    pub keys: Record,
}

/// What to deliver again.
#[derive(Default)]
pub(crate) struct Repeats {
    pub deliveries: Vec<Delivery>,
    /// Some keys are no longer known, so only a clear covers them.
    pub clear: bool,
}

impl Delivered {
    pub fn remember(&mut self, position: Position, records: Vec<Record>) {
        for keys in records {
            let delivery = Delivery {
                at: Instant::now(),
                position,
                keys,
            };
            self.bytes += delivery.bytes();
            self.deliveries.push_back(delivery);
        }
        while self.bytes > MAX_BYTES {
            self.overflowed = self.pop().map(|delivery| delivery.at);
        }
    }

    pub fn all(&mut self) -> Repeats {
        Repeats {
            deliveries: self.deliveries.iter().cloned().collect(),
            clear: self.overflowed.take().is_some(),
        }
    }

    /// Forgets those whose time is up.
    pub fn expire(&mut self) -> Repeats {
        let mut deliveries = Vec::new();
        while self
            .deliveries
            .front()
            .is_some_and(|delivery| delivery.at.elapsed() >= MEMORY)
        {
            deliveries.extend(self.pop());
        }
        Repeats {
            deliveries,
            clear: self.overflowed.take_if(|at| at.elapsed() >= MEMORY).is_some(),
        }
    }

    fn pop(&mut self) -> Option<Delivery> {
        self.deliveries
            .pop_front()
            .inspect(|delivery| self.bytes -= delivery.bytes())
    }
}

impl Delivery {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.keys.ids().map(|id| id.len() + 1).sum::<usize>()
    }
}
