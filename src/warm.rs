//! Filling a cache ahead of its callers.

use std::fmt;

use futures_util::future::BoxFuture;
use tokio::time::Instant;

use crate::{
    Cache, Key, Source, Value,
    error::{Error, Result},
    path::{self, Purpose},
};

/// Keys under way at a time, unless one batch takes more.
const WINDOW: usize = 256;

/// A warm-up, which runs when it is awaited. See [`Cache::warm`].
#[must_use = "a warm-up does nothing until it is awaited"]
pub struct Warm<'a, K, V> {
    pub(crate) cache: &'a Cache<K, V>,
    pub(crate) keys: Box<dyn Iterator<Item = K> + Send + 'a>,
    pub(crate) on_progress: Box<dyn FnMut(Warmed) + Send + 'a>,
}

/// How far a warm-up has come, in keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Warmed {
    /// Read from the database.
    pub loaded: u64,
    /// Already in L1 or Redis, or known to the gate as absent.
    pub cached: u64,
    /// Their loads failed.
    pub failed: u64,
}

impl<'a, K: Key, V: Value> Warm<'a, K, V> {
    /// Calls `report` after every few hundred keys.
    pub fn on_progress(mut self, report: impl FnMut(Warmed) + Send + 'a) -> Self {
        self.on_progress = Box::new(report);
        self
    }

    async fn run(mut self) -> Result<Warmed> {
        let core = &self.cache.core;
        let (mut warmed, mut first_error) = (Warmed::default(), None);
        loop {
            let mut keys: Vec<K> = self
                .keys
                .by_ref()
                .take(WINDOW.max(core.batches.max_size))
                .collect();
            if keys.is_empty() {
                return first_error.map_or(Ok(warmed), Err);
            }
            while !keys.is_empty() {
                let (mut jobs, now) = (Vec::new(), Instant::now());
                let begun: Vec<_> = keys
                    .iter()
                    .map(|key| core.begin(key, now, Purpose::Warm, None, &mut jobs))
                    .collect();
                path::dispatch(core, jobs);
                for (key, begun) in std::mem::take(&mut keys).into_iter().zip(begun) {
                    match async { begun.as_ref().map_err(Clone::clone)?.answer().await }.await {
                        Ok(answer) if answer.source == Source::Loader => warmed.loaded += 1,
                        Ok(_) => warmed.cached += 1,
                        // It shared a caller's flight, and the caller was refused.
                        Err(Error::Overloaded { .. })
                            if !begun.is_ok_and(|begun| begun.has_called_loader()) =>
                        {
                            keys.push(key)
                        }
                        Err(error @ (Error::Closed | Error::NoLoader)) => return Err(error),
                        Err(error) => {
                            warmed.failed += 1;
                            first_error.get_or_insert(error);
                        }
                    }
                }
                tokio::task::yield_now().await;
            }
            (self.on_progress)(warmed);
        }
    }
}

impl<'a, K: Key, V: Value> IntoFuture for Warm<'a, K, V> {
    type Output = Result<Warmed>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}

impl<K, V> fmt::Debug for Warm<'_, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Warm").finish_non_exhaustive()
    }
}
