//! Driving the queue: loads wait in it, and are started as slots and tokens come free.

use std::{sync::Arc, time::Duration};

use parking_lot::MutexGuard;
use tokio::{sync::oneshot, time::Instant};

use super::{
    Inner, Priority,
    queue::{Queue, Ticket},
    slot::Slot,
};
use crate::error::{Error, Result};

/// What changes under the budget's lock.
pub(super) struct State {
    pub queue: Queue<oneshot::Sender<Slot>>,
    /// A task is fetching tokens for the waiters.
    is_fetching: bool,
}

impl State {
    pub fn new(capacity: usize) -> Self {
        Self {
            queue: Queue::new(capacity, Instant::now()),
            is_fetching: false,
        }
    }
}

/// Takes a waiter out of the queue when it is dropped.
struct Waiting<'a>(&'a Inner, Ticket);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.state.lock().queue.leave(self.1);
    }
}

impl Inner {
    /// Waits for a slot and, if there is a rate, for a token.
    pub async fn admit(self: &Arc<Self>, priority: Priority, deadline: Option<Instant>) -> Result<Slot> {
        let now = Instant::now();
        if self.rate.is_none() && self.state.lock().queue.try_start(priority, now) {
            return Ok(Slot::new(self, priority));
        }
        let (waiter, mut granted) = oneshot::channel();
        let _waiting = {
            let mut state = self.state.lock();
            let backlog = self.time_for(state.queue.count_from(priority));
            if deadline.is_some_and(|deadline| now + backlog > deadline) {
                drop(state);
                return Err(self.refusal(priority));
            }
            let ticket = state.queue.enter(priority, waiter, now);
            self.dispatch(state);
            Waiting(self, ticket)
        };
        if priority >= Priority::Ordinary {
            self.caller_arrived.notify_waiters();
        }
        let slot = match deadline {
            Some(deadline) => tokio::time::timeout_at(deadline, &mut granted)
                .await
                .ok()
                .and_then(Result::ok),
            None => (&mut granted).await.ok(),
        };
        slot.ok_or_else(|| self.refusal(priority))
    }

    /// Starts the waiters that can start, or the task that fetches their tokens.
    pub fn dispatch(self: &Arc<Self>, mut state: MutexGuard<State>) {
        if self.rate.is_none() {
            self.grant(state, usize::MAX);
        } else if !state.is_fetching
            && state.queue.ready().count > 0
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            state.is_fetching = true;
            drop(state);
            runtime.spawn(self.clone().fetch_tokens());
        }
    }

    /// Tokens are fetched only for loads that can start, so that none is saved up into a burst.
    async fn fetch_tokens(self: Arc<Self>) {
        let Some(rate) = &self.rate else { return };
        loop {
            let caller_arrived = self.caller_arrived.notified();
            let ready = {
                let mut state = self.state.lock();
                let ready = state.queue.ready();
                state.is_fetching = ready.count > 0;
                ready
            };
            if ready.count == 0 {
                return;
            }
            let (taken, wait) = rate.take(ready.count, ready.is_low).await;
            if taken == 0 && ready.is_low {
                let _ = tokio::time::timeout(wait, caller_arrived).await;
            } else if !wait.is_zero() {
                tokio::time::sleep(wait).await;
            }
            self.grant(self.state.lock(), taken);
        }
    }

    fn grant(self: &Arc<Self>, mut state: MutexGuard<State>, tokens: usize) {
        let started: Vec<_> = std::iter::from_fn(|| state.queue.start_next())
            .take(tokens)
            .collect();
        // A slot that its waiter no longer wants is freed, which takes the lock.
        drop(state);
        for (waiter, priority) in started {
            let _ = waiter.send(Slot::new(self, priority));
        }
    }

    /// The least time that this many calls take at the rate, less the burst.
    fn time_for(&self, calls: usize) -> Duration {
        let rate = self.rate.as_ref().map(|rate| f64::from(rate.per_second));
        rate.map_or(Duration::ZERO, |rate| {
            Duration::from_secs_f64((calls as f64 / rate - 0.1).max(0.0))
        })
    }

    pub fn refusal(self: &Arc<Self>, priority: Priority) -> Error {
        self.note_refusal(priority);
        let waiting = self.state.lock().queue.count_from(Priority::Low);
        Error::Overloaded {
            retry_after: self.time_for(waiting).max(Duration::from_secs(1)),
        }
    }
}
