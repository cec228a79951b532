//! The budget: how fast, and how many at a time, loads may reach the database.

mod builder;
mod demand;
mod fleet;
mod local;
mod news;
mod overload;
mod permit;
mod queue;
mod rate;

use std::{fmt, sync::Arc, time::Duration};

pub use builder::BudgetBuilder;
pub(crate) use demand::{Demand, Priority};
pub(crate) use fleet::Membership;
pub(crate) use local::Limiter;
use parking_lot::{Mutex, MutexGuard};
pub(crate) use permit::Permit;
use queue::{Queue, Slot};
use rate::Rate;
use tokio::{
    sync::{Notify, oneshot},
    time::Instant,
};

use crate::{
    Redis,
    alarm::Alarm,
    error::{Error, Result},
};

/// One rate and one cap, for all the caches in front of one database.
///
/// Processes share the rate by its name, through the Redis of the first cache built on it.
///
/// ```
/// # use cofferdam::{Budget, Cache};
/// # #[tokio::main] async fn main() -> Result<(), cofferdam::Error> {
/// let postgres = Budget::builder("postgres").rate_limit(500).max_concurrent_loads(20).build()?;
/// let users: Cache<u64, String> = Cache::builder("users").budget(&postgres).build().await?;
/// let orders: Cache<u64, String> = Cache::builder("orders").budget(&postgres).build().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Budget(Arc<Shared>);

struct Shared {
    name: String,
    queue: Mutex<Queue>,
    rate: Option<Rate>,
    /// A waiter arrived that must not sit out a pause meant for spare work.
    pressed: Notify,
    refusing: Alarm,
}

/// How a budget is doing in this process.
pub(crate) struct Usage {
    pub running: usize,
    pub waiting: usize,
    pub overloaded: bool,
    pub fleet_size: Option<u32>,
}

impl Budget {
    /// Starts the settings of the budget called `name`.
    pub fn builder(name: impl Into<String>) -> BudgetBuilder {
        BudgetBuilder::new(name.into(), "budget")
    }

    /// Makes the rate fleet-wide, for as long as the result is kept.
    pub(crate) async fn join(&self, redis: &Redis) -> Option<Arc<Membership>> {
        Some(self.0.rate.as_ref()?.join(redis).await)
    }

    /// Waits for leave to make one loader call. It may be dropped at any point.
    pub(crate) async fn acquire(&self, demand: &Demand) -> Result<Arc<Permit>> {
        let parent = demand.parent();
        let own = async { Ok((self.0.wait(demand.priority, demand.deadline).await?, None)) };
        let (slot, loan) = match parent.as_ref().and_then(|parent| parent.lender(&self.0)) {
            None => own.await?,
            // Every place could be held by a loader that waits for this one, so it may borrow one.
            Some(lender) => {
                let lent = async {
                    let loan = lender.lock_owned().await;
                    Ok((self.0.wait(Priority::Lent, demand.deadline).await?, Some(loan)))
                };
                tokio::select! {
                    biased;
                    lent = lent => lent,
                    Result::<_>::Ok(own) = own => Result::<_>::Ok(own),
                }?
            }
        };
        Ok(Arc::new(Permit { slot, parent, lending: Arc::default(), _loan: loan }))
    }

    /// The error for a caller that has run out of time while its load was waiting here.
    pub(crate) fn refuse(&self) -> Error {
        self.0.refusal(Priority::Ordinary)
    }

    /// The rate that this process keeps to when it is on its own.
    pub(crate) fn share(&self) -> Option<f64> {
        self.0.rate.as_ref().map(|rate| f64::from(rate.per_second) / f64::from(rate.fleet_size()))
    }

    pub(crate) fn usage(&self) -> Usage {
        let fleet_size = self.0.rate.as_ref().map(Rate::fleet_size);
        let queue = self.0.queue.lock();
        let (waiting, overloaded) =
            (queue.count_from(Priority::Patient), queue.overload.is_on(Instant::now()));
        Usage { running: queue.running, waiting, overloaded, fleet_size }
    }
}

impl Shared {
    async fn wait(self: &Arc<Self>, priority: Priority, deadline: Option<Instant>) -> Result<Slot> {
        struct Place<'a>(&'a Shared, Priority, u64);
        impl Drop for Place<'_> {
            fn drop(&mut self) {
                self.0.queue.lock().leave(self.1, self.2);
            }
        }
        if self.rate.is_none()
            && let Some(slot) = self.queue.lock().walk_in(priority, self)
        {
            return Ok(slot);
        }
        let (waiter, mut granted) = oneshot::channel();
        let _place = {
            let mut queue = self.queue.lock();
            let backlog = self.time_for(queue.count_from(priority));
            if deadline.is_some_and(|deadline| Instant::now() + backlog > deadline) {
                drop(queue);
                return Err(self.refusal(priority));
            }
            let number = queue.enter(priority, waiter);
            self.dispatch(queue);
            Place(self, priority, number)
        };
        if priority >= Priority::Ordinary {
            self.pressed.notify_waiters();
        }
        let slot = match deadline {
            Some(deadline) => tokio::time::timeout_at(deadline, &mut granted).await.ok().and_then(Result::ok),
            None => (&mut granted).await.ok(),
        };
        slot.ok_or_else(|| self.refusal(priority))
    }

    /// Starts whoever can start.
    fn dispatch(self: &Arc<Self>, mut queue: MutexGuard<Queue>) {
        if self.rate.is_none() {
            self.grant(queue, usize::MAX);
        } else if !queue.dispatching
            && queue.ready().0 > 0
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            queue.dispatching = true;
            drop(queue);
            runtime.spawn(self.clone().fetch_tokens());
        }
    }

    /// Tokens are fetched only for loads that can start, so that none is saved up into a burst.
    async fn fetch_tokens(self: Arc<Self>) {
        let Some(rate) = &self.rate else { return };
        loop {
            let pressed = self.pressed.notified();
            let (wanted, spare) = {
                let mut queue = self.queue.lock();
                let ready = queue.ready();
                queue.dispatching = ready.0 > 0;
                ready
            };
            if wanted == 0 {
                return;
            }
            let (taken, wait) = rate.take(wanted, spare).await;
            if taken == 0 && spare {
                let _ = tokio::time::timeout(wait, pressed).await;
            } else if !wait.is_zero() {
                tokio::time::sleep(wait).await;
            }
            self.grant(self.queue.lock(), taken);
        }
    }

    fn grant(self: &Arc<Self>, mut queue: MutexGuard<Queue>, tokens: usize) {
        let grants: Vec<_> = std::iter::from_fn(|| queue.next(self)).take(tokens).collect();
        drop(queue);
        for (waiter, slot) in grants {
            let _ = waiter.send(slot);
        }
    }

    /// The least time that this many calls take.
    fn time_for(&self, calls: usize) -> Duration {
        let rate = self.rate.as_ref().map(|rate| f64::from(rate.per_second));
        rate.map_or(Duration::ZERO, |rate| Duration::from_secs_f64((calls as f64 / rate - 0.1).max(0.0)))
    }

    fn refusal(self: &Arc<Self>, priority: Priority) -> Error {
        self.note_refusal(priority);
        let waiting = self.queue.lock().count_from(Priority::Spare);
        Error::Overloaded { retry_after: self.time_for(waiting).max(Duration::from_secs(1)) }
    }
}

impl fmt::Debug for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rate = self.0.rate.as_ref().map(|rate| rate.per_second);
        f.debug_struct("Budget").field("rate_limit", &rate).finish_non_exhaustive()
    }
}
