//! An extension that the layer does not know may hold the caller.

use std::net::SocketAddr;

use axum::extract::{ConnectInfo, DefaultBodyLimit, Request};
use axum::http::{HeaderValue, StatusCode};
use axum::{Extension, Router, routing};
use tower_http::request_id::RequestId;

use crate::common::*;

both_ways!(
    a_caller_in_an_extension_shares_no_page,
    a_session_that_identity_does_not_name_shares_no_page,
    a_public_page_and_a_declared_extension_are_shared,
    the_extensions_of_axum_and_tower_http_are_known,
    a_refusal_of_one_address_reaches_no_other,
);

#[derive(Clone)]
struct Token(&'static str);

fn token(request: &Parts, _: usize) -> &'static str {
    request
        .extensions
        .get::<Token>()
        .map_or("nobody", |token| token.0)
}

/// A `GET` in which an outer layer has left this extension.
async fn get_with(site: &Site, target: &str, extension: impl Clone + Send + Sync + 'static) -> Reply {
    let mut request = request("GET", target, &[]);
    request.extensions_mut().insert(extension);
    Reply::of(site.open(request).await).await
}

async fn a_caller_in_an_extension_shares_no_page(world: World) {
    let [a, b] = pair(&world, defaults, token).await;
    // The page for nobody comes first or last, and gets hot.
    for _ in 0..10 {
        assert_eq!(text(&a, "/first").await, "nobody");
    }
    for target in ["/first", "/last"] {
        for (site, name) in [(&a, "ann"), (&a, "bob"), (&b, "cid")] {
            assert_eq!(get_with(site, target, Token(name)).await.text(), name);
        }
        assert_eq!(text(&a, target).await, "nobody");
    }
    // One of axum's own types may wrap a user's.
    assert_ne!(
        get_with(&a, "/first", ConnectInfo(Token("ann")))
            .await
            .cache_status(),
        "hit"
    );
    assert_ne!(
        get_with(&a, "/first", Extension(Token("ann")))
            .await
            .cache_status(),
        "hit"
    );
}

async fn a_session_that_identity_does_not_name_shares_no_page(world: World) {
    let site = world
        .site(|settings| settings.identity(|_| None::<u64>), token)
        .await;
    for csrf in ["1", "2"] {
        assert_eq!(get_with(&site, "/form", Token(csrf)).await.text(), csrf);
    }
}

async fn a_public_page_and_a_declared_extension_are_shared(world: World) {
    #[derive(Clone)]
    struct Pool<T>(T);
    let script = |request: &Parts, call: usize| {
        (
            (request.uri.path() == "/public").then_some([("cache-control", "public")]),
            call.to_string(),
        )
    };
    let site = world
        .site(|settings| settings.harmless_extension::<Pool<u8>>(), script)
        .await;
    for name in ["ann", "bob"] {
        assert_eq!(get_with(&site, "/public", Token(name)).await.text(), "1");
        assert_eq!(get_with(&site, "/", Pool(0_u8)).await.text(), "2");
    }
    assert_eq!(get_with(&site, "/", Pool(0_u16)).await.text(), "3");
}

async fn the_extensions_of_axum_and_tower_http_are_known(world: World) {
    let (layer, outer) = (
        world.layer(defaults).await,
        cofferdam::http::CacheLayer::builder("outer"),
    );
    let inner = Router::new()
        .route("/{id}", routing::get(async |_: Request| "a page"))
        .layer(layer.clone());
    let app = Router::new()
        .nest("/{shop}", inner)
        .layer(outer.build().await.unwrap())
        .layer(DefaultBodyLimit::max(1))
        .layer(Extension(RequestId::new(HeaderValue::from_static("1"))));
    let site = Site { layer, app };
    for port in [1, 2] {
        get_with(
            &site,
            "/a/b",
            ConnectInfo(SocketAddr::from(([192, 0, 2, 1], port))),
        )
        .await;
    }
    assert_eq!((site.layer.stats().loads, site.layer.stats().l1_hits), (1, 1));
}

async fn a_refusal_of_one_address_reaches_no_other(world: World) {
    let script = |request: &Parts, _| {
        let ConnectInfo(peer) = request.extensions.get::<ConnectInfo<SocketAddr>>().unwrap();
        (
            if peer.port() == 403 {
                StatusCode::FORBIDDEN
            } else {
                StatusCode::OK
            },
            [("cache-control", "max-age=60")],
        )
    };
    let site = world.site(defaults, script).await;
    for status in [403, 200] {
        let peer = ConnectInfo(SocketAddr::from(([192, 0, 2, 1], status)));
        assert_eq!(get_with(&site, "/", peer).await.status, status);
    }
}
