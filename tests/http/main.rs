//! What the clients and the owner of a service behind the HTTP layer can observe.

#[macro_use]
extern crate support;

/// Runs each `async fn(World)` without Redis, and on one server.
macro_rules! both_ways {
    ($($test:ident),+ $(,)?) => {
        $(mod $test {
            without_redis!(@cases $test);
            with_redis!(@case $test, one_server, Single);
        })+
    };
}

mod bodies;
mod bounds;
mod budget;
mod common;
mod extensions;
mod formats;
mod gate;
mod invalidation;
mod keys;
mod lifetimes;
mod outage;
mod privacy;
mod services;
mod waiting;
