//! `stale_for` lets an expired value stand in, but never an invalidated one.

use std::time::Duration;

use cofferdam::Error;
use tokio::time::sleep;

use support::*;

everywhere!(
    an_expired_value_stands_in_while_it_is_reloaded,
    an_invalidated_value_never_stands_in,
    a_reload_that_is_not_cached_ends_the_old_value,
    it_hides_only_the_errors_that_stale_if_picks
);
one_server!(
    a_reload_that_redis_cannot_hold_ends_the_old_value,
    a_full_redis_does_not_keep_giving_the_old_value_back,
    a_refusal_that_it_may_not_hide_ends_it_in_redis_too
);
without_redis!(
    it_stands_in_for_failing_loads_until_its_time_is_up,
    it_stands_in_for_refused_loads,
    a_value_that_never_expires_outlasts_months_of_failures,
    an_absence_is_never_served_stale,
);

const TTL: Duration = Duration::from_millis(300);

/// Two processes. The first has read `"old"`, which has expired since, and the row is now `"new"`.
async fn expired(world: &World, adjust: impl Fn(Settings) -> Settings) -> Vec<Rows> {
    world.db.write(1, "old");
    let fleet = world.fleet(2, |settings| adjust(settings.ttl(TTL))).await;
    read(&fleet[0], 1).await;
    world.db.write(1, "new");
    sleep(TTL + 10 * MILLISECOND).await;
    fleet
}

async fn assert_stands_in(cache: &Rows) {
    let answer = cache.lookup(&1).await.unwrap();
    assert_eq!((answer.value.unwrap().as_str(), answer.stale), ("old", true));
}

async fn an_expired_value_stands_in_while_it_is_reloaded(world: World) {
    let fleet = expired(&world, |settings| settings.stale_for(Duration::MAX)).await;
    let mut reload = world.db.hold();
    assert_stands_in(&fleet[0]).await;
    reload.reached().await;
    for cache in &fleet {
        assert_stands_in(cache).await;
    }
    assert_eq!(world.db.queries(), 2);
    reload.release();
    for cache in &fleet {
        until("the new row is served", async || read(cache, 1).await == "new").await;
    }
}

async fn an_invalidated_value_never_stands_in(world: World) {
    let fleet = expired(&world, |settings| settings.stale_for(Duration::MAX)).await;
    let mut reload = world.db.hold();
    assert_stands_in(&fleet[0]).await;
    reload.reached().await;
    assert_stands_in(&fleet[1]).await;
    world.db.go_down();
    announce(&fleet[1], 1).await;
    for cache in &fleet {
        assert!(matches!(get(cache, 1).await, Err(Error::Load { .. })));
    }
}

async fn it_stands_in_for_failing_loads_until_its_time_is_up(world: World) {
    let cache = &expired(&world, |settings| settings.stale_for(5 * SECOND)).await[0];
    world.db.go_down();
    for _ in 0..4_000 {
        assert_stands_in(cache).await;
        sleep(MILLISECOND).await;
    }
    assert!(
        (4..=100).contains(&world.db.queries()),
        "{} queries",
        world.db.queries()
    );
    sleep(SECOND).await;
    assert!(matches!(get(cache, 1).await, Err(Error::Load { .. })));
}

async fn it_stands_in_for_refused_loads(world: World) {
    let tight = |settings: Settings| {
        settings
            .stale_for(60 * SECOND)
            .max_concurrent_loads(1)
            .timeout(SECOND)
    };
    let cache = &expired(&world, tight).await[0];
    let mut blocking = world.db.hold();
    spawn_get(cache, 2);
    blocking.reached().await;
    for _ in 0..3 {
        assert_stands_in(cache).await;
        assert!(matches!(get(cache, 3).await, Err(Error::Overloaded { .. })));
    }
    blocking.release();
    until("the new row is served", async || read(cache, 1).await == "new").await;
}

