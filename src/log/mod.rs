//! The change log: a capped Redis stream that takes invalidations to every process.
//!
//! A position is a record's id, which no other record ever has. So a log that was trimmed, flushed,
//! evicted or forked by a failover no longer holds a follower's place, and that shows as a gap.

mod delivered;
mod follower;
mod outbox;
mod record;

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use bytes::Bytes;
pub(crate) use delivered::{Delivered, Repeats};
pub(crate) use follower::{Change, Follower};
pub(crate) use outbox::{Batch, Outbox};
use parking_lot::Mutex;
pub(crate) use record::{ANYONE, Record};
use tokio::{sync::watch, time::Instant};

use crate::{
    Redis, RedisError,
    backoff::Backoff,
    clock::{RedisClock, micros},
    entry::Position,
    key::Namespace,
    redis::{
        RedisResult, Script,
        script::{EVEN_WHEN_FULL, TIME},
    },
};

const LUA: &str = include_str!("log.lua");
static APPEND: Script = Script::new(&[EVEN_WHEN_FULL, TIME, LUA, include_str!("append.lua")]);
static READ: Script = Script::new(&[EVEN_WHEN_FULL, TIME, LUA, include_str!("read.lua")]);
static FOLLOWERS: Script = Script::new(&[EVEN_WHEN_FULL, TIME, include_str!("followers.lua")]);

/// A process that has not reached the log's end for this long counts as cut off.
const TRUST: Duration = Duration::from_secs(1);
const SYNC_POLL: Backoff = Backoff {
    first: Duration::ZERO,
    growth: 1.0 / 8.0,
    longest: TRUST,
};
const PAGE: usize = 256;

pub(crate) struct Log {
    redis: Redis,
    stream: Bytes,
    followers: Bytes,
    lifetime_ms: u64,
    pub member: u64,
    view: Mutex<Option<View>>,
    started: Instant,
    /// In microseconds since `started`.
    current_until: AtomicU64,
    progress: watch::Sender<Progress>,
}

/// The most that this process has heard of the log. It never goes back.
#[derive(Clone, Copy)]
pub(crate) struct View {
    pub position: Position,
    /// Whatever is stamped below this has been cleared.
    pub floor: Position,
    pub clock: RedisClock,
}

/// How the follower is doing.
#[derive(Clone)]
pub(crate) struct Progress {
    /// Every record up to here has been applied.
    pub applied: Position,
    /// When it last asked for the log's end, and got there.
    pub caught_up: Instant,
    pub peers: u64,
    pub trouble: Option<RedisError>,
}

pub(crate) struct Page {
    pub head: Position,
    pub floor: Position,
    /// `None` if the log no longer holds the place that was asked for, or can't be read.
    pub records: Option<Vec<(Position, u64, Record)>>,
}

impl Log {
    /// `longest_life` is that of a row: the log must outlast every row that it vouches for.
    pub fn new(redis: Redis, names: &Namespace, longest_life: Duration) -> Self {
        let started = Instant::now();
        Self {
            redis,
            stream: names.control("log"),
            followers: names.control("followers"),
            lifetime_ms: 2 * longest_life.max(Duration::from_secs(1800)).as_millis() as u64,
            member: crate::random_id(),
            view: Mutex::new(None),
            started,
            current_until: 0.into(),
            progress: watch::Sender::new(Progress {
                applied: 0,
                caught_up: started,
                peers: 0,
                trouble: None,
            }),
        }
    }

    /// `None` until the log has been read once.
    pub fn view(&self) -> Option<View> {
        *self.view.lock()
    }

    pub fn progress(&self) -> Progress {
        self.progress.borrow().clone()
    }

    /// Whether every change but those of the last second is known to have been applied.
    pub fn is_current(&self, now: Instant) -> bool {
        micros(now - self.started) < self.current_until.load(Ordering::Acquire)
    }

    pub async fn append(&self, records: &[Record], writer: u64) -> RedisResult<Position> {
        self.write(
            records.iter().map(|record| record.encode(writer)).collect(),
            false,
        )
        .await
    }

    /// Raises the floor to the log's end.
    pub async fn clear(&self) -> RedisResult<Position> {
        self.write(vec![Record::Sync.encode(ANYONE)], true).await
    }

    async fn write(&self, bodies: Vec<Vec<u8>>, clears: bool) -> RedisResult<Position> {
        let (head, floor) = self
            .redis
            .run(&APPEND, &self.stream, (self.known(), clears, bodies))
            .await?;
        if let Some(view) = &mut *self.view.lock() {
            view.raise(head, floor);
        }
        Ok(head)
    }

    pub async fn read(&self, after: Position) -> RedisResult<Page> {
        let sent = Instant::now();
        let (time, head, floor, found, bodies): (_, _, _, bool, Vec<(Position, Vec<u8>)>) = self
            .redis
            .run(&READ, &self.stream, (self.known(), after, PAGE))
            .await?;
        let clock = RedisClock::observe(sent, time);
        let mut view = self.view.lock();
        let view = view.get_or_insert(View {
            position: head,
            floor,
            clock,
        });
        view.raise(head, floor);
        view.clock = view.clock.refine(clock);
        let decode = |(position, body): (_, Vec<u8>)| {
            Record::decode(body.into()).map(|(writer, record)| (position, writer, record))
        };
        let records = bodies
            .into_iter()
            .map(decode)
            .collect::<Option<_>>()
            .filter(|_| found);
        Ok(Page { head, floor, records })
    }

    /// Returns once this process has applied all that was in the log when it was called.
    pub async fn catch_up(&self) -> RedisResult<()> {
        let head = self.read(0).await?.head;
        let mut progress = self.progress.subscribe();
        let progress = progress
            .wait_for(|progress| progress.applied >= head || progress.trouble.is_some())
            .await;
        progress
            .ok()
            .and_then(|progress| progress.trouble.clone())
            .map_or(Ok(()), Err)
    }

    /// Returns once every process has applied all that is in the log now, or knows that it is behind.
    pub async fn sync(&self) -> RedisResult<()> {
        let position = self.append(&[Record::Sync], ANYONE).await?;
        let since = Instant::now();
        let confirmed = async {
            while self.followers("count behind", position).await != Ok(0) {
                tokio::time::sleep(SYNC_POLL.after(since.elapsed())).await;
            }
        };
        // By then, whoever has not read the record has stopped trusting itself.
        let _ = tokio::time::timeout(TRUST, confirmed).await;
        Ok(())
    }

    pub async fn leave(&self) {
        self.current_until.store(0, Ordering::Release);
        let _ = self.followers("leave", 0).await;
    }

    async fn followers(&self, action: &str, position: Position) -> RedisResult<u64> {
        self.redis
            .run(
                &FOLLOWERS,
                &self.followers,
                (action, self.member, position, micros(TRUST)),
            )
            .await
    }

    fn known(&self) -> (Position, Position, u64) {
        let (position, floor) = self.view().map_or((0, 0), |view| (view.position, view.floor));
        (position, floor, self.lifetime_ms)
    }
}

impl View {
    fn raise(&mut self, position: Position, floor: Position) {
        (self.position, self.floor) = (self.position.max(position), self.floor.max(floor));
    }
}
