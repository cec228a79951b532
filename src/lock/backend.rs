//! What a kind of lock must do. Queueing, retrying and the guard are the same for all.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;

use crate::error::{Error, Result};

/// Hears why a contender that goes on waiting does not have the lock yet.
pub(super) type Tell<'a> = Option<&'a (dyn Fn(Error) + Sync)>;
pub(super) type Acquired = Result<Option<Box<dyn Grant>>>;

pub(super) trait Backend: Send + Sync {
    /// With `tell`, it waits for as long as another holds the lock. An error means "can't tell".
    /// Dropping the future leaves nothing held.
    fn acquire<'a>(self: Arc<Self>, name: &'a str, tell: Tell<'a>) -> BoxFuture<'a, Acquired>;

    fn with_lease(&self, lease: Duration) -> Arc<dyn Backend>;
}

/// A lock that is held. Dropping it releases it in the background.
pub(super) trait Grant: Send {
    fn token(&self) -> u64;

    /// Keeps the lock, and returns before it can go to another.
    fn keep(&mut self) -> BoxFuture<'_, ()>;

    fn release(self: Box<Self>) -> BoxFuture<'static, Result<()>>;
}

/// For cleaning up from a `drop`. With no runtime left, the lease does it.
pub(super) fn in_background(work: impl Future<Output = ()> + Send + 'static) {
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        runtime.spawn(work);
    }
}
