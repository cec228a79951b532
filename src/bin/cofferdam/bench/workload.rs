//! The requests of an attack and of the ordinary traffic around it. They follow from the seed alone.

use std::{ops::Range, time::Duration};

use fastrand::Rng;

use super::{options::Settings, scenario::Attack};
use crate::database::Id;

/// Ordinary traffic reads neither the hot row nor the contended ones.
pub const HOT: Id = 0;
pub const CONTENDED: Range<Id> = 1..51;
const REPEATED_IDS: Id = 100;
const RARE_SHARE: f64 = 0.1;
const WRITE_SHARE: f64 = 1.0 / 80.0;
/// Of every three moments, one is for an ordinary request and two are for the attack.
const SLOTS: u64 = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// An ordinary request for one of the rows that most of them read.
    Popular,
    /// An ordinary request for any other row, which is unlikely to be cached.
    Rare,
    Attack,
    Write,
}

#[derive(Clone, Copy)]
pub struct Request {
    pub due: Duration,
    pub kind: Kind,
    pub id: Id,
    pub instance: usize,
}

#[derive(Clone, Copy)]
pub struct Workload {
    pub attack: Attack,
    pub settings: Settings,
}

impl Workload {
    /// As many as keep each row as busy at any `--rate`.
    pub fn popular(&self) -> Range<Id> {
        CONTENDED.end..CONTENDED.end + (self.settings.rate / 4).min(self.settings.rows / 2)
    }

    /// What is cached before the first request, in this order.
    pub fn cached_at_first(&self) -> Vec<Range<Id>> {
        match self.attack {
            Attack::ColdStart => vec![],
            Attack::HotKey => vec![self.popular(), HOT..HOT + 1],
            Attack::Race => vec![self.popular(), CONTENDED],
            _ => vec![self.popular()],
        }
    }

    /// Outlasts the run.
    pub fn long_ttl(&self) -> Duration {
        self.settings.duration * 10 + Duration::from_secs(300)
    }

    /// A run is too short for real lifetimes, so only the rows that the attack is about expire in it.
    pub fn ttl(&self, id: Id, is_under_way: bool) -> Duration {
        match self.attack {
            Attack::HotKey if id == HOT => self.settings.duration.mul_f64(0.4),
            Attack::MassExpiry if !is_under_way => self.settings.duration.mul_f64(0.6),
            _ => self.long_ttl(),
        }
    }

    /// The default spreads the default `ttl` over a minute. On a mass expiry's short one it would
    /// spread over next to nothing.
    pub fn jitter(&self) -> f64 {
        if self.attack == Attack::MassExpiry {
            0.8
        } else {
            0.2
        }
    }

    /// Whether only the attack reads this id.
    pub fn is_attacked(&self, id: Id) -> bool {
        !(CONTENDED.end..self.settings.rows).contains(&id)
    }

    /// About as many as there are requests.
    pub fn size(&self) -> u64 {
        let attacked = match self.attack.window() {
            _ if self.attack == Attack::Outage => 0.0,
            window => window.map_or(1.0, |window| window.end - window.start),
        };
        let ordinary = f64::from(self.settings.rate) * self.settings.duration.as_secs_f64();
        (ordinary * (1.0 + attacked * (SLOTS - 1) as f64)).round() as u64
    }

    pub fn requests(self) -> impl Iterator<Item = Request> {
        let Settings {
            rate,
            duration,
            seed,
            instances,
            ..
        } = self.settings;
        let mut random = Rng::with_seed(seed);
        let per_second = (u64::from(rate) * SLOTS) as f64;
        let slots = (per_second * duration.as_secs_f64()).round() as u64;
        let window = self.attack.window().unwrap_or(0.0..1.0);
        (0..slots).filter_map(move |slot| {
            let (kind, id) = match slot % SLOTS {
                0 => self.ordinary(&mut random),
                _ if window.contains(&(slot as f64 / slots as f64)) => self.attacking(&mut random)?,
                _ => return None,
            };
            let due = Duration::from_secs_f64(slot as f64 / per_second);
            Some(Request {
                due,
                kind,
                id,
                instance: random.usize(..usize::from(instances)),
            })
        })
    }

    fn ordinary(&self, random: &mut Rng) -> (Kind, Id) {
        if random.f64() < RARE_SHARE {
            (Kind::Rare, random.u32(self.popular().end..self.settings.rows))
        } else {
            (Kind::Popular, random.u32(self.popular()))
        }
    }

    fn attacking(&self, random: &mut Rng) -> Option<(Kind, Id)> {
        let rows = self.settings.rows;
        let ids = match self.attack {
            Attack::RandomAbsentIds => rows..Id::MAX,
            Attack::RepeatedAbsentIds => rows..rows + REPEATED_IDS,
            Attack::HotKey => HOT..HOT + 1,
            Attack::MassExpiry | Attack::ColdStart => self.popular(),
            Attack::Race => CONTENDED,
            Attack::Outage => return None,
        };
        let writes = self.attack == Attack::Race && random.f64() < WRITE_SHARE;
        Some((if writes { Kind::Write } else { Kind::Attack }, random.u32(ids)))
    }
}
