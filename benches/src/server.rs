//! What Redis itself counts.

use anyhow::{Context, Result};
use redis::{InfoDict, aio::MultiplexedConnection};

use crate::contenders::connect;

pub struct Server(MultiplexedConnection);

impl Server {
    pub async fn connect(url: &str) -> Result<Self> {
        connect(url).await.map(Self)
    }

    pub async fn flush(&mut self) -> Result<()> {
        Ok(redis::cmd("FLUSHALL").exec_async(&mut self.0).await?)
    }

    pub async fn connections(&mut self) -> Result<u64> {
        let info: InfoDict = redis::cmd("INFO").arg("clients").query_async(&mut self.0).await?;
        info.get("connected_clients")
            .context("INFO has no count of clients")
    }

    /// The calls of each command while `work` ran, with those that scripts made.
    pub async fn commands_during<T>(
        &mut self,
        work: impl Future<Output = T>,
    ) -> Result<(T, Vec<(String, f64)>)> {
        redis::cmd("CONFIG")
            .arg("RESETSTAT")
            .exec_async(&mut self.0)
            .await?;
        let output = work.await;
        let info: String = redis::cmd("INFO")
            .arg("commandstats")
            .query_async(&mut self.0)
            .await?;
        let calls = info.lines().filter_map(|line| {
            let (command, figures) = line.strip_prefix("cmdstat_")?.split_once(":calls=")?;
            Some((command.to_owned(), figures.split(',').next()?.parse().ok()?))
        });
        Ok((
            output,
            calls
                .filter(|(command, _)| !command.starts_with("config"))
                .collect(),
        ))
    }
}
