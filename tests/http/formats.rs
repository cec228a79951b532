//! A page is the handler's own response, in the format that its client asked for.

use axum::http::{HeaderValue, StatusCode};
use axum::response::AppendHeaders;

use crate::common::*;

both_ways!(
    every_header_byte_survives,
    a_hit_carries_no_id_of_another_request,
    what_a_client_accepts_splits_a_page,
    unless_the_page_is_public_or_the_header_is_declared_harmless,
    spellings_that_mean_the_same_share_a_page,
    an_odd_spelling_misleads_no_handler,
    a_refusal_reaches_only_identical_requests,
    refusals_neither_split_nor_crowd_out_the_page,
    a_waiter_gets_no_refusal_or_format_of_another,
);

async fn every_header_byte_survives(world: World) {
    let every_byte = Vec::from_iter((0x20..=0xff).filter(|byte| *byte != 0x7f));
    let lines: [(_, &[u8]); 5] = [
        (
            "content-disposition",
            "attachment; filename=\"résumé.html\"".as_bytes(),
        ),
        ("x-mixed", b"plain"),
        ("x-mixed", &every_byte),
        ("x-mixed", b""),
        ("x-latin-1", b"caf\xe9\tnoir"),
    ];
    let lines = lines.map(|(name, line)| (name, HeaderValue::from_bytes(line).unwrap()));
    let [a, b] = pair(&world, defaults, move |_, _| AppendHeaders(lines.clone())).await;
    let lines_of = |reply: Reply| {
        let ours = reply
            .headers
            .iter()
            .filter(|(name, _)| name.as_str().starts_with("x-") || name == &"content-disposition");
        Vec::from_iter(ours.map(|(name, line)| (name.clone(), line.clone())))
    };
    let first = lines_of(a.get("/", &[]).await);
    for site in [&a, &b] {
        assert_eq!(lines_of(site.get("/", &[]).await), first);
    }
    assert_eq!((first.len(), world.db.queries()), (5, 1));
}

async fn a_hit_carries_no_id_of_another_request(world: World) {
    let site = world
        .site(defaults, |request, _| {
            [("x-request-id", header_of(request, "x-request-id"))]
        })
        .await;
    assert_eq!(
        site.get("/", &[("x-request-id", "1")])
            .await
            .header("x-request-id"),
        Some("1")
    );
    let second = site.get("/", &[("x-request-id", "2")]).await;
    assert_eq!(
        (second.cache_status(), second.header("x-request-id")),
        ("hit", None)
    );
}

fn negotiated(request: &Parts, _: usize) -> String {
    ["accept", "accept-language", "accept-charset", "save-data"]
        .map(|name| header_of(request, name))
        .join(" ")
}

async fn what_a_client_accepts_splits_a_page(world: World) {
    let [a, b] = pair(&world, defaults, negotiated).await;
    let requests: [(Headers, _); 7] = [
        (
            &[("accept", "text/csv"), ("accept-language", "de")],
            "text/csv de none none",
        ),
        (
            &[("accept", "application/json"), ("accept-language", "en")],
            "application/json en none none",
        ),
        (
            &[("accept", "text/csv"), ("accept-language", "en")],
            "text/csv en none none",
        ),
        (
            &[("accept", "de"), ("accept-language", "text/csv")],
            "de text/csv none none",
        ),
        (&[("accept-charset", "koi8-r")], "none none koi8-r none"),
        (&[("save-data", "on")], "none none none on"),
        (&[], "none none none none"),
    ];
    // Often enough to reach the front of L1.
    for site in [&a; 8].into_iter().chain([&b]) {
        for (headers, page) in requests {
            assert_eq!(site.get("/", headers).await.text(), page);
        }
    }
    assert_eq!(world.db.queries(), requests.len());
}

async fn unless_the_page_is_public_or_the_header_is_declared_harmless(world: World) {
    let script = |request: &Parts, call: usize| {
        let control = if request.uri.path() == "/public" {
            "public"
        } else {
            "no-transform"
        };
        ([("cache-control", control)], call.to_string())
    };
    let site = world
        .site(|settings| settings.harmless_headers(["Accept-Language"]), script)
        .await;
    for (target, accept, language, call) in [
        ("/", "a/b", "de", "1"),
        ("/", "a/b", "en", "1"),
        ("/", "a/c", "de", "2"),
        ("/public", "a/b", "de", "3"),
        ("/public", "a/c", "en", "3"),
    ] {
        assert_eq!(
            site.get(target, &[("accept", accept), ("accept-language", language)])
                .await
                .text(),
            call
        );
    }
}

