//! The rate in one process: all of it without Redis, and a share of it while cut off.

use std::{num::NonZeroU32, time::Duration};

use governor::{
    Quota, RateLimiter,
    clock::Clock,
    middleware::NoOpMiddleware,
    state::{InMemoryState, NotKeyed},
};

/// governor's own clocks ignore tokio's pause.
#[derive(Clone)]
struct TokioClock;

impl Clock for TokioClock {
    type Instant = std::time::Instant;

    fn now(&self) -> Self::Instant {
        tokio::time::Instant::now().into_std()
    }
}

pub(crate) struct Limiter(
    RateLimiter<NotKeyed, InMemoryState, TokioClock, NoOpMiddleware<std::time::Instant>>,
);

/// How many calls may come at once at this rate.
pub(super) fn burst_at(per_second: f64) -> NonZeroU32 {
    NonZeroU32::new((per_second / 10.0) as u32).unwrap_or(NonZeroU32::MIN)
}

impl Limiter {
    pub fn new(per_second: f64) -> Self {
        let period = Duration::from_secs_f64(per_second.recip()).max(Duration::from_nanos(1));
        let quota = Quota::with_period(period).expect("the period is not zero");
        Self(RateLimiter::direct_with_clock(
            quota.allow_burst(burst_at(per_second)),
            TokioClock,
        ))
    }

    /// For a limiter that takes over from one whose burst may have been spent.
    pub fn drained(per_second: f64) -> Self {
        let limiter = Self::new(per_second);
        let _ = limiter.0.check_n(burst_at(per_second));
        limiter
    }

    /// Takes up to `wanted` tokens, or says how long it is until there is one.
    pub fn take(&self, wanted: usize) -> Result<usize, Duration> {
        self.0
            .check()
            .map_err(|until| until.wait_time_from(TokioClock.now()))?;
        Ok(1 + (1..wanted).take_while(|_| self.0.check().is_ok()).count())
    }
}
