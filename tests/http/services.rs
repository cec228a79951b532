//! The layer among other code: its errors, its settings, and services that are not axum's.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::Path;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use cofferdam::http::{Builder, CacheLayer};
use cofferdam::{Budget, Error, RedisState};
use tower::{Layer, ServiceExt, service_fn};

use crate::common::*;

both_ways!(
    a_layer_that_is_applied_twice_calls_the_handler_once,
    a_handler_that_asks_for_its_own_page_does_not_wait_for_itself,
    a_service_keeps_its_own_error_type,
    stats_and_health_tell_what_happened_until_it_is_closed,
);
without_redis!(
    a_handler_returns_rows_and_errors_that_tell_nothing_of_the_cause,
    a_bad_setting_is_named
);
one_server!(dropping_the_site_closes_its_connections);

async fn a_layer_that_is_applied_twice_calls_the_handler_once(world: World) {
    let [a, b] = pair(&world, |settings| settings.max_concurrent_loads(1), numbered).await;
    for (call, (target, outer)) in (1..).zip([("/same", a.layer), ("/of-the-same-name", b.layer)]) {
        let twice = Site::new(outer, a.app.clone());
        assert_eq!(
            [text(&twice, target).await, text(&twice, target).await],
            [&*format!("{call}"); 2]
        );
    }
}

async fn a_handler_that_asks_for_its_own_page_does_not_wait_for_itself(world: World) {
    let inner = world
        .site(|settings| settings.max_concurrent_loads(1), numbered)
        .await;
    let outer = Site::new(
        inner.layer.clone(),
        Router::new().fallback(async move || text(&inner, "/").await),
    );
    assert_eq!(text(&outer, "/").await, "1");
}

async fn a_service_keeps_its_own_error_type(world: World) {
    #[derive(Debug, PartialEq)]
    struct Broken;
    let db = world.db.clone();
    let service = world
        .layer(defaults)
        .await
        .layer(service_fn(move |_: axum::http::Request<String>| {
            let call = db.next_call();
            std::future::ready(if call == 1 {
                Err(Broken)
            } else {
                Ok(Response::new(call.to_string()))
            })
        }));
    let get = async || {
        service
            .clone()
            .oneshot(axum::http::Request::new(String::new()))
            .await
    };
    assert_eq!(get().await.unwrap_err(), Broken);
    for status in ["fwd=miss; stored", "hit"] {
        let reply = Reply::of(get().await.unwrap()).await;
        assert_eq!((reply.text(), reply.cache_status()), ("2", status));
    }
}

async fn stats_and_health_tell_what_happened_until_it_is_closed(world: World) {
    let site = world.site(defaults, numbered).await;
    for headers in [&[][..], &[], &[], &[("upgrade", "websocket")]] {
        site.get("/", headers).await;
    }
    site.layer.invalidate("/other").await.unwrap();
    let (stats, health) = (site.layer.stats(), site.layer.health());
    assert_eq!(
        [
            stats.loads,
            stats.loaded,
            stats.l1_hits,
            stats.passes,
            stats.invalidations
        ],
        [1, 1, 2, 1, 1]
    );
    assert_eq!(
        health.redis,
        if world.has_redis() {
            RedisState::Connected
        } else {
            RedisState::Unused
        }
    );
    assert!(health.is_healthy() && health.local_entries == 1);

    site.layer.close().await.unwrap();
    assert_eq!((site.get("/", &[]).await.status, world.db.queries()), (503, 2));
    assert!(matches!(site.layer.invalidate("/").await, Err(Error::Closed)));
}

async fn dropping_the_site_closes_its_connections(world: World) {
    let site = world.site(defaults, numbered).await;
    for header in [HARMLESS, ("cookie", "a"), ("x-api-key", "b")] {
        site.get("/", &[header]).await;
    }
    assert!(world.connections() > 0);
    drop(site);
    until("they are closed", async || world.connections() == 0).await;
}

async fn a_handler_returns_rows_and_errors_that_tell_nothing_of_the_cause(world: World) {
    world.db.fill([1]);
    let rows = world.cache().await;
    let handler = async move |Path(id): Path<u64>| -> Result<Json<Arc<String>>, Error> {
        Ok(Json(rows.get(&id).await?.unwrap()))
    };
    let site = Site::new(
        world.layer(defaults).await,
        Router::new().route("/{id}", axum::routing::get(handler)),
    );
    assert_eq!(text(&site, "/1").await, "\"row 1\"");

    world.db.go_down();
    let response = site.open(request("GET", "/2", &[])).await;
    assert!(format!("{:#}", response.extensions().get::<Error>().unwrap()).contains("the database is down"));
    let reply = Reply::of(response).await;
    assert!(
        reply.status == 500 && !format!("{reply:?}").contains("database"),
        "{reply:?}"
    );

    let refusal = Reply::of(
        Error::Overloaded {
            retry_after: 1500 * MILLISECOND,
        }
        .into_response(),
    )
    .await;
    assert_eq!((refusal.status, refusal.header("retry-after")), (503, Some("2")));
    assert_eq!(Error::Timeout.into_response().status(), 504);
}

async fn a_bad_setting_is_named(world: World) {
    let (ungated, budget) = (world.cache().await, Budget::builder("database").build().unwrap());
    let pages = || CacheLayer::builder("pages");
    let bad: [(&str, Builder); 12] = [
        ("ttl", pages().ttl(Duration::ZERO)),
        ("jitter", pages().jitter(f64::NAN)),
        ("timeout", pages().timeout(Duration::ZERO)),
        ("rate_limit", pages().rate_limit(0)),
        ("max_concurrent_loads", pages().max_concurrent_loads(0)),
        ("budget", pages().budget(&budget).rate_limit(1)),
        ("max_variants", pages().max_variants(0)),
        ("max_body_bytes", pages().max_body_bytes(usize::MAX)),
        ("harmless_headers", pages().harmless_headers(["no name"])),
        ("harmless_headers", pages().harmless_headers(["Cookie"])),
        ("gate", pages().gate(&ungated, |_| None)),
        ("name", CacheLayer::builder("")),
    ];
    for (setting, settings) in bad {
        let error = settings.build().await.unwrap_err();
        assert!(
            matches!(error, Error::Setting { name, .. } if name == setting),
            "{setting}: {error}"
        );
    }

    let forever = Duration::MAX;
    let longest = |settings: Builder| {
        settings
            .ttl(forever)
            .null_ttl(forever)
            .stale_for(forever)
            .timeout(forever)
    };
    let site = world.site(longest, numbered).await;
    assert_eq!([text(&site, "/").await, text(&site, "/").await], ["1"; 2]);
}
