//! The user's way to the database, in one shape whichever kind they gave.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use futures_util::{FutureExt, future::BoxFuture};
use unicode_normalization::{UnicodeNormalization, char::is_combining_mark};

use crate::{BoxError, Error, Key, Value, cause, key};

/// The load of one key.
pub(crate) type Load<V> = BoxFuture<'static, Result<Option<V>, BoxError>>;
type BatchLoad<K, V> = BoxFuture<'static, Result<HashMap<K, V>, BoxError>>;

pub(crate) enum Loader<K, V> {
    One(Box<dyn Fn(K) -> Load<V> + Send + Sync>),
    Batch(Box<dyn Fn(Vec<K>) -> BatchLoad<K, V> + Send + Sync>),
}

/// What a loader call that succeeded says of one key.
pub(crate) enum Loaded<V> {
    /// Its value, or that it has no row.
    Row(Option<Arc<V>>),
    /// It was left out, and its row may be the one that came under a key that nobody asked for.
    Misspelt,
    /// It was left out, and its row may be that of a key in the same call that differs only in case,
    /// spaces or accents. A call for it alone would tell.
    Ambiguous,
}

impl<K: Key, V: Value> Loader<K, V> {
    /// The outcome for each key, in order. A loader of one key is only ever given one.
    pub async fn call(&self, mut keys: Vec<K>) -> Result<Vec<Loaded<V>>, BoxError> {
        match self {
            Self::One(load) => Ok(vec![load(keys.swap_remove(0)).await?.into()]),
            Self::Batch(load) => {
                // A key comes twice if it was invalidated and asked for again while it queued.
                let mut asked = HashSet::with_capacity_and_hasher(keys.len(), Hasher::default());
                let distinct = keys.iter().filter(|key| asked.insert(*key)).cloned().collect();
                let rows = load(distinct)
                    .await?
                    .into_iter()
                    .map(|(key, value)| (key, Arc::new(value)));
                Ok(match_up(&keys, &asked, &rows.collect()))
            }
        }
    }
}

type Hasher = foldhash::fast::RandomState;

/// Finds each key's row. A database that ignores case answers "Alice" with "alice", so a key that is
/// missing from the `rows` is not always absent.
fn match_up<K: Key, V>(
    keys: &[K],
    asked: &HashSet<&K, Hasher>,
    rows: &HashMap<K, Arc<V>, Hasher>,
) -> Vec<Loaded<V>> {
    let (mut has_strangers, mut folded) = (None, None::<HashSet<_, Hasher>>);
    let outcome = |key| {
        if let Some(value) = rows.get(key) {
            return Loaded::Row(Some(value.clone()));
        }
        if *has_strangers.get_or_insert_with(|| rows.keys().any(|key| !asked.contains(key))) {
            return Loaded::Misspelt;
        }
        let has_twin = fold(key).is_some_and(|key| {
            folded
                .get_or_insert_with(|| rows.keys().filter_map(fold).collect())
                .contains(&key)
        });
        if has_twin {
            Loaded::Ambiguous
        } else {
            Loaded::Row(None)
        }
    };
    keys.iter().map(outcome).collect()
}

/// The key's JSON in lower case, with no spaces or accents. `None` if it holds no text.
fn fold<K: Key>(key: &K) -> Option<String> {
    let json = key::json(key).ok().filter(|json| json.contains(&b'"'))?;
    let text = String::from_utf8_lossy(&json).to_lowercase();
    Some(
        text.nfkd()
            .filter(|letter| *letter != ' ' && !is_combining_mark(*letter))
            .collect(),
    )
}

pub(crate) fn misspelt() -> Error {
    Error::Key(
        "the batch loader left it out, and gave a key that was not asked for. If the database ignores \
         case or spaces, normalise keys before they reach the cache"
            .into(),
    )
}

impl<V> From<Option<V>> for Loaded<V> {
    fn from(value: Option<V>) -> Self {
        Self::Row(value.map(Arc::new))
    }
}

pub(crate) fn boxed<T, E: Into<BoxError> + 'static>(
    future: impl Future<Output = Result<T, E>> + Send + 'static,
) -> BoxFuture<'static, Result<T, BoxError>> {
    future.map(|result| result.map_err(cause::into_box)).boxed()
}
