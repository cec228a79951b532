//! Connections to Redis, whichever way it is deployed.

// From the caller down to the socket.
mod requests;

mod exchange;
mod routes;
mod stream_waiter;

mod link;

mod handshake;

mod connection;
mod driver;
#[cfg_attr(not(feature = "tls"), path = "no_tls.rs")]
mod tls;

// The deployments other than one server.
mod cluster;
mod proxy;
mod sentinel;

mod error;
mod outage;
pub(crate) mod script;
mod url;

use std::{fmt, sync::Arc};

pub use error::RedisError;
use futures_util::future::join_all;
use redis::{FromRedisValue, Value};
use tokio_util::task::AbortOnDropHandle;
pub(crate) use {error::RedisResult, outage::Witness, script::Script};

use self::{
    routes::{Publisher, Routes},
    url::{Address, Kind, Target},
};
use crate::error::{Result, require};

/// A Redis deployment. Clones share its connections, so make one for the whole program.
///
/// It reconnects and follows failovers by itself. While Redis is away, caches go on without it.
///
/// | URL | Deployment |
/// | --- | --- |
/// | `redis://[user:password@]host:port[/db]` | One server |
/// | `redis+sentinel://[user:password@]host:port,host:port/service[/db]` | Sentinel. Add `?sentinel_password=` (and `sentinel_user`) if the sentinels have one |
/// | `redis+cluster://[user:password@]host:port,host:port` | Redis Cluster |
/// | `redis+proxy://[:password@]host:port` | twemproxy, with `auto_eject_hosts` off |
///
/// With the `tls` feature, `rediss` in any of these means TLS. The options `ca`, `cert` and `key` are
/// the paths of PEM files, for a private authority and a client certificate.
#[derive(Clone)]
pub struct Redis(Arc<Shared>);

struct Shared {
    addresses: Vec<Address>,
    is_plain: bool,
    routes: Arc<Routes>,
    mget_backoff: proxy::MgetBackoff,
    outage: outage::Outage,
    _following: AbortOnDropHandle<()>,
}

impl Redis {
    /// Connects, and fails if no master can be reached or a setting is wrong.
    pub async fn connect(url: impl AsRef<str>) -> Result<Self> {
        let redis = Self::connect_lazy(url)?;
        let table = redis.0.routes.table().await?;
        let outcomes = join_all(table.links.iter().map(|link| link.connection())).await;
        RedisError::of_several(outcomes.into_iter().map(|outcome| outcome.map(drop)))?;
        Ok(redis)
    }

    /// Connects in the background, so that a program can start while Redis is down.
    /// [`Cache::health`](crate::Cache::health) and the log tell of a wrong password.
    pub fn connect_lazy(url: impl AsRef<str>) -> Result<Self> {
        let Target {
            addresses,
            access,
            sentinels,
        } = url::parse(url.as_ref())?;
        let in_runtime = tokio::runtime::Handle::try_current().is_ok();
        require(in_runtime, "connect_lazy", "call it inside a tokio runtime")?;
        let is_plain = access.kind == Kind::Server && sentinels.is_none();
        let publisher = Publisher::new(access);
        let (routes, listed) = (publisher.routes.clone(), addresses.clone());
        let following = match sentinels {
            Some((service, access)) => {
                tokio::spawn(sentinel::follow(publisher, listed, service, access.into()))
            }
            None if routes.access.kind == Kind::Cluster => tokio::spawn(cluster::follow(publisher, listed)),
            None => tokio::spawn(async move { publisher.publish(Ok(routes::whole(listed[0].clone()))) }),
        };
        let _following = AbortOnDropHandle::new(following);
        let (mget_backoff, outage) = Default::default();
        Ok(Self(Arc::new(Shared {
            addresses,
            is_plain,
            routes,
            mget_backoff,
            outage,
            _following,
        })))
    }

    /// A small number that is the same for keys on one server.
    pub(crate) fn shard_of(&self, key: &[u8]) -> usize {
        let shard = || self.0.routes.shard_of(cluster::slot_of(key));
        if self.kind() == Kind::Cluster {
            shard().unwrap_or(0)
        } else {
            0
        }
    }

    /// Rises whenever Redis may have lost a write that it had acknowledged.
    pub(crate) fn incidents(&self) -> u64 {
        self.0.routes.incidents.count()
    }

    pub(crate) fn masters_away(&self) -> usize {
        self.0.routes.masters_away()
    }

    /// Whether a failover can happen with no sign to its clients.
    pub(crate) fn hides_failovers(&self) -> bool {
        self.kind() == Kind::Proxy
    }

    /// `None` unless it is one plain server.
    pub(crate) fn sole_address(&self) -> Option<String> {
        self.0.is_plain.then(|| self.0.addresses[0].to_string())
    }

    fn kind(&self) -> Kind {
        self.0.routes.access.kind
    }

    fn slot_of(&self, key: &[u8]) -> u16 {
        if self.kind() == Kind::Cluster {
            cluster::slot_of(key)
        } else {
            0
        }
    }
}

impl fmt::Debug for Redis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let addresses: Vec<_> = self.0.addresses.iter().map(Address::to_string).collect();
        write!(f, "Redis({})", addresses.join(","))
    }
}

/// Turns an error reply into an error.
fn accept(reply: Value) -> RedisResult<Value> {
    match reply {
        Value::ServerError(error) => Err(RedisError::refusal(
            error.code(),
            error.details().unwrap_or_default(),
        )),
        reply => Ok(reply),
    }
}

fn parse<T: FromRedisValue>(reply: Value) -> RedisResult<T> {
    // The crate's own error would print the data.
    T::from_redis_value(accept(reply)?).map_err(|_| RedisError::malformed())
}

/// Turns the reply to a command with `count` keys into one for each key.
fn spread(reply: RedisResult<Value>, count: usize) -> impl Iterator<Item = RedisResult<Value>> {
    let (values, error) = match reply {
        Ok(Value::Array(values)) if values.len() == count => (values, None),
        Ok(_) => (Vec::new(), Some(RedisError::malformed())),
        Err(error) => (Vec::new(), Some(error)),
    };
    values
        .into_iter()
        .map(Ok)
        .chain(error.into_iter().cycle().take(count).map(Err))
}
