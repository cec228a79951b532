//! How long a page lives, and that a hot one never goes cold.

use std::time::Duration;

use axum::http::StatusCode;
use cofferdam::http::Builder;
use tokio::time::{Instant, sleep};

use crate::common::*;

both_ways!(an_absence_is_cached_until_it_is_invalidated);
without_redis!(
    an_absence_lives_for_the_null_ttl_and_a_page_for_the_ttl,
    jitter_spreads_the_expiries_and_never_lengthens_one,
    a_hot_page_never_goes_cold,
    a_hot_variant_outlives_the_one_that_came_first,
    an_idle_page_lasts_its_whole_lifetime,
    a_layer_inside_itself_does_not_renew_its_own_page,
);
one_server!(
    hot_pages_stay_warm_in_a_fleet_past_their_paths_first_lifetime,
    every_key_in_redis_expires
);

fn by_path(request: &Parts, call: usize) -> (StatusCode, String) {
    (request.uri.path()[1..].parse().unwrap(), call.to_string())
}

async fn an_absence_is_cached_until_it_is_invalidated(world: World) {
    let [a, b] = pair(&world, defaults, by_path).await;
    for site in [&a, &b] {
        for (status, call) in [(404, "1"), (410, "2")] {
            let reply = site.get(&format!("/{status}"), &[]).await;
            assert_eq!((reply.status, reply.text()), (status, call));
        }
    }
    a.layer.invalidate("/404").await.unwrap();
    assert_eq!(text(&a, "/404").await, "3");
}

async fn an_absence_lives_for_the_null_ttl_and_a_page_for_the_ttl(world: World) {
    let site = world
        .site(|settings| settings.null_ttl(10 * SECOND).jitter(0.0), by_path)
        .await;
    for (target, lifetime) in [("/404", 10 * SECOND), ("/200", 60 * SECOND)] {
        let first = text(&site, target).await;
        sleep(lifetime * 3 / 4).await;
        assert_eq!(text(&site, target).await, first);
        sleep(lifetime / 4).await;
        assert_ne!(text(&site, target).await, first);
    }
}

async fn jitter_spreads_the_expiries_and_never_lengthens_one(world: World) {
    let site = world.site(|settings| settings.ttl(100 * SECOND), numbered).await;
    let stored = async |headers: Headers| {
        let mut stored = 0;
        for page in 0..200 {
            stored += usize::from(site.get(&format!("/{page}"), headers).await.status == 200);
        }
        stored
    };
    stored(&[]).await;
    for (pause, expected) in [(79, 200..=200), (11, 50..=150), (10, 0..=0)] {
        sleep(pause * SECOND).await;
        let left = stored(&[("cache-control", "only-if-cached")]).await;
        assert!(expected.contains(&left), "{left} pages are left");
    }
}

/// Asks each site at intervals, and expects hits that are no older than the `ttl`.
async fn assert_stays_warm(sites: &[Site], callers: &[Headers<'_>], ttl: Duration, time: Duration) {
    let end = Instant::now() + time;
    while Instant::now() < end {
        for site in sites {
            for headers in callers {
                let reply = site.get("/", headers).await;
                assert_eq!(
                    reply.cache_status(),
                    "hit",
                    "with {:?} to go",
                    end - Instant::now()
                );
                assert!(reply.header("age").unwrap().parse::<u64>().unwrap() < ttl.as_secs());
            }
        }
        sleep(ttl / 100).await;
    }
}

async fn a_hot_page_never_goes_cold(world: World) {
    world.db.set_latency(100 * MILLISECOND);
    let site = world.site(|settings| settings.ttl(10 * SECOND), numbered).await;
    site.get("/", &[]).await;
    assert_stays_warm(&[site], &[&[]], 10 * SECOND, 300 * SECOND).await;
    assert!(
        (36..=48).contains(&world.db.queries()),
        "{} calls",
        world.db.queries()
    );
}

async fn a_hot_variant_outlives_the_one_that_came_first(world: World) {
    world.db.set_latency(100 * MILLISECOND);
    let [b, c]: [Headers; 2] = [&[("x-api-key", "b")], &[("x-api-key", "c")]];
    // The first leaves a page, or a marker.
    for first in [("x-api-key", "a"), ("cookie", "a")] {
        for (hot, stale_for) in [(&[b, c][..], 0), (&[c, b], 0), (&[c], 0), (&[b, c], 5)] {
            // With so many places, no two variants want the same one.
            let roomy = |settings: Builder| settings.max_variants(u32::MAX).ttl(20 * SECOND);
            let site = world
                .site(|settings| roomy(settings).stale_for(stale_for * SECOND), numbered)
                .await;
            for headers in [&[first], b, c] {
                site.get("/", headers).await;
            }
            assert_stays_warm(&[site], hot, 20 * SECOND, 100 * SECOND).await;
        }
    }
}

async fn an_idle_page_lasts_its_whole_lifetime(world: World) {
    let site = world.site(|settings| settings.ttl(3600 * SECOND), numbered).await;
    site.get("/", &[]).await;
    sleep(2000 * SECOND).await;
    assert_eq!(text(&site, "/").await, "1");
}

async fn a_layer_inside_itself_does_not_renew_its_own_page(world: World) {
    let once = world.site(|settings| settings.ttl(10 * SECOND), numbered).await;
    let twice = Site::new(once.layer, once.app);
    for _ in 0..110 {
        twice.get("/", &[]).await;
        sleep(100 * MILLISECOND).await;
    }
    assert_eq!(text(&twice, "/").await, "2");
}

async fn hot_pages_stay_warm_in_a_fleet_past_their_paths_first_lifetime(mut world: World) {
    let _quiet = world.quiet().await;
    // A path is first kept for the sum of the timeouts.
    let sites = pair(
        &world,
        |settings| settings.ttl(6 * SECOND).timeout(SECOND).load_timeout(SECOND),
        numbered,
    )
    .await;
    let hot: Headers = &[("x-api-key", "b")];
    for headers in [&[("x-api-key", "a")], hot] {
        sites[0].get("/", headers).await;
    }
    assert_stays_warm(&sites, &[hot], 6 * SECOND, 9 * SECOND).await;
    assert!(
        (3..=6).contains(&world.db.queries()),
        "{} calls",
        world.db.queries()
    );
}

async fn every_key_in_redis_expires(world: World) {
    let patient = |settings: Builder| settings.timeout(Duration::MAX).load_timeout(Duration::MAX);
    let site = world.site(patient, by_path).await;
    for target in ["/200", "/403", "/500"] {
        site.get(target, &[]).await;
    }
    let lifetimes = world.lifetimes();
    assert!(
        lifetimes.len() >= 5 && lifetimes.values().all(|left| *left < 3600 * SECOND),
        "{lifetimes:?}"
    );
}
