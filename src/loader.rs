//! The user's way to the database, in one shape whichever kind they gave.

use std::{collections::HashMap, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};

use crate::{BoxError, Key, Value};

/// The load of one key.
pub(crate) type Load<V> = BoxFuture<'static, Result<Option<V>, BoxError>>;
type BatchLoad<K, V> = BoxFuture<'static, Result<HashMap<K, V>, BoxError>>;

pub(crate) enum Loader<K, V> {
    One(Box<dyn Fn(K) -> Load<V> + Send + Sync>),
    Batch(Box<dyn Fn(Vec<K>) -> BatchLoad<K, V> + Send + Sync>),
}

impl<K: Key, V: Value> Loader<K, V> {
    /// The value of each key, in order. A loader of one key is only ever given one.
    pub async fn call(&self, mut keys: Vec<K>) -> Result<Vec<Option<Arc<V>>>, BoxError> {
        match self {
            Self::One(load) => Ok(vec![load(keys.swap_remove(0)).await?.map(Arc::new)]),
            Self::Batch(load) => {
                // A key comes twice if it was invalidated and asked for again while it queued.
                let mut seen = std::collections::HashSet::with_capacity(keys.len());
                let distinct = keys.iter().filter(|key| seen.insert(*key)).cloned().collect();
                let rows = load(distinct).await?.into_iter().map(|(key, value)| (key, Arc::new(value)));
                let rows: HashMap<_, _, foldhash::fast::RandomState> = rows.collect();
                Ok(keys.iter().map(|key| rows.get(key).cloned()).collect())
            }
        }
    }
}

pub(crate) fn boxed<T, E: Into<BoxError>>(
    future: impl Future<Output = Result<T, E>> + Send + 'static,
) -> BoxFuture<'static, Result<T, BoxError>> {
    future.map(|result| result.map_err(Into::into)).boxed()
}
