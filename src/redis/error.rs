use std::{fmt, sync::Arc};

use super::url::Kind;

/// Trouble with Redis. Its text names the cause, and never holds a password, a key or a value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RedisError {
    message: Arc<str>,
    permanent: bool,
}

pub(crate) type RedisResult<T> = Result<T, RedisError>;

impl RedisError {
    /// Whether someone must change a setting, such as a wrong password. Other trouble may pass.
    pub fn is_misconfiguration(&self) -> bool {
        self.permanent
    }

    pub(crate) fn passing(message: impl fmt::Display) -> Self {
        Self {
            message: message.to_string().into(),
            permanent: false,
        }
    }

    pub(crate) fn misconfigured(message: impl fmt::Display) -> Self {
        Self {
            permanent: true,
            ..Self::passing(message)
        }
    }

    pub(crate) fn malformed() -> Self {
        Self::passing("Redis sent a reply that makes no sense here")
    }

    /// Of several shards, one that works is enough, unless another has a wrong setting.
    pub(super) fn of_several(outcomes: impl Iterator<Item = RedisResult<()>>) -> RedisResult<()> {
        let weight = |outcome: &RedisResult<()>| {
            outcome
                .as_ref()
                .map_or_else(|error| 2 * u8::from(error.permanent), |()| 1)
        };
        outcomes.max_by_key(weight).unwrap_or(Ok(()))
    }

    /// From an error reply, whose `details` may quote the command's arguments.
    pub(super) fn refusal(code: &str, details: &str) -> Self {
        match code {
            "NOAUTH" | "WRONGPASS" => Self::wrong_password(),
            "NOPERM" => Self::no_permission(),
            _ if details.contains("can't run this command") || details.contains("ACL failure") => {
                Self::no_permission()
            }
            // Scripts that declare flags came with 7.0.
            _ if details.contains("Error compiling script") => Self::too_old(),
            "NOTPROXY" => Self::misconfigured(format_args!(
                "this is a node of a Redis Cluster; write the URL as {}",
                Kind::Cluster.usage()
            )),
            _ if details.starts_with("unknown command 'EVAL'") => Self::misconfigured(format_args!(
                "this server runs no scripts; if it is a sentinel, write the URL as {}",
                Kind::Sentinel.usage()
            )),
            "READONLY" => Self::passing(
                "this Redis is a replica; unless a failover is under way, point the URL at its master",
            ),
            _ => {
                let details = details.split(", with args").next().unwrap_or_default();
                Self::passing(format_args!("Redis refused a command: {code} {details}"))
            }
        }
    }

    pub(super) fn wrong_password() -> Self {
        Self::misconfigured(
            "Redis refused the user name or password (authentication failed); \
             write them as `user:password@host`, percent-encoded",
        )
    }

    pub(super) fn no_runtime() -> Self {
        Self::passing("the runtime that connected to Redis has shut down")
    }

    pub(super) fn too_old() -> Self {
        Self::misconfigured("this Redis is too old; upgrade it to 7.0 or later, or to Valkey")
    }

    fn no_permission() -> Self {
        Self::misconfigured(
            "the Redis user lacks a permission; grant it `~cofferdam:* +eval +evalsha +time +get +mget \
             +getrange +set +setrange +del +pexpire +pttl +xadd +xlen +xrange +xrevrange +xtrim +xread +hset \
             +hsetnx +hdel +hlen +hmget +hgetall +info +select +asking +cluster|slots`",
        )
    }
}

impl fmt::Display for RedisError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for RedisError {}
