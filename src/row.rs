//! A cached answer, and how long it lives.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::Error;

/// Stands for "never", so that every deadline is finite, here and in Redis.
pub(crate) const FOREVER: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// A value, or the knowledge that there is none.
pub(crate) struct Row<V> {
    pub value: Option<Arc<V>>,
    pub life: Life,
}

impl<V> Clone for Row<V> {
    fn clone(&self) -> Self {
        Self {
            value: self.value.clone(),
            life: self.life,
        }
    }
}

/// The moments of a row's life, in order.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Life {
    pub loaded_at: Instant,
    /// From here on, a hit starts a refresh.
    pub refresh_at: Instant,
    /// From here on, it is stale.
    pub fresh_until: Instant,
    /// From here on, it is not served.
    pub stale_until: Instant,
}

impl Life {
    /// Whether a row with this life spares the refresh of the one that is `current`.
    pub fn renews(&self, current: &Self, now: Instant) -> bool {
        now < self.refresh_at && self.fresh_until > current.fresh_until
    }
}

pub(crate) type PerValue<V, T> = Box<dyn Fn(&V) -> T + Send + Sync>;

/// The settings that decide a row's [`Life`].
pub(crate) struct Lifetimes<V> {
    pub ttl: Duration,
    pub ttl_with: Option<PerValue<V, Duration>>,
    pub null_ttl: Duration,
    pub stale_for: Duration,
    /// In place of `stale_for`. It keeps even a value that has no lifetime.
    pub stale_with: Option<fn(&V) -> Duration>,
    /// Whether a stale value may go on standing in after its reload has failed in this way.
    pub stale_if: Option<PerValue<Error, bool>>,
    pub jitter: f64,
}

impl<V> Lifetimes<V> {
    /// The life of a row that has just been loaded, shortened by a random share up to `jitter`.
    pub fn begin(&self, value: Option<&V>, load_time: Duration, jitter: f64) -> Life {
        let loaded_at = Instant::now();
        // It is asked only here: it may count down to a date, and the entry carries its answer.
        let chosen = value
            .zip(self.ttl_with.as_ref())
            .map_or(FOREVER, |(value, ttl_of)| ttl_of(value));
        let lifetime = chosen
            .min(self.longest(value))
            .mul_f64(1.0 - jitter * fastrand::f64());
        let fresh_until = loaded_at + lifetime;
        // Early enough for a slow load to finish, and never so early that it is always reloading.
        let lead = (lifetime / 5).max(load_time * 2).min(lifetime * 2 / 3);
        let life = Life {
            loaded_at,
            refresh_at: fresh_until - lead,
            fresh_until,
            stale_until: fresh_until,
        };
        if lifetime.is_zero() && self.stale_with.is_none() {
            life
        } else {
            self.bound(value, life)
        }
    }

    /// Holds a life to these settings, which may be stricter than those of the process that began it.
    pub fn bound(&self, value: Option<&V>, life: Life) -> Life {
        let fresh_until = life.fresh_until.min(life.loaded_at + self.longest(value));
        let grace_of = |value| {
            self.stale_with
                .map_or(self.stale_for, |grace_of| grace_of(value).min(FOREVER))
        };
        let grace = value.map_or(Duration::ZERO, grace_of);
        Life {
            loaded_at: life.loaded_at,
            refresh_at: life.refresh_at.min(fresh_until),
            fresh_until,
            stale_until: fresh_until + grace,
        }
    }

    fn longest(&self, value: Option<&V>) -> Duration {
        if value.is_some() { self.ttl } else { self.null_ttl }
    }
}
