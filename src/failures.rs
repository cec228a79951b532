//! Makes failures known that no caller may hear of, such as those of loads that a stale value hides.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use parking_lot::Mutex;

use crate::{
    Error,
    alarm::{Alarm, Throttle},
    cause::Panic,
    row::PerValue,
};

pub(crate) struct Failures {
    cache: String,
    on_error: Option<PerValue<Error, ()>>,
    /// The error of the last load, if that failed.
    latest: Mutex<Option<Error>>,
    alarm: Alarm,
    /// Whether the alarm is on. While it is off, a load that succeeds takes no lock.
    is_alarmed: AtomicBool,
    lost_invalidations: Throttle,
    overflows: Throttle,
}

impl Failures {
    pub fn new(cache: String, on_error: Option<PerValue<Error, ()>>) -> Self {
        Self {
            cache,
            on_error,
            latest: Mutex::new(None),
            alarm: Alarm::default(),
            is_alarmed: false.into(),
            lost_invalidations: Throttle::default(),
            overflows: Throttle::default(),
        }
    }

    pub fn latest(&self) -> Option<Error> {
        self.latest.lock().clone()
    }

    pub fn note_failure(&self, error: &Error) {
        let mut latest = self.latest.lock();
        *latest = Some(error.clone());
        self.is_alarmed.store(true, Relaxed);
        let is_news = self.alarm.note(true).is_some();
        drop(latest);
        if is_news {
            tracing::warn!(
                parent: None, cache = self.cache, cause = kind_of(error),
                "loads are failing. The error may quote a key, so it is not here: `health().load_error` \
                 has the latest, and `on_load_error` is given each"
            );
        }
        if let Some(on_error) = &self.on_error {
            let _ = catch_unwind(AssertUnwindSafe(|| on_error(error)));
        }
    }

    /// Notes an invalidation that will never be made, and that has no caller to tell.
    pub fn note_lost_invalidation(&self, error: &Error) {
        let cause = if let Error::Closed = error {
            "the cache is closed"
        } else {
            "an unusable key"
        };
        if self.lost_invalidations.allows() {
            tracing::warn!(parent: None, cache = self.cache, cause, "a write could not be followed by its invalidation");
        }
    }

    /// Notes that the invalidations waiting for Redis have been replaced by a `clear`.
    pub fn note_overflow(&self) {
        if self.overflows.allows() {
            tracing::warn!(
                cache = self.cache,
                "too many invalidations are waiting for Redis, so the whole cache is cleared instead"
            );
        }
    }

    #[inline]
    pub fn note_success(&self) {
        if !self.is_alarmed.load(Relaxed) {
            return;
        }
        let mut latest = self.latest.lock();
        *latest = None;
        if self.alarm.note(false).is_some() {
            self.is_alarmed.store(false, Relaxed);
            drop(latest);
            tracing::info!(parent: None, cache = self.cache, "loads work again");
        }
    }
}

/// As much of the cause as can be told without a key or a value.
fn kind_of(error: &Error) -> &'static str {
    match error.innermost() {
        _ if error.downcast_ref::<Panic>().is_some() => "a panic",
        Error::Timeout => "a timeout",
        Error::Overloaded { .. } => "a cache that the loader reads is overloaded",
        Error::Cycle => "loads that wait for each other",
        Error::Key(_) => "an unusable key, or one that the batch loader gave back in another spelling",
        Error::LockLost | Error::Redis(_) | Error::ZooKeeper(_) => "trouble with `locks`",
        _ => "an error from the loader or the handler",
    }
}
