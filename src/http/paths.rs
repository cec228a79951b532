//! Each path has a random generation, under which its pages are stored. Invalidating the path drops
//! that one row, and with it every page, including those that are still being made.

use std::{borrow::Cow, sync::Arc, time::Duration};

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use siphasher::{sip, sip128};
use tokio::time::Instant;

use super::reply::Status;
use crate::{
    Builder, Cache,
    error::{Error, Result},
    row::{FOREVER, Row},
};

/// A hash, so that paths of any length fit. Two that collide only share their invalidations and their room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct PathId(u64);

impl PathId {
    #[inline]
    pub fn of(path: &str) -> Self {
        let decoded = if path.contains('%') {
            percent_decode_str(path).into()
        } else {
            Cow::from(path.as_bytes())
        };
        Self(sip::SipHasher13::new().hash(&decoded))
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Generation {
    pub id: u64,
    pub secret: [u64; 2],
    pub lifetime: Duration,
}

impl Generation {
    #[inline]
    pub fn hasher(&self) -> sip128::SipHasher13 {
        sip128::SipHasher13::new_with_keys(self.secret[0], self.secret[1])
    }
}

pub(super) struct Paths {
    pub cache: Cache<PathId, Generation>,
    /// The longest that it takes to make a page.
    pub margin: Duration,
}

impl Paths {
    pub fn builder(layer: &str) -> Builder<PathId, Generation> {
        Cache::builder(format!("{layer}/paths"))
            .ttl_with(|generation: &Generation| generation.lifetime)
            .jitter(0.0)
    }

    #[inline]
    pub fn hit(&self, path: PathId) -> Option<Generation> {
        self.cache.core.peek(&path, |hot| hot.value.as_deref().copied())?
    }

    /// The status of a fresh page. It goes by this cache's log, which carries the invalidations, and may
    /// be on another shard than that of the pages.
    #[inline]
    pub fn hit_status(&self, now: Instant) -> Status {
        if self.cache.core.is_current(now) {
            Status::HIT
        } else {
            Status::CUT_OFF
        }
    }

    /// A new one is short-lived, so that paths with no page soon leave nothing behind.
    pub async fn current(&self, path: PathId) -> Result<Generation> {
        if let Some(generation) = self.hit(path) {
            return Ok(generation);
        }
        let lifetime = self.margin;
        let begin = move |row: Option<&Row<Generation>>| {
            row.is_none().then(|| {
                let [id, secret @ ..] = [(); 3].map(|()| crate::random_id());
                Arc::new(Generation { id, secret, lifetime })
            })
        };
        loop {
            match self
                .cache
                .core
                .amend(&path, begin)?
                .answer()
                .await
                .map(|answer| answer.row.value)
            {
                Ok(Some(generation)) => return Ok(*generation),
                // It joined an extension that found nothing to extend.
                Ok(None) | Err(Error::NoLoader) => tokio::task::yield_now().await,
                Err(error) => return Err(error),
            }
        }
    }

    /// Makes the generation, unless it is gone, outlast a page that is kept for this `time`.
    pub async fn extend(&self, path: PathId, id: u64, time: Duration) {
        let time = time.min(FOREVER / 2);
        let (needed, lifetime) = (Instant::now() + time, time * 2 + self.margin);
        let short = move |row: &Row<Generation>| {
            row.value
                .as_deref()
                .copied()
                .filter(|generation| generation.id == id && row.life.fresh_until < needed)
        };
        let extend = move |row: Option<&Row<Generation>>| {
            Some(Arc::new(Generation {
                lifetime,
                ..short(row?)?
            }))
        };
        // It may join an extension that is too short for it.
        for _ in 0..3 {
            let answer = async { self.cache.core.amend(&path, extend)?.answer().await }.await;
            if answer.is_err() || answer.is_ok_and(|answer| short(&answer.row).is_none()) {
                return;
            }
        }
    }
}
