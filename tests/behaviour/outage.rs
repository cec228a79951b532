//! Trouble with Redis is not an outage, and does not reach the database.

use std::time::Duration;

use cofferdam::{Budget, Error, Redis, RedisState, Source};
use futures_util::FutureExt;
use tokio::time::{Instant, interval, sleep};

use support::relay::{Direction, Flow};
use support::*;

with_redis!(
    misses_stop_waiting_for_a_frozen_redis,
    a_short_timeout_holds_while_redis_is_frozen,
    the_defences_of_one_process_hold_without_redis,
    a_cache_starts_without_redis_and_joins_later,
    a_process_that_never_reached_redis_goes_by_the_hint,
);
one_server!(
    the_budget_holds_while_redis_is_frozen_then_killed,
    the_budget_holds_while_some_are_cut_off_and_redis_forgets_them,
    the_budget_holds_while_redis_evicts_every_key,
    a_wrong_password_is_named,
);

const HOT: u64 = u64::MAX;
const TIMEOUT: Duration = Duration::from_secs(10);

async fn until_counted(fleet: &[Rows]) {
    let knows_all = |cache: &Rows| cache.health().fleet_size == Some(fleet.len() as u32);
    until("they know of each other", async || fleet.iter().all(knows_all)).await;
}

/// Offers 2,000 distinct misses a second for 5 s, with hits in between, and checks the budget of
/// 200 a second. `midway` runs after half of that time.
async fn assert_budget_holds(world: &mut World, fleet: &[Rows], mut midway: impl FnMut(&mut World)) {
    let (before, end) = (world.db.queries(), Instant::now() + 5 * SECOND);
    let (mut ticks, mut callers) = (interval(5 * MILLISECOND), Vec::new());
    for (id, cache) in (0..10_000).zip(fleet.iter().cycle()) {
        if id % 10 == 0 {
            ticks.tick().await;
            assert!(
                fleet
                    .iter()
                    .all(|cache| matches!(cache.get(&HOT).now_or_never(), Some(Ok(_))))
            );
        }
        if id == 5_000 {
            midway(world);
        }
        let (cache, asked) = (cache.clone(), Instant::now());
        callers.push(tokio::spawn(async move {
            (get(&cache, id).await, asked, Instant::now())
        }));
    }
    let (mut answered, mut slowest) = (0, Duration::ZERO);
    for caller in callers {
        let (answer, asked, ended) = caller.await.unwrap();
        assert!(
            matches!(answer, Ok(_) | Err(Error::Overloaded { .. })),
            "{answer:?}"
        );
        answered += usize::from(answer.is_ok() && ended < end);
        slowest = slowest.max(ended - asked);
    }
    let queries = world.db.queries_before(end) - before;
    println!(
        "a second: {} queries, {} answered; slowest get: {slowest:.2?}",
        queries / 5,
        answered / 5
    );
    assert!(queries <= 220 * 5 && answered >= 120 * 5 && slowest <= TIMEOUT);
}

async fn warm_up(fleet: &[Rows]) {
    until_counted(fleet).await;
    for cache in fleet {
        read(cache, HOT).await;
    }
}

async fn the_budget_holds_while_redis_is_frozen_then_killed(mut world: World) {
    let _quiet = world.quiet().await;
    let fleet = world.fleet(4, |settings| settings.rate_limit(200)).await;
    warm_up(&fleet).await;
    world.freeze();
    assert_budget_holds(&mut world, &fleet, World::kill).await;

    world.restart();
    let healed = within(5 * SECOND, "all are back", async || {
        fleet.iter().all(is_connected)
    })
    .await;
    println!("healed in {healed:.2?}");
    assert_eq!(source(&fleet[0], HOT - 1).await, Source::Loader);
    assert_eq!(source(&fleet[1], HOT - 1).await, Source::L2);
}

async fn the_budget_holds_while_some_are_cut_off_and_redis_forgets_them(mut world: World) {
    let _quiet = world.quiet().await;
    let limited = |settings: Settings| settings.rate_limit(200);
    let mut fleet = world.fleet(2, limited).await;
    let (refused, closing) = world.relayed_with(limited).await;
    let (ignored, silent) = world.relayed_with(limited).await;
    fleet.extend([refused, ignored]);
    warm_up(&fleet).await;
    closing.cut();
    silent.set(Direction::Requests, Flow::Discard);
    assert_budget_holds(&mut world, &fleet, |world| world.evict_named("rate")).await;
}

async fn the_budget_holds_while_redis_evicts_every_key(mut world: World) {
    let _quiet = world.quiet().await;
    let fleet = world.fleet(4, |settings| settings.rate_limit(200)).await;
    until_counted(&fleet).await;
    world.configure("maxmemory-policy", "allkeys-lru");
    world.configure("maxmemory", "1");
    let start = Instant::now();
    let callers = (0..300)
        .zip(fleet.iter().cycle())
        .map(|(id, cache)| spawn_get(cache, id));
    assert!(answers(callers).await.iter().all(Result::is_ok));
    let queries = world.db.queries_before(start + SECOND);
    println!("{queries} queries in the first second");
    assert!(queries <= 220);
}

