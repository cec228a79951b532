//! Nobody gets another person's response.

use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::map_request;

use crate::common::*;

both_ways!(
    a_cookie_is_never_replayed,
    each_caller_sees_only_their_own_page,
    a_home_made_key_has_pages_of_its_own,
    a_refusal_of_one_caller_reaches_no_other,
    a_public_page_is_shared_with_everyone,
    an_identity_keeps_callers_apart_whose_credentials_were_removed,
    an_identity_gives_a_logged_in_caller_hits,
    a_stale_page_stands_in_only_for_its_owner,
);
without_redis!(a_304_never_confirms_anothers_page);
one_server!(redis_holds_no_cookie_token_or_query);

async fn a_cookie_is_never_replayed(world: World) {
    let script = |_: &_, call| {
        [
            ("set-cookie", format!("id={call}")),
            ("cache-control", "public, max-age=60".into()),
        ]
    };
    let [a, b] = pair(&world, defaults, script).await;
    for (call, site) in (1..).zip([&a, &a, &b, &b]) {
        assert_eq!(
            site.get("/", &[]).await.header("set-cookie").unwrap(),
            format!("id={call}")
        );
    }
}

async fn each_caller_sees_only_their_own_page(world: World) {
    let [a, b] = pair(&world, defaults, |request, _| {
        let mut path = request.uri.path().split('/').skip(1);
        let caller = header_of(request, path.next().unwrap());
        ([("cache-control", path.next().unwrap().to_owned())], caller)
    })
    .await;
    for name in ["authorization", "cookie", "x-api-key"] {
        for control in [
            "no-transform",
            "max-age=60",
            "must-revalidate,max-age=60",
            "private",
            "no-store",
        ] {
            for (order, callers) in [["ann", "bob", "none"], ["none", "bob", "ann"]]
                .iter()
                .enumerate()
            {
                for site in [&a, &a, &b] {
                    for &caller in callers {
                        let headers = Vec::from_iter((caller != "none").then_some((name, caller)));
                        let target = format!("/{name}/{control}/{order}");
                        assert_eq!(site.get(&target, &headers).await.text(), caller, "{target}");
                    }
                }
            }
        }
    }
    // Not even that caller's own page is kept, since nothing tells the layer when a session ends.
    for name in ["authorization", "cookie"] {
        let reply = a.get(&format!("/{name}/max-age=60/0"), &[(name, "ann")]).await;
        assert_eq!(reply.cache_status(), "fwd=miss");
    }
}

async fn a_home_made_key_has_pages_of_its_own(world: World) {
    let site = world.site(defaults, numbered).await;
    let callers: [Headers; 6] = [
        &[("x-api-key", "a")],
        &[("x-api-key", "b")],
        &[("x-api-key", "")],
        &[("x-api-key", "a"), ("x-api-key", "b")],
        &[("x-api-key", "a"), ("x-tenant", "b")],
        &[("x-api-key", "b"), ("x-tenant", "a")],
    ];
    for request_id in ["1", "2", "3"] {
        for (call, caller) in (1..).zip(callers) {
            let headers = [
                caller,
                &[("x-request-id", request_id), ("user-agent", request_id)],
            ]
            .concat();
            assert_eq!(site.get("/", &headers).await.text(), format!("{call}"));
        }
    }
}

async fn a_refusal_of_one_caller_reaches_no_other(world: World) {
    let site = world
        .site(defaults, |request, _| {
            let status = header_of(request, "x-api-key").parse().unwrap_or(StatusCode::OK);
            (status, [("cache-control", "public, max-age=60")])
        })
        .await;
    for status in ["400", "401", "403", "429"] {
        let target = format!("/{status}");
        assert_eq!(
            site.get(&target, &[("x-api-key", status)])
                .await
                .status
                .to_string(),
            status
        );
        assert_eq!(site.get(&target, &[("x-api-key", "valid")]).await.status, 200);
    }
}

async fn a_public_page_is_shared_with_everyone(world: World) {
    let site = world
        .site(defaults, |_, call| {
            ([("cache-control", "public")], call.to_string())
        })
        .await;
    for header in [
        ("cookie", "ann"),
        ("authorization", "bob"),
        ("x-api-key", "c"),
        HARMLESS,
    ] {
        assert_eq!(site.get("/", &[header]).await.text(), "1");
    }
}

