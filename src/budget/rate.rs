//! Where tokens come from: the fleet's bucket while Redis answers, and this process's otherwise.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use bytes::Bytes;
use parking_lot::Mutex;

use super::{Limiter, Membership};
use crate::Redis;

pub(super) struct Rate {
    pub per_second: u32,
    key: Bytes,
    fleet_hint: u32,
    membership: Mutex<Weak<Membership>>,
    local: Mutex<Local>,
}

enum Local {
    Unused,
    /// The fleet's bucket was the last one used.
    Replaced,
    Sharing {
        fleet_size: u32,
        limiter: Limiter,
    },
}

impl Rate {
    pub fn new(per_second: u32, key: Bytes, fleet_hint: u32) -> Self {
        Self {
            per_second,
            key,
            fleet_hint,
            membership: Mutex::default(),
            local: Mutex::new(Local::Unused),
        }
    }

    pub async fn join(&self, redis: &Redis) -> Arc<Membership> {
        let membership = {
            let mut current = self.membership.lock();
            let new = || Arc::new(Membership::new(redis.clone(), self.key.clone(), self.per_second));
            let membership = current.upgrade().unwrap_or_else(new);
            *current = Arc::downgrade(&membership);
            membership
        };
        membership.fleet.beat().await;
        membership
    }

    /// The processes that the rate is divided among when each is on its own.
    pub fn fleet_size(&self) -> u32 {
        let membership = self.membership.lock().upgrade();
        membership
            .and_then(|membership| membership.fleet.size())
            .unwrap_or(self.fleet_hint)
    }

    /// Up to `wanted` tokens that are good after a wait, or none and the wait before asking again.
    pub async fn take(&self, wanted: usize, is_low: bool) -> (usize, Duration) {
        let fleet = self
            .membership
            .lock()
            .upgrade()
            .map(|membership| membership.fleet.clone());
        if let Some(fleet) = fleet
            && let Ok(taken) = fleet.take(wanted, is_low).await
        {
            *self.local.lock() = Local::Replaced;
            return taken;
        }
        self.take_locally(wanted)
            .map_or_else(|wait| (0, wait), |taken| (taken, Duration::ZERO))
    }

    fn take_locally(&self, wanted: usize) -> Result<usize, Duration> {
        let size = self.fleet_size();
        let share = f64::from(self.per_second) / f64::from(size);
        let mut local = self.local.lock();
        let limiter = match &*local {
            Local::Sharing { fleet_size, limiter } if *fleet_size == size => return limiter.take(wanted),
            Local::Unused => Limiter::new(share),
            _ => Limiter::drained(share),
        };
        let taken = limiter.take(wanted);
        *local = Local::Sharing {
            fleet_size: size,
            limiter,
        };
        taken
    }
}
