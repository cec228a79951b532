//! What a cache does while Sentinel, Cluster and the proxy chain lose their parts.
//! `--nocapture` shows the figures.

mod cluster;
mod fleet;
mod keepalived;
mod load;
mod proxy;
mod sentinel;
mod servers;
mod swallowed;
