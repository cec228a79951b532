//! Callers of one key share one load, and none of them owns it.

use std::error::Error as _;
use std::io;
use std::sync::{Arc, OnceLock};

use cofferdam::Error;

use support::*;

everywhere!(
    a_stampede_on_a_fleet_makes_one_load,
    cancelled_callers_do_not_disturb_the_others,
    a_load_goes_on_after_its_caller_timed_out,
    a_failure_reaches_every_waiter_and_is_not_cached,
    a_panic_reaches_every_waiter_and_frees_the_key,
    an_absence_reaches_every_waiter,
    a_load_that_never_ends_is_dropped_and_not_cached,
    the_loaders_error_is_the_source,
    a_loader_that_reads_its_own_key_gets_an_error,
    a_loader_may_read_another_key_with_no_permit_to_spare,
);

async fn a_stampede_on_a_fleet_makes_one_load(world: World) {
    world.db.fill([1]);
    world.db.set_latency(50 * MILLISECOND);
    let fleet = world.fleet(8, |settings| settings).await;
    let callers = fleet.iter().cycle().take(8 * 500);
    for answer in answers(callers.map(|cache| spawn_get(cache, 1))).await {
        assert_eq!(answer.unwrap(), Some(row(1)));
    }
    assert_eq!(world.db.queries(), 1);
}

async fn cancelled_callers_do_not_disturb_the_others(world: World) {
    world.db.fill([1]);
    let cache = world.cache().await;
    let mut hold = world.db.hold();
    let leader = spawn_get(&cache, 1);
    hold.reached().await;
    let mut waiters = crowd(&cache, 1, 500).await;

    for oldest in [leader].into_iter().chain(waiters.drain(..400)) {
        oldest.abort();
        assert!(oldest.await.unwrap_err().is_cancelled());
    }
    hold.release();

    for answer in answers(waiters).await {
        assert_eq!(answer.unwrap(), Some(row(1)));
    }
    assert_eq!(world.db.queries(), 1);
}

async fn a_load_goes_on_after_its_caller_timed_out(world: World) {
    world.db.fill([1]);
    let cache = world.cache_with(|settings| settings.timeout(SECOND)).await;
    let mut hold = world.db.hold();
    assert!(matches!(cache.get(&1).await, Err(Error::Timeout)));
    assert_eq!(cache.stats().timeouts, 1);

    hold.reached().await;
    hold.release();
    assert_eq!(read(&cache, 1).await, row(1));
    assert_eq!(world.db.queries(), 1);
}

async fn a_failure_reaches_every_waiter_and_is_not_cached(world: World) {
    share_a_bad_outcome(world, Outcome::Fail).await;
}

async fn a_panic_reaches_every_waiter_and_frees_the_key(world: World) {
    share_a_bad_outcome(world, Outcome::Panic).await;
}

async fn share_a_bad_outcome(world: World, outcome: Outcome) {
    world.db.fill([1]);
    // With one permit, the last read also shows that it was given back.
    let cache = world
        .cache_with(|settings| settings.max_concurrent_loads(1))
        .await;
    let hold = world.db.hold();
    let waiters = crowd(&cache, 1, 100).await;
    hold.end(outcome);

    for answer in answers(waiters).await {
        assert!(matches!(answer, Err(Error::Load(_))), "{answer:?}");
    }
    assert_eq!(world.db.queries(), 1);
    assert_eq!(read(&cache, 1).await, row(1));
}

async fn an_absence_reaches_every_waiter(world: World) {
    let cache = world.cache().await;
    let hold = world.db.hold();
    let waiters = crowd(&cache, 1, 100).await;
    hold.release();

    for answer in answers(waiters).await {
        assert_eq!(answer.unwrap(), None);
    }
    assert_eq!(world.db.queries(), 1);
}

async fn a_load_that_never_ends_is_dropped_and_not_cached(world: World) {
    world.db.fill([1]);
    let cache = world
        .cache_with(|settings| settings.load_timeout(SECOND).max_concurrent_loads(1))
        .await;
    let hold = world.db.hold();
    assert!(matches!(cache.get(&1).await, Err(Error::Timeout)));
    until("the load is dropped", async || hold.is_abandoned()).await;
    assert_eq!(read(&cache, 1).await, row(1));
}

async fn the_loaders_error_is_the_source(world: World) {
    world.db.go_down();
    let error = world.cache().await.get(&1).await.unwrap_err();
    let source = error
        .source()
        .and_then(|source| source.downcast_ref::<io::Error>());
    assert_eq!(source.unwrap().to_string(), "the database is down");
}

/// A cache whose loader answers for each id but 0 by reading the id that `next` gives.
async fn recursive(world: &World, next: fn(u64) -> u64) -> Rows {
    let itself = Arc::new(OnceLock::<Rows>::new());
    let handle = itself.clone();
    let loader = move |id| {
        let cache = handle.get().unwrap().clone();
        async move {
            match id {
                0 => Ok(Some(row(0))),
                _ => get(&cache, next(id)).await,
            }
        }
    };
    let settings = world.builder("rows").await.max_concurrent_loads(1);
    let cache = settings.loader(loader).build().await.unwrap();
    itself.get_or_init(|| cache).clone()
}

async fn a_loader_that_reads_its_own_key_gets_an_error(world: World) {
    let cache = recursive(&world, |id| id).await;
    let error = cache.get(&1).await.unwrap_err();
    let source = error.source().and_then(|source| source.downcast_ref());
    assert!(matches!(source, Some(Error::Cycle)), "{error:?}");
}

async fn a_loader_may_read_another_key_with_no_permit_to_spare(world: World) {
    let cache = recursive(&world, |id| id - 1).await;
    assert_eq!(read(&cache, 3).await, row(0));
}
