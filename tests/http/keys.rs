//! Which requests are for the same page.

use std::io::Read;

use axum::Router;
use flate2::read::GzDecoder;
use tower_http::compression::CompressionLayer;

use crate::common::*;

both_ways!(
    each_origin_gets_its_own_variant,
    every_client_can_decode_its_body_with_compression_inside_or_outside,
    hosts_paths_and_queries_do_not_run_together,
    nested_routers_go_by_the_path_that_the_client_sent,
    harmless_headers_split_nothing,
    versions_share_no_pages,
);

async fn each_origin_gets_its_own_variant(world: World) {
    let [a, b] = pair(&world, defaults, |request, _| {
        let vary = axum::response::AppendHeaders([("vary", "accept"), ("vary", "Origin")]);
        ([("cache-control", "public")], vary, header_of(request, "origin"))
    })
    .await;
    for site in [&a, &a, &b] {
        for origin in ["https://a.example", "https://b.example"] {
            assert_eq!(site.get("/", &[("origin", origin)]).await.text(), origin);
        }
        assert_eq!(text(site, "/").await, "none");
    }
    assert_eq!(world.db.queries(), 3);
}

async fn every_client_can_decode_its_body_with_compression_inside_or_outside(world: World) {
    let page = "a long page ".repeat(1000);
    let (layer, body) = (world.layer(defaults).await, page.clone());
    let handler = world.handler(move |_, _| body.clone());
    let inside = Site::new(layer.clone(), handler.clone().layer(CompressionLayer::new()));
    let outside = Site {
        app: handler.layer(layer.clone()).layer(CompressionLayer::new()),
        layer,
    };

    for (site, target, calls) in [
        (&inside, "/1", 2),
        (&inside, "/2", 2),
        (&outside, "/3", 1),
        (&outside, "/4", 1),
    ] {
        let (before, gzip_first) = (world.db.queries(), matches!(target, "/1" | "/3"));
        for gzip in [gzip_first, !gzip_first].repeat(3) {
            let reply = site
                .get(
                    target,
                    &Vec::from_iter(gzip.then_some(("accept-encoding", "gzip"))),
                )
                .await;
            assert_eq!(reply.header("content-encoding"), gzip.then_some("gzip"));
            let mut decoded = String::new();
            if gzip {
                GzDecoder::new(&reply.body[..])
                    .read_to_string(&mut decoded)
                    .unwrap();
            }
            assert!(if gzip { &decoded } else { reply.text() } == page);
        }
        assert_eq!(world.db.queries() - before, calls, "{target}");
    }
}

async fn hosts_paths_and_queries_do_not_run_together(world: World) {
    let site = world
        .site(defaults, |_, call| {
            ([("cache-control", "public")], call.to_string())
        })
        .await;
    let requests: [(&str, Headers); 19] = [
        ("/p", &[]),
        ("/P", &[]),
        ("/p/", &[]),
        ("/%70", &[]),
        ("/p?a=1&b=2", &[]),
        ("/p?b=2&a=1", &[]),
        ("/p?a=1%26b=2", &[]),
        ("/p", &[("host", "a")]),
        ("/p", &[("host", "b")]),
        ("/p?", &[("host", "a")]),
        ("/p?a", &[("host", "")]),
        ("http://a/p", &[]),
        ("https://a/p", &[]),
        ("/p", &[("x-forwarded-host", "a")]),
        ("/p", &[("host", "a"), ("x-forwarded-host", "b")]),
        ("/p", &[("host", "a"), ("x-forwarded-proto", "https")]),
        ("/p", &[("forwarded", "for=192.0.2.1;host=a")]),
        ("/p", &[("forwarded", "host=\"a;b1\"")]),
        ("/p", &[("forwarded", "host=\"a;b2\"")]),
    ];
    for _ in 0..2 {
        for (call, (target, headers)) in (1..).zip(requests) {
            assert_eq!(
                site.get(target, headers).await.text(),
                format!("{call}"),
                "{target} {headers:?}"
            );
        }
    }
    assert_eq!(
        site.get("/p", &[("forwarded", "For=192.0.2.2; by=x; host=a")])
            .await
            .text(),
        "17"
    );
}

async fn nested_routers_go_by_the_path_that_the_client_sent(world: World) {
    let Site { layer, app } = world.site(defaults, numbered).await;
    let site = Site {
        layer,
        app: Router::new()
            .nest_service("/a", app.clone())
            .nest_service("/b", app),
    };
    for (target, call) in [("/a/p", "1"), ("/b/p", "2"), ("/a/p", "1")] {
        assert_eq!(text(&site, target).await, call);
    }
    site.layer.invalidate("/b/p").await.unwrap();
    assert_eq!([text(&site, "/a/p").await, text(&site, "/b/p").await], ["1", "3"]);
    site.send("PUT", "/a/p", &[]).await;
    assert_eq!([text(&site, "/a/p").await, text(&site, "/b/p").await], ["5", "3"]);
}

async fn harmless_headers_split_nothing(world: World) {
    let site = world
        .site(|settings| settings.harmless_headers(["X-Trace"]), numbered)
        .await;
    for name in [
        "x-trace",
        "user-agent",
        "referer",
        "traceparent",
        "x-forwarded-for",
        "sec-fetch-mode",
    ] {
        assert_eq!(site.get("/", &[(name, name)]).await.text(), "1");
    }
}

async fn versions_share_no_pages(world: World) {
    let old = world.site(defaults, numbered).await;
    let new = world.site(|settings| settings.version(1), numbered).await;
    assert_eq!(
        [
            text(&old, "/").await,
            text(&new, "/").await,
            text(&old, "/").await
        ],
        ["1", "2", "1"]
    );
}
