//! The rate across the fleet: a GCRA in Redis, and a count of the processes that draw on it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use tokio_util::task::AbortOnDropHandle;

use super::local::burst_at;
use crate::{
    Redis,
    redis::{
        RedisResult, Script,
        script::{EVEN_WHEN_FULL, TIME},
    },
};

static TAKE: Script = Script::new(&[EVEN_WHEN_FULL, TIME, include_str!("take.lua")]);
static BEAT: Script = Script::new(&[EVEN_WHEN_FULL, TIME, include_str!("beat.lua")]);

const HEARTBEAT: Duration = Duration::from_millis(200);

/// This process's place in the fleet, for as long as some cache holds it.
pub(crate) struct Membership {
    pub(super) fleet: Arc<Fleet>,
    heartbeat: AbortOnDropHandle<()>,
}

pub(super) struct Fleet {
    redis: Redis,
    key: Bytes,
    member: u64,
    rate: u32,
    /// As last heard; 0 until Redis has been reached.
    size: AtomicU32,
    /// This process has been spending its share on its own.
    apart: AtomicBool,
}

impl Membership {
    pub(super) fn new(redis: Redis, key: Bytes, rate: u32) -> Self {
        let fleet = Arc::new(Fleet {
            redis,
            key,
            member: crate::random_id(),
            rate,
            size: 0.into(),
            apart: false.into(),
        });
        let beating = fleet.clone();
        let heartbeat = tokio::spawn(async move {
            // Processes often start together, and should soon know of each other.
            let mut pause = HEARTBEAT / 32;
            loop {
                tokio::time::sleep(pause).await;
                pause = HEARTBEAT.min(pause + pause / 4);
                beating.beat().await;
            }
        });
        Self {
            fleet,
            heartbeat: AbortOnDropHandle::new(heartbeat),
        }
    }

    /// Gives this process's share back, if no other cache here needs it.
    pub async fn leave(self: Arc<Self>) {
        if let Some(Self { fleet, heartbeat }) = Arc::into_inner(self) {
            heartbeat.abort();
            let _ = heartbeat.await;
            let _ = fleet
                .redis
                .run::<u32>(&BEAT, &fleet.key, (fleet.member, -1, 0, false))
                .await;
        }
    }
}

impl Fleet {
    pub fn size(&self) -> Option<u32> {
        Some(self.size.load(Relaxed)).filter(|size| *size > 0)
    }

    pub async fn beat(&self) {
        let burst = (self.interval() * f64::from(self.burst())) as u64;
        let arguments = (
            self.member,
            self.size.load(Relaxed),
            burst,
            self.apart.swap(false, Relaxed),
        );
        match self.redis.run(&BEAT, &self.key, arguments).await {
            Ok(size) => self.size.store(size, Relaxed),
            Err(_) => self.apart.store(true, Relaxed),
        }
    }

    /// Takes up to `wanted` tokens, good after the given wait. If there are none, one is reserved,
    /// so that processes take turns, unless the work's priority `is_low`.
    pub async fn take(&self, wanted: usize, is_low: bool) -> RedisResult<(usize, Duration)> {
        if self.apart.load(Relaxed) {
            self.beat().await;
        }
        let arguments = (
            self.interval(),
            self.burst(),
            wanted,
            !is_low,
            self.size().unwrap_or(1),
        );
        let reply = self.redis.run(&TAKE, &self.key, arguments).await;
        let (taken, wait) = reply.inspect_err(|_| self.apart.store(true, Relaxed))?;
        Ok((taken, Duration::from_micros(wait)))
    }

    fn interval(&self) -> f64 {
        1e6 / f64::from(self.rate)
    }

    fn burst(&self) -> u32 {
        burst_at(self.rate.into()).get()
    }
}
