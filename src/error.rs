use std::{fmt, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::FutureExt;

use crate::RedisError;

/// Any error that a loader or a key source can return.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call gave no answer. A row that does not exist is not an error: it is `Ok(None)`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Error {
    /// The loader or the key source failed or panicked. Its error is the
    /// [`source`](std::error::Error::source). Failures are never cached.
    Load(Arc<dyn std::error::Error + Send + Sync>),
    /// The load did not fit in the database's budget.
    Overloaded {
        /// Roughly when there may be room again.
        retry_after: Duration,
    },
    /// The call outlasted its `timeout`, or the load its `load_timeout`.
    Timeout,
    /// Redis can't be reached, or refused a command. Reads go on without it, unless it holds their `locks`.
    Redis(RedisError),
    /// A setting has a value that can't work.
    Setting {
        /// The builder method, or `url`.
        name: &'static str,
        /// What is wrong, and what to write.
        problem: String,
    },
    /// The key is too large, or does not survive serialization.
    Key(String),
    /// The key is not cached, and there is no loader to ask.
    NoLoader,
    /// A loader asked for the key that it is loading.
    Cycle,
    /// Another process or task held the lock for as long as the wait lasted.
    Held,
    /// The lock was lost while it was held, so another may have had it meanwhile.
    LockLost,
    /// ZooKeeper can't be reached, or refused a request.
    ZooKeeper(String),
    /// The cache was closed, or its runtime shut down.
    Closed,
}

impl Error {
    pub(crate) fn load(source: impl Into<BoxError>) -> Self {
        Self::Load(source.into().into())
    }

    pub(crate) fn setting(name: &'static str, problem: impl Into<String>) -> Self {
        Self::Setting { name, problem: problem.into() }
    }
}

/// Refuses the setting `name` unless it is `valid`.
pub(crate) fn require(valid: bool, name: &'static str, problem: &str) -> Result<()> {
    if valid { Ok(()) } else { Err(Error::setting(name, problem)) }
}

/// Runs a user's future, and turns its error or its panic into ours.
pub(crate) async fn guarded<T>(future: impl Future<Output = Result<T, BoxError>>) -> Result<T> {
    let result = AssertUnwindSafe(future).catch_unwind().await;
    result.unwrap_or_else(|_| Err("it panicked".into())).map_err(Error::load)
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Load(source) => write!(f, "the load failed: {source}"),
            Self::Overloaded { retry_after } => {
                write!(f, "the database's budget is spent; retry in {retry_after:.1?}")
            }
            Self::Timeout => f.write_str("no answer came in time"),
            Self::Redis(error) => error.fmt(f),
            Self::Setting { name, problem } => write!(f, "bad setting `{name}`: {problem}"),
            Self::Key(problem) => write!(f, "unusable key: {problem}"),
            Self::NoLoader => {
                f.write_str("the cache has no loader: build it with `loader`, or call `get_with`")
            }
            Self::Cycle => f.write_str("a loader asked the cache for the key that it is loading"),
            Self::Held => f.write_str("another holds the lock"),
            Self::LockLost => f.write_str("the lock was lost while it was held"),
            Self::ZooKeeper(problem) => write!(f, "ZooKeeper can't be used: {problem}"),
            Self::Closed => f.write_str("the cache is closed"),
        }
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Load(source) => Some(&**source),
            _ => None,
        }
    }
}

impl From<RedisError> for Error {
    fn from(error: RedisError) -> Self {
        Self::Redis(error)
    }
}
