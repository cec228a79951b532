//! One server of a Redlock. It counts only once it is known not to have forgotten a holder.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    Redis, RedisError,
    redis::{RedisResult, Script, script::EVEN_WHEN_FULL},
};

static IDENTIFY: Script = Script::new(&[EVEN_WHEN_FULL, include_str!("identify.lua")]);

pub(super) struct Member {
    pub redis: Redis,
    run: Mutex<Option<Run>>,
}

/// What a server said of itself. That holds for as long as the connection does.
#[derive(Clone)]
struct Run {
    incidents: u64,
    id: String,
    counts_from: Instant,
}

impl Member {
    pub fn new(redis: Redis) -> Self {
        Self {
            redis,
            run: Mutex::new(None),
        }
    }

    /// Differs between any two servers, whatever names they go by.
    pub fn id(&self) -> Option<String> {
        self.run.lock().as_ref().map(|run| run.id.clone())
    }

    /// Makes the `request`, unless the server has been up for less than a `lease`.
    pub async fn vetted<T>(
        &self,
        lease: Duration,
        request: impl Future<Output = RedisResult<T>>,
    ) -> RedisResult<T> {
        let (incidents, counts_from) = self.identify(lease).await?;
        if Instant::now() >= counts_from {
            let reply = request.await?;
            if self.redis.incidents() == incidents {
                return Ok(reply);
            }
        }
        Err(RedisError::passing(
            "a Redlock server has just started, and does not count until a lease has passed",
        ))
    }

    pub async fn identify(&self, lease: Duration) -> RedisResult<(u64, Instant)> {
        let incidents = self.redis.incidents();
        if let Some(run) = self.run.lock().as_ref().filter(|run| run.incidents == incidents) {
            return Ok((incidents, run.counts_from));
        }
        let (id, uptime, evicts): (String, u64, bool) =
            self.redis.run(&IDENTIFY, b"cofferdam:probe", None::<u8>).await?;
        if evicts {
            return Err(RedisError::misconfigured(
                "a Redlock server may evict a lock that is held, so it does not count; \
                 set its `maxmemory-policy` to `noeviction`",
            ));
        }
        // The uptime is a difference of whole seconds, so it can be almost one too high.
        let counts_from =
            Instant::now() + lease.saturating_sub(Duration::from_secs(uptime.saturating_sub(1)));
        *self.run.lock() = Some(Run {
            incidents,
            id,
            counts_from,
        });
        Ok((incidents, counts_from))
    }
}
