//! An invalidation wins, over every page of its path and every race.

use axum::http::StatusCode;
use cofferdam::Error;

use crate::common::*;
use crate::outage::relayed;
use support::relay::{Direction, Flow};

everywhere!(it_covers_every_host_query_and_variant_on_every_instance);
both_ways!(
    a_page_made_before_it_is_never_served_after,
    an_invalidated_page_is_never_a_stale_fallback,
    a_write_invalidates_its_path_unless_it_is_refused,
    a_write_that_is_cut_short_invalidates_too,
    a_write_whose_client_left_invalidates_again_when_it_ends,
    a_pattern_is_refused,
);
one_server!(
    it_wins_over_the_extension_of_a_paths_life,
    one_that_was_swallowed_also_finds_a_path_that_was_extended_since
);

async fn announce(site: &Site, clear: bool) {
    if clear {
        site.layer.clear().await
    } else {
        site.layer.invalidate("/").await
    }
    .unwrap();
    site.layer.sync().await.unwrap();
}

async fn it_covers_every_host_query_and_variant_on_every_instance(world: World) {
    let [a, b] = pair(&world, defaults, numbered).await;
    let requests: [(&str, Headers); 5] = [
        ("/caf%C3%A9", &[]),
        ("/caf%c3%a9?page=2", &[]),
        ("/caf%C3%A9", &[("host", "other")]),
        ("/caf%C3%A9", &[("x-api-key", "a")]),
        ("/caf%C3%A9/menu", &[]),
    ];
    let pages = async |site: &Site| {
        let mut pages = Vec::new();
        for (target, headers) in requests {
            pages.push(site.get(target, headers).await.text().to_owned());
        }
        pages.join(" ")
    };
    assert_eq!([pages(&a).await, pages(&b).await], ["1 2 3 4 5"; 2]);
    b.layer.invalidate("/café").await.unwrap();
    b.layer.sync().await.unwrap();
    assert_eq!([pages(&a).await, pages(&b).await], ["6 7 8 9 5"; 2]);
    announce(&a, true).await;
    assert_eq!([pages(&b).await, pages(&a).await], ["10 11 12 13 14"; 2]);

    assert!(matches!(
        a.layer.invalidate("https://shop.example/").await,
        Err(Error::Key(_))
    ));
}

async fn a_page_made_before_it_is_never_served_after(world: World) {
    let [a, b] = pair(&world, defaults, numbered).await;
    // A shared call, and one for its request alone.
    for header in [HARMLESS, ("range", "bytes=0-")] {
        for (writer, clear) in [(&a, false), (&b, false), (&a, true), (&b, true)] {
            announce(&a, false).await;
            let (hold, early) = held(&world, &a, "/", &[header]).await;
            announce(writer, clear).await;
            let new = (world.db.queries() + 1).to_string();
            assert_eq!(text(&a, "/").await, new);
            hold.release();
            assert_eq!(early.await.unwrap().status, 200);
            assert_eq!([text(&a, "/").await, text(&b, "/").await], [&*new; 2]);
        }
    }
}

async fn an_invalidated_page_is_never_a_stale_fallback(world: World) {
    let [a, b] = pair(&world, defaults, |_, _| {
        [("cache-control", "max-age=0, stale-if-error=60")]
    })
    .await;
    a.get("/", &[]).await;
    world.db.go_down();
    assert_eq!(a.get("/", &[]).await.cache_status(), "hit; detail=stale");

    let (hold, early) = held(&world, &a, "/", &[]).await;
    announce(&b, false).await;
    hold.end(Outcome::Fail);
    assert_eq!(
        [early.await.unwrap().status, a.get("/", &[]).await.status],
        [500; 2]
    );
}

async fn a_write_invalidates_its_path_unless_it_is_refused(world: World) {
    let [a, b] = pair(&world, defaults, |request, call| {
        (
            header_of(request, "x-status").parse().unwrap_or(StatusCode::OK),
            call.to_string(),
        )
    })
    .await;
    assert_eq!(text(&b, "/?page=2").await, "1");
    for (status, call) in [("403", "1"), ("204", "4"), ("504", "6")] {
        a.send("DELETE", "/", &[("x-status", status)]).await;
        a.layer.sync().await.unwrap();
        assert_eq!(text(&b, "/?page=2").await, call);
    }
}

