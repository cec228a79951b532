//! The budget: how fast, and how many at a time, loads may reach the database.

mod admission;
mod builder;
mod demand;
mod events;
mod fleet;
mod local;
mod overload;
mod permit;
mod queue;
mod rate;
mod slot;

use std::{fmt, sync::Arc};

pub use builder::BudgetBuilder;
pub(crate) use demand::{Demand, Priority};
pub(crate) use fleet::Membership;
pub(crate) use local::Limiter;
use parking_lot::Mutex;
pub(crate) use permit::Permit;
use rate::Rate;
use tokio::{sync::Notify, time::Instant};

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
pub struct Budget(Arc<Inner>);

struct Inner {
    name: String,
    state: Mutex<admission::State>,
    rate: Option<Rate>,
    /// Ends a pause that was meant for work of a low priority.
    caller_arrived: Notify,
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

    /// Waits until one loader call may be made. The future may be dropped at any point.
    pub(crate) async fn acquire(&self, demand: &Demand) -> Result<Arc<Permit>> {
        let parent = demand.parent();
        let own = async { Ok((self.0.admit(demand.priority, demand.deadline).await?, None)) };
        let (slot, loan) = match parent.as_ref().and_then(|parent| parent.lender(&self.0)) {
            None => own.await?,
            // Every slot could be held by a loader that waits for this one, so it may borrow its parent's.
            Some(lender) => {
                let lent = async {
                    let loan = lender.lock_owned().await;
                    Ok((self.0.admit(Priority::Nested, demand.deadline).await?, Some(loan)))
                };
                tokio::select! {
                    biased;
                    lent = lent => lent,
                    Result::<_>::Ok(own) = own => Result::<_>::Ok(own),
                }?
            }
        };
        Ok(Arc::new(Permit {
            slot,
            parent,
            lending: Arc::default(),
            _loan: loan,
        }))
    }

    /// The error for a caller that has run out of time while its load was waiting here.
    pub(crate) fn refuse(&self) -> Error {
        self.0.refusal(Priority::Ordinary)
    }

    /// The rate that this process keeps to when it is on its own.
    pub(crate) fn share(&self) -> Option<f64> {
        self.0
            .rate
            .as_ref()
            .map(|rate| f64::from(rate.per_second) / f64::from(rate.fleet_size()))
    }

    pub(crate) fn usage(&self) -> Usage {
        let fleet_size = self.0.rate.as_ref().map(Rate::fleet_size);
        let queue = &self.0.state.lock().queue;
        let (waiting, overloaded) = (
            queue.count_from(Priority::Background),
            queue.is_overloaded(Instant::now()),
        );
        Usage {
            running: queue.running(),
            waiting,
            overloaded,
            fleet_size,
        }
    }
}

impl fmt::Debug for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rate = self.0.rate.as_ref().map(|rate| rate.per_second);
        f.debug_struct("Budget")
            .field("rate_limit", &rate)
            .finish_non_exhaustive()
    }
}
