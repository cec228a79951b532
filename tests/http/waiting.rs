//! Requests that meet at one cold page.

use std::collections::HashSet;

use axum::http::StatusCode;

use crate::common::*;

everywhere!(a_stampede_on_two_instances_makes_one_handler_call);
both_ways!(
    waiters_never_get_the_leaders_cookie_or_private_page,
    waiters_get_their_own_variant,
    waiters_that_cannot_share_run_side_by_side_and_later_requests_do_not_wait,
    a_failure_is_not_handed_to_the_waiters,
    a_cancelled_leader_changes_nothing,
    a_panic_reaches_the_waiters_and_wedges_nothing,
    a_request_that_passes_is_not_held_up_by_anothers_load,
);
without_redis!(requests_share_a_call_also_with_no_local_layer);

async fn a_stampede_on_two_instances_makes_one_handler_call(world: World) {
    let body: Vec<u8> = (0..=255).cycle().take(10_000).collect();
    let page = body.clone();
    let [a, b] = pair(&world, defaults, move |_, call| {
        let lines = [
            ("link", "</a>".into()),
            ("link", "</b>".into()),
            ("x-call", call.to_string()),
        ];
        (
            StatusCode::NON_AUTHORITATIVE_INFORMATION,
            axum::response::AppendHeaders(lines),
            page.clone(),
        )
    })
    .await;
    let hold = world.db.hold();
    let clients: Vec<_> = [&a, &b]
        .repeat(100)
        .into_iter()
        .map(|site| site.spawn_get("/", &[]))
        .collect();
    let joined = if world.has_redis() { 99 } else { 199 };
    until("all have joined", async || {
        [&a, &b].iter().all(|site| site.layer.stats().coalesced >= joined)
    })
    .await;
    hold.release();

    let mut replies = replies(clients).await;
    let leader = replies
        .iter()
        .find(|reply| reply.cache_status() == "fwd=miss; stored")
        .unwrap();
    assert_eq!(
        (
            leader.header("x-call"),
            leader.headers.get_all("link").iter().count()
        ),
        (Some("1"), 2)
    );
    for reply in &mut replies {
        reply.headers.remove("age");
        reply.headers.remove("cache-status");
    }
    for reply in &replies {
        assert_eq!((reply.status, &reply.headers), (203, &replies[0].headers));
        assert!(reply.body == body);
    }
    assert_eq!(world.db.queries(), 1);
}

async fn waiters_never_get_the_leaders_cookie_or_private_page(world: World) {
    for header in [
        ("set-cookie", "id=1"),
        ("cache-control", "private"),
        ("cache-control", "no-store"),
        ("vary", "*"),
    ] {
        let site = world
            .site(defaults, move |_, call| ([header], call.to_string()))
            .await;
        let (hold, leader) = held(&world, &site, "/", &[]).await;
        let waiters = waiters(&site, &[HARMLESS; 19]).await;
        hold.release();
        let replies = replies(waiters.into_iter().chain([leader])).await;
        assert_eq!(
            replies.iter().map(Reply::text).collect::<HashSet<_>>().len(),
            20,
            "{header:?}"
        );
        site.layer.invalidate("/").await.unwrap();
    }
}

async fn waiters_get_their_own_variant(world: World) {
    for (name, vary) in [
        ("accept-language", "accept-language"),
        ("x-api-key", "accept"),
        ("cookie", "accept"),
    ] {
        let site = world
            .site(defaults, move |request, _| {
                ([("vary", vary)], header_of(request, name))
            })
            .await;
        let (hold, leader) = held(&world, &site, "/", &[(name, "en")]).await;
        let asked = ["en", "de", "fr"].repeat(6);
        let waiters = waiters(
            &site,
            &asked.iter().map(|value| (name, *value)).collect::<Vec<_>>(),
        )
        .await;
        let before = world.db.queries();
        hold.release();
        assert_eq!(leader.await.unwrap().text(), "en");
        assert_eq!(
            replies(waiters).await.iter().map(Reply::text).collect::<Vec<_>>(),
            asked
        );
        assert_eq!(
            world.db.queries() - before,
            if name == "cookie" { 18 } else { 2 },
            "{name}"
        );
        site.layer.invalidate("/").await.unwrap();
    }
}

async fn waiters_that_cannot_share_run_side_by_side_and_later_requests_do_not_wait(world: World) {
    let [a, b] = pair(&world, defaults, |_, _| [("cache-control", "private")]).await;
    let (hold, leader) = held(&world, &a, "/", &[]).await;
    let mut clients = waiters(&a, &[HARMLESS; 10]).await;
    let mut holds: Vec<_> = (0..12).map(|_| world.db.hold()).collect();
    hold.release();
    assert_eq!(leader.await.unwrap().status, 200);
    clients.extend([&b, &b].map(|site| site.spawn_get("/", &[])));
    for hold in &mut holds {
        hold.reached().await;
    }
    drop(holds);
    assert!(replies(clients).await.iter().all(|reply| reply.status == 200));
    assert_eq!(
        (a.layer.stats().loads, b.layer.stats().loads),
        (1, u64::from(!world.has_redis()))
    );
}

async fn a_failure_is_not_handed_to_the_waiters(world: World) {
    let site = world.site(defaults, numbered).await;
    let (hold, leader) = held(&world, &site, "/", &[]).await;
    let waiters = waiters(&site, &[HARMLESS; 5]).await;
    hold.end(Outcome::Fail);
    assert_eq!(leader.await.unwrap().status, 500);
    assert!(replies(waiters).await.iter().all(|reply| reply.status == 200));
}

async fn a_cancelled_leader_changes_nothing(world: World) {
    let site = world.site(defaults, numbered).await;
    let (hold, leader) = held(&world, &site, "/", &[]).await;
    let waiters = waiters(&site, &[HARMLESS; 20]).await;
    leader.abort();
    assert!(leader.await.unwrap_err().is_cancelled());
    hold.release();
    for reply in replies(waiters).await {
        assert_eq!((reply.text(), reply.cache_status()), ("1", "fwd=miss; collapsed"));
    }
}

async fn a_panic_reaches_the_waiters_and_wedges_nothing(world: World) {
    let site = world
        .site(|settings| settings.max_concurrent_loads(1), numbered)
        .await;
    let (hold, leader) = held(&world, &site, "/", &[]).await;
    let waiters = waiters(&site, &[HARMLESS; 20]).await;
    hold.end(Outcome::Panic);
    for reply in replies(waiters.into_iter().chain([leader])).await {
        assert_eq!((reply.status, reply.text()), (500, "Internal Server Error"));
    }
    assert_eq!(text(&site, "/").await, "2");
}

async fn a_request_that_passes_is_not_held_up_by_anothers_load(world: World) {
    let site = world
        .site(|settings| settings.timeout(60 * SECOND), numbered)
        .await;
    let (hold, passing) = held(&world, &site, "/", &[("range", "bytes=0-0")]).await;
    let (_slow, _leader) = held(&world, &site, "/", &[]).await;
    hold.release();
    assert_eq!(replies([passing]).await[0].text(), "1");
}

async fn requests_share_a_call_also_with_no_local_layer(world: World) {
    let site = world.site(|settings| settings.local_capacity(0), numbered).await;
    let (hold, _leader) = held(&world, &site, "/", &[]).await;
    let waiters = waiters(&site, &[HARMLESS; 5]).await;
    hold.release();
    assert!(replies(waiters).await.iter().all(|reply| reply.text() == "1"));
    assert_eq!(text(&site, "/").await, "2");
}
