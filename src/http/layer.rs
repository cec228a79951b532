use std::{fmt, sync::Arc};

use axum::http::request::Parts;

use super::{
    Builder, CacheService,
    extensions::KnownExtensions,
    harmless::Harmless,
    page::Stored,
    paths::{Generation, PathId, Paths},
    policy::Policy,
    probe::Slot,
    splits::Splits,
};
use crate::{
    Cache, Health, Stats,
    error::{Error, Result},
    gate::Verdict,
    path::Core,
};

/// A tower layer that caches the responses to `GET`. Clones are cheap, and share everything.
#[derive(Clone)]
pub struct CacheLayer(pub(super) Arc<Shared>);

pub(super) type OfRequest<T> = Box<dyn Fn(&Parts) -> T + Send + Sync>;

pub(super) struct Shared {
    pub paths: Paths,
    pub pages: Cache<Slot, Stored>,
    pub rules: Rules,
    pub splits: Splits,
}

/// The settings that only HTTP has.
pub(super) struct Rules {
    pub policy: Policy,
    pub harmless: Harmless,
    pub extensions: KnownExtensions,
    pub identity: Option<OfRequest<Option<String>>>,
    pub gates: Vec<OfRequest<Verdict>>,
    pub obeys_clients: bool,
    pub max_body_bytes: usize,
    pub max_variants: u32,
}

impl CacheLayer {
    /// Starts the settings of a layer. Processes that use one `name` on one Redis share its pages.
    pub fn builder(name: impl Into<String>) -> Builder {
        Builder::new(name.into())
    }

    /// Says that what is at this path has changed, on every host, with every query string and in
    /// every variant. In all else it is like [`Cache::invalidate`].
    ///
    /// Give the path as clients send it, with the prefix of any `nest`.
    ///
    /// # Errors
    ///
    /// Also [`Error::Key`] for a URL, and for a pattern such as `/products/{id}` or `/products/*`.
    pub fn invalidate(&self, path: &str) -> impl Future<Output = Result<()>> + Send + use<> {
        let path = path.split(['?', '#']).next().unwrap_or_default();
        // What looks like a pattern may be a path all the same, so it is invalidated before it is refused.
        let delivery = path
            .starts_with('/')
            .then(|| self.0.paths.cache.invalidate(&PathId::of(path)));
        let is_pattern = is_pattern(path);
        async move {
            let problem = match delivery {
                Some(delivery) if !is_pattern => return delivery.await,
                Some(_) => {
                    "this looks like a pattern, but a path is matched exactly, and is no tag for many pages. \
                     Invalidate each path, or call `clear`. If it is one path, percent-encode its `{`, `*` or `:`"
                }
                None => "a path begins with `/`, and has no scheme or host",
            };
            Err(Error::Key(problem.into()))
        }
    }

    /// Invalidates every path.
    pub fn clear(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        let (paths, pages) = (self.0.paths.cache.clear(), self.0.pages.clear());
        async { paths.await.and(pages.await) }
    }

    /// As [`Cache::sync`].
    pub async fn sync(&self) -> Result<()> {
        self.0.paths.cache.sync().await
    }

    /// What this process has counted since the layer was built.
    pub fn stats(&self) -> Stats {
        stats(&self.0.pages.core, &self.0.paths.cache.core)
    }

    /// The state of Redis and the budget. That of a [gate](Builder::gate) is in its own cache's health.
    pub fn health(&self) -> Health {
        health(&self.0.pages.core, &self.0.paths.cache.core)
    }

    /// As [`Cache::close`]. Later reads get a 503.
    pub async fn close(&self) -> Result<()> {
        let (paths, pages) = tokio::join!(self.0.paths.cache.close(), self.0.pages.close());
        paths.and(pages)
    }
}

/// Whether it is written like a route or a glob: `/{id}`, `/:id`, `/*rest` or `/prefix*`.
fn is_pattern(path: &str) -> bool {
    path.contains(['{', '}', '*']) || path.contains("/:")
}

/// A layer's two caches as one. Invalidations go by the paths, and all else by the pages.
pub(super) fn stats(pages: &Core<Slot, Stored>, paths: &Core<PathId, Generation>) -> Stats {
    let (pages, paths) = (pages.counters.snapshot(), paths.counters.snapshot());
    Stats {
        invalidations: paths.invalidations,
        log_gaps: paths.log_gaps.max(pages.log_gaps),
        task_restarts: paths.task_restarts + pages.task_restarts,
        ..pages
    }
}

pub(super) fn health(pages: &Core<Slot, Stored>, paths: &Core<PathId, Generation>) -> Health {
    let Health {
        redis,
        redis_error,
        log_lag,
        pending_invalidations,
        ..
    } = Health::of(paths);
    let Stats {
        log_gaps,
        task_restarts,
        ..
    } = stats(pages, paths);
    Health {
        redis,
        redis_error,
        log_lag,
        log_gaps,
        task_restarts,
        pending_invalidations,
        ..Health::of(pages)
    }
}

impl<S> tower::Layer<S> for CacheLayer {
    type Service = CacheService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        CacheService {
            layer: self.0.clone(),
            inner,
        }
    }
}

impl fmt::Debug for CacheLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CacheLayer")
            .field(&self.0.pages.core.names.name())
            .finish()
    }
}
