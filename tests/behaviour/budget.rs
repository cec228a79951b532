//! The database gets no more than its budget.

use std::time::Duration;

use cofferdam::{Budget, Error};
use tokio::runtime::Handle;
use tokio::time::{Instant, interval, sleep};

use support::*;

everywhere!(
    a_fleet_keeps_to_one_rate_and_refuses_the_rest,
    caches_on_one_budget_share_its_rate,
    hits_and_waiters_spend_nothing,
    a_burst_waits_its_turn,
    a_loader_may_read_another_cache_on_its_budget,
);
without_redis!(
    no_more_than_one_burst_comes_on_top_of_the_rate,
    a_refusal_is_not_cached_and_leaves_nothing_behind,
    loads_at_once_are_capped,
);

/// Offers 2,000 distinct misses a second. Gives the queries made in that time, and checks that
/// every caller was either answered or refused.
async fn flood(world: &World, caches: &[Rows], seconds: u32) -> usize {
    let end = Instant::now() + seconds * SECOND;
    let mut ticks = interval(5 * MILLISECOND);
    let mut callers = Vec::new();
    for (id, cache) in (0..u64::from(seconds) * 2_000).zip(caches.iter().cycle()) {
        if id % 10 == 0 {
            ticks.tick().await;
        }
        callers.push(spawn_get(cache, id));
    }
    let mut answered = 0;
    for answer in answers(callers).await {
        match answer {
            Ok(_) => answered += 1,
            Err(Error::Overloaded { retry_after }) => assert!(retry_after > Duration::ZERO),
            Err(error) => panic!("neither answered nor refused: {error}"),
        }
    }
    assert_eq!(answered, world.db.queries());
    world.db.queries_before(end)
}

async fn a_fleet_keeps_to_one_rate_and_refuses_the_rest(mut world: World) {
    let _quiet = world.quiet().await;
    let fleet = world.fleet(4, |settings| settings.rate_limit(200)).await;
    let rate = flood(&world, &fleet, 4).await / 4;
    assert!((170..=215).contains(&rate), "{rate} queries a second");
}

async fn no_more_than_one_burst_comes_on_top_of_the_rate(world: World) {
    let cache = world.cache_with(|settings| settings.rate_limit(100)).await;
    // Being idle must not save up more than the burst.
    sleep(60 * SECOND).await;
    let queries = flood(&world, &[cache], 5).await;
    assert!((490..=510).contains(&queries), "{queries} queries");
}

/// Asks for 30 cold keys at once, which takes a second at 20 a second with a burst of 2.
async fn assert_paced(world: &World, caches: &[Rows]) {
    let start = Instant::now();
    let callers = (0..30).zip(caches.iter().cycle());
    for answer in answers(callers.map(|(id, cache)| spawn_get(cache, id))).await {
        answer.unwrap();
    }
    let early = world.db.queries_before(start + SECOND / 2);
    assert!(early <= 13, "{early} queries in half a second");
}

async fn a_burst_waits_its_turn(world: World) {
    let fleet = world.fleet(2, |settings| settings.rate_limit(20)).await;
    assert_paced(&world, &fleet).await;
}

async fn caches_on_one_budget_share_its_rate(world: World) {
    let budget = Budget::builder("db").rate_limit(20).build().unwrap();
    let mut caches = Vec::new();
    for name in ["users", "orders"] {
        let settings = world.builder(name).await.budget(&budget);
        caches.push(settings.loader(world.db.loader()).build().await.unwrap());
    }
    assert_paced(&world, &caches).await;
}

async fn hits_and_waiters_spend_nothing(world: World) {
    world.db.fill([1, 2]);
    let fleet = world.fleet(2, |settings| settings.rate_limit(2)).await;
    let hold = world.db.hold();
    let waiters = crowd(&fleet[0], 1, 1_000).await;
    hold.release();
    for answer in answers(waiters).await {
        assert_eq!(answer.unwrap(), Some(row(1)));
    }
    for cache in fleet.iter().cycle().take(1_000) {
        assert_eq!(read(cache, 1).await, row(1));
    }
    assert_eq!(read(&fleet[1], 2).await, row(2));
}

async fn a_refusal_is_not_cached_and_leaves_nothing_behind(world: World) {
    const KEYS: u64 = 20_000;
    let tasks = || Handle::current().metrics().num_alive_tasks();
    world.db.fill(0..KEYS);
    let cache = world.cache_with(|settings| settings.rate_limit(10)).await;
    let idle = tasks();

    let answers = answers((0..KEYS).map(|id| spawn_get(&cache, id))).await;
    let is_refusal = |answer: &Answer| matches!(answer, Err(Error::Overloaded { .. }));
    let refused = Vec::from_iter((0..KEYS).filter(|&id| is_refusal(&answers[id as usize])));
    assert_eq!(refused.len() + world.db.queries(), answers.len());
    assert_eq!(refused.len() as u64, cache.stats().refusals);

    until("the work has ended", async || tasks() <= idle + 2).await;
    sleep(SECOND).await;
    assert_eq!(read(&cache, refused[0]).await, row(refused[0]));
}

async fn loads_at_once_are_capped(world: World) {
    let latency = 100 * MILLISECOND;
    world.db.set_latency(latency);
    let cache = world
        .cache_with(|settings| settings.max_concurrent_loads(3))
        .await;
    let start = Instant::now();
    count(&cache, 0..12).await;
    let started = [1, 2, 3].map(|round| world.db.queries_before(start + round * latency));
    assert_eq!(started, [3, 6, 9]);
}

async fn a_loader_may_read_another_cache_on_its_budget(world: World) {
    world.db.fill(0..10);
    let budget = Budget::builder("db").max_concurrent_loads(1).build().unwrap();
    let inner = world.cache_with(|settings| settings.budget(&budget)).await;
    let loader = move |id| {
        let inner = inner.clone();
        async move { get(&inner, id).await }
    };
    let outer = world.builder("outer").await.budget(&budget).loader(loader);
    assert_eq!(count(&outer.build().await.unwrap(), 0..10).await, 10);
}
