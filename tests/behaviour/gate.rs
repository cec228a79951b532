//! The Bloom gate stops absent ids, and hides no row.

use std::io;
use std::sync::Arc;

use cofferdam::Source;
use futures_util::{StreamExt, stream};
use tokio::sync::Barrier;

use support::*;

everywhere!(
    absent_ids_are_stopped_and_no_row_is_hidden,
    an_announced_row_passes_every_gate,
    deleting_rows_hides_no_other,
    reads_work_during_the_scan_and_new_rows_survive_it,
    a_failed_scan_hides_nothing,
    an_empty_table_can_grow,
);
without_redis!(
    the_error_rate_is_near_any_target,
    a_wrong_size_hint_does_no_harm,
    a_cap_on_its_size_hides_nothing,
    an_overfilled_gate_hides_nothing,
);

/// A cache whose gate is built, and which keeps nothing locally that could answer in its place.
async fn gated(world: &World, adjust: impl FnOnce(Settings) -> Settings) -> Rows {
    let cache = world
        .batching(|settings| adjust(world.gated(settings).local_capacity(0)))
        .await;
    cache.ready().await.unwrap();
    cache
}

/// The share of this many absent ids that gets past the gate.
async fn leak(cache: &Rows, ids: u64) -> f64 {
    const FIRST: u64 = 1 << 40;
    let before = cache.stats().gate_rejections;
    assert_eq!(count(cache, FIRST..FIRST + ids).await, 0);
    1.0 - (cache.stats().gate_rejections - before) as f64 / ids as f64
}

async fn absent_ids_are_stopped_and_no_row_is_hidden(world: World) {
    world.db.fill(0..200_000);
    let cache = gated(&world, |settings| settings).await;
    assert_eq!(count(&cache, 200_000..500_000).await, 0);
    let leaked = world.db.batches().concat().len();
    assert!(leaked <= 450, "{leaked} of 300,000 reached the database");
    assert_eq!(count(&cache, 0..200_000).await, 200_000);
}

async fn an_announced_row_passes_every_gate(world: World) {
    world.db.fill([0]);
    let fleet = world.fleet(2, |settings| world.gated(settings)).await;
    for cache in &fleet {
        cache.ready().await.unwrap();
        assert_eq!(source(cache, 1).await, Source::Gate);
    }
    world.db.fill([1]);
    announce(&fleet[0], 1).await;
    for cache in &fleet {
        assert_eq!(read(cache, 1).await, row(1));
    }
}

async fn deleting_rows_hides_no_other(world: World) {
    world.db.fill(0..1_000);
    let cache = gated(&world, |settings| settings.false_positive_rate(0.1)).await;
    (0..500).for_each(|id| world.db.delete(id));
    cache.invalidate_many(0..500).await.unwrap();
    assert_eq!(count(&cache, 0..500).await, 0);
    assert_eq!(count(&cache, 500..1_000).await, 500);
}

async fn reads_work_during_the_scan_and_new_rows_survive_it(world: World) {
    world.db.fill([1]);
    let writer = world.cache_with(|settings| settings.local_capacity(0)).await;
    let meeting = Arc::new(Barrier::new(2));
    let (db, scanner) = (world.db.clone(), meeting.clone());
    let slow_scan = |settings: Settings| {
        settings.known_keys(move |keys| {
            let (ids, scanner) = (db.ids(), scanner.clone());
            async move {
                scanner.wait().await;
                scanner.wait().await;
                keys.extend(ids).await
            }
        })
    };
    let cache = world.cache_with(slow_scan).await;

    patiently("the scan has begun", meeting.wait()).await;
    assert_eq!(read(&cache, 1).await, row(1));
    world.db.fill([2, 3]);
    announce(&cache, 2).await;
    announce(if world.has_redis() { &writer } else { &cache }, 3).await;
    meeting.wait().await;

    cache.ready().await.unwrap();
    assert_eq!(count(&cache, 1..4).await, 3);
    assert_eq!(source(&cache, 404).await, Source::Gate);
}

async fn a_failed_scan_hides_nothing(world: World) {
    world.db.fill(0..100);
    let broken_scan = |settings: Settings| {
        settings.known_keys(|keys| async move {
            let failure = stream::iter([Err(io::Error::other("the connection broke"))]);
            keys.extend(stream::iter(0..50).map(Ok).chain(failure)).await
        })
    };
    let cache = world.cache_with(broken_scan).await;
    patiently("the scan fails", cache.ready()).await.unwrap_err();
    assert_eq!(count(&cache, 0..100).await, 100);
}

async fn an_empty_table_can_grow(world: World) {
    let cache = gated(&world, |settings| settings).await;
    assert_eq!(source(&cache, 1).await, Source::Gate);
    world.db.fill([1]);
    cache.invalidate(&1).await.unwrap();
    assert_eq!(read(&cache, 1).await, row(1));
}

async fn the_error_rate_is_near_any_target(world: World) {
    world.db.fill(0..5_000);
    for target in [1e-9, 0.01, 0.5, 0.99] {
        let cache = gated(&world, |settings| settings.false_positive_rate(target)).await;
        let rate = leak(&cache, 5_000).await;
        assert!(rate < 1.0 && rate <= 2.0 * target + 0.001, "{rate} for {target}");
        assert_eq!(count(&cache, 0..5_000).await, 5_000);
    }
}

async fn a_wrong_size_hint_does_no_harm(world: World) {
    world.db.fill(0..5_000);
    for hint in [0, 1, 500, u64::MAX] {
        let hinted = |settings: Settings| settings.expected_keys(hint).max_gate_bytes(1 << 20);
        let cache = gated(&world, hinted).await;
        let rate = leak(&cache, 5_000).await;
        assert!(rate < 0.01, "{rate} with a hint of {hint}");
        assert_eq!(count(&cache, 0..5_000).await, 5_000);
    }
}

async fn a_cap_on_its_size_hides_nothing(world: World) {
    world.db.fill(0..5_000);
    let cache = gated(&world, |settings| settings.max_gate_bytes(2_048)).await;
    let rate = leak(&cache, 5_000).await;
    assert!((0.05..0.9).contains(&rate), "{rate} at three bits a key");
    assert_eq!(count(&cache, 0..5_000).await, 5_000);
}

async fn an_overfilled_gate_hides_nothing(world: World) {
    world.db.fill(0..1_000);
    let cache = gated(&world, |settings| settings).await;
    world.db.fill(1_000..10_000);
    cache.invalidate_many(1_000..10_000).await.unwrap();
    assert_eq!(count(&cache, 0..10_000).await, 10_000);
}
