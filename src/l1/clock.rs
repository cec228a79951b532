//! The clock of a hit in the front. Reading the precise one would take half of its time.

use std::time::Duration;

use tokio::{
    runtime::{Handle, RuntimeFlavor},
    time::Instant,
};

use crate::clock::micros;

/// Far more than the coarse clock is ever behind. Within this of a deadline, the precise one decides.
const LAG: Duration = Duration::from_millis(100);

pub(super) type Ticks = u64;

pub(super) enum Clock {
    Coarse,
    /// Counts from this moment on tokio's clock, which a test may pause and advance.
    Tokio(Instant),
}

impl Clock {
    /// Only a single-threaded runtime can be paused, and there is no point in that with Redis.
    pub fn new(has_redis: bool) -> Self {
        let may_pause = !has_redis && Handle::current().runtime_flavor() == RuntimeFlavor::CurrentThread;
        if may_pause {
            Self::Tokio(Instant::now())
        } else {
            Self::Coarse
        }
    }

    #[inline]
    pub fn now(&self) -> Ticks {
        match self {
            Self::Coarse => coarsetime::Instant::now_without_cache_update().as_ticks(),
            Self::Tokio(origin) => micros(origin.elapsed()),
        }
    }

    /// A reading that this clock reaches no later than the `deadline`.
    pub fn before(&self, deadline: Instant) -> Ticks {
        match self {
            Self::Coarse => {
                // In this order, so that a stall between the readings errs early.
                let now = self.now();
                now + coarsetime::Duration::from(deadline - (Instant::now() + LAG)).as_ticks()
            }
            Self::Tokio(origin) => micros(deadline - *origin),
        }
    }
}
