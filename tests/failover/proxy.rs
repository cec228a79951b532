use cofferdam::{Cache, Redis};
use tokio::time::sleep;

use support::{SECOND, deployment::Kind, until};

use crate::{
    fleet::{CACHED, sees_the_update},
    load::survives,
    servers::{poll, serves_every_shard, start},
};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_shards_killed_master_is_survived() {
    let (servers, fleet) = start(Kind::Proxy).await;
    survives(
        "twemproxy, master killed",
        &fleet,
        servers.fail_over("kill", servers.master(true)),
    )
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_killed_twemproxy_is_survived() {
    let (servers, fleet) = start(Kind::Proxy).await;
    survives("twemproxy killed", &fleet, async {
        servers.control("kill", "twemproxy-1");
        poll("HAProxy uses the other", || serves_every_shard(&servers.url)).await;
    })
    .await;
}

/// With `auto_eject_hosts`, its deletes would go to the other shard.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_shard_that_was_frozen_brings_no_old_row_back() {
    let (servers, fleet) = start(Kind::Proxy).await;
    (1..=3).for_each(|sentinel| servers.control("kill", &format!("sentinel-{sentinel}")));
    let (master, writer) = (servers.master(false), &fleet.caches[0]);
    servers.strike("freeze", master);
    fleet.update();
    for _ in 0..4 {
        assert!(
            writer.invalidate_many(CACHED).await.is_err(),
            "no other shard takes the deletes"
        );
        sleep(SECOND / 2).await;
    }
    servers.strike("thaw", master);
    until("they are delivered", async || {
        writer.health().pending_invalidations == 0
    })
    .await;
    assert!(sees_the_update(&fleet.caches[1]).await);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn keys_spread_evenly_here_and_over_a_cluster() {
    const KEYS: usize = 3_000;
    for kind in [Kind::Proxy, Kind::Cluster] {
        let (servers, fleet) = start(kind).await;
        let redis = Redis::connect(&servers.url).await.unwrap();
        let builder = Cache::builder("many")
            .redis(&redis)
            .batch_loader(fleet.database.batch_loader());
        let cache: Cache<u64, String> = builder.build().await.unwrap();
        cache.get_many(0..KEYS as u64).await.unwrap();

        let count = |master| servers.keys(master, "cofferdam:many:*").len();
        let counts: Vec<_> = servers.masters().into_iter().map(count).collect();
        println!("{kind:?}: the shards hold {counts:?}");
        let share = KEYS / counts.len();
        assert!(
            counts.iter().all(|count| count.abs_diff(share) <= share / 8),
            "{counts:?}"
        );
    }
}
