//! The ways to read, and what the cache reports about them.

use std::cell::Cell;
use std::io;

use cofferdam::{Error, Source};
use futures_util::FutureExt;
use tokio::time::sleep;
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::prelude::*;

use support::*;

everywhere!(
    a_row_is_loaded_once,
    an_absence_is_loaded_once,
    a_call_may_bring_its_own_loader,
    a_miss_without_a_loader_is_an_error,
    a_lookup_tells_the_age,
    stats_count_each_answer_by_its_source,
    caches_of_other_names_share_nothing,
    a_local_hit_is_not_traced,
);
with_redis!(
    another_process_reads_from_redis,
    without_a_local_layer_hits_come_from_redis,
);

async fn a_row_is_loaded_once(world: World) {
    world.db.fill([1]);
    let cache = world.cache().await;
    for expected in [Source::Loader, Source::L1, Source::L1] {
        let found = cache.lookup(&1).await.unwrap();
        assert_eq!(found.value.as_deref(), Some(&row(1)));
        assert_eq!((found.source, found.stale), (expected, false));
    }
    assert_eq!(world.db.queries(), 1);
}

async fn an_absence_is_loaded_once(world: World) {
    let [a, b] = world.pair().await;
    for cache in [&a, &a, &b, &b] {
        assert_eq!(read(cache, 1).await, "absent");
    }
    assert_eq!(world.db.queries(), 1);
}

async fn a_call_may_bring_its_own_loader(world: World) {
    let cache = world.cache().await;
    for id in [7, 8] {
        let load = async move { io::Result::Ok(Some(row(id))) };
        let value = cache.get_with(&1, load).await.unwrap();
        assert_eq!(value.as_deref(), Some(&row(7)));
    }
    assert_eq!(read(&cache, 1).await, row(7));
    assert_eq!(world.db.queries(), 0);
}

async fn a_miss_without_a_loader_is_an_error(world: World) {
    world.db.fill([1]);
    let cache: Rows = world.builder("rows").await.build().await.unwrap();
    assert!(matches!(cache.get(&1).await, Err(Error::NoLoader)));
    cache.get_with(&1, world.db.loader()(1)).await.unwrap();
    assert_eq!(read(&cache, 1).await, row(1));
}

async fn a_lookup_tells_the_age(world: World) {
    world.db.fill([1]);
    let [a, b] = world.pair().await;
    read(&a, 1).await;
    sleep(300 * MILLISECOND).await;
    for cache in [&a, &b, &b] {
        let age = cache.lookup(&1).await.unwrap().age;
        assert!((200 * MILLISECOND..20 * SECOND).contains(&age), "{age:?}");
    }
}

async fn stats_count_each_answer_by_its_source(world: World) {
    world.db.fill([1, 2]);
    let cache = world.cache_with(|settings| world.gated(settings)).await;
    cache.ready().await.unwrap();
    for id in [1, 1, 1, 1, 404, 405] {
        read(&cache, id).await;
    }
    world.db.go_down();
    cache.get(&2).await.unwrap_err();

    let stats = cache.stats();
    assert_eq!((stats.l1_hits, stats.gate_rejections), (3, 2));
    assert_eq!((stats.l2_hits, stats.loaded), (0, 1));
    assert_eq!((stats.loads, stats.load_failures), (2, 1));
    assert_eq!(stats.gate_scans, 1);

    cache.invalidate(&1).await.unwrap();
    assert_eq!(cache.stats().invalidations, 1);
}

async fn caches_of_other_names_share_nothing(world: World) {
    for (name, id) in [("users", 1), ("orders", 2)] {
        let cache: Rows = world.builder(name).await.build().await.unwrap();
        let load = async move { io::Result::Ok(Some(row(id))) };
        let value = cache.get_with(&0, load).await.unwrap();
        assert_eq!(value.as_deref(), Some(&row(id)));
    }
}

async fn a_local_hit_is_not_traced(world: World) {
    thread_local!(static TRACED: Cell<u32> = const { Cell::new(0) });
    // Global, since tracing caches each call site's interest for all threads.
    let counter = dynamic_filter_fn(|_, _| {
        TRACED.set(TRACED.get() + 1);
        false
    });
    let _ = tracing_subscriber::registry().with(counter).try_init();

    world.db.fill([1]);
    let cache = world.cache().await;
    read(&cache, 1).await;
    let before = TRACED.get();
    assert!(world.has_redis() || before > 0, "a miss is traced");
    for _ in 0..1_000 {
        assert_eq!(read(&cache, 1).now_or_never(), Some(row(1)));
    }
    assert_eq!(TRACED.get(), before);
}

async fn another_process_reads_from_redis(world: World) {
    world.db.fill([1]);
    let [a, b] = world.pair().await;
    assert_eq!(source(&a, 1).await, Source::Loader);
    assert_eq!(source(&b, 1).await, Source::L2);
    assert_eq!(source(&b, 1).await, Source::L1);
    assert_eq!(read(&b, 1).await, row(1));
    assert_eq!((b.stats().l2_hits, world.db.queries()), (1, 1));
}

async fn without_a_local_layer_hits_come_from_redis(world: World) {
    world.db.fill([1]);
    let cache = world.cache_with(|settings| settings.local_capacity(0)).await;
    for expected in [Source::Loader, Source::L2, Source::L2] {
        assert_eq!(source(&cache, 1).await, expected);
    }
}
