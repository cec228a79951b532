//! What a user of the cache can observe, against real servers.

#[macro_use]
#[path = "../support/mod.rs"]
mod support;

mod batches;
mod budget;
mod closing;
mod flights;
mod gate;
mod invalidation;
mod keys;
mod leases;
mod lifetimes;
mod losses;
mod outage;
mod reads;
mod recovery;
mod settings;
mod takeover;
mod values;
