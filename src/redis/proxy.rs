//! twemproxy: one address, with shards behind it that can fail unseen.

use std::time::Duration;

use parking_lot::Mutex;
use redis::{ServerError, Value};
use tokio::time::Instant;

use super::{RedisError, RedisResult, connection::Connection, greeting::PROBE, parse};

/// It carries no blocking read, so a stream is polled this often.
pub(super) const POLL: Duration = Duration::from_millis(20);
const PROBES: usize = 16;
const WARY: Duration = Duration::from_secs(5);

/// It answers a PING with every shard dead, so only keys tell. It is of use if any shard answers.
pub(super) async fn probe(connection: &Connection) -> RedisResult<()> {
    let mut probes = redis::pipe();
    for index in 0..PROBES {
        probes.add_command(PROBE.with_source(&[format!("cofferdam:probe:{index}").as_bytes()]));
    }
    let replies = connection.send_all(&probes).await?;
    match replies.iter().find(|reply| matches!(reply, Value::ServerError(error) if is_stall(error))) {
        Some(stall) => parse(stall.clone()),
        None => RedisError::of_several(replies.into_iter().map(parse)),
    }
}

/// Replies come in order, so a frozen shard holds up the keys of all. Then the proxy counts as down.
pub(super) fn is_stall(error: &ServerError) -> bool {
    error.details().is_some_and(|details| details.contains("timed out"))
}

/// While a shard is dead, an MGET fails whole and costs the connection. Single GETs do neither.
#[derive(Default)]
pub(super) struct Wariness(Mutex<Option<Instant>>);

impl Wariness {
    pub fn note_failure(&self) {
        *self.0.lock() = Some(Instant::now());
    }

    pub fn avoids_mget(&self) -> bool {
        self.0.lock().is_some_and(|failed| failed.elapsed() < WARY)
    }
}
