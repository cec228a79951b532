//! Counters, kept apart for each thread so that hits share no cache line.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use thread_local::ThreadLocal;

macro_rules! counters {
    ($(#[doc = $doc:literal] $field:ident $event:ident,)*) => {
        /// What a cache has done in this process since it was built.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
        #[non_exhaustive]
        pub struct Stats {
            $(#[doc = $doc] pub $field: u64,)*
        }

        #[derive(Clone, Copy)]
        pub(crate) enum Event {
            $($event,)*
        }

        const EVENTS: usize = [$(Event::$event),*].len();

        #[cfg(feature = "metrics")]
        impl Stats {
            /// Each count, after its name and its description.
            pub(crate) fn each(self) -> impl Iterator<Item = (Event, &'static str, &'static str, u64)> {
                [$((Event::$event, stringify!($field), $doc.trim(), self.$field)),*].into_iter()
            }
        }

        impl Counters {
            pub fn snapshot(&self) -> Stats {
                Stats { $($field: self.sum(Event::$event),)* }
            }
        }
    };
}

counters! {
    /// Answers from this process's memory.
    l1_hits L1Hit,
    /// Keys that the gate answered as absent.
    gate_rejections GateRejection,
    /// Answers from Redis.
    l2_hits L2Hit,
    /// Answers from a load in this process. Many callers can share one load.
    loaded Loaded,
    /// Reads that joined another caller's trip to Redis or the loader.
    coalesced Coalesced,
    /// Answers that were past their lifetime, as `stale_for` allows.
    stale_hits StaleHit,
    /// Reads that ended in `Overloaded`.
    refusals Refusal,
    /// Reads that ended in `Timeout`.
    timeouts Timeout,
    /// Loader calls. A batch is one.
    loads Load,
    /// Loader calls that failed, panicked or timed out.
    load_failures LoadFailure,
    /// HTTP requests that ran the handler for themselves alone. They are not among the `loads`.
    passes Pass,
    /// Background refreshes begun.
    refreshes Refresh,
    /// Keys invalidated through this cache.
    invalidations Invalidation,
    /// Values kept out of Redis because they were too large, or could not be encoded and decoded.
    unstorable Unstorable,
    /// Entries in Redis that had another `version` or other fields, or could not be decoded.
    undecodable Undecodable,
    /// Scans of the key source begun.
    gate_scans GateScan,
    /// Times that part of the change log was lost, so that L1 was dropped.
    log_gaps LogGap,
    /// Background tasks that panicked, and were started again.
    task_restarts TaskRestart,
}

pub(crate) struct Counters(ThreadLocal<CachePadded<[AtomicU64; EVENTS]>>);

impl Counters {
    pub fn new() -> Self {
        Self(ThreadLocal::new())
    }

    #[inline]
    pub fn count(&self, event: Event) {
        self.add(event, 1);
    }

    #[inline]
    pub fn add(&self, event: Event, times: u64) {
        // Only this thread writes it, so it needs no atomic addition.
        let counter = &self.0.get_or_default()[event as usize];
        counter.store(counter.load(Relaxed) + times, Relaxed);
    }

    fn sum(&self, event: Event) -> u64 {
        self.0
            .iter()
            .map(|counters| counters[event as usize].load(Relaxed))
            .sum()
    }
}