async fn spellings_that_mean_the_same_share_a_page(world: World) {
    let site = world.site(defaults, numbered).await;
    // A `|` begins another line of the header.
    let meanings: [&[&str]; 9] = [
        &[
            "a/b,c/d;q=0.5",
            "A/B , c/d ; Q=0.500",
            "c/d;q=0.5, a/b;q=1",
            "a/b;q=1.0|c/d;q=0.50",
            ",a/b,,c/d;q=0.5",
        ],
        &["a/b,c/d"],
        &["c/d,a/b"],
        &["a/b,c/d;q=0.05"],
        &["a/b,c/d;q=0.5000"],
        &["a/b;v=X", "a/b; V=X"],
        &["a/b;v=x"],
        &["a/b;v=\"x; y\""],
        &["a/b;v=\"x;y\""],
    ];
    let mut calls = 0;
    for name in ["accept", "accept-language"] {
        for spellings in meanings {
            calls += 1;
            for spelling in spellings {
                let lines = Vec::from_iter(spelling.split('|').map(|line| (name, line)));
                assert_eq!(
                    site.get("/", &lines).await.text(),
                    calls.to_string(),
                    "{name}: {spelling}"
                );
            }
        }
    }
}

/// Under one `max-age`, it answers a request that has a header with the value `bad` with the path's status.
fn refusing(request: &Parts, _: usize) -> (StatusCode, [(&'static str, &'static str); 1]) {
    let is_bad = request.headers.values().any(|value| value == "bad");
    let status = if is_bad {
        request.uri.path()[1..].parse().unwrap()
    } else {
        StatusCode::OK
    };
    (status, [("cache-control", "max-age=60")])
}

async fn a_refusal_reaches_only_identical_requests(world: World) {
    let [a, b] = pair(&world, defaults, refusing).await;
    for status in [302, 400, 403, 406, 451, 500] {
        for name in [
            "user-agent",
            "referer",
            "x-forwarded-for",
            "accept-encoding",
            "traceparent",
        ] {
            let target = format!("/{status}?{name}");
            assert_eq!(a.get(&target, &[(name, "bad")]).await.status, status);
            let again = a.get(&target, &[(name, "bad")]).await;
            assert_eq!(again.cache_status() == "hit", name != "traceparent", "{target}");
            for (site, headers) in [(&a, &[(name, "good")][..]), (&b, &[])] {
                assert_eq!(site.get(&target, headers).await.status, 200, "{target}");
            }
        }
    }
}

async fn a_waiter_gets_no_refusal_or_format_of_another(world: World) {
    let site = world
        .site(defaults, |request, call| {
            (
                refusing(request, call).0,
                [("cache-control", "max-age=60")],
                negotiated(request, call),
            )
        })
        .await;
    let (hold, leader) = held(&world, &site, "/403", &[("user-agent", "bad")]).await;
    let others = [[HARMLESS], [("accept", "a/b")]].map(|headers| site.spawn_get("/403", &headers));
    until("both wait", async || site.layer.stats().coalesced == 2).await;
    hold.release();
    let answers = replies([leader].into_iter().chain(others)).await;
    let answers = Vec::from_iter(answers.iter().map(|reply| (reply.status, &reply.text()[..4])));
    assert_eq!(answers, [(403, "none"), (200, "none"), (200, "a/b ")]);
}

async fn an_odd_spelling_misleads_no_handler(world: World) {
    let site = world
        .site(defaults, |request, _| {
            header_of(request, &request.uri.path()[1..])
        })
        .await;
    let chrome =
        "text/html,application/xml;q=0.9,image/avif,*/*;q=0.8,application/signed-exchange;v=b3;q=0.7";
    for (name, sent, seen) in [
        ("accept", chrome, chrome),
        ("accept", "application/json, */*", "application/json, */*"),
        ("accept", "TEXT/CSV;q=1,", "text/csv"),
        ("accept", "a/b;q=0.10,c/d", "c/d,a/b;q=0.1"),
        (
            "accept-language",
            "zh-Hant-TW,es-419;q=0.9",
            "zh-Hant-TW,es-419;q=0.9",
        ),
        (
            "accept-language",
            "fr,en;q=0.8,DE-de;q=0.9",
            "fr,de-DE;q=0.9,en;q=0.8",
        ),
    ] {
        assert_eq!(site.get(&format!("/{name}"), &[(name, sent)]).await.text(), seen);
    }
}

async fn refusals_neither_split_nor_crowd_out_the_page(world: World) {
    let site = world.site(defaults, refusing).await;
    for (user_agent, status) in [("bad", 403), ("good", 200)] {
        for client in 0..10 {
            let headers = [("user-agent", user_agent), ("referer", &client.to_string())];
            assert_eq!(site.get("/403", &headers).await.status, status);
        }
    }
    assert_eq!(world.db.queries(), 10 + 1);
}
