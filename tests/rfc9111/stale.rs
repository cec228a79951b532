//! RFC 9111, section 4.2.4, and RFC 5861: serving stale responses.

use crate::stage::{GET, Stage, assert_lifetimes, wait};
use support::SECOND;

/// RFC 9111, section 4.2.4.
#[tokio::test(start_paused = true)]
async fn nothing_stale_is_served_without_leave() {
    let stage = Stage::primed("200 | max-age=10 | etag: \"a\"")
        .await
        .later(10, "503")
        .await;
    assert_eq!(stage.send(GET).await.status, 503);
}

/// RFC 9111, sections 4.2.4, 5.2.2.2, 5.2.2.4, 5.2.2.8 and 5.2.2.10.
#[tokio::test(start_paused = true)]
async fn a_response_that_forbids_it_is_not_served_stale_for_the_layer_or_the_client() {
    for (directive, status) in [
        ("public", 200),
        ("must-revalidate", 503),
        ("proxy-revalidate", 503),
        ("no-cache", 503),
        ("s-maxage=10", 503),
    ] {
        let answer = format!("200 | max-age=10, {directive} | etag: \"a\"");
        let lenient = Stage::primed_with(|layer| layer.stale_for(60 * SECOND), &answer).await;
        assert_eq!(
            lenient.later(11, "503").await.send(GET).await.status,
            status,
            "{directive}"
        );
        let obedient = Stage::primed_with(|layer| layer.honour_client_no_cache(true), &answer).await;
        assert_eq!(
            obedient
                .later(11, "503")
                .await
                .send("GET /page | max-stale")
                .await
                .status,
            status,
            "{directive}"
        );
    }
}

/// RFC 9111, section 4.2.4.
#[tokio::test(start_paused = true)]
async fn a_demand_for_validation_beats_the_responses_own_leave() {
    for directive in ["must-revalidate", "proxy-revalidate", "no-cache"] {
        let answer = format!("200 | max-age=10, stale-while-revalidate=60, stale-if-error=60, {directive}");
        let stage = Stage::primed(&answer).await.later(11, "503").await;
        assert_eq!(stage.send(GET).await.status, 503, "{directive}");
    }
}

/// RFC 9111, section 5.2.2.2.
#[tokio::test(start_paused = true)]
async fn a_page_that_must_be_validated_is_a_504_when_the_handler_is_silent() {
    let stage = Stage::primed("200 | max-age=10, must-revalidate | etag: \"a\"").await;
    wait(11).await;
    let _held = stage.world.db.hold();
    assert_eq!(stage.send(GET).await.status, 504);
}

/// RFC 5861, section 3.
#[tokio::test(start_paused = true)]
async fn stale_while_revalidate_counts_from_the_end_of_the_lifetime() {
    assert_lifetimes(&[
        ("200 | max-age=10, stale-while-revalidate=20", 30),
        ("200 | s-maxage=10, stale-while-revalidate=20", 30),
        ("200 | max-age=0, stale-while-revalidate=20", 20),
        ("200 | max-age=10, stale-while-revalidate=20 | age: 25", 5),
        ("200 | max-age=10, stale-while-revalidate=20 | age: 30", 0),
        ("200 | max-age=10, stale-while-revalidate=soon", 10),
        ("200 | max-age=10, stale-if-error=20", 10),
    ])
    .await;
}

/// RFC 5861, section 3.
#[tokio::test(start_paused = true)]
async fn stale_hits_show_their_age_and_do_not_wait_for_their_one_validation() {
    let stage = Stage::primed("200 | max-age=10, stale-while-revalidate=20 | etag: \"a\"").await;
    let stage = stage.later(15, "200 | max-age=10").await;
    let mut validation = stage.world.db.hold();
    for _ in 0..3 {
        let reply = stage.send(GET).await;
        assert_eq!((reply.text(), reply.header("age")), ("call 1", Some("15")));
    }
    validation.reached().await;
    assert_eq!(stage.asked("if-none-match").as_deref(), Some("\"a\""));
    validation.release();
    wait(0).await;
    assert_eq!((stage.send(GET).await.text(), stage.calls()), ("call 2", 2));
}

/// RFC 5861, section 4.
#[tokio::test(start_paused = true)]
async fn stale_if_error_covers_four_statuses_for_its_time() {
    for (after, answer, status) in [
        (15, "500", 200),
        (15, "502", 200),
        (15, "503 | max-age=60", 200),
        (29, "504", 200),
        (30, "504", 504),
        (15, "501", 501),
        (15, "404", 404),
        (15, "403", 403),
    ] {
        let stage = Stage::primed("200 | max-age=10, stale-if-error=20")
            .await
            .later(after, answer)
            .await;
        for _ in 0..2 {
            let reply = stage.send(GET).await;
            assert_eq!(reply.status, status, "`{answer}` after {after} s");
            if status == 200 {
                assert_eq!(
                    (reply.text(), reply.header("age")),
                    ("call 1", Some(&*after.to_string()))
                );
            }
        }
    }
}

/// RFC 9111, section 4.4: what was invalidated is not merely stale.
#[tokio::test(start_paused = true)]
async fn an_invalidated_page_does_not_stand_in() {
    let stage = Stage::primed("200 | max-age=10, stale-while-revalidate=60, stale-if-error=60").await;
    stage.send("PUT /page").await;
    assert_eq!(stage.later(11, "503").await.send(GET).await.status, 503);
}
