//! The lease lasts as long as its load, and no longer.

use cofferdam::Source;
use tokio::time::{sleep, timeout};

use support::relay::{Direction, Flow};
use support::*;

with_redis!(
    a_load_that_outlasts_the_lease_keeps_it,
    a_failed_load_gives_the_lease_back,
    a_load_that_never_ends_loses_the_lease,
    a_waiting_process_takes_over_from_a_failed_one,
    cancelled_callers_leave_no_lease,
    a_lease_granted_too_late_is_given_back,
);

pub async fn assert_given_back(world: &World, id: u64) {
    until("the lease is gone", async || !world.stores(id)).await;
    assert!(!world.let_a_key_expire(), "the lease was left to run out");
}

async fn a_load_that_outlasts_the_lease_keeps_it(world: World) {
    world.db.fill([1]);
    let [a, b] = world.pair().await;
    let mut hold = world.db.hold();
    let holder = spawn_get(&a, 1);
    hold.reached().await;
    let waiter = spawn_get(&b, 1);
    sleep(LEASE + LEASE * 3 / 4).await;
    hold.release();

    for answer in answers([holder, waiter]).await {
        assert_eq!(answer.unwrap(), Some(row(1)));
    }
    assert_eq!((world.db.queries(), b.stats().l2_hits), (1, 1));
}

async fn a_failed_load_gives_the_lease_back(world: World) {
    let cache = world.cache().await;
    for outcome in [Outcome::Fail, Outcome::Panic] {
        let mut hold = world.db.hold();
        let caller = spawn_get(&cache, 1);
        hold.reached().await;
        assert!(world.stores(1));
        hold.end(outcome);
        caller.await.unwrap().unwrap_err();
        assert_given_back(&world, 1).await;
    }
}

async fn a_load_that_never_ends_loses_the_lease(world: World) {
    let cache = world
        .cache_with(|settings| settings.load_timeout(LEASE * 3 / 4))
        .await;
    let _hold = world.db.hold();
    cache.get(&1).await.unwrap_err();
    assert_given_back(&world, 1).await;
}

async fn a_waiting_process_takes_over_from_a_failed_one(world: World) {
    world.db.fill([1]);
    let fleet = world.fleet(4, |settings| settings).await;
    let mut hold = world.db.hold();
    let failing = spawn_get(&fleet[0], 1);
    hold.reached().await;
    let waiters = Vec::from_iter(fleet[1..].iter().map(|cache| spawn_get(cache, 1)));
    hold.end(Outcome::Fail);

    failing.await.unwrap().unwrap_err();
    for answer in answers(waiters).await {
        assert_eq!(answer.unwrap(), Some(row(1)));
    }
    assert_eq!(world.db.queries(), 2);
}

async fn cancelled_callers_leave_no_lease(world: World) {
    // No load leaves a row behind, so whatever stays in Redis is a lease.
    world.db.go_down();
    world.db.set_latency(2 * MILLISECOND);
    let cache = world.cache().await;
    let callers = (0..1_000).map(|id| timeout(id as u32 % 100 * MILLISECOND, get(&cache, id)));
    futures_util::future::join_all(callers).await;

    let settled = async || {
        let queries = world.db.queries();
        sleep(100 * MILLISECOND).await;
        world.lifetimes().is_empty() && world.db.queries() == queries
    };
    until("no lease is left", settled).await;
}

async fn a_lease_granted_too_late_is_given_back(world: World) {
    world.db.fill([1]);
    let (a, relay) = world.relayed().await;
    // A proxy on a busy machine may drop the late request, so that can take another try.
    until("a late claim is granted", async || {
        until_connected(&a).await;
        let _ = a.invalidate_many((20..60).chain([1])).await;
        // Every shard must know the scripts, or the late request would do nothing.
        count(&a, 20..60).await;
        relay.set(Direction::Requests, Flow::HoldAt(&["EVAL", "rows:{}1"]));
        assert_eq!(read(&a, 1).await, row(1));
        let (was_held, writes) = (relay.is_holding(), world.calls("set"));
        relay.heal();
        let granted = until("it arrives", async || world.calls("set") > writes);
        was_held && timeout(3 * SECOND, granted).await.is_ok()
    })
    .await;
    until("it is back", async || a.health().is_healthy()).await;
    assert_given_back(&world, 1).await;
    assert_eq!(source(&world.cache().await, 1).await, Source::Loader);
}
