//! RFC 9111, sections 4 and 4.1: which requests a stored response may answer.

use crate::stage::{GET, Stage, assert_never_reused, wait};

/// Section 4.
#[tokio::test(start_paused = true)]
async fn the_whole_target_must_match() {
    let stage = Stage::new("200 | public, max-age=60").await;
    let requests = [
        "GET /page | host: a.test",
        "GET /page | host: b.test",
        "GET /page | host: a.test:81",
        "GET /Page | host: a.test",
        "GET /page/ | host: a.test",
        "GET /page?a=1 | host: a.test",
        "GET /page?a=2 | host: a.test",
        "GET http://c.test/page",
        "GET https://c.test/page",
    ];
    for (index, request) in requests.iter().enumerate().cycle().take(2 * requests.len()) {
        assert_eq!(
            stage.send(request).await.text(),
            format!("call {}", index + 1),
            "{request}"
        );
    }
}

/// Section 4.
#[tokio::test(start_paused = true)]
async fn a_stored_get_answers_head_and_no_other_method() {
    let stage = Stage::primed("200 | max-age=60 | x-novel: 1").await;
    let head = stage.send("HEAD /page").await;
    assert_eq!(
        (head.text(), head.header("content-length"), head.header("x-novel")),
        ("", Some("6"), Some("1"))
    );
    assert_eq!(stage.calls(), 1);

    for method in ["OPTIONS", "TRACE", "POST", "PUT", "PATCH", "DELETE", "BREW"] {
        let stage = Stage::primed("200 | max-age=60").await;
        assert_eq!(
            stage
                .send(&format!("{method} /page | only-if-cached"))
                .await
                .text(),
            "call 2",
            "{method}"
        );
    }
}

/// Sections 4 and 5.1.
#[tokio::test(start_paused = true)]
async fn a_hit_has_one_current_age_and_its_first_date() {
    let stage = Stage::new("200 | max-age=600 | age: 30").await;
    let first = stage.send(GET).await;
    for age in ["37", "44"] {
        wait(7).await;
        let hit = stage.send(GET).await;
        assert_eq!(Vec::from_iter(hit.headers.get_all("age")), [age]);
        assert_eq!(hit.headers["date"], first.headers["date"]);
    }
}

/// Section 4.
#[tokio::test(start_paused = true)]
async fn the_most_recent_response_is_used() {
    let stage = Stage::primed_with(|layer| layer.honour_client_no_cache(true), "200 | max-age=600").await;
    let stage = stage.later(1, "200 | max-age=60").await;
    stage.send("GET /page | no-cache").await;
    assert_eq!(stage.send(GET).await.text(), "call 2");
}

/// Section 4.
#[tokio::test(start_paused = true)]
async fn collapsed_requests_share_only_what_could_be_reused() {
    for (answer, calls) in [
        ("200 | max-age=60", 1),
        ("200 | no-cache | etag: \"a\"", 2),
        ("200 | max-age=0", 2),
        ("200 | private", 2),
        ("200 | max-age=60 | vary: referer", 2),
    ] {
        let stage = Stage::new(answer).await;
        stage.world.db.set_latency(10 * support::MILLISECOND);
        tokio::join!(
            stage.send("GET /page | referer: /a"),
            stage.send("GET /page | referer: /b")
        );
        assert_eq!(stage.calls(), calls, "{answer}");
    }
}

/// Section 4.1.
#[tokio::test(start_paused = true)]
async fn every_header_in_vary_must_match() {
    for (vary, first, second, matches) in [
        ("a", "a: 1", "a: 1", true),
        ("a", "a: 1", "a: 2", false),
        ("A", "a: 1", "a: 2", false),
        ("a", "a: x", "a: X", false),
        ("a", "a: 1", "b: 1", false),
        ("a", "b: 1", "a: 1", false),
        ("a", "a: ", "b: 1", false),
        ("a", "b: 1", "b: 2", true),
        ("a", "a: 1 | a: 2", "a: 1 | a: 3", false),
        ("a", "a: 1 | a: 2", "a: 2 | a: 1", false),
        ("a, b", "a: 1 | b: 2", "b: 2 | a: 1", true),
        ("a, b", "a: 1 | b: 2", "a: 2 | b: 1", false),
        ("a, b", "a: 12 | b: 3", "a: 1 | b: 23", false),
        (",a ,, b", "a: 1 | b: 2", "a: 1 | b: 3", false),
        ("a | vary: b", "a: 1 | b: 2", "a: 1 | b: 3", false),
        ("user-agent", "user-agent: a", "user-agent: b", false),
    ] {
        let stage = Stage::new(&format!("200 | public, max-age=60 | vary: {vary}")).await;
        let (first, second) = (format!("{GET} | {first}"), format!("{GET} | {second}"));
        stage.send(&first).await;
        assert_eq!(
            stage.reuses(&second).await,
            matches,
            "vary: {vary}, `{first}`, `{second}`"
        );
        assert!(stage.reuses(&first).await, "`{second}` displaced `{first}`");
    }
}

/// Section 4.1.
#[tokio::test(start_paused = true)]
async fn a_star_in_vary_never_matches() {
    for vary in ["*", "a, *", "*, a", "a | vary: *", ", *"] {
        assert_never_reused(&[&format!("200 | public, max-age=60 | vary: {vary}")]).await;
    }
}
