//! Locks on one Redis deployment, on a Redlock of five servers, and in a ZooKeeper ensemble of three.

/// Runs each `async fn(Site)` on each of the sites that are named.
macro_rules! on {
    ($sites:tt: $($test:ident),+ $(,)?) => {
        $(mod $test {
            on!(@cases $test $sites);
        })+
    };
    (@cases $test:ident [$($site:ident),+]) => {
        $(#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        async fn $site() {
            super::$test(crate::site::Site::$site().await).await;
        })+
    };
}

mod counting;
mod cut_off;
mod failover;
mod holding;
mod loads;
mod redis_locks;
mod redlock;
mod site;
mod zookeeper_locks;
