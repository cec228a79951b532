//! The lease: one load of a key for the whole fleet.
//!
//! It lives in the row's own key, so deleting the row revokes it, and a fill that checks its token
//! can never store what was read before an invalidation.

mod waits;

use std::{collections::HashMap, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};
pub(crate) use waits::Probe;

use crate::{
    Redis, batcher,
    entry::{self, Position, Token},
    redis::{
        RedisResult, Script,
        script::{EVEN_WHEN_FULL, TIME},
    },
};

static CLAIM: Script = Script::new(&[TIME, entry::LUA, include_str!("claim.lua")]);
static RENEW: Script = Script::new(&[EVEN_WHEN_FULL, TIME, entry::LUA, include_str!("renew.lua")]);
static FILL: Script = Script::new(&[entry::LUA, include_str!("fill.lua")]);

const LEASE_MS: u64 = entry::LEASE.as_millis() as u64;
const RENEW_EVERY: Duration = Duration::from_millis(400);
/// How long a claim that got no reply is released again and again, in case it is still on its way.
const PURSUIT: Duration = Duration::from_secs(10);

/// The leases that this process holds.
pub(crate) struct Leases {
    redis: Redis,
    book: Mutex<Book>,
    dropped: Notify,
}

#[derive(Default)]
struct Book {
    held: HashMap<Token, Bytes, foldhash::fast::RandomState>,
    dropped: Vec<(Bytes, Token)>,
    /// May be held, with the moment at which to stop releasing each.
    unknown: Vec<(Bytes, Token, Instant)>,
    closed: bool,
}

/// Renewed while it lives, and released when it is dropped.
pub(crate) struct Lease {
    leases: Arc<Leases>,
    key: Bytes,
    pub token: Token,
    pub stamp: Position,
}

pub(crate) enum Claim {
    Granted(Lease),
    /// Another load holds it, or has just finished.
    LookAgain,
    Unavailable,
}

/// How a lease ends, and what becomes of the row under its key.
pub(crate) enum Fill {
    /// The entry takes its place, and is kept for this long.
    Store(Vec<u8>, Duration),
    Remove,
    Leave,
}

impl Fill {
    pub fn bytes(&self) -> usize {
        self.arguments().1.len()
    }

    /// The lifetime and the entry, as `fill.lua` takes them.
    fn arguments(&self) -> (i64, &[u8]) {
        match self {
            Self::Store(entry, keep) => ((keep.as_millis() as i64).max(1), entry),
            Self::Remove => (-1, &[]),
            Self::Leave => (0, &[]),
        }
    }
}

impl Leases {
    pub fn new(redis: Redis) -> Arc<Self> {
        Arc::new(Self {
            redis,
            book: Mutex::default(),
            dropped: Notify::new(),
        })
    }

    /// Claims each key, given the fingerprint of the row that the caller saw there.
    pub async fn claim(
        self: &Arc<Self>,
        keys: &[(&Bytes, &[u8])],
        floor: Position,
        stamp: Position,
    ) -> Vec<Claim> {
        if keys.is_empty() {
            return Vec::new();
        }
        let Some(leases) = self.open(keys.iter().map(|(key, _)| *key), stamp) else {
            return keys.iter().map(|_| Claim::Unavailable).collect();
        };
        let calls = leases
            .iter()
            .zip(keys)
            .map(|(lease, (key, seen))| (&key[..], (&lease.token[..], *seen)));
        let replies = self
            .redis
            .run_each(&CLAIM, (LEASE_MS, floor, stamp), &calls.collect::<Vec<_>>())
            .await;
        let judge = |(lease, reply): (Lease, RedisResult<i64>)| match reply {
            Ok(1) => Claim::Granted(lease),
            _ => {
                lease.end(&reply);
                if reply == Ok(0) {
                    Claim::LookAgain
                } else {
                    Claim::Unavailable
                }
            }
        };
        leases.into_iter().zip(replies).map(judge).collect()
    }

