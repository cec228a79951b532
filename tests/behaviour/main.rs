//! What a user of the cache can observe, against real servers.

#[macro_use]
#[path = "../support/mod.rs"]
mod support;

mod batches;
mod budget;
mod flights;
mod gate;
mod invalidation;
mod keys;
mod leases;
mod lifetimes;
mod reads;
mod settings;
mod values;
