//! Connections to Redis, and the few kinds of request that the stages make.

mod connection;
mod error;
mod exchange;
mod link;
pub(crate) mod script;
mod url;

use std::{fmt, sync::Arc, time::Duration};

use redis::{Cmd, FromRedisValue, ToRedisArgs, Value};

use self::{
    connection::Connection,
    exchange::{Request, exchange},
    link::{Incidents, Link},
    url::Access,
};
pub use error::RedisError;
pub(crate) use {error::RedisResult, script::Script};

use crate::error::{Result, require};

/// A Redis deployment. Clones share its connections, so make one for the whole program.
///
/// It reconnects by itself. While Redis is away, caches go on without it.
#[derive(Clone)]
pub struct Redis(Arc<Shared>);

struct Shared {
    link: Link,
    access: Arc<Access>,
    incidents: Incidents,
}

impl Redis {
    /// Connects to `redis://[user:password@]host:port[/db]`, and fails if it can't.
    pub async fn connect(url: impl AsRef<str>) -> Result<Self> {
        let redis = Self::connect_lazy(url)?;
        redis.0.link.connection().await?;
        Ok(redis)
    }

    /// Connects in the background, so that a program can start while Redis is down.
    /// [`Cache::health`](crate::Cache::health) and the log tell of a wrong password.
    pub fn connect_lazy(url: impl AsRef<str>) -> Result<Self> {
        let (address, access) = url::parse(url.as_ref())?;
        let in_runtime = tokio::runtime::Handle::try_current().is_ok();
        require(in_runtime, "connect_lazy", "call it inside a tokio runtime")?;
        let (access, incidents) = (Arc::new(access), Incidents::default());
        let link = Link::new(address, access.clone(), incidents.clone());
        Ok(Self(Arc::new(Shared { link, access, incidents })))
    }

    /// A small number that is the same for keys on one server.
    pub(crate) fn shard_of(&self, _key: &[u8]) -> usize {
        0
    }

    /// Rises whenever Redis may have lost a write that it had acknowledged.
    pub(crate) fn incidents(&self) -> u64 {
        self.0.incidents.count()
    }

    /// Whether a failover can happen with no sign to its clients.
    pub(crate) fn hides_failovers(&self) -> bool {
        false
    }

    pub(crate) async fn get_each(&self, keys: &[&[u8]]) -> Vec<RedisResult<Option<Vec<u8>>>> {
        let request = Request { command: redis::cmd("MGET").arg(keys).take(), script: None };
        let replies = spread(exchange(&self.0.link, request).await, keys.len());
        let bytes = |reply| if let Value::BulkString(bytes) = reply { Some(bytes) } else { None };
        replies.map(|reply| reply.map(bytes)).collect()
    }

    pub(crate) async fn run<T: FromRedisValue>(
        &self,
        script: &'static Script,
        key: &[u8],
        arguments: impl ToRedisArgs,
    ) -> RedisResult<T> {
        let command = script.by_digest(&[key]).arg(arguments).take();
        parse(exchange(&self.0.link, Request { command, script: Some(script) }).await?)
    }

    /// Runs a script that gives one number for each of its keys. Its arguments are the `common`
    /// ones, then each key's own.
    pub(crate) async fn run_each(
        &self,
        script: &'static Script,
        common: impl ToRedisArgs,
        calls: &[(&[u8], impl ToRedisArgs)],
    ) -> Vec<RedisResult<i64>> {
        if calls.is_empty() {
            return Vec::new();
        }
        let keys: Vec<_> = calls.iter().map(|(key, _)| *key).collect();
        let mut command = script.by_digest(&keys).arg(common).take();
        for (_, arguments) in calls {
            command.arg(arguments);
        }
        let reply = exchange(&self.0.link, Request { command, script: Some(script) }).await;
        spread(reply, calls.len()).map(|reply| parse(reply?)).collect()
    }

    pub(crate) fn doorbell(&self) -> Doorbell {
        Doorbell { redis: self.clone(), connection: None }
    }
}

impl fmt::Debug for Redis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Redis({})", self.0.link.address)
    }
}

/// Waits for a stream to grow, on a connection of its own.
pub(crate) struct Doorbell {
    redis: Redis,
    connection: Option<Connection>,
}

impl Doorbell {
    /// Returns once `stream` may have a record after `id`, or after about `patience`.
    pub async fn wait(&mut self, stream: &[u8], id: u64, patience: Duration) {
        let mut read = Cmd::new();
        read.arg(("XREAD", "COUNT", 1, "BLOCK", patience.as_millis() as u64, "STREAMS", stream, id));
        // A socket that died in silence must not hold up the caller's heartbeat.
        match tokio::time::timeout(patience * 2, self.block(&read)).await {
            Ok(Ok(())) => {}
            _ => {
                self.connection.take().inspect(Connection::close);
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        }
    }

    async fn block(&mut self, read: &Cmd) -> RedisResult<()> {
        let shared = &self.redis.0;
        let connection = match &self.connection {
            Some(connection) => connection,
            None => self.connection.insert(Connection::open(&shared.link.address, &shared.access).await?),
        };
        parse(connection.send(read).await?)
    }
}

fn parse<T: FromRedisValue>(reply: Value) -> RedisResult<T> {
    match reply {
        Value::ServerError(error) => {
            Err(RedisError::refusal(error.code(), error.details().unwrap_or_default()))
        }
        // The crate's own error would print the data.
        reply => T::from_redis_value(reply).map_err(|_| RedisError::malformed()),
    }
}

/// Turns the reply to a command with `count` keys into one for each key.
fn spread(reply: RedisResult<Value>, count: usize) -> impl Iterator<Item = RedisResult<Value>> {
    let (values, error) = match reply {
        Ok(Value::Array(values)) if values.len() == count => (values, None),
        Ok(_) => (Vec::new(), Some(RedisError::malformed())),
        Err(error) => (Vec::new(), Some(error)),
    };
    values.into_iter().map(Ok).chain(error.into_iter().cycle().take(count).map(Err))
}
