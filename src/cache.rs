use std::{
    borrow::Borrow,
    collections::HashMap,
    fmt,
    hash::Hash,
    panic::{AssertUnwindSafe, resume_unwind},
    sync::{Arc, atomic::Ordering},
};

use futures_util::FutureExt;
use tokio::time::Instant;
use tracing::Instrument;

use crate::{
    BoxError, Budget, Builder, Health, Key, Lookup, Source, Stats, Value, Warm,
    error::{Error, Result},
    loader,
    metrics::Publisher,
    path::{self, Answer, Core, OwnLoad, Purpose, Started},
    upkeep::Upkeep,
};

/// Keys of one `get_many` that are under way at a time.
const WINDOW: usize = 8192;

/// A read-through cache of the rows of one table or query. Clones are cheap, and share everything.
///
/// There is no `set`: two writers can finish out of order, and the older value would win. Write to
/// the database, and commit through [`invalidate_after`](Self::invalidate_after).
pub struct Cache<K, V> {
    pub(crate) core: Arc<Core<K, V>>,
    pub(crate) upkeep: Arc<Upkeep>,
}

impl<K: Key, V: Value> Cache<K, V> {
    /// Starts the settings of a cache. Processes that use one `name` on one Redis share its rows.
    pub fn builder(name: impl Into<String>) -> Builder<K, V> {
        Builder::new(name.into())
    }

