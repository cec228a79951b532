//! What a cache does while Sentinel, Cluster and the proxy chain lose their parts.
//! `--nocapture` shows the figures.

#[allow(unused_macros, unused_imports)]
#[path = "../support/mod.rs"]
mod support;

mod cluster;
mod fleet;
mod keepalived;
mod load;
mod proxy;
mod sentinel;
mod servers;
mod swallowed;
