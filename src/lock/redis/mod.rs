//! Locks on a majority of Redis servers. One deployment is a majority of one.

mod member;
mod request;
mod vote;

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use tokio::{
    sync::OnceCell,
    time::{Instant, sleep},
};

use self::{member::Member, request::Request};
use super::backend::{Acquired, Backend, Tell};
use crate::{
    Redis,
    backoff::Backoff,
    clock::RedisClock,
    error::{Error, Result, require},
};

const POLL: Backoff = Backoff {
    first: Duration::ZERO,
    growth: 1.0 / 16.0,
    longest: Duration::from_millis(50),
};
const INTRODUCTIONS: Duration = Duration::from_millis(100);
const SAME_SERVER: &str = "two of its servers are the same one; give independent servers";

pub(super) struct Quorum {
    members: Vec<Member>,
    lease: Duration,
    /// The servers' time, as last heard.
    clock: Mutex<Option<RedisClock>>,
    introduced: OnceCell<()>,
}

impl Quorum {
    pub fn of_one(redis: Redis, lease: Duration) -> Arc<Self> {
        Self::new([redis], lease)
    }

    pub fn of_many(servers: Vec<Redis>, lease: Duration) -> Result<Arc<Self>> {
        let addresses = servers
            .iter()
            .map(Redis::sole_address)
            .collect::<Option<Vec<_>>>();
        require(
            addresses.is_some(),
            "redlock",
            "each of its servers must be a plain `redis://` one, which can't fail over",
        )?;
        require(
            are_distinct(addresses.into_iter().flatten()),
            "redlock",
            SAME_SERVER,
        )?;
        require(
            servers.len() >= 3,
            "redlock",
            "it needs at least three servers; for one, use `Locks::redis`",
        )?;
        Ok(Self::new(servers, lease))
    }

    fn new(servers: impl IntoIterator<Item = Redis>, lease: Duration) -> Arc<Self> {
        Arc::new(Self {
            members: servers.into_iter().map(Member::new).collect(),
            lease,
            clock: Mutex::new(None),
            introduced: OnceCell::new(),
        })
    }

    fn is_redlock(&self) -> bool {
        self.members.len() > 1
    }

    /// A vote hears only the quickest servers. So before the first, all get a moment to say who they are.
    async fn introduce(&self) {
        let ask_all = async || {
            let answers = join_all(self.members.iter().map(|member| member.identify(self.lease)));
            let _ = tokio::time::timeout(INTRODUCTIONS, answers).await;
        };
        self.introduced.get_or_init(ask_all).await;
    }

    /// One server can go by two names, which shows only once it has been asked who it is.
    fn require_independent(&self) -> Result<()> {
        require(
            are_distinct(self.members.iter().filter_map(Member::id)),
            "redlock",
            SAME_SERVER,
        )
    }
}

impl Backend for Quorum {
    fn acquire<'a>(self: Arc<Self>, name: &'a str, tell: Tell<'a>) -> BoxFuture<'a, Acquired> {
        Box::pin(async move {
            if self.is_redlock() {
                self.introduce().await;
            }
            let (mut request, began) = (Request::new(self, name), Instant::now());
            let mut tried = request.try_acquire().await;
            loop {
                match (tried, tell) {
                    (Ok(true), _) => return Ok(Some(Box::new(request) as _)),
                    (Ok(false), None) => return Ok(None),
                    (Err(error), None) | (Err(error @ Error::Setting { .. }), _) => return Err(error),
                    (Ok(false), Some(tell)) => {
                        tell(Error::Held);
                        sleep(POLL.jittered(began.elapsed(), 1.0)).await;
                        tried = request.try_acquire().await;
                    }
                    // A new request for each try would leave a release to be delivered for each.
                    (Err(error), Some(tell)) => {
                        tell(error);
                        sleep(POLL.longest).await;
                        tried = request.undo_and_try_again().await;
                    }
                }
            }
        })
    }

    fn with_lease(&self, lease: Duration) -> Arc<dyn Backend> {
        Self::new(self.members.iter().map(|member| member.redis.clone()), lease)
    }
}

fn are_distinct(mut names: impl Iterator<Item = String>) -> bool {
    let mut seen = HashSet::new();
    names.all(|name| seen.insert(name))
}
