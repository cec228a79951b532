//! Nothing outlives its ttl, and what was loaded together does not expire together.

use std::collections::HashMap;
use std::time::Duration;

use cofferdam::{Error, Source};
use tokio::time::{Instant, sleep, sleep_until};

use support::*;

everywhere!(
    a_row_and_an_absence_expire,
    the_value_may_choose_its_lifetime,
    extreme_lifetimes_are_refused_or_finite,
);
with_redis!(
    expiries_in_redis_are_spread,
    a_copy_from_redis_keeps_its_deadline,
    an_absence_has_its_own_lifetime_in_redis,
);
without_redis!(
    local_expiries_are_spread,
    an_absence_expires_before_a_row,
    a_row_in_use_is_refreshed_before_it_expires,
);

const KEYS: u64 = 2_000;
const TTL: Duration = Duration::from_secs(100);

async fn load_together(world: &World) -> Rows {
    world.db.fill(0..KEYS);
    let cache = world.batching(|settings| settings.ttl(TTL)).await;
    assert_eq!(count(&cache, 0..KEYS).await, KEYS as usize);
    cache
}

fn assert_spread(lifetimes: impl IntoIterator<Item = Duration>) {
    let mut by_second = HashMap::new();
    for lifetime in lifetimes {
        assert!((TTL / 2..=TTL).contains(&lifetime), "{lifetime:?}");
        *by_second.entry(lifetime.as_secs()).or_insert(0) += 1;
    }
    assert_eq!(by_second.values().sum::<u64>(), KEYS);
    assert!(
        by_second.values().all(|&keys| keys <= KEYS * 8 / 100),
        "{by_second:?}"
    );
}

async fn expiries_in_redis_are_spread(world: World) {
    load_together(&world).await;
    assert_spread(world.lifetimes().into_values());
}

async fn local_expiries_are_spread(world: World) {
    let start = Instant::now();
    let cache = load_together(&world).await;
    // No refresh can succeed, so a read fails from the moment that its row expires.
    world.db.go_down();
    let mut lifetimes = HashMap::new();
    for elapsed in (75..=100).map(Duration::from_secs) {
        sleep_until(start + elapsed).await;
        for id in 0..KEYS {
            if !lifetimes.contains_key(&id) && cache.get(&id).await.is_err() {
                lifetimes.insert(id, elapsed);
            }
        }
    }
    assert_spread(lifetimes.into_values());
}

async fn a_row_and_an_absence_expire(world: World) {
    const TTL: Duration = Duration::from_millis(300);
    world.db.fill([1]);
    let cache = world.cache_with(|settings| settings.ttl(TTL)).await;
    assert_eq!(count(&cache, 1..3).await, 1);
    world.db.delete(1);
    world.db.fill([2]);
    sleep(TTL).await;
    assert_eq!(read(&cache, 1).await, "absent");
    assert_eq!(read(&cache, 2).await, row(2));
}

async fn a_copy_from_redis_keeps_its_deadline(world: World) {
    world.db.fill([1]);
    let fleet = world.fleet(2, |settings| settings.ttl(SECOND).jitter(0.0)).await;
    read(&fleet[0], 1).await;
    let deadline = Instant::now() + SECOND;
    world.db.go_down();
    sleep(SECOND / 2).await;
    let _ = fleet[1].get(&1).await;
    sleep_until(deadline).await;
    assert!(matches!(fleet[1].get(&1).await, Err(Error::Load(_))));
}

async fn the_value_may_choose_its_lifetime(world: World) {
    const BRIEF: Duration = Duration::from_millis(100);
    world.db.write(1, "brief");
    world.db.write(2, "lasting");
    let lifetime = |value: &String| if value == "brief" { BRIEF } else { TTL };
    let cache = world.cache_with(|settings| settings.ttl_with(lifetime)).await;
    count(&cache, 1..3).await;
    sleep(2 * BRIEF).await;
    assert_eq!(source(&cache, 1).await, Source::Loader);
    assert_eq!(source(&cache, 2).await, Source::L1);
}

async fn an_absence_expires_before_a_row(world: World) {
    world.db.fill([1]);
    let cache = world.cache().await;
    count(&cache, 1..3).await;
    sleep(30 * SECOND).await;
    assert_eq!(source(&cache, 1).await, Source::L1);
    assert_eq!(source(&cache, 2).await, Source::Loader);
}

async fn an_absence_has_its_own_lifetime_in_redis(world: World) {
    let cache = world.cache_with(|settings| settings.null_ttl(20 * SECOND)).await;
    read(&cache, 1).await;
    let lifetimes = Vec::from_iter(world.lifetimes().into_values());
    assert!(
        matches!(lifetimes[..], [left] if LEASE < left && left <= 20 * SECOND),
        "{lifetimes:?}"
    );
}

async fn a_row_in_use_is_refreshed_before_it_expires(world: World) {
    world.db.fill([1]);
    world.db.set_latency(100 * MILLISECOND);
    let cache = world.cache_with(|settings| settings.ttl(TTL).jitter(0.0)).await;
    read(&cache, 1).await;
    for _ in 0..450 {
        sleep(SECOND).await;
        assert_eq!(source(&cache, 1).await, Source::L1);
    }
    assert_eq!((cache.stats().refreshes, world.db.queries()), (5, 6));
}

async fn extreme_lifetimes_are_refused_or_finite(world: World) {
    world.db.fill(0..10);
    let ttls = [Duration::ZERO, MILLISECOND / 2, SECOND / 2, Duration::MAX];
    let cases = ttls.map(|ttl| [(ttl, 0.0), (ttl, 1.0)]).concat();
    for (case, (ttl, jitter)) in cases.into_iter().enumerate() {
        let fixed = world.builder(&format!("fixed-{case}")).await.ttl(ttl);
        let chosen = world.builder(&format!("chosen-{case}")).await;
        for settings in [fixed, chosen.ttl_with(move |_| ttl)] {
            match settings.jitter(jitter).loader(world.db.loader()).build().await {
                Ok(cache) => assert_eq!(count(&cache, 0..20).await, 10),
                Err(error) => assert!(matches!(error, Error::Setting { .. }), "{error}"),
            }
            if world.has_redis() {
                world.lifetimes();
            }
        }
    }
}
