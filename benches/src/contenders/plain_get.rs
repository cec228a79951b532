//! A reference with no cache around it: one GET for each read, on any deployment, and no decoding.

use std::sync::Arc;

use anyhow::{Context, Result};
use redis::{
    AsyncCommands, aio::MultiplexedConnection, cluster::ClusterClient, cluster_async::ClusterConnection,
};

use super::{Contender, Setup, connect, without_delay};
use crate::database::{Key, Row};

pub struct PlainGet {
    redis: Connection,
    setup: Setup,
    any_row: Arc<Row>,
}

enum Connection {
    Direct(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl<K: Key> Contender<K> for PlainGet {
    async fn start(setup: &Setup) -> Result<Self> {
        let (scheme, rest) = setup.redis.split_once("://").context("a URL has a scheme")?;
        let first = format!("redis://{}", rest.split(',').next().unwrap_or(rest));
        let redis = match scheme {
            "redis+cluster" => {
                let client = ClusterClient::builder([first])
                    .tcp_settings(without_delay())
                    .build()?;
                Connection::Cluster(client.get_async_connection().await?)
            }
            "redis+sentinel" => {
                let mut master = redis::cmd("SENTINEL");
                master.arg(("GET-MASTER-ADDR-BY-NAME", rest.rsplit('/').next()));
                let (host, port): (String, u16) = master.query_async(&mut connect(&first).await?).await?;
                Connection::Direct(connect(&format!("redis://{host}:{port}")).await?)
            }
            _ => Connection::Direct(connect(&first).await?),
        };
        Ok(Self {
            redis,
            setup: setup.clone(),
            any_row: Row::of(&0).into(),
        })
    }

    async fn get(&self, key: &K) -> Result<Arc<Row>> {
        match &self.redis {
            Connection::Direct(redis) => self.fetch(redis.clone(), key).await,
            Connection::Cluster(redis) => self.fetch(redis.clone(), key).await,
        }
    }
}

impl PlainGet {
    async fn fetch(&self, mut redis: impl AsyncCommands, key: &impl Key) -> Result<Arc<Row>> {
        let entry = format!("{}:{key}", self.setup.name);
        if redis.get::<_, Option<Vec<u8>>>(&entry).await?.is_none() {
            let () = redis
                .set(
                    &entry,
                    serde_json::to_vec(&self.setup.database.load::<Row>(key).await)?,
                )
                .await?;
        }
        Ok(self.any_row.clone())
    }
}
