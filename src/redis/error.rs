use std::{fmt, sync::Arc};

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
        Self { message: message.to_string().into(), permanent: false }
    }

    pub(crate) fn misconfigured(message: impl fmt::Display) -> Self {
        Self { permanent: true, ..Self::passing(message) }
    }

    pub(crate) fn malformed() -> Self {
        Self::passing("Redis sent a reply that makes no sense here")
    }

    /// From an error reply, whose `details` may quote the command's arguments.
    pub(super) fn refusal(code: &str, details: &str) -> Self {
        match code {
            "NOAUTH" | "WRONGPASS" => Self::misconfigured(
                "Redis refused the user name or password (authentication failed); \
                 write them as `user:password@host`, percent-encoded",
            ),
            "NOPERM" => Self::no_permission(),
            _ if details.contains("can't run this command") || details.contains("ACL failure") => {
                Self::no_permission()
            }
            _ => {
                let details = details.split(", with args").next().unwrap_or_default();
                Self::passing(format_args!("Redis refused a command: {code} {details}"))
            }
        }
    }

    fn no_permission() -> Self {
        Self::misconfigured(
            "the Redis user lacks a permission; grant it \
             `~cofferdam:* +@read +@write +@scripting +time +info +select +asking +cluster|slots`",
        )
    }
}

impl fmt::Display for RedisError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for RedisError {}
