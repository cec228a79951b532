#![doc = include_str!("guide.md")]
#![forbid(unsafe_code)]
#![warn(missing_docs, missing_debug_implementations)]

// The stages of the read path. None of them knows another.
mod budget;
mod flight;
mod gate;
mod l1;
mod l2;
mod lease;
mod loader;
mod lock;
mod log;

// What strings them together.
mod builder;
mod cache;
#[cfg(feature = "cli")]
pub mod harness;
mod health;
#[cfg(feature = "http")]
pub mod http;
#[cfg_attr(not(feature = "metrics"), path = "no_metrics.rs")]
mod metrics;
mod path;
mod upkeep;
mod warm;

// What they share.
mod alarm;
mod backoff;
mod batcher;
mod cause;
mod clock;
mod entry;
mod error;
mod failures;
mod key;
mod lookup;
mod redis;
mod row;
mod shape;
mod stats;

#[cfg(fuzzing)]
pub mod fuzz;
#[cfg(all(test, not(fuzzing)))]
mod fuzz;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

pub use self::{
    budget::{Budget, BudgetBuilder},
    builder::Builder,
    cache::Cache,
    entry::MAX_VALUE_BYTES,
    error::{BoxError, Error},
    gate::KnownKeys,
    health::{GateState, Health, RedisState},
    key::{Key, MAX_KEY_BYTES, Value},
    lock::{LockGuard, Locks},
    lookup::{Lookup, Source},
    redis::{Redis, RedisError},
    stats::Stats,
    warm::{Warm, Warmed},
};

/// From the operating system, since processes must never draw the same ones.
fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the operating system gives random bytes");
    bytes
}

fn random_id() -> u64 {
    u64::from_ne_bytes(random_bytes())
}