async fn a_write_that_is_cut_short_invalidates_too(world: World) {
    let site = world.site(defaults, numbered).await;
    site.get("/", &[]).await;
    let mut hold = world.db.hold();
    tokio::select! {
        _ = site.send("PUT", "/", &[]) => panic!("it is held"),
        () = hold.reached() => {}
    }
    assert_eq!(text(&site, "/").await, "3");
}

async fn a_write_whose_client_left_invalidates_again_when_it_ends(world: World) {
    let site = world
        .site(defaults, |_, call| ([("location", "/")], call.to_string()))
        .await;
    for target in ["/", "/edit"] {
        let mut commit = world.db.hold();
        tokio::select! {
            _ = site.send("PUT", target, &[]) => panic!("it is held"),
            () = commit.reached() => {}
        }
        let old = text(&site, "/").await;
        commit.release();
        until("the page from before the commit is gone", async || {
            text(&site, "/").await != old
        })
        .await;
    }
}

async fn a_pattern_is_refused(world: World) {
    let site = world.site(defaults, numbered).await;
    for pattern in ["/x/{id}", "/x/{*rest}", "/x/:id", "/x/*", "/x*"] {
        let error = site.layer.invalidate(pattern).await.unwrap_err();
        assert!(
            error.to_string().contains("looks like a pattern"),
            "{pattern}: {error}"
        );
    }
    // A path that does look like one can be named, and is invalidated either way.
    for (call, (spelling, is_accepted)) in (1..).zip([("/x/%2A#part", true), ("/x/*", false)]) {
        assert_eq!(text(&site, "/x/*").await, call.to_string());
        assert_eq!(site.layer.invalidate(spelling).await.is_ok(), is_accepted);
    }
    assert_eq!(text(&site, "/x/*").await, "3");
}

/// Storing a page makes its path's record outlast it. That write must not bring a deleted record back.
async fn it_wins_over_the_extension_of_a_paths_life(world: World) {
    let (a, relay) = relayed(&world, |settings| settings.ttl(3600 * SECOND)).await;
    let b = world.site(defaults, numbered).await;
    // Held as it reads the record, as it takes the lease, and as it writes.
    let steps: [&[&str]; 3] = [
        &["GET", "paths:{}"],
        &["EVAL", "paths:{}"],
        &["paths:{}", "secret"],
    ];
    for (step, clear) in steps.into_iter().flat_map(|step| [(step, false), (step, true)]) {
        announce(&b, false).await;
        let (hold, early) = held(&world, &a, "/", &[]).await;
        relay.set(Direction::Requests, Flow::HoldAt(step));
        hold.release();
        until("the extension is held", async || relay.is_holding()).await;
        if clear {
            b.layer.clear().await
        } else {
            b.layer.invalidate("/").await
        }
        .unwrap();
        relay.heal();
        let old = early.await.unwrap();
        b.layer.sync().await.unwrap();
        // A round trip behind the extension.
        a.get("/other", &[("range", "bytes=0-")]).await;

        let late = world.site(defaults, numbered).await;
        for site in [&late, &a, &b] {
            assert_ne!(text(site, "/").await, old.text(), "{step:?} {clear}");
        }
    }
}

async fn one_that_was_swallowed_also_finds_a_path_that_was_extended_since(world: World) {
    let (writer, relay) = relayed(&world, defaults).await;
    let lasts = async |time| {
        world
            .lifetimes()
            .iter()
            .any(|(key, left)| key.contains("paths") && *left > time)
    };
    writer.get("/", &[]).await;
    until("the path outlasts its page", async || lasts(60 * SECOND).await).await;

    // As after a failover to a replica that missed the delete.
    let record = &keys(&world, "*paths:{}*")[0];
    assert!(world.servers().on_key(&["COPY", record, "replica"]));
    writer.layer.invalidate("/").await.unwrap();
    assert!(world.servers().on_key(&["COPY", "replica", record]));
    let reader = world.site(|settings| settings.ttl(3600 * SECOND), numbered).await;
    assert_eq!(
        [text(&reader, "/").await, text(&reader, "/?page=2").await],
        ["1", "2"]
    );
    until("the path is extended", async || lasts(3600 * SECOND).await).await;

    relay.cut();
    until("the writer notices", async || {
        writer.layer.health().redis_error.is_some()
    })
    .await;
    relay.heal();
    until("it is delivered again", async || text(&reader, "/").await != "1").await;
}
