//! Invalidations that a master acknowledged and never replicated.

use std::time::Duration;

use tokio::time::sleep;

use support::{SECOND, deployment::Kind, within};

use crate::{
    fleet::{CACHED, Fleet, Rows, hits_redis, key_of, sees_the_update},
    servers::start,
};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn one_holds_after_a_sentinel_failover() {
    holds_after_a_failover(Kind::Sentinel, true).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn one_holds_after_a_cluster_failover_that_the_log_does_not_show() {
    holds_after_a_failover(Kind::Cluster, false).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn one_holds_after_a_failover_behind_twemproxy() {
    holds_after_a_failover(Kind::Proxy, false).await;
}

async fn holds_after_a_failover(kind: Kind, with_log: bool) {
    let (servers, fleet) = start(kind).await;
    let (master, old) = (servers.master(with_log), fleet.instance(1_000).await);
    let (replicas, rows) = (servers.replicas_of(master), servers.rows_on(master));
    assert!(hits_redis(&old, CACHED).await);

    // A frozen replica would still find the deletes in its socket. These can't connect again.
    let set_password = |password| {
        replicas
            .iter()
            .for_each(|replica| servers.run(*replica, &["CONFIG", "SET", "masterauth", password]));
    };
    set_password("wrong");
    servers.run(master, &["CLIENT", "KILL", "TYPE", "replica"]);
    fleet.update();
    fleet.caches[0].invalidate_many(CACHED).await.unwrap();
    servers.strike("kill", master);
    assert!(replicas.iter().all(|replica| servers.rows_on(*replica) == rows));
    set_password("");
    servers.until_replaced(master).await;

    let took = within(10 * SECOND, "the invalidation holds", async || {
        holds(&fleet, &old).await
    })
    .await;
    println!("{kind:?}: a swallowed invalidation held {took:.2?} after the failover");
}

/// A proxy can change masters and keep its clients' connections. To them, deleted rows just come back.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn one_holds_after_a_failover_that_the_proxy_hides() {
    const FAILOVER: Duration = Duration::from_secs(2);
    let (servers, fleet) = start(Kind::Proxy).await;
    let master = servers.master(false);
    let key = key_of(servers.rows_on(master)[0]);
    servers.run(master, &["COPY", &key, "replica's copy"]);
    fleet.update();
    fleet.caches[0].invalidate_many(CACHED).await.unwrap();
    sleep(FAILOVER).await;
    servers.run(master, &["RENAME", "replica's copy", &key]);

    let old = fleet.instance(1_000).await;
    old.get_many(CACHED).await.unwrap();
    sleep(20 * SECOND).await;
    let took = within(10 * SECOND, "the invalidation holds", async || {
        holds(&fleet, &old).await
    })
    .await;
    println!(
        "Proxy: a swallowed invalidation held {:.2?} after a hidden failover",
        took + 20 * SECOND
    );
}

/// Asks once Redis serves the rows: answers from the database would prove nothing.
async fn holds(fleet: &Fleet, old: &Rows) -> bool {
    let reader = &fleet.caches[1];
    hits_redis(reader, CACHED).await
        && sees_the_update(old).await
        && sees_the_update(reader).await
        && sees_the_update(&fleet.instance(1_000).await).await
}