#[derive(Clone)]
struct User(String);

fn user(request: &Parts) -> Option<String> {
    request.extensions.get::<User>().map(|user| user.0.clone())
}

async fn an_identity_keeps_callers_apart_whose_credentials_were_removed(world: World) {
    let script = |request: &_, _| user(request).unwrap_or("nobody".into());
    let mut site = world.site(|settings| settings.identity(user), script).await;
    site.app = site.app.layer(map_request(async |mut request: Request| {
        if let Some(name) = request.headers_mut().remove("authorization") {
            request
                .extensions_mut()
                .insert(User(name.to_str().unwrap().into()));
        }
        request
    }));
    for _ in 0..3 {
        for name in ["ann", "bob", ""] {
            assert_eq!(site.get("/", &[("authorization", name)]).await.text(), name);
        }
        assert_eq!(text(&site, "/").await, "nobody");
    }
    assert_eq!(world.db.queries(), 4);
}

async fn an_identity_gives_a_logged_in_caller_hits(world: World) {
    let known = |request: &_| {
        header_of(request, "cookie")
            .strip_prefix("user=")
            .map(str::to_owned)
    };
    let site = world.site(|settings| settings.identity(known), numbered).await;
    for (cookie, call) in [
        ("user=ann", "1"),
        ("user=bob", "2"),
        ("user=ann", "1"),
        ("cart=7", "3"),
        ("cart=7", "4"),
    ] {
        assert_eq!(site.get("/", &[("cookie", cookie)]).await.text(), call);
    }
}

async fn a_stale_page_stands_in_only_for_its_owner(world: World) {
    let script = |_: &_, call: usize| {
        (
            [("cache-control", "max-age=0, stale-if-error=60")],
            call.to_string(),
        )
    };
    // With one place, the last page that the others come by is the owner's.
    let site = world.site(|settings| settings.max_variants(1), script).await;
    site.get("/", &[("x-api-key", "a")]).await;
    world.db.go_down();
    for header in [("x-api-key", "b"), ("cookie", "c"), HARMLESS] {
        assert_eq!(site.get("/", &[header]).await.status, 500);
    }
    assert_eq!(site.get("/", &[("x-api-key", "a")]).await.text(), "1");
}

/// A hot page moves up into the place of an idle one. Their tags may well be equal.
async fn a_304_never_confirms_anothers_page(world: World) {
    let script = |request: &Parts, _| {
        let status = if request.headers.contains_key("if-none-match") {
            StatusCode::NOT_MODIFIED
        } else {
            StatusCode::OK
        };
        (
            status,
            [("etag", "\"1\""), ("cache-control", "max-age=10")],
            header_of(request, "x-api-key"),
        )
    };
    let site = world.site(defaults, script).await;
    site.get("/", &[("x-api-key", "ann")]).await;
    for _ in 0..500 {
        assert_eq!(site.get("/", &[("x-api-key", "bob")]).await.text(), "bob");
        tokio::time::sleep(200 * MILLISECOND).await;
    }
}

async fn redis_holds_no_cookie_token_or_query(world: World) {
    let site = world
        .site(
            |settings| {
                settings.identity(|request| request.headers.contains_key("x-known").then_some("SECRET"))
            },
            |request, _| {
                let cookie = (request.uri.path() == "/login").then_some([("set-cookie", "id=SECRET")]);
                (cookie, [("vary", "x-api-key, cookie")], "the page")
            },
        )
        .await;
    for target in ["/login", "/SECRET?token=SECRET"] {
        for name in ["x-api-key", "cookie", "authorization", "host"] {
            site.get(target, &[(name, "SECRET")]).await;
            site.get(target, &[(name, "SECRET"), ("x-known", "1")]).await;
        }
    }
    site.layer.invalidate("/SECRET?token=SECRET").await.unwrap();

    world.configure("rdbcompression", "no");
    let dump = |key: &String| {
        [
            key.as_bytes(),
            &world.servers().on_masters::<Vec<u8>>(&["DUMP", key])[0],
        ]
        .concat()
    };
    let everything: Vec<u8> = keys(&world, "*").iter().flat_map(dump).collect();
    let everything = String::from_utf8_lossy(&everything);
    assert!(
        everything.contains("the page") && !everything.contains("SECRET"),
        "{everything}"
    );
}
