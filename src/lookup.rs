use std::{sync::Arc, time::Duration};

/// An answer, and how it was come by. See [`Cache::lookup`](crate::Cache::lookup).
#[derive(Debug)]
#[non_exhaustive]
pub struct Lookup<V> {
    /// `None` if there is no such row.
    pub value: Option<Arc<V>>,
    /// The layer that gave it.
    pub source: Source,
    /// The time since it was loaded, by whichever process.
    pub age: Duration,
    /// It is past its lifetime, or this process is cut off and may have missed its invalidation.
    pub stale: bool,
}

/// Where an answer came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    /// This process's memory.
    L1,
    /// The Bloom gate, which knows that the row does not exist.
    Gate,
    /// Redis.
    L2,
    /// A load in this process.
    Loader,
}