    /// Guards come first, so that a claim is released however it ends.
    fn open<'a>(
        self: &Arc<Self>,
        keys: impl Iterator<Item = &'a Bytes>,
        stamp: Position,
    ) -> Option<Vec<Lease>> {
        let mut book = self.book.lock();
        let first = crate::random_id();
        (!book.closed).then(|| {
            let guard = |(key, index): (&Bytes, u64)| {
                let token = first.wrapping_add(index).to_be_bytes();
                book.held.insert(token, key.clone());
                Lease {
                    leases: self.clone(),
                    key: key.clone(),
                    token,
                    stamp,
                }
            };
            keys.zip(0..).map(guard).collect()
        })
    }

    /// Says of each whether its lease had been revoked.
    pub async fn fill(&self, fills: Vec<(Lease, Fill)>) -> Vec<bool> {
        let calls = fills
            .iter()
            .map(|(lease, fill)| (&lease.key[..], (&lease.token[..], fill.arguments())));
        let replies = self
            .redis
            .run_each(&FILL, None::<u8>, &calls.collect::<Vec<_>>())
            .await;
        let judge = |((lease, _), reply): ((Lease, Fill), RedisResult<i64>)| {
            lease.end(&reply);
            reply == Ok(0)
        };
        fills.into_iter().zip(replies).map(judge).collect()
    }

    /// The watchdog. Runs until it is dropped.
    pub async fn watch(&self) {
        let renewals = async {
            loop {
                tokio::time::sleep(RENEW_EVERY).await;
                tokio::join!(self.renew(), self.pursue());
            }
        };
        let releases = async {
            loop {
                self.dropped.notified().await;
                let dropped = std::mem::take(&mut self.book.lock().dropped);
                let failed = self.release(&dropped).await;
                self.book.lock().doubt(failed);
            }
        };
        tokio::join!(renewals, releases);
    }

    /// Gives up every lease, and takes no more.
    pub async fn close(&self) {
        let book = std::mem::replace(
            &mut *self.book.lock(),
            Book {
                closed: true,
                ..Book::default()
            },
        );
        let held = book.held.into_iter().map(|(token, key)| (key, token));
        let unknown = book.unknown.into_iter().map(|(key, token, _)| (key, token));
        self.release(&held.chain(book.dropped).chain(unknown).collect::<Vec<_>>())
            .await;
    }

    async fn renew(&self) {
        let held: Vec<_> = self
            .book
            .lock()
            .held
            .iter()
            .map(|(token, key)| (key.clone(), *token))
            .collect();
        let calls: Vec<_> = held.iter().map(|(key, token)| (&key[..], &token[..])).collect();
        join_all(
            calls
                .chunks(batcher::FULL)
                .map(|calls| self.redis.run_each(&RENEW, LEASE_MS, calls)),
        )
        .await;
    }

    async fn pursue(&self) {
        let unknown: Vec<_> = {
            let unknown = &mut self.book.lock().unknown;
            unknown.retain(|(_, _, until)| Instant::now() < *until);
            unknown
                .iter()
                .map(|(key, token, _)| (key.clone(), *token))
                .collect()
        };
        self.release(&unknown).await;
    }

    /// Returns those that got no reply.
    async fn release(&self, leases: &[(Bytes, Token)]) -> Vec<(Bytes, Token)> {
        let leave = Fill::Leave.arguments();
        let calls: Vec<_> = leases
            .iter()
            .map(|(key, token)| (&key[..], (&token[..], leave)))
            .collect();
        let replies = join_all(
            calls
                .chunks(batcher::FULL)
                .map(|calls| self.redis.run_each(&FILL, None::<u8>, calls)),
        )
        .await;
        let failed = leases
            .iter()
            .zip(replies.iter().flatten())
            .filter(|(_, reply)| reply.is_err());
        failed.map(|(lease, _)| lease.clone()).collect()
    }
}

impl Book {
    fn doubt(&mut self, leases: impl IntoIterator<Item = (Bytes, Token)>) {
        self.unknown.extend(
            leases
                .into_iter()
                .map(|(key, token)| (key, token, Instant::now() + PURSUIT)),
        );
    }
}

impl Lease {
    /// Ends the lease with the `reply` to its last command. With no reply, it may still be held.
    fn end(self, reply: &RedisResult<i64>) {
        let mut book = self.leases.book.lock();
        if let Some(key) = book.held.remove(&self.token)
            && reply.is_err()
        {
            book.doubt([(key, self.token)]);
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut book = self.leases.book.lock();
        if let Some(key) = book.held.remove(&self.token) {
            book.dropped.push((key, self.token));
            self.leases.dropped.notify_one();
        }
    }
}
