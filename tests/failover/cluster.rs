use cofferdam::RedisState;
use tokio::{task::JoinSet, time::sleep};

use support::{MILLISECOND, deployment::Kind, until};

use crate::{
    fleet::{CACHED, LOG, hits_redis, key_of},
    load::survives,
    servers::{Servers, poll, start},
};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_killed_master_is_survived() {
    let (servers, fleet) = start(Kind::Cluster).await;
    survives(
        "Cluster, master killed",
        &fleet,
        servers.fail_over("kill", servers.master(true)),
    )
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_frozen_master_is_survived() {
    let (servers, fleet) = start(Kind::Cluster).await;
    survives(
        "Cluster, master frozen",
        &fleet,
        servers.fail_over("freeze", servers.master(true)),
    )
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_master_that_swaps_with_its_replica_is_left() {
    let (servers, fleet) = start(Kind::Cluster).await;
    let master = servers.master(true);
    survives("Cluster, planned failover", &fleet, async {
        servers.run(servers.replicas_of(master)[0], &["CLUSTER", "FAILOVER"]);
        servers.until_replaced(master).await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn rows_and_the_log_are_followed_as_their_slots_move() {
    let (servers, fleet) = start(Kind::Cluster).await;
    let (from, to) = (servers.master(true), servers.master(false));
    let [giver, taker] = [from, to].map(|node| servers.command::<String>(node, &["CLUSTER", "MYID"]));
    let (host, port) = (servers.host.address.to_string(), format!("2700{to}"));
    survives("Cluster, slots moved", &fleet, async {
        for key in servers.rows_on(from).into_iter().map(key_of).chain([LOG.into()]) {
            let slot = &servers
                .command::<u16>(from, &["CLUSTER", "KEYSLOT", &key])
                .to_string();
            servers.run(to, &["CLUSTER", "SETSLOT", slot, "IMPORTING", &giver]);
            servers.run(from, &["CLUSTER", "SETSLOT", slot, "MIGRATING", &taker]);
            for key in servers.command::<Vec<String>>(from, &["CLUSTER", "GETKEYSINSLOT", slot, "1000"]) {
                servers.run(from, &["MIGRATE", &host, &port, &key, "0", "5000"]);
            }
            assert!(hits_redis(&fleet.caches[0], CACHED).await, "while a slot moves");
            for node in [to, from] {
                servers.run(node, &["CLUSTER", "SETSLOT", slot, "NODE", &taker]);
            }
            assert!(hits_redis(&fleet.caches[0], CACHED).await, "once it has moved");
        }
    })
    .await;
    assert!(servers.rows_on(from).is_empty());
    assert_eq!(fleet.caches[0].health().log_gaps, 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_dead_shard_costs_only_its_own_keys() {
    a_lost_shard_costs_only_its_own_keys("kill", false).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_frozen_shard_costs_only_its_own_keys() {
    a_lost_shard_costs_only_its_own_keys("freeze", false).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_dead_shard_with_the_log_and_the_budget_costs_only_its_own_keys() {
    a_lost_shard_costs_only_its_own_keys("kill", true).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_frozen_shard_with_the_log_and_the_budget_costs_only_its_own_keys() {
    a_lost_shard_costs_only_its_own_keys("freeze", true).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn reads_of_healthy_shards_overtake_those_of_a_frozen_one() {
    let (servers, fleet) = start(Kind::Cluster).await;
    let (master, cache) = (servers.master(false), &fleet.caches[0]);
    let (lost, healthy) = (servers.rows_on(master), servers.rows_on(servers.master(true)));
    servers.strike("kill", servers.replicas_of(master)[0]);

    // A read that the thawed shard answers was still waiting. A busy machine may need another try.
    until("they overtake", async || {
        fleet.until_it_uses_redis().await;
        servers.strike("freeze", master);
        let (mut stuck, mut overtook) = (JoinSet::new(), true);
        for id in lost.clone() {
            let reader = cache.clone();
            stuck.spawn(async move { hits_redis(&reader, [id]).await });
            overtook &= hits_redis(cache, healthy.clone()).await;
        }
        servers.strike("thaw", master);
        overtook && !stuck.join_all().await.contains(&false)
    })
    .await;
}

/// The replica goes first, so nothing takes over. At the end, every client's connection is closed at once.
async fn a_lost_shard_costs_only_its_own_keys(action: &str, with_log: bool) {
    let (servers, fleet) = start(Kind::Cluster).await;
    let (master, cache) = (servers.master(with_log), &fleet.caches[0]);
    let (replica, lost) = (servers.replicas_of(master)[0], servers.rows_on(master));
    let healthy = || CACHED.filter(|id| !lost.contains(id));
    let state = if with_log {
        RedisState::CutOff
    } else {
        RedisState::Connected
    };

    survives(
        &format!("Cluster, whole shard ({action}, with the log: {with_log})"),
        &fleet,
        async {
            servers.strike("freeze", replica);
            assert!(hits_redis(cache, CACHED).await, "a replica costs nothing");
            servers.strike(action, master);
            for _ in 0..25 {
                assert!(hits_redis(cache, healthy()).await);
                sleep(100 * MILLISECOND).await;
            }
            assert_eq!(cache.health().redis, state);
            until("the database stands in", async || {
                cache.get(&lost[0]).await.is_ok()
            })
            .await;

            // A killed master would come back empty, so its replica takes over.
            let heir = if action == "kill" { replica } else { master };
            servers.strike("thaw", heir);
            until_serving(&servers, heir, &key_of(lost[0])).await;
            for node in servers
                .masters()
                .into_iter()
                .filter(|node| *node != master)
                .chain([heir])
            {
                servers.run(node, &["CLIENT", "KILL", "TYPE", "normal"]);
            }
        },
    )
    .await;
}

async fn until_serving(servers: &Servers, node: u16, key: &str) {
    poll("the shard is back", || {
        servers.ask::<bool>(27000 + node, &["EXISTS", key]).is_ok()
    })
    .await;
}
