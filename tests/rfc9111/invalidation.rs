//! RFC 9111, section 4.4: invalidation by unsafe methods.

use crate::stage::{GET, Stage};

#[tokio::test(start_paused = true)]
async fn an_unsafe_or_unknown_method_invalidates_its_target_unless_it_fails() {
    for method in ["POST", "PUT", "PATCH", "DELETE", "BREW"] {
        for (status, is_kept) in [
            ("200", false),
            ("204", false),
            ("303", false),
            ("403", true),
            ("500", true),
        ] {
            let stage = Stage::primed("200 | max-age=60").await.later(0, status).await;
            stage.send(&format!("{method} /page")).await;
            assert_eq!(stage.reuses(GET).await, is_kept, "{method} with {status}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn safe_methods_and_other_targets_invalidate_nothing() {
    let stage = Stage::primed("200 | max-age=60").await;
    for request in [
        "OPTIONS /page",
        "TRACE /page",
        "HEAD /page",
        "POST /page/1",
        "POST /",
    ] {
        stage.send(request).await;
        assert!(stage.reuses(GET).await, "{request}");
    }
}

#[tokio::test(start_paused = true)]
async fn every_variant_is_invalidated() {
    let stage = Stage::new("200 | public, max-age=60 | vary: a").await;
    let (one, other) = ("GET /page | a: 1", "GET /page | a: 2");
    for request in [one, other, one, other, "POST /page | a: 3", one, other] {
        stage.send(request).await;
    }
    assert_eq!(stage.calls(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_location_is_invalidated_only_on_the_same_origin() {
    for name in ["location", "content-location"] {
        for (location, is_kept) in [
            ("/page", false),
            ("../page#top", false),
            ("http://a.test/page", false),
            ("http://A.TEST:80/page", false),
            ("page", true),
            ("http://b.test/page", true),
            ("//b.test/page", true),
            ("http://a.test:81/page", true),
            ("ftp://a.test/page", true),
            ("http://[", true),
        ] {
            let stage = Stage::new("200 | max-age=60").await;
            stage.send("GET /page | host: a.test").await;
            let stage = stage.later(0, &format!("201 | {name}: {location}")).await;
            stage.send("POST /forms/new | host: a.test").await;
            assert_eq!(
                stage.reuses("GET /page | host: a.test").await,
                is_kept,
                "{name}: {location}"
            );
        }
    }
}
