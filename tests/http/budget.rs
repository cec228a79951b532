//! The handler gets no more than its budget, and no client waits past its timeout.

use axum::Router;
use axum::routing::get;
use cofferdam::Budget;
use tokio::time::{Instant, sleep};

use crate::bodies::unending;
use crate::common::*;

both_ways!(
    the_excess_is_a_503_with_retry_after_also_on_routes_that_are_not_cached,
    a_slow_body_frees_its_place,
    a_handler_may_read_a_cache_on_the_same_budget,
    a_timeout_is_a_504_and_the_call_goes_on_for_later_requests,
);
without_redis!(
    a_stale_page_stands_in_for_a_refusal_or_a_timeout_where_allowed,
    a_handler_that_hangs_is_dropped
);

async fn the_excess_is_a_503_with_retry_after_also_on_routes_that_are_not_cached(world: World) {
    let script = |request: &Parts, _| [("cache-control", request.uri.path()[1..].to_owned())];
    let site = world
        .site(|settings| settings.rate_limit(10).timeout(SECOND), script)
        .await;
    site.get("/public", &[]).await;

    let (began, mut clients) = (Instant::now(), Vec::new());
    for number in 0..30 {
        clients.push(site.spawn_get(&format!("/public?{number}"), &[]));
        clients.push(site.spawn_get("/no-store", &[]));
        clients.push(site.spawn_get("/public", &[("upgrade", "websocket")]));
        clients.push(site.spawn_get(
            "/max-age=60",
            &[("range", "bytes=0-0"), ("x-key", &number.to_string())],
        ));
    }
    assert_eq!(site.get("/public", &[]).await.cache_status(), "hit");
    let refused: Vec<_> = replies(clients)
        .await
        .into_iter()
        .filter(|reply| reply.status == 503)
        .collect();
    assert!(
        world.db.queries() as f64 <= 3.0 + 10.0 * began.elapsed().as_secs_f64(),
        "{}",
        world.db.queries()
    );
    assert!(refused.len() > 50 && site.layer.stats().refusals == refused.len() as u64);
    for reply in refused {
        assert!(reply.header("retry-after").unwrap().parse::<u64>().unwrap() >= 1);
        assert_eq!(
            (reply.header("cache-control"), reply.cache_status()),
            (Some("no-store"), "detail=error")
        );
    }
    assert_eq!(site.send("POST", "/no-store", &[]).await.status, 200);
}

async fn a_slow_body_frees_its_place(world: World) {
    let script = |_: &_, _| ([("content-length", "100")], unending());
    let site = world
        .site(|settings| settings.max_concurrent_loads(1), script)
        .await;
    let mut open = Vec::new();
    for target in ["/1", "/2", "/3"] {
        open.push(site.open(request("GET", target, &[])).await);
        assert_eq!(
            (
                open.last().unwrap().status().as_u16(),
                site.layer.health().running_loads
            ),
            (200, 0)
        );
    }
}

async fn a_handler_may_read_a_cache_on_the_same_budget(world: World) {
    world.db.fill([1]);
    let budget = Budget::builder("database")
        .max_concurrent_loads(1)
        .build()
        .unwrap();
    let rows = world.cache_with(|settings| settings.budget(&budget)).await;
    let reader = rows.clone();
    let handler = Router::new().route("/", get(async move || read(&reader, 1).await));
    let site = Site::new(world.layer(|settings| settings.budget(&budget)).await, handler);

    let (hold, client) = held(&world, &site, "/", &[]).await;
    let other = spawn_get(&rows, 2);
    until("the page keeps the row waiting", async || {
        rows.health().waiting_loads == 1
    })
    .await;
    hold.release();
    assert_eq!(
        (client.await.unwrap().text(), other.await.unwrap().unwrap()),
        (&*row(1), None)
    );
}

async fn a_timeout_is_a_504_and_the_call_goes_on_for_later_requests(world: World) {
    let site = world.site(|settings| settings.timeout(SECOND), numbered).await;
    let (hold, leader) = held(&world, &site, "/", &[]).await;
    let (alone, passing) = held(&world, &site, "/", &[("upgrade", "websocket")]).await;
    assert!(
        replies([leader, passing])
            .await
            .iter()
            .all(|reply| reply.status == 504)
    );
    assert!(alone.is_abandoned() && !hold.is_abandoned());
    hold.release();
    assert_eq!((&*text(&site, "/").await, site.layer.stats().timeouts), ("1", 2));
}

async fn a_stale_page_stands_in_for_a_refusal_or_a_timeout_where_allowed(world: World) {
    let script = |request: &Parts, _| [("cache-control", request.uri.path()[1..].to_owned())];
    let site = world
        .site(
            |settings| settings.max_concurrent_loads(1).stale_for(60 * SECOND),
            script,
        )
        .await;
    let (ours, theirs, never) = (
        "/max-age=1",
        "/max-age=1,stale-while-revalidate=0,stale-if-error=60",
        "/max-age=1,must-revalidate",
    );
    for target in [ours, theirs, never] {
        site.get(target, &[]).await;
    }
    sleep(2 * SECOND).await;

    let (_hold, timed_out) = held(&world, &site, theirs, &[]).await;
    let clients = [timed_out, site.spawn_get(ours, &[]), site.spawn_get(never, &[])];
    let [timed_out, refused, strict] = &replies(clients).await[..] else {
        unreachable!()
    };
    assert_eq!(
        [timed_out, refused].map(Reply::cache_status),
        ["hit; detail=stale"; 2]
    );
    assert_eq!(strict.status, 503);
    sleep(60 * SECOND).await;
    world.db.go_down();
    assert_eq!(
        [
            site.get(ours, &[]).await.status,
            site.get(theirs, &[]).await.status
        ],
        [500; 2]
    );
}

async fn a_handler_that_hangs_is_dropped(world: World) {
    let site = world
        .site(|settings| settings.max_concurrent_loads(1), numbered)
        .await;
    let (hold, _leader) = held(&world, &site, "/", &[]).await;
    sleep(31 * SECOND).await;
    assert!(hold.is_abandoned());
    assert_eq!(text(&site, "/").await, "2");
}
