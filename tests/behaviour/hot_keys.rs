//! A hot key never goes cold, and the budget goes first to what is most wanted.

use cofferdam::{Error, Source};
use futures_util::future::join_all;
use tokio::time::{Instant, interval, sleep};

use support::*;

one_server!(no_read_of_a_hot_key_waits);
everywhere!(a_flood_of_other_keys_does_not_starve_a_hot_key);
without_redis!(
    the_budget_goes_first_to_what_is_most_wanted,
    lasting_overload_is_refused_early_so_that_the_admitted_stay_fast,
    the_hottest_keys_are_listed_in_order,
);

const HOT: u64 = u64::MAX;

/// Reads one key in four processes for five lifetimes, with this many other misses every 10 ms.
async fn assert_stays_warm(mut world: World, flood: usize) {
    let _quiet = world.quiet().await;
    world.db.fill([HOT]);
    world.db.set_latency(100 * MILLISECOND);
    let fleet = world
        .fleet(4, |settings| settings.ttl(2 * SECOND).rate_limit(100))
        .await;
    join_all(fleet.iter().map(|cache| read(cache, HOT))).await;

    let (end, mut ticks, mut others) = (Instant::now() + 10 * SECOND, interval(10 * MILLISECOND), 0u64..);
    while ticks.tick().await < end {
        for id in others.by_ref().take(flood) {
            spawn_get(&fleet[id as usize % 4], id);
        }
        // The flood takes whatever room there is in the queue.
        sleep(MILLISECOND).await;
        for cache in &fleet {
            let hit = cache.lookup(&HOT).await.unwrap();
            assert_eq!(hit.source, Source::L1, "with {:?} to go", end - Instant::now());
            assert!(hit.age < 2 * SECOND);
        }
    }
    // Jitter and the early start make a turn last 1.3 to 1.7 s.
    let loads = world.db.batches().iter().filter(|ids| **ids == [HOT]).count();
    assert!((6..=9).contains(&loads), "{loads} loads");
    assert_eq!(fleet[0].stats().refusals > 0, flood > 0);
}

async fn no_read_of_a_hot_key_waits(world: World) {
    assert_stays_warm(world, 0).await;
}

async fn a_flood_of_other_keys_does_not_starve_a_hot_key(world: World) {
    assert_stays_warm(world, 5).await;
}

async fn the_budget_goes_first_to_what_is_most_wanted(world: World) {
    let [blocking, warmed, ordinary, crowded] = [1, 2, 3, 4];
    world.db.fill([HOT]);
    let cache = world
        .cache_with(|settings| settings.ttl(10 * SECOND).jitter(0.0).max_concurrent_loads(1))
        .await;
    for _ in 0..10 {
        read(&cache, HOT).await;
    }
    sleep(9 * SECOND).await;
    let mut hold = world.db.hold();
    spawn_get(&cache, blocking);
    hold.reached().await;

    let (warming, _) = tokio::join!(cache.warm([warmed]), async {
        for id in [ordinary, crowded, crowded, HOT] {
            spawn_get(&cache, id);
            sleep(MILLISECOND).await;
        }
        hold.release();
    });
    warming.unwrap();
    assert_eq!(
        world.db.batches().concat()[1..],
        [blocking, HOT, crowded, ordinary, warmed]
    );
}

async fn lasting_overload_is_refused_early_so_that_the_admitted_stay_fast(world: World) {
    let cache = world.cache_with(|settings| settings.rate_limit(100)).await;
    let mut callers = Vec::new();
    for id in 0..5_000 {
        let cache = cache.clone();
        callers.push(tokio::spawn(async move {
            let began = Instant::now();
            (get(&cache, id).await, began.elapsed())
        }));
        sleep(MILLISECOND).await;
    }
    assert!(cache.health().overloaded);

    let mut admitted = 0;
    for (answer, took) in join_all(callers)
        .await
        .into_iter()
        .skip(2_000)
        .map(Result::unwrap)
    {
        assert!(took < 200 * MILLISECOND, "{answer:?} took {took:?}");
        assert!(matches!(answer, Ok(_) | Err(Error::Overloaded { .. })));
        admitted += usize::from(answer.is_ok());
    }
    assert!(admitted >= 280, "{admitted} admitted in 3 s");

    // Once it is over, a burst waits its turn again.
    sleep(2 * SECOND).await;
    assert!(!cache.health().overloaded);
    assert_eq!(count(&cache, 10_000..10_300).await, 0);
}

async fn the_hottest_keys_are_listed_in_order(world: World) {
    world.db.fill(0..100);
    let cache = world.cache().await;
    count(&cache, 0..100).await;
    for (id, reads) in [(7, 5_000), (8, 20_000), (9, 1_000)] {
        for _ in 0..reads {
            cache.get(&id).await.unwrap();
        }
    }
    let (ids, hits): (Vec<_>, Vec<_>) = cache.hot_keys(2).into_iter().unzip();
    assert_eq!(ids, [8, 7]);
    assert!((15_000..25_000).contains(&hits[0]), "{hits:?}");

    cache.clear().await.unwrap();
    assert_eq!(cache.hot_keys(10), []);
}
