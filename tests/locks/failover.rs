//! A master dies before it has replicated.

use std::collections::HashMap;

use cofferdam::{Error, Locks, Redis};
use tokio::time::sleep;

use crate::loads::Slow;
use crate::site::{Backend, LEASE, PATIENCE, Site, connect, is_lost};
use support::deployment::{Deployment, Kind};
use support::{MILLISECOND, patiently, row, spawn_get, until};

on!([redlock, own_zookeeper]: loads_of_a_key_do_not_overlap_through_a_failover);

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn one_redis_grants_twice_where_redlock_and_zookeeper_grant_once() {
    let mut sites = [Site::own_zookeeper().await, Site::redlock().await];
    let sentinel = Doomed::start().await;
    let (a, b) = (connect(&sentinel.0.url).await, connect(&sentinel.0.url).await);
    sentinel.stop_replicating();
    // With this lease, only a renewal that finds the key gone can tell the holder in time.
    let a = a.lease(20 * LEASE).unwrap();
    let first = a.lock("job", PATIENCE).await.unwrap();
    sentinel.kill_master();
    let second = b.lock("job", PATIENCE).await.unwrap();
    assert!(first.token() < second.token());
    patiently("the first holder is told", first.lost()).await;
    second.release().await.unwrap();

    for site in &mut sites {
        let (a, b) = (site.locks().await, site.locks().await);
        let first = site.lock(&a).await;
        site.strike_minority("KILL", site.leader());
        match b.lock(&site.name, 2 * LEASE).await {
            Err(error) => assert!(matches!(error, Error::Held), "{error}"),
            // An election can outlast a session, and then the holder has been told.
            Ok(_) => assert!(
                is_lost(&first) && matches!(site.backend, Backend::ZooKeeper(_)),
                "it was granted twice"
            ),
        }
        let token = first.token();
        drop(first);
        assert!(token < site.lock(&b).await.token());
    }
}

async fn loads_of_a_key_do_not_overlap_through_a_failover(site: Site) {
    let (sentinel, slow) = (Doomed::start().await, Slow::default());
    let cache = async |batches| {
        slow.cache(
            &site,
            Some(&Redis::connect(&sentinel.0.url).await.unwrap()),
            batches,
        )
        .await
    };
    let (a, b) = (cache(false).await, cache(true).await);
    let mut load = slow.db.hold();
    sentinel.stop_replicating();
    let first = spawn_get(&a, 1);
    load.reached().await;
    sentinel.kill_master();

    let probe = Locks::redis(&Redis::connect_lazy(&sentinel.0.url).unwrap());
    drop(probe.lock("probe", PATIENCE).await.expect("a replica takes over"));
    let second = spawn_get(&b, 1);
    assert_eq!(b.get_many([2, 3]).await.unwrap().len(), 2);
    sleep(LEASE).await;
    assert_eq!(slow.overlaps(), 0);
    load.release();
    assert_eq!(first.await.unwrap().unwrap(), Some(row(1)));
    assert_eq!(second.await.unwrap().unwrap(), Some(row(1)));
    assert_eq!(slow.overlaps(), 0);
}

/// A master under Sentinel, with two replicas that are ready to take over.
struct Doomed(Deployment);

impl Doomed {
    async fn start() -> Self {
        let deployment = Deployment::start(Kind::Sentinel);
        let is_ready = |port| {
            let known: HashMap<String, String> =
                deployment.ask(port, &["SENTINEL", "MASTER", "cache"]).unwrap();
            known["num-other-sentinels"] == "2" && known["num-slaves"] == "2"
        };
        let is_linked = |replica| {
            deployment
                .command::<String>(replica, &["INFO"])
                .contains("link_status:up")
        };
        until("it can fail over", async || {
            sleep(50 * MILLISECOND).await;
            (27101..=27103).all(is_ready) && (2..=3).all(is_linked)
        })
        .await;
        Self(deployment)
    }

    fn stop_replicating(&self) {
        self.give_replicas_password("wrong");
        self.0.command::<()>(1, &["CLIENT", "KILL", "TYPE", "replica"]);
    }

    fn kill_master(&self) {
        self.0.control("kill", "redis-1");
        self.give_replicas_password("");
    }

    fn give_replicas_password(&self, password: &str) {
        (2..=3).for_each(|replica| {
            self.0
                .command(replica, &["CONFIG", "SET", "masterauth", password])
        });
    }
}
