use std::{fmt, sync::Arc, time::Duration};

use axum::http::request::Parts;
use tokio::time::Instant;

use super::{
    CacheLayer,
    extensions::KnownExtensions,
    harmless::Harmless,
    layer::{Rules, Shared, health, stats},
    page::Stored,
    paths::{Generation, PathId, Paths},
    policy::Policy,
    probe::Slot,
    splits::Splits,
};
use crate::{
    Budget, Cache, Error, Key, Locks, Redis, Value,
    error::{Result, require},
    gate::Verdict,
    metrics::Publisher,
    path::Purpose,
    row::FOREVER,
};

/// Leaves room for the headers in a value of Redis.
const LARGEST_BODY: usize = 15 << 20;

/// Any client can make a path's record, so those with no page must not last, whatever the timeouts are.
const LONGEST_MARGIN: Duration = Duration::from_secs(300);
const FEWEST_PATHS: u64 = 10_000;

/// The settings of a [`CacheLayer`]. Those that a [`Cache`] has too mean the same here.
#[must_use]
pub struct Builder {
    pages: crate::Builder<Slot, Stored>,
    paths: crate::Builder<PathId, Generation>,
    rules: Rules,
    harmless: Vec<String>,
    lacks_gate: bool,
    has_redis: bool,
    local_capacity: Option<u64>,
}