async fn misses_stop_waiting_for_a_frozen_redis(world: World) {
    world.db.fill(0..1_001);
    let cache = world.cache().await;
    count(&cache, 0..100).await;
    world.freeze();

    for (id, answer) in (0..).zip(answers((0..1_000).map(|id| spawn_get(&cache, id))).await) {
        assert_eq!(answer.unwrap(), Some(row(id)));
    }
    assert_eq!((cache.stats().l1_hits, world.db.queries()), (100, 1_000));

    // Each of these would take most of a second if it waited for Redis.
    until_cut_off(&cache).await;
    let misses = async {
        for id in 1_000..1_100 {
            read(&cache, id).await;
        }
    };
    patiently("a hundred misses in a row are answered", misses).await;
    let hit = cache.lookup(&0).await.unwrap();
    assert_eq!((hit.source, hit.stale), (Source::L1, true));

    world.thaw();
    until_connected(&cache).await;
    assert!(!cache.lookup(&0).await.unwrap().stale);
}

async fn a_short_timeout_holds_while_redis_is_frozen(world: World) {
    let cache = world
        .cache_with(|settings| settings.timeout(50 * MILLISECOND))
        .await;
    world.freeze();
    assert!(matches!(get(&cache, 1).await, Err(Error::Timeout)));
}

async fn the_defences_of_one_process_hold_without_redis(mut world: World) {
    let limited = |settings: Settings| {
        settings
            .rate_limit(100)
            .max_concurrent_loads(4)
            .timeout(2 * SECOND)
    };
    let cache = world.cache_with(limited).await;
    world.kill();
    until_cut_off(&cache).await;

    let mut holds = [(); 4].map(|()| world.db.hold());
    let hot = crowd(&cache, HOT, 100).await;
    holds[0].reached().await;
    let start = Instant::now();
    let flood = Vec::from_iter((0..2_000).map(|id| spawn_get(&cache, id)));
    holds[3].reached().await;
    sleep(100 * MILLISECOND).await;
    assert_eq!((world.db.queries(), cache.health().running_loads), (4, 4));
    drop(holds);

    assert!(answers(hot).await.iter().all(Result::is_ok));
    let flood = answers(flood).await;
    let refused = flood
        .iter()
        .filter(|answer| matches!(answer, Err(Error::Overloaded { .. })))
        .count();
    assert!(refused >= 1_500, "{refused} were refused");
    assert!(world.db.queries_before(start + SECOND) <= 111);
    assert_eq!(world.db.batches().iter().filter(|ids| ids[0] == HOT).count(), 1);
}

async fn a_cache_starts_without_redis_and_joins_later(mut world: World) {
    world.db.fill([1, 2]);
    world.kill();
    let cache = world.lazy(|settings| settings).await;
    assert_eq!(read(&cache, 1).await, row(1));
    let health = cache.health();
    assert_eq!((health.redis, health.is_healthy()), (RedisState::CutOff, false));
    assert!(!health.redis_error.unwrap().is_misconfiguration());
    assert!(matches!(cache.invalidate(&3).await, Err(Error::Redis(_))));

    // What it read before it could hear of changes is not kept.
    world.db.write(1, "new");
    world.restart();
    until_connected(&cache).await;
    assert_eq!(read(&cache, 1).await, "new");
    assert_eq!(source(&world.cache().await, 1).await, Source::L2);
}

async fn a_process_that_never_reached_redis_goes_by_the_hint(mut world: World) {
    world.kill();
    let budget = Budget::builder("db")
        .rate_limit(200)
        .fleet_size(10)
        .build()
        .unwrap();
    let cache = world.lazy(|settings| settings.budget(&budget)).await;
    let start = Instant::now();
    count(&cache, 0..20).await;
    assert!(world.db.queries_before(start + SECOND / 2) <= 12);

    world.restart();
    until_counted(&[cache]).await;
}

async fn a_wrong_password_is_named(world: World) {
    world.configure("requirepass", "right");
    for url in [world.url(), world.url().replace("://", "://:sesame@")] {
        let Err(Error::Redis(error)) = Redis::connect(&url).await else {
            panic!("it was let in")
        };
        let text = error.to_string();
        assert!(error.is_misconfiguration() && text.contains("password") && !text.contains("sesame"));
    }
    Redis::connect(world.url().replace("://", "://:right@"))
        .await
        .unwrap();

    let cache = world.lazy(|settings| settings).await;
    assert!(cache.health().redis_error.unwrap().is_misconfiguration());
    assert_eq!(read(&cache, 1).await, "absent");
}