    /// The row with this key, or `None` if there is no such row. A `String` key is looked up by `&str`.
    ///
    /// Dropping the future affects no other caller: the load goes on.
    ///
    /// # Errors
    ///
    /// | Error | When |
    /// | --- | --- |
    /// | [`Load`](Error::Load) | The loader failed or panicked. [`Error::downcast_ref`] finds its error |
    /// | [`Overloaded`](Error::Overloaded) | The load did not fit in the budget, or the loader passed on that error of another cache |
    /// | [`Timeout`](Error::Timeout) | The read outlasted `timeout`, or the load `load_timeout`; or the loader passed on that error |
    /// | [`Key`](Error::Key) | The key is too large, does not survive serialization, or came back from the batch loader in another spelling |
    /// | [`NoLoader`](Error::NoLoader) | The key is not cached, and the cache has no loader |
    /// | [`Cycle`](Error::Cycle) | The key's load is waiting, at any depth, for a loader that asks for it |
    /// | [`Closed`](Error::Closed) | The cache has been closed |
    /// | [`LockLost`](Error::LockLost), [`Redis`](Error::Redis), [`ZooKeeper`](Error::ZooKeeper), [`Setting`](Error::Setting) | Only with [`locks`](Builder::locks): the lock was lost, or its servers are away or set up wrongly |
    ///
    /// Trouble with the cache's own Redis is never an error.
    #[inline]
    pub async fn get<Q>(&self, key: &Q) -> Result<Option<Arc<V>>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        if let Some(value) = self.core.hit(key, |hot| hot.value.clone()) {
            return Ok(value);
        }
        let now = Instant::now();
        Ok(self.finish(self.begin(key, now, None), now).await?.row.value)
    }

    /// As [`get`](Self::get), with `load` as the loader if this call comes to need one.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), cofferdam::Error> {
    /// let names: cofferdam::Cache<u64, String> = cofferdam::Cache::builder("names").build().await?;
    /// let name = names.get_with(&7, async { Ok::<_, std::io::Error>(Some("seven".into())) }).await?;
    /// assert_eq!(*name.unwrap(), "seven");
    /// # Ok(()) }
    /// ```
    pub async fn get_with<Q, E>(
        &self,
        key: &Q,
        load: impl Future<Output = Result<Option<V>, E>> + Send + 'static,
    ) -> Result<Option<Arc<V>>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
        E: Into<BoxError> + 'static,
    {
        if let Some(value) = self.core.hit(key, |hot| hot.value.clone()) {
            return Ok(value);
        }
        let now = Instant::now();
        let mut load = Some(load);
        let begun = self.begin(key, now, Some(&mut || load.take().map(loader::boxed)));
        Ok(self.finish(begun, now).await?.row.value)
    }

    /// As [`get`](Self::get), and says where the answer came from, its age, and whether it is stale.
    pub async fn lookup<Q>(&self, key: &Q) -> Result<Lookup<V>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let now = Instant::now();
        // Asked before as well as after: catching up in between says nothing of the row that was read.
        let was_current = self.core.is_current(now);
        let may_be_behind = || !(was_current && self.core.is_current(now));
        if let Some((value, loaded_at)) = self.core.hit(key, |hot| (hot.value.clone(), hot.loaded_at)) {
            return Ok(Lookup {
                value,
                source: Source::L1,
                age: now - loaded_at,
                stale: may_be_behind(),
            });
        }
        let begun = self.begin(key, now, None);
        let began_here = matches!(&begun, Ok(Started::Flying(flight, _)) if flight.state.started >= now);
        let Answer { row, source } = self.finish(begun, now).await?;
        let stale = match source {
            Source::Loader => may_be_behind() && !began_here,
            _ => may_be_behind() || now >= row.life.fresh_until,
        };
        Ok(Lookup {
            value: row.value,
            source,
            age: now - row.life.loaded_at,
            stale,
        })
    }

    /// The rows that exist among `keys`, in one trip to Redis and, with a
    /// [`batch_loader`](Builder::batch_loader), one to the database.
    ///
    /// It fails if any key does. The keys that were loaded stay cached.
    pub fn get_many(
        &self,
        keys: impl IntoIterator<Item = K>,
    ) -> impl Future<Output = Result<HashMap<K, Arc<V>>>> + Send {
        let keys: Vec<K> = keys.into_iter().collect();
        async move {
            let (started, mut rows) = (Instant::now(), HashMap::with_capacity(keys.len()));
            let mut keys = keys.into_iter();
            while keys.len() > 0 {
                let (mut jobs, mut missed, now) = (Vec::new(), Vec::new(), Instant::now());
                for key in keys.by_ref().take(WINDOW) {
                    match self.core.hit(&key, |hot| hot.value.clone()) {
                        Some(value) => rows.extend(value.map(|value| (key, value))),
                        None => missed.push(key),
                    }
                }
                self.core.sift(&mut missed, now);
                let begin = |key| (self.core.begin(&key, now, Purpose::Miss, None, &mut jobs), key);
                let missed: Vec<_> = missed.into_iter().map(begin).collect();
                path::dispatch(&self.core, jobs);
                for (begun, key) in missed {
                    rows.extend(
                        self.finish(begun, started)
                            .await?
                            .row
                            .value
                            .map(|value| (key, value)),
                    );
                }
            }
            Ok(rows)
        }
    }

    /// Runs `commit`, and then invalidates the `keys`, whether it succeeded, failed or panicked. Gives
    /// what `commit` gave.
    ///
    /// Both run at once on a task of their own, so a client that hangs up during the commit can't stop
    /// the invalidation. If Redis is away, the other processes are told when it is back.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let db = sqlx::sqlite::SqlitePoolOptions::new().max_connections(1).connect("sqlite::memory:").await?;
    /// # sqlx::raw_sql("CREATE TABLE users (id INTEGER, name TEXT)").execute(&db).await?;
    /// # let users: cofferdam::Cache<i64, String> = cofferdam::Cache::builder("users").build().await?;
    /// let mut transaction = db.begin().await?;
    /// sqlx::query("UPDATE users SET name = 'Ann' WHERE id = 7").execute(&mut *transaction).await?;
    /// users.invalidate_after([7], transaction.commit()).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Panics
    ///
    /// If `commit` does, and outside a tokio runtime.
    pub fn invalidate_after<I, F>(
        &self,
        keys: I,
        commit: F,
    ) -> impl Future<Output = F::Output> + Send + use<K, V, I, F>
    where
        I: IntoIterator<Item = K>,
        F: Future<Output: Send> + Send + 'static,
    {
        let (cache, keys) = (self.clone(), Vec::from_iter(keys));
        let write = self.upkeep.writes.spawn(
            async move {
                let committed = AssertUnwindSafe(commit).catch_unwind().await;
                // Trouble with Redis has its own event, and loses nothing.
                if let Err(error @ (Error::Key(_) | Error::Closed)) = cache.invalidate_many(keys).await {
                    cache.core.failures.note_lost_invalidation(&error);
                }
                committed
            }
            .in_current_span(),
        );
        async {
            write
                .await
                .expect("the runtime is running")
                .unwrap_or_else(|panic| resume_unwind(panic))
        }
    }

    /// Says that the row was inserted, updated or deleted. Call it after the commit. Where the caller
    /// can be cancelled in between, as a request's handler can, use [`invalidate_after`](Self::invalidate_after).
    ///
    /// It takes effect in this process at once, and in the others within milliseconds, also if the
    /// future is dropped. The gate learns that the key may exist.
    ///
    /// # Errors
    ///
    /// [`Error::Redis`] if the others can't be told yet. They will be, if this process lives.
    pub fn invalidate<Q>(&self, key: &Q) -> impl Future<Output = Result<()>> + Send + use<K, V, Q>
    where
        K: Borrow<Q>,
        Q: ToOwned<Owned = K> + ?Sized,
    {
        self.core.invalidate(vec![key.to_owned()])
    }

    /// As [`invalidate`](Self::invalidate), for many keys in few trips.
    pub fn invalidate_many<I: IntoIterator<Item = K>>(
        &self,
        keys: I,
    ) -> impl Future<Output = Result<()>> + Send + use<K, V, I> {
        self.core.invalidate(keys.into_iter().collect())
    }

    /// Invalidates every key, as after an import. The gate says "maybe" until it has been rebuilt.
    pub fn clear(&self) -> impl Future<Output = Result<()>> + Send + use<K, V> {
        self.core.clear()
    }

    /// Waits until every process has applied the invalidations made here, or is marking its hits
    /// stale. That takes a few round trips, and a second at most if some process does not answer.
    pub async fn sync(&self) -> Result<()> {
        let Some(fleet) = &self.core.fleet else {
            return Ok(());
        };
        if self.core.closed.load(Ordering::Relaxed) {
            return Err(Error::Closed);
        }
        fleet.outbox.flush().await?;
        Ok(fleet.log.sync().await?)
    }

    /// Loads the `keys` that are not cached, from budget that callers leave unused. It is never
    /// refused, and spreads the rows' expiries over the second half of their `ttl`.
    ///
    /// It goes on past keys that fail, and then returns the first error.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), cofferdam::Error> {
    /// # let squares = cofferdam::Cache::builder("squares")
    /// #     .loader(|n: u64| async move { Ok::<_, std::io::Error>(Some(n * n)) }).build().await?;
    /// let warmed = squares.warm(0..1000).on_progress(|so_far| println!("{so_far:?}")).await?;
    /// assert_eq!(warmed.loaded, 1000);
    /// # Ok(()) }
    /// ```
    pub fn warm<'a>(&'a self, keys: impl IntoIterator<Item = K, IntoIter: Send + 'a>) -> Warm<'a, K, V> {
        Warm {
            cache: self,
            keys: Box::new(keys.into_iter()),
            on_progress: Box::new(drop),
        }
    }

    /// Waits for the first gate. Reads work before that, without its protection.
    ///
    /// # Errors
    ///
    /// That of the scan of [`known_keys`](Builder::known_keys), which is tried again in the background.
    pub async fn ready(&self) -> Result<()> {
        let Some((_, keeper)) = &self.core.gate else {
            return Ok(());
        };
        tokio::select! {
            biased;
            ready = keeper.ready() => ready,
            () = self.upkeep.stopped() => Err(Error::Closed),
        }
    }

    /// The budget that its loads draw on, for other caches of the same database to share.
    pub fn budget(&self) -> &Budget {
        &self.core.budget
    }

    /// What this process has counted since the cache was built.
    pub fn stats(&self) -> Stats {
        self.core.counters.snapshot()
    }

    /// The state of Redis, the gate and the budget, as this process sees them.
    pub fn health(&self) -> Health {
        Health::of(&self.core)
    }

    /// The `count` keys most read from this process's L1, hottest first, with estimates of their
    /// recent hits. It looks at every entry, so it is for dashboards rather than requests.
    pub fn hot_keys(&self, count: usize) -> Vec<(K, u64)> {
        self.core.l1.hottest(count)
    }

    /// Delivers pending invalidations, gives up the leases and the share of the budget, and ends
    /// the background tasks. Later calls, on any clone, fail with [`Error::Closed`]. First it waits, for
    /// `load_timeout` at most, for the commits that [`invalidate_after`](Self::invalidate_after) is running.
    ///
    /// Dropping the last clone does the same, but a program that then exits does not wait for it.
    ///
    /// # Errors
    ///
    /// [`Error::Redis`] if invalidations remain. Delivery goes on for as long as the runtime does.
    pub async fn close(&self) -> Result<()> {
        self.upkeep.writes.close();
        let _ = tokio::time::timeout(self.core.load_timeout, self.upkeep.writes.wait()).await;
        self.upkeep.stop();
        if let Some(fleet) = &self.core.fleet {
            fleet.outbox.flush().await?;
        }
        self.upkeep.stopped().await;
        Ok(())
    }

    pub(crate) async fn start(core: Arc<Core<K, V>>, publisher: Option<Publisher>) -> Self {
        Self {
            upkeep: Arc::new(Upkeep::start(core.clone(), publisher).await),
            core,
        }
    }

    fn begin<Q>(&self, key: &Q, now: Instant, load: OwnLoad<V>) -> Result<Started<K, V>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let mut jobs = Vec::new();
        let begun = self.core.begin(key, now, Purpose::Miss, load, &mut jobs);
        path::dispatch(&self.core, jobs);
        begun
    }

    /// Waits for the answer, within the timeout of a call that `started` then, and counts it.
    async fn finish(&self, begun: Result<Started<K, V>>, started: Instant) -> Result<Answer<V>> {
        let core = &self.core;
        let answer = match begun {
            Ok(Started::Answered(answer)) => Ok(answer),
            Ok(ref begun @ Started::Flying(ref flight, _)) => match flight.outcome.get() {
                Some(outcome) => outcome.clone(),
                None => tokio::time::timeout_at(started + core.timeout, flight.outcome.wait())
                    .await
                    .map_or_else(|_| Err(begun.lateness(&core.budget)), Clone::clone),
            },
            Err(error) => Err(error),
        };
        match &answer {
            Ok(answer) => core.count_answer(answer.source, &answer.row.life, started),
            Err(error) => core.count_failure(error),
        }
        answer
    }
}

impl<K, V> Clone for Cache<K, V> {
    fn clone(&self) -> Self {
        Self {
            core: self.core.clone(),
            upkeep: self.upkeep.clone(),
        }
    }
}

impl<K, V> fmt::Debug for Cache<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cache").field(&self.core.names.name()).finish()
    }
}
