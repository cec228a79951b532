//! One contender's dealings with the servers: set if absent, then renew and release by the request's id.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use redis::{FromRedisValue, ToRedisArgs};
use tokio::time::Instant;

use super::{
    Quorum,
    vote::{Vote, vote},
};
use crate::{
    RedisError,
    clock::{Micros, RedisClock, micros},
    error::{Error, Result},
    lock::{
        backend::{Grant, in_background},
        renewal,
    },
    redis::{
        RedisResult, Script,
        script::{EVEN_WHEN_FULL, TIME},
    },
};

const LUA: &str = include_str!("lock.lua");
const LEASE: &str = include_str!("lease.lua");
static ACQUIRE: Script = Script::new(&[EVEN_WHEN_FULL, TIME, LUA, LEASE, include_str!("acquire.lua")]);
static RENEW: Script = Script::new(&[EVEN_WHEN_FULL, TIME, LUA, LEASE, include_str!("renew.lua")]);
static RELEASE: Script = Script::new(&[EVEN_WHEN_FULL, LUA, include_str!("release.lua")]);

/// A token this far ahead of the servers' clocks is likely to suit them all, which saves a round.
const LEAD: Duration = Duration::from_millis(20);
const RETRY: Duration = Duration::from_millis(100);

type Id = [u8; 8];
const NOBODY: Id = [0; 8];

pub(super) struct Request {
    attempt: Attempt,
    /// Its id as a waiter, which lasts through its attempts, and when it was first refused.
    waiter: Id,
    since: Micros,
    token: u64,
    /// When the request that won was sent.
    granted: Instant,
    /// Some server may hold something for it.
    owes_release: bool,
}

/// Each has an id of its own, so that undoing one can't touch the next.
#[derive(Clone)]
struct Attempt {
    quorum: Arc<Quorum>,
    key: Bytes,
    id: Id,
}

impl Request {
    pub fn new(quorum: Arc<Quorum>, name: &str) -> Self {
        let (key, id) = (format!("cofferdam:{{}}lock:{name}").into(), crate::random_bytes());
        Self {
            attempt: Attempt { quorum, key, id },
            waiter: id,
            since: 0,
            token: 0,
            granted: Instant::now(),
            owes_release: false,
        }
    }

    pub async fn try_acquire(&mut self) -> Result<bool> {
        let (quorum, sent) = (self.attempt.quorum.clone(), Instant::now());
        let clock = quorum.clock.lock().filter(|_| quorum.is_redlock());
        let arguments = (
            clock.map_or(0, |clock| clock.to_redis(sent + LEAD)),
            self.waiter.to_vec(),
            self.since,
        );
        self.owes_release = true;
        let vote = self
            .attempt
            .ask(&ACQUIRE, arguments, |(token, _): &(u64, Micros)| *token > 0)
            .await;
        quorum.require_independent()?;
        let vote = vote?;
        let time = vote
            .ayes
            .iter()
            .chain(&vote.noes)
            .map(|(_, time)| *time)
            .max()
            .unwrap_or(0);
        *quorum.clock.lock() = Some(RedisClock::observe(sent, time));

        if vote.is_won() {
            self.token = vote.ayes.iter().map(|(token, _)| *token).max().unwrap_or(0);
            self.granted = sent;
            // A majority must know the token, so that the next majority's is higher.
            let is_known =
                vote.ayes.iter().all(|(token, _)| *token == self.token) || self.renew().await?.is_won();
            if sent.elapsed() >= self.validity() {
                return Err(RedisError::passing("Redis took longer than the lease to grant the lock").into());
            } else if is_known {
                return Ok(true);
            }
        }
        if quorum.is_redlock() {
            if vote.ayes.is_empty() {
                self.attempt.withdraw(&vote.refusers);
            } else {
                self.attempt.release(NOBODY).await?;
            }
            self.attempt.id = crate::random_bytes();
        }
        self.owes_release = self.since > 0;
        self.since = if self.since > 0 { self.since } else { time };
        Ok(false)
    }

    /// After a try that failed, and so may have been granted.
    pub async fn undo_and_try_again(&mut self) -> Result<bool> {
        self.attempt.release(NOBODY).await?;
        self.attempt.id = crate::random_bytes();
        self.try_acquire().await
    }

    /// A Redlock also takes the servers that have come free, so that it can outlast each in turn.
    async fn renew(&self) -> RedisResult<Vote<bool>> {
        self.attempt
            .ask(&RENEW, (self.token, self.attempt.quorum.is_redlock()), |held| {
                *held
            })
            .await
    }

    /// The lease, less a tenth for clocks that drift and timers that are late.
    fn validity(&self) -> Duration {
        self.attempt.quorum.lease * 9 / 10
    }
}

impl Attempt {
    async fn ask<T, A>(
        &self,
        script: &'static Script,
        arguments: A,
        is_aye: fn(&T) -> bool,
    ) -> RedisResult<Vote<T>>
    where
        T: FromRedisValue + Send + 'static,
        A: ToRedisArgs + Clone + Send + Sync + 'static,
    {
        let ask = |index| self.clone().run(index, script, arguments.clone());
        vote((0..self.quorum.members.len()).map(ask), is_aye).await
    }

    async fn run<T: FromRedisValue>(
        self,
        index: usize,
        script: &'static Script,
        arguments: impl ToRedisArgs,
    ) -> RedisResult<T> {
        let Self { quorum, key, id } = self;
        let member = &quorum.members[index];
        let request = member
            .redis
            .run(script, &key, (&id[..], micros(quorum.lease), arguments));
        let must_vet = quorum.is_redlock() && std::ptr::eq(script, &ACQUIRE);
        if must_vet {
            member.vetted(quorum.lease, request).await
        } else {
            request.await
        }
    }

    /// Undoes what the servers that were not heard may have granted. The `refusers` hold nothing.
    fn withdraw(&self, refusers: &[usize]) {
        for index in (0..self.quorum.members.len()).filter(|index| !refusers.contains(index)) {
            in_background(
                self.clone()
                    .run::<bool>(index, &RELEASE, NOBODY.to_vec())
                    .map(drop),
            );
        }
    }

    async fn release(&self, waiter: Id) -> RedisResult<Vote<bool>> {
        self.ask(&RELEASE, waiter.to_vec(), |held| *held).await
    }
}

impl Grant for Request {
    fn token(&self) -> u64 {
        self.token
    }

    fn keep(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(renewal::keep(self.granted, self.validity(), || async {
            let vote = self.renew().await.ok()?;
            (vote.is_won() || vote.is_rejected()).then(|| vote.is_won())
        }))
    }

    fn release(mut self: Box<Self>) -> BoxFuture<'static, Result<()>> {
        Box::pin(async move {
            let vote = self.attempt.release(self.waiter).await?;
            self.owes_release = false;
            if vote.is_rejected() {
                Err(Error::LockLost)
            } else {
                Ok(())
            }
        })
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        if self.owes_release {
            let (attempt, waiter, began) = (self.attempt.clone(), self.waiter, Instant::now());
            in_background(async move {
                while attempt.release(waiter).await.is_err() && began.elapsed() < attempt.quorum.lease {
                    tokio::time::sleep(RETRY).await;
                }
            });
        }
    }
}
