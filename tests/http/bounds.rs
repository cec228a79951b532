//! What clients choose freely grows nothing without bound.

use std::sync::Arc;

use tempfile::NamedTempFile;

use crate::common::*;

both_ways!(random_queries_and_headers_stay_within_max_variants);
without_redis!(
    a_hot_page_keeps_its_place_in_a_flood_of_queries,
    a_header_that_splits_pages_is_named_once
);

async fn random_queries_and_headers_stay_within_max_variants(world: World) {
    let site = world
        .site(
            |settings| settings.max_variants(8),
            |request, _| format!("{} {}", request.uri, header_of(request, "x-random")),
        )
        .await;
    for number in (0..150).chain(0..150) {
        let (target, value) = (format!("/?{}", number / 2), (number % 2).to_string());
        assert_eq!(
            site.get(&target, &[("x-random", &value)]).await.text(),
            format!("{target} {value}")
        );
    }
    assert_eq!(world.db.queries(), 300 - 8);
    assert_eq!(site.layer.health().local_entries, 8);
    if world.has_redis() {
        assert_eq!(world.lifetimes().len(), 8 + 1);
    }
}

async fn a_hot_page_keeps_its_place_in_a_flood_of_queries(world: World) {
    let site = world
        .site(
            |settings| settings.max_variants(4).ttl(10 * SECOND).rate_limit(20),
            numbered,
        )
        .await;
    site.get("/", &[]).await;
    for number in 0..3000 {
        site.spawn_get(&format!("/?{number}"), &[]);
        assert_eq!(site.get("/", &[]).await.cache_status(), "hit", "after {number}");
        tokio::time::sleep(20 * MILLISECOND).await;
    }
    assert!(
        (600..=60 * 20 + 3).contains(&world.db.queries()),
        "{} calls",
        world.db.queries()
    );
}

async fn a_header_that_splits_pages_is_named_once(world: World) {
    let log = NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_writer(Arc::new(log.reopen().unwrap()));
    subscriber.with_max_level(tracing::Level::WARN).init();

    let site = world.site(defaults, numbered).await;
    for number in 0..100 {
        site.get(
            "/",
            &[("x-visitor", &format!("SECRET{number}")), ("x-constant", "1")],
        )
        .await;
    }
    let log = std::fs::read_to_string(log).unwrap();
    assert_eq!(log.matches("`x-visitor` keeps splitting").count(), 1, "{log}");
    assert!(!log.contains("x-constant") && !log.contains("SECRET"), "{log}");
}