async fn a_value_that_never_expires_outlasts_months_of_failures(world: World) {
    let cache = &expired(&world, |settings| settings.stale_for(Duration::MAX)).await[0];
    world.db.go_down();
    for _ in 0..10 {
        sleep(30 * 24 * 3_600 * SECOND).await;
        assert_stands_in(cache).await;
    }
}

async fn an_absence_is_never_served_stale(world: World) {
    let cache = world
        .cache_with(|settings| settings.ttl(TTL).stale_for(Duration::MAX))
        .await;
    assert_eq!(read(&cache, 1).await, "absent");
    world.db.fill([1]);
    sleep(TTL).await;
    assert_eq!(read(&cache, 1).await, row(1));
}

async fn a_reload_that_is_not_cached_ends_the_old_value(world: World) {
    let lifetime = |value: &String| match value.as_str() {
        "old" => TTL,
        "fleeting" => Duration::from_nanos(1),
        _ => Duration::ZERO,
    };
    let settings = |settings: Settings| {
        settings
            .stale_for(3600 * SECOND)
            .null_ttl(Duration::ZERO)
            .ttl_with(lifetime)
    };
    let fleet = world.fleet(2, settings).await;
    for id in 1..=3 {
        world.db.write(id, "old");
        read(&fleet[0], id).await;
    }
    world.db.delete(1);
    world.db.write(2, "uncached");
    world.db.write(3, "fleeting");
    sleep(TTL).await;
    for (id, new) in [(1, "absent"), (2, "uncached"), (3, "fleeting")] {
        until("the old value is gone", async || read(&fleet[0], id).await == new).await;
        assert_eq!([read(&fleet[0], id).await, read(&fleet[1], id).await], [new; 2]);
    }
}

async fn a_reload_that_redis_cannot_hold_ends_the_old_value(world: World) {
    let fleet = expired(&world, |settings| settings.stale_for(Duration::MAX)).await;
    world.db.write(1, &"x".repeat(cofferdam::MAX_VALUE_BYTES + 1));
    until("it is reloaded", async || {
        fleet[0].get(&1).await.unwrap().unwrap().len() > 3
    })
    .await;
    assert!(read(&fleet[1], 1).await.len() > 3);
}

async fn it_hides_only_the_errors_that_stale_if_picks(world: World) {
    let is_outage = |error: &Error| error.downcast_ref::<std::io::Error>().is_some();
    let fleet = expired(&world, |settings| {
        settings.stale_for(Duration::MAX).stale_if(is_outage)
    })
    .await;
    world.db.go_down();
    until("reloads have failed", async || {
        assert_stands_in(&fleet[0]).await;
        fleet[0].stats().load_failures >= 2
    })
    .await;

    world.db.hold().end(Outcome::Panic);
    until("the error is not hidden", async || {
        fleet[0].get(&1).await.is_err()
    })
    .await;
    assert!(fleet[1].get(&1).await.is_err());
}

async fn a_refusal_that_it_may_not_hide_ends_it_in_redis_too(world: World) {
    let tight = |settings: Settings| {
        settings
            .stale_for(Duration::MAX)
            .stale_if(|_| false)
            .max_concurrent_loads(1)
            .timeout(SECOND)
    };
    let cache = &expired(&world, tight).await[0];
    let mut blocking = world.db.hold();
    spawn_get(cache, 2);
    blocking.reached().await;
    until("it is refused", async || {
        matches!(get(cache, 1).await, Err(Error::Overloaded { .. }))
    })
    .await;
}

async fn a_full_redis_does_not_keep_giving_the_old_value_back(world: World) {
    let fleet = expired(&world, |settings| {
        settings.stale_for(Duration::MAX).null_ttl(Duration::ZERO)
    })
    .await;
    world.db.delete(1);
    world.configure("maxmemory", "1");
    until("the old value is gone", async || {
        read(&fleet[0], 1).await == "absent"
    })
    .await;
    assert_eq!(read(&fleet[1], 1).await, "absent");
}
