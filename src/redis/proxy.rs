//! twemproxy: one address, with shards behind it that can fail unseen.

use std::time::Duration;

use parking_lot::Mutex;
use redis::{ServerError, Value};
use tokio::time::Instant;

use super::{RedisError, RedisResult, connection::Connection, handshake::PROBE, parse};

/// It carries no blocking read, so a stream is polled this often.
pub(super) const POLL: Duration = Duration::from_millis(20);
const PROBES: usize = 16;
const MGET_PAUSE: Duration = Duration::from_secs(5);

/// It answers a PING with every shard dead, so only keys tell. It is of use if any shard answers.
pub(super) async fn probe(connection: &Connection) -> RedisResult<()> {
    let mut probes = redis::pipe();
    for index in 0..PROBES {
        probes.add_command(PROBE.with_source(&[format!("cofferdam:probe:{index}").as_bytes()]));
    }
    let replies = connection.send_all(&probes).await?;
    match replies
        .iter()
        .find(|reply| matches!(reply, Value::ServerError(error) if is_stall(error)))
    {
        Some(stall) => parse(stall.clone()),
        None => RedisError::of_several(replies.into_iter().map(parse)),
    }
}

/// Replies come in order, so a frozen shard holds up the keys of all. Then the proxy counts as down.
pub(super) fn is_stall(error: &ServerError) -> bool {
    error
        .details()
        .is_some_and(|details| details.contains("timed out"))
}

/// When a read last failed. For a while after that, keys are read with single GETs: if a shard is dead,
/// an MGET fails for all its keys, and the proxy closes the connection.
#[derive(Default)]
pub(super) struct MgetBackoff(Mutex<Option<Instant>>);

impl MgetBackoff {
    pub fn note_failure(&self) {
        *self.0.lock() = Some(Instant::now());
    }

    pub fn avoids_mget(&self) -> bool {
        self.0.lock().is_some_and(|failed| failed.elapsed() < MGET_PAUSE)
    }
}
