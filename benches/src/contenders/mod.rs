//! The caches that are compared. To add one, give it a file and a line in [`compare_caches`].

mod amalgam;
mod cachet;
mod cofferdam;
mod hand_written;
mod moka;
mod multi_tier;
mod plain_get;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use redis::{
    AsyncConnectionConfig, Client, IntoConnectionInfo, aio::MultiplexedConnection, io::tcp::TcpSettings,
};

use self::{amalgam::Amalgam, cachet::Cachet, multi_tier::MultiTier, plain_get::PlainGet};
pub use self::{cofferdam::Cofferdam, hand_written::HandWritten, moka::Moka};
use crate::{
    compare::compare,
    database::{Database, Key, Row},
    works::Work,
};

/// These two are cofferdam's defaults, which the others are given.
pub const CAPACITY: u64 = 100_000;
pub const TTL: Duration = Duration::from_secs(300);

pub trait Contender<K: Key, V = Row>: Sized + Send + Sync + 'static {
    /// Starts an instance with an empty L1 and connections of its own, as a process would have.
    async fn start(setup: &Setup) -> Result<Self>;

    fn get(&self, key: &K) -> impl Future<Output = Result<Arc<V>>> + Send;
}

/// What the instances of one cache have in common.
#[derive(Clone)]
pub struct Setup {
    pub name: String,
    pub redis: String,
    pub database: Database,
    pub capacity: u64,
    /// Whether callers meet on a cold key. If not, a peer is spared what its protection costs.
    pub stampedes: bool,
}

impl Setup {
    pub fn new(redis: &str, database: Database) -> Self {
        let name = format!("bench-{:08x}", rand::random::<u32>());
        Self {
            name,
            redis: redis.into(),
            database,
            capacity: CAPACITY,
            stampedes: false,
        }
    }
}

/// Whom cofferdam is set against.
#[derive(Clone, Copy, PartialEq)]
pub enum Field {
    Layered,
    LayeredAndMoka,
    PlainGet,
}

/// Runs `work` on cofferdam, and on each contender in the `field`.
pub async fn compare_caches<W: Work>(work: W, field: Field, redis: &str) -> Result<()> {
    let mut entrants = vec![("cofferdam", work.prepare::<Cofferdam<_>>(redis).await?)];
    if field == Field::PlainGet {
        entrants.push(("plain GET", work.prepare::<PlainGet>(redis).await?));
    } else {
        entrants.push(("hand-written", work.prepare::<HandWritten<_>>(redis).await?));
        entrants.push(("amalgam-cache", work.prepare::<Amalgam>(redis).await?));
        entrants.push(("multi-tier-cache", work.prepare::<MultiTier>(redis).await?));
        entrants.push(("cachet", work.prepare::<Cachet<_>>(redis).await?));
    }
    if field == Field::LayeredAndMoka {
        entrants.push(("moka", work.prepare::<Moka<_>>(redis).await?));
    }
    compare(&work.title(), W::FIGURES, &work.cases(), &entrants).await
}

/// A connection of the redis crate at its fastest, which a proxy accepts too.
pub async fn connect(url: &str) -> Result<MultiplexedConnection> {
    let server = url.into_connection_info()?.set_tcp_settings(without_delay());
    let silent = server.redis_settings().clone().set_skip_set_lib_name();
    let patient = AsyncConnectionConfig::new()
        .set_response_timeout(None)
        .set_pipeline_buffer_size(1024);
    let client = Client::open(server.set_redis_settings(silent))?;
    Ok(client
        .get_multiplexed_async_connection_with_config(&patient)
        .await?)
}

pub fn without_delay() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}
