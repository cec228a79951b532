//! Building a filter from the user's key source.

use std::{fmt, marker::PhantomData, pin::pin, sync::Arc, time::Duration};

use futures_util::{Stream, StreamExt, future::BoxFuture};
use parking_lot::Mutex;

use super::{
    filter::{Filter, Shape},
    hash_of,
    seed::Seed,
};
use crate::{
    BoxError, Key,
    cause::guarded,
    error::{Error, Result},
};

/// Up to this many keys are held as hashes (128 MiB), so that the filter can be sized by their count.
const MAX_HELD: usize = 16 << 20;
/// A source that gives no key for this long has failed.
const PATIENCE: Duration = Duration::from_secs(300);
const CHUNK: usize = 4096;

pub(crate) type KeySource<K> =
    Box<dyn Fn(KnownKeys<K>) -> BoxFuture<'static, Result<(), BoxError>> + Send + Sync>;

#[derive(Clone, Copy)]
pub(crate) struct Sizing {
    pub expected_keys: u64,
    pub rate: f64,
    pub max_bytes: usize,
}

/// Takes the key of every row, for the gate. See [`Builder::known_keys`](crate::Builder::known_keys).
pub struct KnownKeys<K> {
    scan: Arc<Mutex<Scan>>,
    seed: Seed,
    key: PhantomData<fn(K)>,
}

struct Scan {
    seed: Seed,
    sizing: Sizing,
    keys: u64,
    held: Vec<u64>,
    filter: Option<Filter>,
    /// Streams that failed or were dropped halfway stay counted here.
    unfinished: usize,
}

impl<K: Key> KnownKeys<K> {
    /// Adds every key of `stream`, which may borrow. Call it once for each table or shard.
    pub async fn extend<E: Into<BoxError>>(
        &self,
        stream: impl Stream<Item = Result<K, E>>,
    ) -> Result<(), BoxError> {
        self.scan.lock().unfinished += 1;
        let mut stream = pin!(stream);
        let mut hashes = Vec::with_capacity(CHUNK);
        while let Some(key) = stream.next().await.transpose().map_err(Into::into)? {
            hashes.extend(hash_of(&key, self.seed));
            if hashes.len() == CHUNK {
                self.scan.lock().add(&mut hashes);
                tokio::task::yield_now().await;
            }
        }
        let mut scan = self.scan.lock();
        scan.add(&mut hashes);
        scan.unfinished -= 1;
        Ok(())
    }
}

impl<K> fmt::Debug for KnownKeys<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KnownKeys").finish_non_exhaustive()
    }
}

impl Scan {
    fn add(&mut self, hashes: &mut Vec<u64>) {
        self.keys += hashes.len() as u64;
        if self.filter.is_none() && self.sizing.expected_keys.max(self.keys) > MAX_HELD as u64 {
            // If even this is too small, the next scan knows the count.
            self.filter = Some(self.sized(4.0));
        }
        match &self.filter {
            Some(filter) => filter.fetching(hashes).for_each(|hash| filter.insert(hash)),
            None => self.held.extend(&*hashes),
        }
        hashes.clear();
    }

    /// A hint that holds is taken as it is. Otherwise there is room to grow.
    fn sized(&self, room: f64) -> Filter {
        let Sizing {
            expected_keys,
            rate,
            max_bytes,
        } = self.sizing;
        let capacity = if expected_keys >= self.keys {
            expected_keys
        } else {
            (self.keys as f64 * room) as u64
        };
        Filter::new(self.seed, Shape::fitting(capacity.max(1024), rate, max_bytes))
    }
}

pub(super) async fn scan<K: Key>(source: &KeySource<K>, seed: Seed, sizing: Sizing) -> Result<Filter> {
    let scan = Arc::new(Mutex::new(Scan {
        seed,
        sizing,
        keys: 0,
        held: Vec::new(),
        filter: None,
        unfinished: 0,
    }));
    let stalled = async {
        let mut seen = None;
        while seen.replace(scan.lock().keys) != seen {
            tokio::time::sleep(PATIENCE).await;
        }
    };
    let keys = KnownKeys {
        scan: scan.clone(),
        seed,
        key: PhantomData,
    };
    tokio::select! {
        scanned = guarded(async { source(keys).await }) => scanned?,
        () = stalled => return Err(Error::Timeout),
    }
    let (filter, held) = {
        let mut scan = scan.lock();
        if scan.unfinished > 0 {
            return Err(Error::load(
                "`known_keys` returned `Ok`, but one of its streams did not finish",
            ));
        }
        let filter = scan.filter.take().unwrap_or_else(|| scan.sized(1.5));
        filter.count(scan.keys);
        (filter, std::mem::take(&mut scan.held))
    };
    for hashes in held.chunks(CHUNK) {
        filter.fetching(hashes).for_each(|hash| filter.insert(hash));
        tokio::task::yield_now().await;
    }
    Ok(filter)
}
