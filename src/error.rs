use std::{fmt, sync::Arc, time::Duration};

use crate::{RedisError, cause};

/// Any error that a loader or a key source can return.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call gave no answer. A row that does not exist is not an error: it is `Ok(None)`.
///
/// Print it with `{:#}` to see the causes of a failed load too, as with `anyhow`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Error {
    /// The loader or the key source failed or panicked. Its error is the
    /// [`source`](std::error::Error::source), and [`downcast_ref`](Self::downcast_ref) finds it by its
    /// type. Failures are never cached.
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
    /// The key is too large, does not survive serialization, or came back from a batch loader in
    /// another spelling.
    Key(String),
    /// The key is not cached, and there is no loader to ask.
    NoLoader,
    /// A loader asked for a key whose load is waiting for it: its own, or one that leads back to it.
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
    /// The error of this type that made the load fail, also from inside `anyhow`, another error's
    /// `source`, or the load of another cache.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// use std::num::ParseIntError;
    ///
    /// let numbers: cofferdam::Cache<String, u32> = cofferdam::Cache::builder("numbers")
    ///     .loader(async |text: String| anyhow::Ok(Some(text.parse()?)))
    ///     .build()
    ///     .await?;
    /// let error = numbers.get("seven").await.unwrap_err();
    /// assert!(error.downcast_ref::<ParseIntError>().is_some());
    /// # Ok(()) }
    /// ```
    pub fn downcast_ref<T: std::error::Error + Send + Sync + 'static>(&self) -> Option<&T> {
        cause::all_of_type(self).next()
    }

    /// The error of the innermost cache, if loaders have passed it on.
    pub(crate) fn innermost(&self) -> &Self {
        cause::all_of_type(self).last().unwrap_or(self)
    }

    pub(crate) fn load(source: impl Into<BoxError>) -> Self {
        Self::Load(source.into().into())
    }

    pub(crate) fn setting(name: &'static str, problem: impl Into<String>) -> Self {
        Self::Setting {
            name,
            problem: problem.into(),
        }
    }
}

/// Refuses the setting `name` unless it is `valid`.
pub(crate) fn require(valid: bool, name: &'static str, problem: &str) -> Result<()> {
    if valid {
        Ok(())
    } else {
        Err(Error::setting(name, problem))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            // Reporters such as `anyhow` print the source themselves.
            Self::Load(source) => {
                f.write_str("loading from the database failed")?;
                let first = f.alternate().then_some(&**source as &dyn std::error::Error);
                std::iter::successors(first, |cause| cause.source())
                    .try_for_each(|cause| write!(f, ": {cause}"))
            }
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
            Self::Cycle => f.write_str("a loader asked for a key whose load is waiting for it"),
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
