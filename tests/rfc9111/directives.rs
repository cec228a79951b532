//! RFC 9111, sections 5.2 and 5.4: `Cache-Control` and `Pragma`. Those about staleness are in `stale`.

use crate::stage::{GET, Stage, assert_lifetimes, assert_never_reused, wait};

/// Sections 5.2 and 5.2.3.
#[tokio::test(start_paused = true)]
async fn directives_are_read_in_any_case_and_form_and_unknown_ones_are_ignored() {
    for directives in [
        "MAX-Age=20",
        "max-age=\"20\"",
        "max-age=0020",
        ",, max-age=20 ,",
        "novel | max-age=20",
        "no-storey, x-private, max-age=20",
        "novel=no-store, max-age=20",
        "novel=\"a, no-store, max-age=5\", max-age=20",
        r#"novel="a\", private, b", max-age=20"#,
    ] {
        assert_lifetimes(&[(&format!("200 | {directives}"), 20)]).await;
    }
}

/// Sections 5.2 and 5.2.2.6.
#[tokio::test(start_paused = true)]
async fn directives_pass_through_both_ways() {
    let stage = Stage::new("200 | max-age=60, no-transform, novel=1").await;
    for _ in 0..2 {
        let reply = stage.send("GET /page | no-cache, no-transform, novel=2").await;
        assert_eq!(
            reply.header("cache-control"),
            Some("max-age=60, no-transform, novel=1")
        );
        assert_eq!(reply.text(), "call 1");
    }
    assert_eq!(
        stage.asked("cache-control").unwrap(),
        "no-cache, no-transform, novel=2"
    );
}

/// Sections 5.2.1.1 to 5.2.1.4, and 5.4. They are advice, which by default is not taken.
#[tokio::test(start_paused = true)]
async fn a_clients_wishes_count_when_the_layer_honours_them() {
    let (plain, lenient) = (
        "200 | max-age=60 | etag: \"a\"",
        "200 | max-age=60, stale-while-revalidate=60",
    );
    let overdue = "200 | max-age=60 | age: 600 | etag: \"a\"";
    for (answer, after, wish, by_default, honoured) in [
        (plain, 20, "no-cache", true, false),
        (plain, 20, "pragma: no-cache", true, false),
        (plain, 20, "pragma: no-cache | max-age=30", true, true),
        (plain, 0, "max-age=0", true, false),
        (plain, 20, "max-age=19", true, false),
        (plain, 20, "max-age=21", true, true),
        (plain, 20, "min-fresh=39", true, true),
        (plain, 20, "min-fresh=41", true, false),
        (plain, 70, "max-stale", false, true),
        (plain, 70, "max-stale=11", false, true),
        (plain, 70, "max-stale=9", false, false),
        (plain, 70, "max-stale, max-age=65", false, false),
        (overdue, 1, "max-stale=10", false, false),
        (lenient, 70, "max-age=100", true, false),
        (lenient, 70, "max-age=100, max-stale=11", true, true),
        (lenient, 70, "max-stale=9", true, false),
    ] {
        for (honour, is_reused) in [(false, by_default), (true, honoured)] {
            let stage = Stage::primed_with(|layer| layer.honour_client_no_cache(honour), answer).await;
            wait(after).await;
            let reused = stage.reuses(&format!("{GET} | {wish}")).await;
            assert_eq!(
                reused, is_reused,
                "`{wish}` on `{answer}` after {after} s, honoured: {honour}"
            );
        }
    }
}

/// Section 5.2.1.5.
#[tokio::test(start_paused = true)]
async fn the_response_to_a_no_store_request_is_not_stored() {
    let stage = Stage::new("200 | public, max-age=60").await;
    stage.send("GET /page | no-store").await;
    assert_eq!(stage.send(GET).await.text(), "call 2");
}

/// Section 5.2.1.7.
#[tokio::test(start_paused = true)]
async fn only_if_cached_gets_a_fresh_page_or_a_504() {
    let (stage, request) = (
        Stage::new("200 | max-age=60 | etag: \"a\"").await,
        "GET /page | only-if-cached",
    );
    assert_eq!(stage.send(request).await.status, 504);
    stage.send(GET).await;
    assert!(stage.reuses(request).await);
    wait(60).await;
    assert_eq!((stage.send(request).await.status, stage.calls()), (504, 1));
}

/// Section 5.2.2.3.
#[tokio::test(start_paused = true)]
async fn must_understand_keeps_out_unknown_statuses() {
    assert_lifetimes(&[
        ("200 | max-age=20, must-understand", 20),
        ("299 | max-age=20, must-understand", 0),
    ])
    .await;
}

/// Section 5.2.2.4.
#[tokio::test(start_paused = true)]
async fn no_cache_is_validated_before_each_use() {
    for directive in ["no-cache", "No-Cache", "no-cache=\"a, b\""] {
        let stage = Stage::primed(&format!("200 | max-age=60, {directive} | etag: \"a\"")).await;
        let stage = stage.later(0, "304").await;
        for calls in 2..5 {
            assert_eq!(
                (stage.send(GET).await.text(), stage.calls()),
                ("call 1", calls),
                "{directive}"
            );
        }
    }
}

/// Sections 5.2.2.5 and 5.2.2.7.
#[tokio::test(start_paused = true)]
async fn no_store_and_private_beat_everything() {
    for directive in [
        "no-store",
        "NO-STORE",
        "private",
        "private=\"a, b\"",
        "novel=\"a, private",
    ] {
        assert_never_reused(&[&format!("200 | public, s-maxage=60 | {directive} | etag: \"a\"")]).await;
    }
}
