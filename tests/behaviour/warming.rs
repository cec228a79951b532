//! `warm` fills the cache from budget that callers leave unused.

use cofferdam::{Error, Source};
use tokio::time::{Instant, sleep};

use support::*;

everywhere!(
    warming_loads_what_is_missing_and_reports_progress,
    warming_is_paced_and_never_refused
);
without_redis!(
    callers_go_ahead_of_warming,
    warmed_rows_expire_apart,
    warming_goes_on_past_a_failure
);

async fn warming_loads_what_is_missing_and_reports_progress(world: World) {
    world.db.fill(0..600);
    let fleet = world.fleet(2, |settings| settings).await;
    count(&fleet[1], 0..100).await;
    let mut progress = Vec::new();
    let warmed = fleet[0]
        .warm(0..600)
        .on_progress(|so_far| progress.push(so_far))
        .await
        .unwrap();
    assert_eq!((warmed.loaded, warmed.cached, warmed.failed), (500, 100, 0));
    assert!(
        progress.len() > 1 && progress.last() == Some(&warmed),
        "{progress:?}"
    );
    assert_eq!(count(&fleet[1], 0..600).await, 600);
    assert_eq!(world.db.queries(), 600);
}

async fn warming_is_paced_and_never_refused(world: World) {
    let cache = world
        .cache_with(|settings| settings.rate_limit(50).timeout(200 * MILLISECOND))
        .await;
    let start = Instant::now();
    assert_eq!(cache.warm(0..80).await.unwrap().loaded, 80);
    assert!(world.db.queries_before(start + SECOND) <= 56);
}

async fn callers_go_ahead_of_warming(world: World) {
    let cache = world.cache_with(|settings| settings.rate_limit(10)).await;
    let (warmed, ()) = tokio::join!(cache.warm(0..200), async {
        // The second is far back among the keys to warm.
        for id in [1_000, 199] {
            sleep(SECOND).await;
            let asked = Instant::now();
            read(&cache, id).await;
            assert!(asked.elapsed() <= 200 * MILLISECOND, "{:?}", asked.elapsed());
        }
    });
    assert_eq!(warmed.unwrap().loaded, 200);
    assert_eq!(world.db.queries(), 201);
}

async fn warmed_rows_expire_apart(world: World) {
    world.db.fill(0..1_000);
    let cache = world
        .batching(|settings| settings.ttl(100 * SECOND).jitter(0.0))
        .await;
    cache.warm(0..1_000).await.unwrap();
    assert_eq!(world.db.queries(), 4);
    sleep(75 * SECOND).await;
    count(&cache, 0..1_000).await;
    let alive = cache.stats().l1_hits;
    assert!((400..600).contains(&alive), "{alive} of 1,000 are left");
}

async fn warming_goes_on_past_a_failure(world: World) {
    world.db.fill(0..600);
    let cache = world.cache().await;
    world.db.hold().end(Outcome::Fail);
    let mut last = None;
    let outcome = cache
        .warm(0..600)
        .on_progress(|so_far| last = Some((so_far.loaded, so_far.failed)))
        .await;
    assert!(matches!(outcome, Err(Error::Load { .. })));
    assert_eq!(last, Some((599, 1)));
    assert_eq!(source(&cache, 599).await, Source::L1);
}
