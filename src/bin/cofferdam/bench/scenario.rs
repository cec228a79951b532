//! What is run: the attacks, and the defences that are compared under each.

use std::ops::Range;

use serde::Serialize;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Scenario {
    /// Requests for ids that have no row
    Penetration,
    /// A hot key expires
    Breakdown,
    /// Many keys expire together, and a cold start
    Avalanche,
    /// Redis goes away, and comes back
    Outage,
    /// Writes overtake reads
    Race,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Attack {
    RandomAbsentIds,
    RepeatedAbsentIds,
    HotKey,
    MassExpiry,
    ColdStart,
    Outage,
    Race,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Defence {
    None,
    NullMarkers,
    Gate,
    SingleFlight,
    Lease,
    Jitter,
    L1,
    FencedFill,
    RateLimit,
    All,
    AllAndWarm,
    AllAndSync,
}

impl Scenario {
    pub fn attacks(self) -> &'static [Attack] {
        match self {
            Self::Penetration => &[Attack::RandomAbsentIds, Attack::RepeatedAbsentIds],
            Self::Breakdown => &[Attack::HotKey],
            Self::Avalanche => &[Attack::MassExpiry, Attack::ColdStart],
            Self::Outage => &[Attack::Outage],
            Self::Race => &[Attack::Race],
        }
    }

    pub fn needs_redis(self) -> bool {
        matches!(self, Self::Outage | Self::Race)
    }
}

impl Attack {
    pub fn defences(self) -> &'static [Defence] {
        use Defence::*;
        match self {
            Self::RandomAbsentIds | Self::RepeatedAbsentIds => &[None, NullMarkers, Gate, RateLimit, All],
            Self::HotKey => &[None, SingleFlight, Lease, RateLimit, All],
            Self::MassExpiry => &[None, Jitter, RateLimit, All],
            Self::ColdStart => &[None, Lease, RateLimit, All, AllAndWarm],
            Self::Outage => &[None, L1, RateLimit, All],
            Self::Race => &[None, FencedFill, RateLimit, All, AllAndSync],
        }
    }

    /// The part of the run that it takes, unless that is all of it.
    pub fn window(self) -> Option<Range<f64>> {
        matches!(
            self,
            Self::RandomAbsentIds | Self::RepeatedAbsentIds | Self::Outage
        )
        .then_some(0.2..0.8)
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::RandomAbsentIds => "Penetration: random absent ids",
            Self::RepeatedAbsentIds => "Penetration: repeated absent ids",
            Self::HotKey => "Breakdown: a hot key expires",
            Self::MassExpiry => "Avalanche: mass expiry",
            Self::ColdStart => "Avalanche: a cold start",
            Self::Outage => "Outage: Redis goes away",
            Self::Race => "Race: writes overtake reads",
        }
    }

    pub fn about(self) -> &'static str {
        match self {
            Self::RandomAbsentIds => "The attack asks for ids that have no row, a new one each time.",
            Self::RepeatedAbsentIds => "The attack asks for the same 100 ids, which have no row.",
            Self::HotKey => {
                "The attack reads one row, whose query costs ten times the usual. It expires during the run."
            }
            Self::MassExpiry => {
                "The attack reads the popular rows. They were cached together, and expire during the run."
            }
            Self::ColdStart => "The attack reads the popular rows, and every cache starts empty.",
            Self::Outage => "A relay cuts every connection to Redis, and later lets them through again.",
            Self::Race => {
                "The attack reads 50 rows, while writers update and invalidate them. \
                 An answer is wrong if it is older than a write that had finished before the read began."
            }
        }
    }
}

impl Defence {
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "no defence",
            Self::NullMarkers => "null markers",
            Self::Gate => "gate",
            Self::SingleFlight => "single flight",
            Self::Lease => "lease",
            Self::Jitter => "jitter",
            Self::L1 => "L1",
            Self::FencedFill => "fenced fill",
            Self::RateLimit => "rate limit alone",
            Self::All => "all",
            Self::AllAndWarm => "all + warm",
            Self::AllAndSync => "all + sync",
        }
    }

    pub fn is_all(self) -> bool {
        matches!(self, Self::All | Self::AllAndWarm | Self::AllAndSync)
    }

    pub fn needs_redis(self) -> bool {
        matches!(self, Self::Lease | Self::FencedFill)
    }
}
