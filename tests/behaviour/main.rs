//! What a user of the cache can observe, against real servers.

mod agreement;
mod batches;
mod budget;
mod closing;
mod commits;
mod deadlines;
mod errors;
mod flights;
mod following;
mod gate;
mod gate_life;
mod hot_keys;
mod invalidation;
mod keys;
mod leases;
mod lifetimes;
mod losses;
mod outage;
mod proxy;
mod reads;
mod recovery;
mod settings;
mod stale;
mod takeover;
mod values;
mod warming;
