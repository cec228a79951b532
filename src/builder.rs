use std::{collections::HashMap, fmt, sync::Arc, time::Duration};

use crate::{
    BoxError, Budget, BudgetBuilder, Cache, Error, Health, Key, KnownKeys, Locks, Redis, Value,
    error::{Result, require},
    failures::Failures,
    flight::Flights,
    gate::{Gate, KeySource, Sizing},
    key::Namespace,
    l1::{Bound, L1},
    loader::{Loader, boxed},
    metrics::Publisher,
    path::{Batches, Core, Fleet},
    row::{FOREVER, Lifetimes, PerValue},
    stats::Counters,
    upkeep::Keeper,
};

const MAX_BATCH: usize = 65_536;

/// The settings of a [`Cache`]. Every one has a default, and durations are capped at a year.
#[must_use]
pub struct Builder<K, V> {
    name: String,
    redis: Option<Redis>,
    loader: Option<Loader<K, V>>,
    batch_loader: Option<Loader<K, V>>,
    max_batch: usize,
    ttl: Option<Duration>,
    ttl_with: Option<PerValue<V, Duration>>,
    null_ttl: Duration,
    jitter: f64,
    stale_for: Duration,
    pub(crate) stale_with: Option<fn(&V) -> Duration>,
    stale_if: Option<PerValue<Error, bool>>,
    on_load_error: Option<PerValue<Error, ()>>,
    local: Bound<K, V>,
    own_budget: BudgetBuilder,
    budget: Option<Budget>,
    timeout: Duration,
    load_timeout: Duration,
    known_keys: Option<KeySource<K>>,
    sizing: Sizing,
    rebuild_every: Duration,
    version: u32,
    locks: Option<Locks>,
}

impl<K: Key, V: Value> Builder<K, V> {
    pub(crate) fn new(name: String) -> Self {
        Self {
            own_budget: BudgetBuilder::new(name.clone(), "rate"),
            name,
            redis: None,
            loader: None,
            batch_loader: None,
            max_batch: 256,
            ttl: None,
            ttl_with: None,
            null_ttl: Duration::from_secs(30),
            jitter: 0.2,
            stale_for: Duration::ZERO,
            stale_with: None,
            stale_if: None,
            on_load_error: None,
            local: Bound::Entries(100_000),
            budget: None,
            timeout: Duration::from_secs(10),
            load_timeout: Duration::from_secs(30),
            known_keys: None,
            sizing: Sizing {
                expected_keys: 0,
                rate: 0.001,
                max_bytes: 256 << 20,
            },
            rebuild_every: Duration::from_secs(3600),
            version: 0,
            locks: None,
        }
    }

    /// Shares rows, leases, invalidations, the gate and the rate with the fleet. Without it, every
    /// defence runs in this process alone.
    pub fn redis(mut self, redis: &Redis) -> Self {
        self.redis = Some(redis.clone());
        self
    }

