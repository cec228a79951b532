//! A process that was cut off catches up, and so do the others.

use cofferdam::{Error, Redis, RedisState, Source};
use tokio::time::sleep;

use support::relay::{Direction, Flow};
use support::*;

with_redis!(
    both_sides_of_a_cut_agree_afterwards,
    an_undelivered_invalidation_keeps_its_process_from_the_old_row,
    a_clear_made_while_cut_off_is_delivered,
    a_silent_link_is_noticed_and_what_it_missed_is_replayed,
    dead_sockets_are_replaced,
    changes_arrive_without_the_blocking_read,
    a_read_after_sync_is_fresh,
    after_sync_a_process_that_is_behind_marks_its_hits_stale,
    a_load_joined_while_cut_off_is_marked_stale,
);
one_server!(
    a_connection_closed_for_idleness_goes_unnoticed,
    a_long_outage_heals
);

/// Puts the row in each process's L1, and then changes it in the database.
async fn outdate(world: &World, caches: &[&Rows], id: u64) {
    world.db.write(id, "old");
    for cache in caches {
        assert_eq!(read(cache, id).await, "old");
    }
    world.db.write(id, "new");
}

async fn both_sides_of_a_cut_agree_afterwards(world: World) {
    let ((a, relay), b) = (world.relayed().await, world.cache().await);
    for id in 1..=3 {
        outdate(&world, &[&a, &b], id).await;
    }
    relay.cut();
    assert!(matches!(a.invalidate(&1).await, Err(Error::Redis(_))));
    assert!(matches!(a.sync().await, Err(Error::Redis(_))));
    b.invalidate(&2).await.unwrap();
    assert_eq!(a.health().pending_invalidations, 1);
    assert_eq!(
        [read(&a, 1).await, read(&b, 1).await, read(&a, 2).await],
        ["new", "old", "old"]
    );

    relay.heal();
    let agree = async || read(&b, 1).await == "new" && read(&a, 2).await == "new";
    println!("agreed in {:.2?}", within(3 * SECOND, "both agree", agree).await);
    until_connected(&a).await;
    assert_eq!((source(&a, 3).await, a.health().log_gaps), (Source::L1, 0));
}

async fn an_undelivered_invalidation_keeps_its_process_from_the_old_row(world: World) {
    let (cache, relay) = world.relayed_with(|settings| settings.local_capacity(0)).await;
    outdate(&world, &[&cache], 1).await;
    relay.cut();
    cache.invalidate(&1).await.unwrap_err();
    relay.heal();
    let delivered = async || {
        assert_eq!(read(&cache, 1).await, "new");
        is_connected(&cache)
    };
    until("it is delivered", delivered).await;
}

async fn a_clear_made_while_cut_off_is_delivered(world: World) {
    let ((a, relay), b) = (world.relayed().await, world.cache().await);
    outdate(&world, &[&a, &b], 1).await;
    relay.cut();
    assert!(matches!(a.clear().await, Err(Error::Redis(_))));
    assert_eq!([read(&a, 1).await, read(&b, 1).await], ["new", "old"]);
    relay.heal();
    until("the other process has it", async || read(&b, 1).await == "new").await;
}

async fn a_silent_link_is_noticed_and_what_it_missed_is_replayed(world: World) {
    let ((a, relay), b) = (world.relayed().await, world.cache().await);
    outdate(&world, &[&a], 1).await;
    relay.set(Direction::Replies, Flow::Discard);
    b.invalidate(&1).await.unwrap();
    until_cut_off(&a).await;
    let health = a.health();
    assert_eq!((health.redis, health.is_healthy()), (RedisState::CutOff, false));
    assert!(health.log_lag > SECOND / 2, "{health:?}");

    relay.heal();
    until_connected(&a).await;
    assert_eq!(read(&a, 1).await, "new");
}

async fn dead_sockets_are_replaced(world: World) {
    let ((a, relay), b) = (world.relayed().await, world.cache().await);
    outdate(&world, &[&a], 1).await;
    relay.strand();
    b.invalidate(&1).await.unwrap();
    until("the change arrives", async || read(&a, 1).await == "new").await;
    a.invalidate(&1).await.unwrap();
}

async fn changes_arrive_without_the_blocking_read(world: World) {
    let ((a, relay), b) = (world.relayed().await, world.cache().await);
    relay.set(Direction::Requests, Flow::HoldAt(&["XREAD", "BLOCK"]));
    for id in 1..=3 {
        outdate(&world, &[&a], id).await;
        b.invalidate(&id).await.unwrap();
        // Not by the re-reading that a process does while it is cut off.
        until("the change arrives", async || {
            is_connected(&a) && read(&a, id).await == "new"
        })
        .await;
    }
}

async fn a_read_after_sync_is_fresh(world: World) {
    let ((a, relay), b) = (world.relayed().await, world.cache().await);
    relay.set(Direction::Replies, Flow::Delay(10 * MILLISECOND));
    for id in 0..10 {
        outdate(&world, &[&a], id).await;
        announce(&b, id).await;
        assert_eq!(read(&a, id).await, "new");
    }
}

async fn after_sync_a_process_that_is_behind_marks_its_hits_stale(world: World) {
    let ((a, relay), b) = (world.relayed().await, world.cache().await);
    outdate(&world, &[&a], 1).await;
    relay.set(Direction::Replies, Flow::Hold);
    announce(&b, 1).await;
    assert!(a.lookup(&1).await.unwrap().stale);
}

async fn a_connection_closed_for_idleness_goes_unnoticed(world: World) {
    let redis = Redis::connect(world.url()).await.unwrap();
    world.configure("timeout", "1");
    let probes = world.calls("eval");
    until("it was closed, and replaced", async || {
        world.calls("eval") > probes
    })
    .await;

    let cache = world.cache_with(|settings| settings.redis(&redis)).await;
    read(&cache, 1).await;
    assert!(world.stores(1));
    cache.invalidate(&1).await.unwrap();
    assert!(!world.stores(1));
}

async fn a_long_outage_heals(mut world: World) {
    let [a, b] = world.pair().await;
    outdate(&world, &[&a, &b], 1).await;
    world.kill();
    a.invalidate(&1).await.unwrap_err();
    // Long enough for the pause between attempts to stop growing.
    sleep(3 * SECOND).await;
    world.restart();
    within(5 * SECOND, "both are back", async || {
        is_connected(&a) && is_connected(&b)
    })
    .await;
    assert_eq!(read(&b, 1).await, "new");
}

async fn a_load_joined_while_cut_off_is_marked_stale(world: World) {
    let (cache, relay) = world.relayed().await;
    relay.cut();
    until("it is behind", async || {
        cache.health().redis == RedisState::CutOff
    })
    .await;
    let mut load = world.db.hold();
    let joins_later = async {
        load.reached().await;
        let release = async {
            until("it has joined", async || cache.stats().coalesced == 1).await;
            load.release();
        };
        tokio::join!(cache.lookup(&1), release).0
    };
    let (first, second) = tokio::join!(cache.lookup(&1), joins_later);
    assert_eq!((first.unwrap().stale, second.unwrap().stale), (false, true));
}
