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
    /// Spares reads the lock while nothing is pending.
    has_pending: AtomicBool,
    enqueued: Notify,
}

#[derive(Default)]
struct State {
    /// Each call of `enqueue` gets the next ticket.
    ticket: u64,
    /// Each key, with the ticket of its latest invalidation.
    pending: HashMap<Id, u64, foldhash::fast::RandomState>,
    pending_bytes: usize,
    pending_clear: Option<u64>,
    /// Keys that have not been tried yet.
    new: Vec<Id>,
    receipts: Vec<Receipt>,
    closed: bool,
}

/// For a caller that waits for `keys`, a range of a batch's keys.
struct Receipt {
    keys: std::ops::Range<usize>,
    sender: oneshot::Sender<RedisResult<()>>,
}

/// What one round of delivery takes on.
pub(crate) struct Batch {
    pub clear: bool,
    pub ids: Vec<Id>,
    ticket: u64,
    receipts: Vec<Receipt>,
}

impl Outbox {
    /// Queues `ids`, or a clear of everything. Says whether it is a clear, which an overflow makes
    /// it too. The future gives the outcome of the first try, and may be dropped.
    pub fn enqueue(&self, ids: Option<Vec<Id>>) -> (bool, impl Future<Output = Result<()>> + use<>) {
        let (sender, receipt) = oneshot::channel();
        let mut state = self.state.lock();
        let mut clears = ids.is_none();
        if !state.closed {
            state.ticket += 1;
            let first = state.new.len();
            for id in ids.into_iter().flatten() {
                state.add(id.clone());
                state.new.push(id);
            }
            clears |= state.pending_bytes + state.new.len() * size_of::<Id>() > MAX_BYTES;
            let keys = first..state.new.len();
            state.receipts.push(Receipt { keys, sender });
            if clears {
                state.add_clear();
            }
            self.has_pending.store(state.has_pending(), Ordering::SeqCst);
            self.enqueued.notify_one();
        }
        (clears, async { Ok(receipt.await.map_err(|_| Error::Closed)??) })
    }

    /// Returns once everything enqueued so far has been tried.
    pub async fn settle(&self) {
        let _ = self.enqueue(Some(Vec::new())).1.await;
    }

    /// Tries everything that is pending, and fails if any of it can't be delivered.
    pub async fn flush(&self) -> Result<()> {
        self.settle().await;
        if !self.has_pending.load(Ordering::SeqCst) {
            return Ok(());
        }
        let pending = self.state.lock().pending.keys().cloned().collect();
        self.enqueue(Some(pending)).1.await
    }

    /// Whether Redis may still hold what this process has invalidated.
    pub fn is_pending(&self, id: &[u8]) -> bool {
        self.has_pending.load(Ordering::SeqCst) && {
            let state = self.state.lock();
            state.pending_clear.is_some() || state.pending.contains_key(id)
        }
    }

    pub fn len(&self) -> usize {
        let state = self.state.lock();
        state.pending.len() + usize::from(state.pending_clear.is_some())
    }

    pub async fn enqueued(&self) {
        self.enqueued.notified().await;
    }

    /// Takes what is new and, with `retry`, what has failed before.
    pub fn collect(&self, retry: bool) -> Batch {
        let mut state = self.state.lock();
        let (mut ids, receipts) = (
            std::mem::take(&mut state.new),
            std::mem::take(&mut state.receipts),
        );
        if retry {
            let fresh: std::collections::HashSet<_> = ids.iter().cloned().collect();
            ids.extend(state.pending.keys().filter(|id| !fresh.contains(*id)).cloned());
        }
        let clear = state.pending_clear.is_some() && (retry || !receipts.is_empty());
        Batch {
            clear,
            ids,
            ticket: state.ticket,
            receipts,
        }
    }

    /// Takes back a batch with the outcome of its clear, and of each of its keys.
    pub fn acknowledge(&self, batch: Batch, clear: RedisResult<()>, failures: &[Option<RedisError>]) {
        let mut state = self.state.lock();
        if batch.clear && clear.is_ok() {
            state.pending_clear.take_if(|ticket| *ticket <= batch.ticket);
        }
        for (id, _) in batch
            .ids
            .iter()
            .zip(failures)
            .filter(|(_, failure)| failure.is_none())
        {
            if state
                .pending
                .get(id)
                .is_some_and(|ticket| *ticket <= batch.ticket)
            {
                state.pending.remove(id);
                state.pending_bytes -= id.len() + KEY_OVERHEAD;
            }
        }
        if state.pending.is_empty() {
            state.pending.shrink_to(1024);
        }
        self.has_pending.store(state.has_pending(), Ordering::SeqCst);
        drop(state);
        for Receipt { keys, sender } in batch.receipts {
            let failure = failures[keys].iter().flatten().next().cloned();
            let _ = sender.send(clear.clone().and(failure.map_or(Ok(()), Err)));
        }
    }

    /// Takes on keys whose repeated delivery failed.
    pub fn enqueue_again(&self, ids: impl IntoIterator<Item = Id>) {
        let mut state = self.state.lock();
        ids.into_iter().for_each(|id| state.add(id));
        self.has_pending.store(state.has_pending(), Ordering::SeqCst);
    }

    /// Refuses later invalidations, unless something is pending.
    pub fn close_if_empty(&self) -> bool {
        let mut state = self.state.lock();
        state.closed |= !state.has_pending() && state.receipts.is_empty();
        state.closed
    }
}

impl State {
    fn add(&mut self, id: Id) {
        let bytes = id.len() + KEY_OVERHEAD;
        if self.pending.insert(id, self.ticket).is_none() {
            self.pending_bytes += bytes;
        }
    }

    /// A clear covers every key, so their callers now wait for it alone.
    fn add_clear(&mut self) {
        (self.pending, self.pending_bytes, self.new) = Default::default();
        self.pending_clear = Some(self.ticket);
        self.receipts.iter_mut().for_each(|receipt| receipt.keys = 0..0);
    }

    fn has_pending(&self) -> bool {
        self.pending_clear.is_some() || !self.pending.is_empty()
    }
}
