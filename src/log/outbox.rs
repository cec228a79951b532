//! Invalidations that Redis has yet to acknowledge.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicBool, Ordering},
};

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use crate::{
    RedisError,
    error::{Error, Result},
    key::Id,
    redis::RedisResult,
};

/// Past this, about a million keys, the whole cache is cleared instead.
const MAX_BYTES: usize = 64 << 20;
const KEY_OVERHEAD: usize = 56;

#[derive(Default)]
pub(crate) struct Outbox {
    state: Mutex<State>,
    /// Spares reads the lock while nothing is owed.
    owing: AtomicBool,
    posted: Notify,
}

#[derive(Default)]
struct State {
    /// Each post gets the next ticket.
    ticket: u64,
    /// By the ticket of the key's latest invalidation.
    owed: HashMap<Id, u64, foldhash::fast::RandomState>,
    owed_bytes: usize,
    owed_clear: Option<u64>,
    /// Keys that have not been tried yet.
    new: Vec<Id>,
    receipts: Vec<Receipt>,
    closed: bool,
}

/// For a caller that waits for `keys`, a range of a parcel's keys.
struct Receipt {
    keys: std::ops::Range<usize>,
    sender: oneshot::Sender<RedisResult<()>>,
}

/// What one round of delivery takes on.
pub(crate) struct Parcel {
    pub clear: bool,
    pub ids: Vec<Id>,
    ticket: u64,
    receipts: Vec<Receipt>,
}

impl Outbox {
    /// Queues `ids`, or a clear of everything. Says whether it is a clear, which an overflow makes
    /// it too. The future gives the outcome of the first try, and may be dropped.
    pub fn post(&self, ids: Option<Vec<Id>>) -> (bool, impl Future<Output = Result<()>> + use<>) {
        let (sender, receipt) = oneshot::channel();
        let mut state = self.state.lock();
        let mut clears = ids.is_none();
        if !state.closed {
            state.ticket += 1;
            let first = state.new.len();
            for id in ids.into_iter().flatten() {
                state.owe(id.clone());
                state.new.push(id);
            }
            clears |= state.owed_bytes + state.new.len() * size_of::<Id>() > MAX_BYTES;
            let keys = first..state.new.len();
            state.receipts.push(Receipt { keys, sender });
            if clears {
                state.owe_clear();
            }
            self.owing.store(state.is_owing(), Ordering::SeqCst);
            self.posted.notify_one();
        }
        (clears, async { Ok(receipt.await.map_err(|_| Error::Closed)??) })
    }

    /// Returns once everything posted so far has been tried.
    pub async fn settle(&self) {
        let _ = self.post(Some(Vec::new())).1.await;
    }

    /// Tries everything that is owed, and fails if any of it can't be delivered.
    pub async fn flush(&self) -> Result<()> {
        self.settle().await;
        if !self.owing.load(Ordering::SeqCst) {
            return Ok(());
        }
        let owed = self.state.lock().owed.keys().cloned().collect();
        self.post(Some(owed)).1.await
    }

    /// Whether Redis may still hold what this process has invalidated.
    pub fn owes(&self, id: &[u8]) -> bool {
        self.owing.load(Ordering::SeqCst) && {
            let state = self.state.lock();
            state.owed_clear.is_some() || state.owed.contains_key(id)
        }
    }

    pub fn len(&self) -> usize {
        let state = self.state.lock();
        state.owed.len() + usize::from(state.owed_clear.is_some())
    }

    pub async fn posted(&self) {
        self.posted.notified().await;
    }

    /// Takes what is new and, with `retry`, what has failed before.
    pub fn collect(&self, retry: bool) -> Parcel {
        let mut state = self.state.lock();
        let (mut ids, receipts) = (std::mem::take(&mut state.new), std::mem::take(&mut state.receipts));
        if retry {
            let fresh: std::collections::HashSet<_> = ids.iter().cloned().collect();
            ids.extend(state.owed.keys().filter(|id| !fresh.contains(*id)).cloned());
        }
        let clear = state.owed_clear.is_some() && (retry || !receipts.is_empty());
        Parcel { clear, ids, ticket: state.ticket, receipts }
    }

    /// Takes back a parcel with the outcome of its clear, and of each of its keys.
    pub fn account(&self, parcel: Parcel, clear: RedisResult<()>, failures: &[Option<RedisError>]) {
        let mut state = self.state.lock();
        if parcel.clear && clear.is_ok() {
            state.owed_clear.take_if(|ticket| *ticket <= parcel.ticket);
        }
        for (id, _) in parcel.ids.iter().zip(failures).filter(|(_, failure)| failure.is_none()) {
            if state.owed.get(id).is_some_and(|ticket| *ticket <= parcel.ticket) {
                state.owed.remove(id);
                state.owed_bytes -= id.len() + KEY_OVERHEAD;
            }
        }
        if state.owed.is_empty() {
            state.owed.shrink_to(1024);
        }
        self.owing.store(state.is_owing(), Ordering::SeqCst);
        drop(state);
        for Receipt { keys, sender } in parcel.receipts {
            let failure = failures[keys].iter().flatten().next().cloned();
            let _ = sender.send(clear.clone().and(failure.map_or(Ok(()), Err)));
        }
    }

    /// Takes on keys whose repeated delivery failed.
    pub fn owe_again(&self, ids: impl IntoIterator<Item = Id>) {
        let mut state = self.state.lock();
        ids.into_iter().for_each(|id| state.owe(id));
        self.owing.store(state.is_owing(), Ordering::SeqCst);
    }

    /// Refuses later posts, unless something is owed.
    pub fn close_if_empty(&self) -> bool {
        let mut state = self.state.lock();
        state.closed |= !state.is_owing() && state.receipts.is_empty();
        state.closed
    }
}

impl State {
    fn owe(&mut self, id: Id) {
        let bytes = id.len() + KEY_OVERHEAD;
        if self.owed.insert(id, self.ticket).is_none() {
            self.owed_bytes += bytes;
        }
    }

    /// A clear covers every key, so their callers now wait for it alone.
    fn owe_clear(&mut self) {
        (self.owed, self.owed_bytes, self.new) = Default::default();
        self.owed_clear = Some(self.ticket);
        self.receipts.iter_mut().for_each(|receipt| receipt.keys = 0..0);
    }

    fn is_owing(&self) -> bool {
        self.owed_clear.is_some() || !self.owed.is_empty()
    }
}
