//! Redis's time, as a process can know it. Hosts' own wall clocks are never read.

use std::time::Duration;

use tokio::time::Instant;

use crate::row::FOREVER;

/// Microseconds since the Unix epoch, on Redis's clock.
pub(crate) type Micros = u64;

/// At `at`, Redis's clock read between `earliest` and `latest`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RedisClock {
    at: Instant,
    earliest: Micros,
    latest: Micros,
}

impl RedisClock {
    /// From a request that was `sent`, and has just brought back `time`.
    pub fn observe(sent: Instant, time: Micros) -> Self {
        let at = Instant::now();
        Self {
            at,
            earliest: time,
            latest: time.saturating_add(micros(at - sent)),
        }
    }

    /// Keeps what both readings agree on, so that one slow reply does not shorten lifetimes.
    pub fn refine(self, newer: Self) -> Self {
        let elapsed = micros(newer.at.duration_since(self.at));
        let drift = elapsed / 1000;
        let earliest = newer.earliest.max(self.earliest.saturating_add(elapsed - drift));
        let latest = newer.latest.min(self.latest.saturating_add(elapsed + drift));
        if earliest <= latest {
            Self {
                earliest,
                latest,
                ..newer
            }
        } else {
            newer
        }
    }

    /// Errs early, as `to_local` does: a deadline that crosses processes never moves later.
    pub fn to_redis(self, moment: Instant) -> Micros {
        let (ahead, behind) = (moment.duration_since(self.at), self.at.duration_since(moment));
        self.earliest
            .saturating_add(micros(ahead))
            .saturating_sub(micros(behind))
    }

    pub fn to_local(self, time: Micros) -> Instant {
        let distance = Duration::from_micros(time.abs_diff(self.latest)).min(FOREVER);
        if time >= self.latest {
            self.at + distance
        } else {
            self.at.checked_sub(distance).unwrap_or(self.at)
        }
    }
}

pub(crate) fn micros(duration: Duration) -> Micros {
    duration.as_micros() as Micros
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    async fn reading(time: Micros, round_trip: Duration) -> RedisClock {
        let sent = Instant::now();
        tokio::time::advance(round_trip).await;
        RedisClock::observe(sent, time)
    }

    #[tokio::test(start_paused = true)]
    async fn a_deadline_only_moves_earlier_and_a_slow_reply_does_not_move_it_far() {
        let clock = reading(1_000_000, MS)
            .await
            .refine(reading(1_002_000, 400 * MS).await);
        let deadline = Instant::now() + 100 * MS;
        let back = clock.to_local(clock.to_redis(deadline));
        assert!(deadline - 2 * MS <= back && back <= deadline);
    }

    #[tokio::test(start_paused = true)]
    async fn a_clock_that_jumps_is_followed() {
        let clock = reading(9_000_000, MS).await.refine(reading(5_000_000, MS).await);
        assert_eq!(clock.to_redis(Instant::now()), 5_000_000);
    }
}