    /// Reads one row. `Ok(None)` means that there is none, and is cached; an error never is.
    ///
    /// It must see every committed write, so point it at the primary rather than a lagging replica.
    ///
    /// A load can outlive its caller, so its future borrows nothing. Clone what it needs *before* the
    /// `async` block. The compiler refuses `|id| find(&db, id)`, and an `async` closure that uses `db`.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let db = sqlx::SqlitePool::connect("sqlite::memory:").await?;
    /// # async fn find(db: &sqlx::SqlitePool, id: i64) -> sqlx::Result<Option<String>> {
    /// #     sqlx::query_scalar("SELECT 'user ' || ?").bind(id).fetch_optional(db).await
    /// # }
    /// let users = cofferdam::Cache::builder("users")
    ///     .loader(move |id: i64| {
    ///         let db = db.clone();
    ///         async move { find(&db, id).await }
    ///     })
    ///     .build()
    ///     .await?;
    /// assert_eq!(*users.get(&7).await?.unwrap(), "user 7");
    /// # Ok(()) }
    /// ```
    pub fn loader<F, E>(mut self, load: impl Fn(K) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Option<V>, E>> + Send + 'static,
        E: Into<BoxError> + 'static,
    {
        self.loader = Some(Loader::One(Box::new(move |key| boxed(load(key)))));
        self
    }

    /// In place of [`loader`](Self::loader): reads many rows at once. A key left out is absent.
    ///
    /// Give each row under the key that was asked for. If a call gives any other key, as when the
    /// database ignores case, the keys that it left out get [`Error::Key`].
    ///
    /// Keys that queue for the budget go together, so under pressure it batches before it refuses.
    pub fn batch_loader<F, E>(mut self, load: impl Fn(Vec<K>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<HashMap<K, V>, E>> + Send + 'static,
        E: Into<BoxError> + 'static,
    {
        self.batch_loader = Some(Loader::Batch(Box::new(move |keys| boxed(load(keys)))));
        self
    }

    /// Keys in one call of the batch loader, up to 65,536. Default: 256.
    pub fn max_batch(mut self, keys: usize) -> Self {
        self.max_batch = keys;
        self
    }

    /// The longest that a value is served after its load, in any layer. Default: 5 minutes.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl = Some(ttl.min(FOREVER));
        self
    }

    /// Takes each value's `ttl` from the value, up to [`ttl`](Self::ttl) if that is set too.
    /// It is asked once, at the load, so it may count down to a date. With zero, the value reaches
    /// its callers and is not cached.
    pub fn ttl_with(mut self, ttl_of: impl Fn(&V) -> Duration + Send + Sync + 'static) -> Self {
        self.ttl_with = Some(Box::new(ttl_of));
        self
    }

    /// The `ttl` of an absent row, and at most `ttl`. With zero, absence is not cached. Default: 30 s.
    pub fn null_ttl(mut self, ttl: Duration) -> Self {
        self.null_ttl = ttl;
        self
    }

    /// Shortens each lifetime by a random share up to this, so that rows loaded together do not
    /// expire together. From 0 to 1. Default: 0.2.
    pub fn jitter(mut self, share: f64) -> Self {
        self.jitter = share;
        self
    }

    /// How long past its lifetime a value stands in while it is reloaded, or while loads fail or
    /// are refused. An invalidated value never does, nor one that this process has reloaded. With
    /// `Duration::MAX` it never expires, and is only refreshed. Default: zero.
    pub fn stale_for(mut self, time: Duration) -> Self {
        self.stale_for = time.min(FOREVER);
        self
    }

    /// Picks the errors that a value may hide under [`stale_for`](Self::stale_for). When its reload
    /// fails with any other, a value that is past its lifetime is removed, here and from Redis, so that
    /// later reads load and get the error. Default: it hides them all.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let builder = cofferdam::Cache::<u64, String>::builder("users");
    /// // A database that is away is worth hiding. A query that is wrong is not.
    /// builder
    ///     .stale_for(Duration::from_secs(3600))
    ///     .stale_if(|error| !matches!(error.downcast_ref(), Some(sqlx::Error::Database(_))))
    /// # ;
    /// ```
    pub fn stale_if(mut self, may_hide: impl Fn(&Error) -> bool + Send + Sync + 'static) -> Self {
        self.stale_if = Some(Box::new(may_hide));
        self
    }

    /// Calls `report` once for each load that fails, also one that no caller hears of. The cache's own
    /// events leave the error's text out, since it may quote a key. `report` must not block.
    ///
    /// ```
    /// # let builder = cofferdam::Cache::<u64, String>::builder("users");
    /// builder.on_load_error(|error| tracing::error!("{error:#}"))
    /// # ;
    /// ```
    pub fn on_load_error(mut self, report: impl Fn(&Error) + Send + Sync + 'static) -> Self {
        self.on_load_error = Some(Box::new(report));
        self
    }

    /// Entries in this process's L1. Zero turns it off. Default: 100,000.
    pub fn local_capacity(mut self, entries: u64) -> Self {
        self.local = Bound::Entries(entries);
        self
    }

    /// Bounds L1 by size instead. `weigh` gives the bytes of a key and its value, and each entry
    /// counts for 256 more.
    pub fn local_bytes(
        mut self,
        bytes: u64,
        weigh: impl Fn(&K, &V) -> usize + Send + Sync + 'static,
    ) -> Self {
        self.local = Bound::Bytes(bytes, Box::new(weigh));
        self
    }

    /// Loader calls a second for the whole fleet, with a burst of a tenth of that. Default: no limit.
    pub fn rate_limit(mut self, per_second: u32) -> Self {
        self.own_budget = self.own_budget.rate_limit(per_second);
        self
    }

    /// Loader calls at a time in each process. Default: 64.
    pub fn max_concurrent_loads(mut self, loads: usize) -> Self {
        self.own_budget = self.own_budget.max_concurrent_loads(loads);
        self
    }

    /// Draws on a budget shared with other caches, in place of `rate_limit` and `max_concurrent_loads`.
    pub fn budget(mut self, budget: &Budget) -> Self {
        self.budget = Some(budget.clone());
        self
    }

    /// The longest that one read takes, all steps included. Its load goes on for later callers.
    /// Default: 10 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.min(FOREVER);
        self
    }

    /// The longest that one loader call takes before it is dropped. Default: 30 s.
    pub fn load_timeout(mut self, timeout: Duration) -> Self {
        self.load_timeout = timeout.min(FOREVER);
        self
    }

    /// Turns on the Bloom gate, which answers for absent ids without asking Redis or the database.
    /// `scan` gives it the key of every row, in the background, whenever it is built or rebuilt.
    ///
    /// Every insert must then be followed by [`Cache::invalidate`].
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), cofferdam::Error> {
    /// # fn all_ids() -> impl futures_util::Stream<Item = std::io::Result<u64>> { futures_util::stream::iter((1..=100).map(Ok)) }
    /// let users: cofferdam::Cache<u64, String> = cofferdam::Cache::builder("users")
    ///     .known_keys(|keys| async move { keys.extend(all_ids()).await })
    ///     .build()
    ///     .await?;
    /// users.ready().await?;
    /// # Ok(()) }
    /// ```
    pub fn known_keys<F>(mut self, scan: impl Fn(KnownKeys<K>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        self.known_keys = Some(Box::new(move |keys| Box::pin(scan(keys))));
        self
    }

    /// The share of absent ids that the gate lets through, above 0 and below 1. Default: 0.001.
    pub fn false_positive_rate(mut self, rate: f64) -> Self {
        self.sizing.rate = rate;
        self
    }

    /// A hint for the gate's size. It sizes itself without one, and grows with the table.
    pub fn expected_keys(mut self, keys: u64) -> Self {
        self.sizing.expected_keys = keys;
        self
    }

    /// Caps the gate's size, at the cost of a higher false-positive rate. From 64 bytes to 4 GiB.
    /// Default: 256 MiB, which holds 135 million keys at the default rate.
    pub fn max_gate_bytes(mut self, bytes: usize) -> Self {
        self.sizing.max_bytes = bytes;
        self
    }

    /// How often the fleet scans the table again, which forgets deleted rows. Default: 1 hour.
    pub fn rebuild_every(mut self, period: Duration) -> Self {
        self.rebuild_every = period;
        self
    }

    /// Raise it when values change their meaning, as from dollars to cents. An entry with other fields
    /// is a miss without that. In a rolling deploy, versions share invalidations but not values.
    /// Default: 0.
    pub fn version(mut self, version: u32) -> Self {
        self.version = version;
        self
    }

    /// Makes each load also hold a lock on its key, so that loads of one key never overlap, even in a
    /// failover or an outage of Redis. A load whose lock is lost is dropped, and while the locks'
    /// own servers are away, nothing is loaded.
    pub fn locks(mut self, locks: &Locks) -> Self {
        self.locks = Some(locks.clone());
        self
    }

    /// Starts the cache. It does not wait for the gate, and does not fail if Redis is down.
    ///
    /// # Errors
    ///
    /// [`Error::Setting`], with the name of a setting that can't work.
    pub async fn build(self) -> Result<Cache<K, V>> {
        let core = self.assemble()?;
        let seen = core.clone();
        let look = move || (seen.counters.snapshot(), Health::of(&seen));
        let publisher = Publisher::new(core.names.name(), look);
        Ok(Cache::start(core, Some(publisher)).await)
    }

    pub(crate) fn assemble(self) -> Result<Arc<Core<K, V>>> {
        self.validate()?;
        let names = Namespace::new(&self.name)?;
        let ttl = self.ttl.unwrap_or(if self.ttl_with.is_some() {
            FOREVER
        } else {
            Duration::from_secs(300)
        });
        Ok(Arc::new(Core {
            l1: L1::new(self.local, self.redis.is_some()),
            gate: self
                .known_keys
                .map(|source| (Gate::new(source, self.sizing), Keeper::new(self.rebuild_every))),
            flights: Flights::new(),
            fleet: self
                .redis
                .map(|redis| Fleet::new(redis, &names, self.version, ttl + self.stale_for)),
            budget: self.budget.map_or_else(|| self.own_budget.build(), Ok)?,
            locks: self.locks,
            batches: Batches::new(if self.batch_loader.is_some() {
                self.max_batch
            } else {
                1
            }),
            loader: self.loader.or(self.batch_loader),
            lifetimes: Lifetimes {
                ttl,
                ttl_with: self.ttl_with,
                null_ttl: self.null_ttl.min(ttl),
                stale_for: self.stale_for,
                stale_with: self.stale_with,
                stale_if: self.stale_if,
                jitter: self.jitter,
            },
            timeout: self.timeout,
            load_timeout: self.load_timeout,
            counters: Counters::new(),
            failures: Failures::new(self.name, self.on_load_error),
            closed: false.into(),
            names,
        }))
    }

    fn validate(&self) -> Result<()> {
        let Sizing { rate, max_bytes, .. } = self.sizing;
        for (name, duration) in [
            ("ttl", self.ttl.unwrap_or(FOREVER)),
            ("timeout", self.timeout),
            ("load_timeout", self.load_timeout),
            ("rebuild_every", self.rebuild_every),
        ] {
            require(!duration.is_zero(), name, "it must be longer than zero")?;
        }
        require(
            (0.0..=1.0).contains(&self.jitter),
            "jitter",
            "it is a share of the lifetime, from 0 to 1",
        )?;
        require(
            rate > 0.0 && rate < 1.0,
            "false_positive_rate",
            "it must be above 0 and below 1",
        )?;
        require(
            (64..=4 << 30).contains(&(max_bytes as u64)),
            "max_gate_bytes",
            "it must be from 64 bytes to 4 GiB",
        )?;
        require(
            (1..=MAX_BATCH).contains(&self.max_batch),
            "max_batch",
            "it must be from 1 to 65,536",
        )?;
        require(
            self.loader.is_none() || self.batch_loader.is_none(),
            "batch_loader",
            "set either it or `loader`, not both",
        )?;
        require(
            self.budget.is_none() || self.own_budget.is_default(),
            "budget",
            "it replaces `rate_limit` and `max_concurrent_loads`; set those on the `Budget`",
        )
    }
}

impl<K, V> fmt::Debug for Builder<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}
