//! A cache that ends leaves nothing behind, and loses no invalidation.

use cofferdam::Error;
use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::runtime::Handle;

use support::relay::{Direction, Flow};
use support::*;

everywhere!(a_closed_cache_refuses_every_call);
with_redis!(
    closing_delivers_what_is_pending,
    closing_gives_up_leases_and_the_share_of_the_budget,
    closing_while_cut_off_fails_and_delivers_later,
    closing_does_not_wait_for_a_frozen_redis,
    a_dropped_cache_still_delivers,
    closing_is_not_held_up_by_a_stream_of_invalidations,
);
one_server!(dropping_the_last_handle_ends_tasks_and_connections);

async fn a_closed_cache_refuses_every_call(world: World) {
    let cache = world.cache().await;
    read(&cache, 1).await;
    cache.clone().close().await.unwrap();
    assert!(matches!(get(&cache, 1).await, Err(Error::Closed)));
    assert!(matches!(cache.invalidate(&1).await, Err(Error::Closed)));
    assert!(matches!(cache.clear().await, Err(Error::Closed)));
    cache.close().await.unwrap();
}

async fn closing_delivers_what_is_pending(world: World) {
    let cache = world.cache().await;
    count(&cache, 0..100).await;
    drop(cache.invalidate_many(0..100));
    cache.close().await.unwrap();
    assert!(world.lifetimes().is_empty());
}

async fn closing_gives_up_leases_and_the_share_of_the_budget(world: World) {
    let fleet = world.fleet(2, |settings| settings.rate_limit(100)).await;
    until("both are counted", async || {
        fleet[1].health().fleet_size == Some(2)
    })
    .await;
    let mut hold = world.db.hold();
    let caller = spawn_get(&fleet[0], 1);
    hold.reached().await;
    fleet[0].close().await.unwrap();
    assert!(!world.stores(1));
    until("one is left", async || fleet[1].health().fleet_size == Some(1)).await;

    hold.release();
    assert_eq!(caller.await.unwrap().unwrap(), None);
    assert!(!world.stores(1));
}

/// Has a process owe an invalidation when `end` gets it.
async fn assert_delivered_after(world: World, end: impl AsyncFnOnce(Rows)) {
    let ((a, relay), b) = (world.relayed().await, world.cache().await);
    assert_eq!(read(&b, 1).await, "absent");
    relay.cut();
    world.db.fill([1]);
    a.invalidate(&1).await.unwrap_err();
    end(a).await;
    relay.heal();
    until("it is delivered", async || read(&b, 1).await == row(1)).await;
}

async fn closing_while_cut_off_fails_and_delivers_later(world: World) {
    let close = async |cache: Rows| assert!(matches!(cache.close().await, Err(Error::Redis(_))));
    assert_delivered_after(world, close).await;
}

async fn a_dropped_cache_still_delivers(world: World) {
    assert_delivered_after(world, async |cache| drop(cache)).await;
}

async fn closing_does_not_wait_for_a_frozen_redis(world: World) {
    let cache = world.cache_with(|settings| settings.rate_limit(100)).await;
    world.freeze();
    patiently("it has closed", cache.close()).await.unwrap();
}

async fn dropping_the_last_handle_ends_tasks_and_connections(world: World) {
    let cache = world
        .cache_with(|settings| world.gated(settings).rate_limit(100))
        .await;
    cache.ready().await.unwrap();
    announce(&cache, 1).await;
    read(&cache, 1).await;
    assert!(world.connections() > 0);
    drop(cache);
    let tasks = || Handle::current().metrics().num_alive_tasks();
    until("nothing is left", async || {
        tasks() == 0 && world.connections() == 0
    })
    .await;
}

async fn closing_is_not_held_up_by_a_stream_of_invalidations(world: World) {
    let (cache, relay) = world.relayed().await;
    // Each is made before the last has been acknowledged.
    relay.set(Direction::Replies, Flow::Delay(20 * MILLISECOND));
    let stream = async {
        let mut sent = FuturesUnordered::new();
        for id in 0.. {
            sent.push(cache.invalidate(&id));
            if let Ok(Some(Err(error))) = tokio::time::timeout(MILLISECOND, sent.next()).await {
                return error;
            }
        }
        unreachable!("the ids do not run out")
    };
    let (error, closed) = patiently("it has closed", async { tokio::join!(stream, cache.close()) }).await;
    assert!(matches!((error, closed), (Error::Closed, Ok(()))));
    assert_eq!(cache.health().pending_invalidations, 0);
}
