//! Waiting for a stream to grow. A blocking read needs a connection of its own.

use std::time::Duration;

use super::{
    Redis, RedisResult,
    connection::Connection,
    handshake::open,
    parse, proxy,
    url::{Address, Kind},
};

/// How much longer than it was asked to block a server may take.
const GRACE: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_millis(20);

pub(crate) struct StreamWaiter {
    redis: Redis,
    connection: Option<(Address, Connection)>,
}

impl Redis {
    pub(crate) fn stream_waiter(&self) -> StreamWaiter {
        StreamWaiter {
            redis: self.clone(),
            connection: None,
        }
    }
}

impl StreamWaiter {
    /// Returns once `stream` may have a record after `id`, or after about `patience`.
    pub async fn wait(&mut self, stream: &[u8], id: u64, patience: Duration) {
        if self.redis.kind() == Kind::Proxy {
            return tokio::time::sleep(proxy::POLL).await;
        }
        // A socket that died in silence must not hold up the caller's heartbeat.
        if !matches!(
            tokio::time::timeout(patience + GRACE, self.block(stream, id, patience)).await,
            Ok(Ok(()))
        ) {
            self.connection = None;
            tokio::time::sleep(RETRY).await;
        }
    }

    async fn block(&mut self, stream: &[u8], id: u64, patience: Duration) -> RedisResult<()> {
        let routes = &self.redis.0.routes;
        let master = routes
            .table()
            .await?
            .link_for(self.redis.slot_of(stream))?
            .address
            .clone();
        let (_, connection) = match &self.connection {
            Some(open) if open.0 == master => open,
            _ => self
                .connection
                .insert((master.clone(), open(&master, &routes.access).await?)),
        };
        // It is rounded up, since zero would block for good.
        let read = (
            "COUNT",
            1,
            "BLOCK",
            patience.as_millis() as u64 + 1,
            "STREAMS",
            stream,
            id,
        );
        parse(connection.send(redis::cmd("XREAD").arg(read)).await?)
    }
}
