//! Redis may lose any key, or refuse to store one.

use cofferdam::Source;

use support::*;

with_redis!(
    a_flush_drops_every_l1,
    an_empty_restart_drops_every_l1,
    an_invalidation_lost_with_the_log_still_takes_effect,
    a_clear_outlives_the_log,
    a_load_whose_lease_was_evicted_stores_nothing,
    a_load_survives_the_loss_of_the_scripts,
    a_full_redis_still_serves_and_invalidates,
    a_process_can_join_a_full_redis,
);

async fn assert_loss_is_noticed(mut world: World, lose: impl FnOnce(&mut World)) {
    world.db.write(1, "old");
    let [a, b] = world.pair().await;
    assert_eq!([read(&a, 1).await, read(&b, 1).await], ["old", "old"]);
    world.db.write(1, "new");
    lose(&mut world);
    for cache in [&a, &b] {
        until("the gap is seen", async || {
            cache.health().log_gaps > 0 && is_connected(cache)
        })
        .await;
        until("the old row is gone", async || read(cache, 1).await == "new").await;
    }
    world.db.write(1, "newer");
    announce(&a, 1).await;
    assert_eq!(read(&b, 1).await, "newer");
}

async fn a_flush_drops_every_l1(world: World) {
    assert_loss_is_noticed(world, |world| world.flush()).await;
}

async fn an_empty_restart_drops_every_l1(world: World) {
    assert_loss_is_noticed(world, World::restart).await;
}

async fn an_invalidation_lost_with_the_log_still_takes_effect(world: World) {
    world.db.write(1, "old");
    let ((a, relay), b) = (world.relayed().await, world.cache().await);
    read(&a, 1).await;
    relay.cut();
    world.db.write(1, "new");
    b.invalidate(&1).await.unwrap();
    // Or it would deliver the invalidation again.
    b.close().await.unwrap();
    until_cut_off(&a).await;
    world.evict_named("log");
    relay.heal();
    until_connected(&a).await;
    assert_eq!((read(&a, 1).await.as_str(), a.health().log_gaps), ("new", 1));
}

async fn a_clear_outlives_the_log(world: World) {
    world.db.write(1, "old");
    let cache = world.cache().await;
    read(&cache, 1).await;
    world.db.write(1, "new");
    cache.clear().await.unwrap();
    cache.close().await.unwrap();
    world.evict_named("log");
    assert_eq!(read(&world.cache().await, 1).await, "new");
}

async fn a_load_whose_lease_was_evicted_stores_nothing(world: World) {
    world.db.write(1, "old");
    let [a, b] = world.pair().await;
    let mut hold = world.db.hold();
    let slow = spawn_get(&a, 1);
    hold.reached().await;
    world.evict(1);
    world.db.write(1, "new");
    assert_eq!(read(&b, 1).await, "new");
    hold.release();
    assert_eq!(slow.await.unwrap().unwrap().unwrap(), "old");
    assert_eq!(
        [read(&a, 1).await, read(&world.cache().await, 1).await],
        ["new", "new"]
    );
}

async fn a_load_survives_the_loss_of_the_scripts(world: World) {
    let [a, b] = world.pair().await;
    read(&a, 2).await;
    let mut hold = world.db.hold();
    let caller = spawn_get(&a, 1);
    hold.reached().await;
    world.forget_scripts();
    hold.release();
    caller.await.unwrap().unwrap();
    assert_eq!(source(&b, 1).await, Source::L2);
}

async fn a_full_redis_still_serves_and_invalidates(world: World) {
    world.db.fill(1..=4);
    let fleet = world.fleet(2, |settings| settings.rate_limit(100)).await;
    let (a, b) = (&fleet[0], &fleet[1]);
    read(a, 1).await;
    let mut hold = world.db.hold();
    let under_way = spawn_get(a, 2);
    hold.reached().await;
    world.configure("maxmemory", "1");
    hold.release();

    assert_eq!(under_way.await.unwrap().unwrap(), Some(row(2)));
    assert_eq!((source(b, 1).await, read(b, 3).await), (Source::L2, row(3)));
    assert!(!world.stores(2) && !world.stores(3));
    world.db.write(1, "new");
    announce(a, 1).await;
    assert_eq!(read(b, 1).await, "new");

    world.configure("maxmemory", "0");
    read(a, 4).await;
    assert_eq!(source(b, 4).await, Source::L2);
}

async fn a_process_can_join_a_full_redis(world: World) {
    world.configure("maxmemory", "1");
    let [a, b] = world.pair().await;
    assert_eq!(read(&b, 1).await, "absent");
    world.db.fill([1]);
    announce(&a, 1).await;
    assert_eq!(read(&b, 1).await, row(1));
}
