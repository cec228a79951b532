//! Many keys in one call, and many calls in one query.

use cofferdam::Error;
use tokio::task::JoinSet;

use support::*;

everywhere!(
    many_keys_are_read_at_once,
    only_the_missing_keys_are_loaded,
    a_batch_keeps_to_its_size,
    a_batch_joins_the_loads_under_way,
    a_failed_batch_is_not_cached,
    under_pressure_misses_are_batched_and_not_refused,
);

fn loaded_ids(world: &World) -> Vec<u64> {
    let mut ids = world.db.batches().concat();
    ids.sort_unstable();
    ids
}

async fn many_keys_are_read_at_once(world: World) {
    world.db.fill([1, 2]);
    let cache = world.cache().await;
    assert!(cache.get_many([]).await.unwrap().is_empty());

    let rows = cache.get_many([1, 2, 1, 404]).await.unwrap();
    assert_eq!(rows, [1, 2].map(|id| (id, row(id).into())).into());
    assert_eq!(loaded_ids(&world), [1, 2, 404]);
}

async fn only_the_missing_keys_are_loaded(world: World) {
    world.db.fill(0..8);
    let cache = world.batching(|settings| settings).await;
    assert_eq!(count(&cache, 5..10).await, 3);
    assert_eq!(count(&cache, 0..10).await, 8);
    assert_eq!(loaded_ids(&world), Vec::from_iter(0..10));
    assert!(
        world.db.queries() <= 2 * world.lanes(),
        "{:?}",
        world.db.batches()
    );
}

async fn a_batch_keeps_to_its_size(world: World) {
    world.db.fill(0..95);
    let cache = world.batching(|settings| settings.max_batch(10)).await;
    assert_eq!(count(&cache, 0..95).await, 95);
    assert_eq!(world.db.batches().iter().map(Vec::len).max(), Some(10));
}

async fn a_batch_joins_the_loads_under_way(world: World) {
    world.db.fill(0..3);
    let [a, b] = world.pair().await;
    let mut hold = world.db.hold();
    let single = spawn_get(&a, 1);
    hold.reached().await;

    let many = tokio::spawn(async move { count(&b, 0..3).await });
    until("the others are loaded", async || world.db.queries() >= 3).await;
    hold.release();

    assert_eq!(many.await.unwrap(), 3);
    assert_eq!(single.await.unwrap().unwrap(), Some(row(1)));
    assert_eq!(loaded_ids(&world), [0, 1, 2]);
}

async fn a_failed_batch_is_not_cached(world: World) {
    world.db.fill(0..5);
    let cache = world.batching(|settings| settings).await;
    world.db.hold().end(Outcome::Fail);
    assert!(matches!(cache.get_many(0..5).await, Err(Error::Load(_))));
    assert_eq!(count(&cache, 0..5).await, 5);
}

async fn under_pressure_misses_are_batched_and_not_refused(mut world: World) {
    const KEYS: u64 = 40_000;
    const CALLERS: usize = 512;
    let _quiet = world.quiet().await;
    world.db.fill(0..KEYS);
    let cache = world.batching(|settings| settings.rate_limit(100)).await;

    let mut callers = JoinSet::new();
    for first in 0..CALLERS as u64 {
        let cache = cache.clone();
        callers.spawn(async move {
            for id in (first..KEYS).step_by(CALLERS) {
                assert_eq!(read(&cache, id).await, row(id));
            }
        });
    }
    callers.join_all().await;

    let queries = world.db.queries();
    assert!(queries <= 800, "{queries} queries");
}