/// Settings that the cache of pages takes as they are.
macro_rules! as_for_a_cache {
    ($($(#[$doc:meta])* $name:ident($argument:ident: $type:ty);)*) => {
        $($(#[$doc])*
        pub fn $name(mut self, $argument: $type) -> Self {
            self.pages = self.pages.$name($argument);
            self
        })*
    };
}

impl Builder {
    pub(super) fn new(name: String) -> Self {
        let mut pages = Cache::builder(&name)
            .ttl_with(Stored::lifetime)
            .null_ttl(Duration::ZERO);
        pages.stale_with = Some(Stored::grace);
        let rules = Rules {
            policy: Policy::default(),
            harmless: Harmless::default(),
            extensions: KnownExtensions::default(),
            identity: None,
            gates: Vec::new(),
            obeys_clients: false,
            max_body_bytes: 4 << 20,
            max_variants: 1024,
        };
        let paths = Paths::builder(&name);
        Self {
            pages,
            paths,
            rules,
            harmless: Vec::new(),
            lacks_gate: false,
            has_redis: false,
            local_capacity: None,
        }
        .local_bytes(256 << 20)
    }

    /// Shares pages, leases, invalidations and the rate with the fleet.
    pub fn redis(self, redis: &Redis) -> Self {
        Self {
            pages: self.pages.redis(redis),
            paths: self.paths.redis(redis),
            has_redis: true,
            ..self
        }
    }

    /// The lifetime of a response that states none. Without it, such a response is not stored.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.rules.policy.ttl = Some(ttl.min(FOREVER));
        self
    }

    /// The same for a 404 or a 410, and at most `ttl`. Default: 30 s, if `ttl` is set.
    pub fn null_ttl(mut self, ttl: Duration) -> Self {
        self.rules.policy.null_ttl = Some(ttl.min(FOREVER));
        self
    }

    /// How long past its lifetime a page stands in while it is reloaded, or while the handler fails or
    /// is refused, unless the page itself says otherwise. Default: zero.
    pub fn stale_for(mut self, time: Duration) -> Self {
        self.rules.policy.stale_for = time.min(FOREVER);
        self
    }

    /// Bounds this process's L1 by the size of its pages. Default: 256 MiB.
    pub fn local_bytes(self, bytes: u64) -> Self {
        Self {
            pages: self.pages.local_bytes(bytes, |_, stored| stored.bytes()),
            ..self
        }
    }

    /// Bounds it by their number instead. Zero turns it off.
    pub fn local_capacity(self, pages: u64) -> Self {
        Self {
            pages: self.pages.local_capacity(pages),
            local_capacity: Some(pages),
            ..self
        }
    }

    as_for_a_cache! {
        /// Shortens each lifetime by a random share up to this. From 0 to 1. Default: 0.2.
        jitter(share: f64);
        /// Handler calls a second for `GET` and `HEAD`, cacheable or not, for the whole fleet. Default: no limit.
        rate_limit(per_second: u32);
        /// Such calls at a time in each process, each until its response's head is ready. Default: 64.
        max_concurrent_loads(loads: usize);
        /// Draws on a shared budget, such as [a cache's](Cache::budget), in place of those two.
        budget(budget: &Budget);
        /// The longest that a `GET` or a `HEAD` waits for its response's head. Then it gets a 504. Default: 10 s.
        timeout(timeout: Duration);
        /// The longest that a shared handler call takes, with its body, before it is dropped. Default: 30 s.
        load_timeout(timeout: Duration);
        /// Raise it when the pages change. In a rolling deploy, versions share invalidations but not pages.
        version(version: u32);
        /// Makes each shared handler call also hold a lock on its page.
        locks(locks: &Locks);
        /// Calls `report` each time the handler fails a `GET` or a `HEAD`: with a 500, 502, 503 or 504, or an
        /// error; and each time a shared call panics or outlasts `load_timeout`. If the response was made
        /// from an [`Error`], it is given that one.
        on_load_error(report: impl Fn(&Error) + Send + Sync + 'static);
    }

    /// Answers 404, with no handler call and no Redis traffic, when `key_of` gives a key that the gate of
    /// `cache` knows to be absent. Call it once for each table.
    ///
    /// ```
    /// # use cofferdam::{Cache, http::CacheLayer};
    /// # async fn example(products: Cache<u64, String>) -> Result<CacheLayer, cofferdam::Error> {
    /// CacheLayer::builder("pages")
    ///     .gate(&products, |request| request.uri.path().strip_prefix("/products/")?.parse().ok())
    ///     .budget(products.budget())
    ///     .build()
    ///     .await
    /// # }
    /// ```
    pub fn gate<K: Key, V: Value>(
        mut self,
        cache: &Cache<K, V>,
        key_of: impl Fn(&Parts) -> Option<K> + Send + Sync + 'static,
    ) -> Self {
        self.lacks_gate |= cache.core.gate.is_none();
        let cache = cache.clone();
        self.rules.gates.push(Box::new(move |request| {
            key_of(request).map_or(Verdict::Maybe, |key| {
                cache.core.verdict(&key, Purpose::Miss, Instant::now())
            })
        }));
        self
    }

    /// Names who is calling, so that each caller's pages are cached for that caller alone, also with
    /// `Authorization` or `Cookie`. `None` is nobody in particular.
    ///
    /// It stands for all of a request's extensions, so it must cover all that a page depends on, such
    /// as the tenant and the session.
    ///
    /// ```
    /// # #[derive(Clone)] struct User { id: u64 }
    /// # let builder = cofferdam::http::CacheLayer::builder("pages");
    /// builder.identity(|request| request.extensions.get::<User>().map(|user| user.id))
    /// # ;
    /// ```
    pub fn identity<T: fmt::Display>(
        mut self,
        of: impl Fn(&Parts) -> Option<T> + Send + Sync + 'static,
    ) -> Self {
        self.rules.identity = Some(Box::new(move |request| Some(of(request)?.to_string())));
        self
    }

    /// More request headers that no response depends on, unless it says so in `Vary`. Tracing ids, and
    /// what browsers and load balancers add, are known already. Any other header splits a page that is
    /// not `public` into variants, and so do `Accept` and `Accept-Language` unless they are named here.
    pub fn harmless_headers(mut self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.harmless
            .extend(names.into_iter().map(|name| name.as_ref().to_owned()));
        self
    }

    /// Declares that the request extension of type `T`, such as a pool, does not tell callers apart.
    /// Call it once for each type.
    ///
    /// An outer layer may leave the caller or a session in an extension. So a request with one that is
    /// unknown, and no [`identity`](Self::identity), is treated like one with a `Cookie`: it shares only
    /// `public` pages. Those of axum, hyper and tower-http are known.
    ///
    /// ```
    /// # let builder = cofferdam::http::CacheLayer::builder("pages");
    /// builder.harmless_extension::<sqlx::PgPool>()
    /// # ;
    /// ```
    pub fn harmless_extension<T: Clone + Send + Sync + 'static>(mut self) -> Self {
        self.rules.extensions.declare::<T>();
        self
    }

    /// Honours `no-cache`, `max-age`, `min-fresh` and `max-stale` in requests, so that any client can
    /// force a handler call, within the budget. Default: off.
    pub fn honour_client_no_cache(mut self, honour: bool) -> Self {
        self.rules.obeys_clients = honour;
        self
    }

    /// A larger body passes through, and is not stored. Up to 15 MiB. Default: 4 MiB.
    pub fn max_body_bytes(mut self, bytes: usize) -> Self {
        self.rules.max_body_bytes = bytes;
        self
    }

    /// The pages stored for one path, over all its hosts, query strings and variants. A request that
    /// finds no room passes through. Give every process the same number. Default: 1,024.
    pub fn max_variants(mut self, pages: u32) -> Self {
        self.rules.max_variants = pages;
        self
    }

    /// Starts the layer. It does not fail if Redis is down.
    ///
    /// # Errors
    ///
    /// [`Error::Setting`], with the name of a setting that can't work.
    pub async fn build(self) -> Result<CacheLayer> {
        let mut rules = self.rules;
        require(
            rules.policy.ttl != Some(Duration::ZERO),
            "ttl",
            "it must be longer than zero, or left out",
        )?;
        require(
            rules.max_body_bytes <= LARGEST_BODY,
            "max_body_bytes",
            "it must be 15 MiB at most",
        )?;
        require(rules.max_variants > 0, "max_variants", "it must be at least 1")?;
        require(
            !self.lacks_gate,
            "gate",
            "its cache must be built with `known_keys`",
        )?;
        rules.harmless.extend(&self.harmless, rules.identity.is_some())?;
        // Requests can share a call only if they find the same record of their path, here or in Redis.
        let paths = match self.local_capacity {
            Some(pages) if self.has_redis => self.paths.local_capacity(pages),
            Some(pages) => self.paths.local_capacity(pages.max(FEWEST_PATHS)),
            None => self.paths,
        };
        let (pages, paths) = (self.pages.assemble()?, paths.assemble()?);
        let seen = (pages.clone(), paths.clone());
        let publisher = Publisher::new(pages.names.name(), move || {
            (stats(&seen.0, &seen.1), health(&seen.0, &seen.1))
        });
        // The upkeep of the paths publishes, since it lasts until the invalidations are delivered.
        let (pages, paths) = tokio::join!(Cache::start(pages, None), Cache::start(paths, Some(publisher)));
        let margin = LONGEST_MARGIN.min(pages.core.timeout + pages.core.load_timeout);
        let paths = Paths { cache: paths, margin };
        Ok(CacheLayer(Arc::new(Shared {
            paths,
            pages,
            rules,
            splits: Splits::default(),
        })))
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.pages.fmt(f)
    }
}
