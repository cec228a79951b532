//! RFC 9111, sections 1.2.2, 4.2, 5.1 and 5.3: how long a response is fresh.

use crate::stage::{GET, Stage, TTL, assert_lifetimes, assert_never_reused, wait};
use support::SECOND;

/// Ahead of this machine's clock, so that it adds no age.
const DATED: &str = "200 | date: Thu, 01 Jan 2060 00:00:00 GMT";
const EXPIRES: &str = "expires: Thu, 01 Jan 2060 00:00:40 GMT";

/// Sections 4.2.1 and 5.3.
#[tokio::test(start_paused = true)]
async fn s_maxage_comes_before_max_age_and_that_before_expires() {
    assert_lifetimes(&[
        ("200 | s-maxage=20, max-age=30", 20),
        ("200 | max-age=20 | s-maxage=30", 30),
        (&format!("{DATED} | {EXPIRES}"), 40),
        (&format!("{DATED} | {EXPIRES} | max-age=0"), 0),
        (&format!("{DATED} | {EXPIRES} | max-age=50"), 50),
        (&format!("{DATED} | {EXPIRES} | s-maxage=50"), 50),
        ("200 | expires: 0 | max-age=50", 50),
    ])
    .await;
}

/// Section 4.2.1.
#[tokio::test(start_paused = true)]
async fn a_lifetime_in_doubt_is_the_shorter_one_or_none() {
    assert_lifetimes(&[
        ("200 | max-age=20, max-age=30", 20),
        ("200 | max-age=30 | max-age=20", 20),
        ("200 | max-age=30, no-cache", 0),
        (&format!("{DATED} | {EXPIRES} | {EXPIRES}"), 0),
    ])
    .await;
    for value in ["", "=", "=-1", "=+9", "=9.5", "=9s", "=0x9", "='9'", "= 9"] {
        assert_never_reused(&[
            &format!("200 | max-age{value}"),
            &format!("200 | s-maxage{value}"),
        ])
        .await;
    }
}

/// Section 1.2.2.
#[tokio::test(start_paused = true)]
async fn huge_numbers_of_seconds_do_not_wrap() {
    for seconds in [
        "2147483648",
        "4294967297",
        "18446744073709551617",
        &"9".repeat(100),
    ] {
        let stage = Stage::primed(&format!("200 | max-age={seconds}, stale-if-error={seconds}")).await;
        wait(1_000_000).await;
        assert!(stage.reuses(GET).await, "{seconds}");
        assert_never_reused(&[&format!("200 | max-age=60 | age: {seconds}")]).await;
    }
}

/// Sections 4.2 and 5.3.
#[tokio::test(start_paused = true)]
async fn expires_takes_the_three_date_formats_and_anything_else_is_past() {
    for (expires, seconds) in [
        ("Thursday, 01-Jan-60 00:00:40 GMT", 40),
        ("Thu Jan  1 00:00:40 2060", 40),
        ("Thu, 01 Jan 2060 00:00:00 GMT", 0),
        ("Wed, 31 Dec 2059 23:59:00 GMT", 0),
        ("Thu, 01 Jan 2060 00:00:40 PST", 0),
        ("Thu, 01 Jan 2060 00:00:40 +0000", 0),
        ("2060-01-01T00:00:40Z", 0),
        ("0", 0),
        ("-1", 0),
        ("", 0),
    ] {
        assert_lifetimes(&[(&format!("{DATED} | expires: {expires}"), seconds)]).await;
    }
}

/// Section 4.2.1.
#[tokio::test(start_paused = true)]
async fn with_no_date_expires_counts_from_arrival() {
    assert!(Stage::primed(&format!("200 | {EXPIRES}")).await.reuses(GET).await);
    assert_never_reused(&["200 | expires: Sat, 01 Jan 2000 00:00:00 GMT"]).await;
}

/// Section 4.2.2.
#[tokio::test(start_paused = true)]
async fn the_layers_ttl_is_only_for_cacheable_statuses_with_no_stated_lifetime() {
    assert_lifetimes(&[
        ("200", TTL),
        ("203", TTL),
        ("300", TTL),
        ("301", TTL),
        ("308", TTL),
    ])
    .await;
    assert_lifetimes(&[("404", 30), ("410", 30), ("404 | max-age=5", 5), ("303", 0)]).await;
    assert_lifetimes(&[("200 | max-age=5", 5), ("200 | max-age=500", 500)]).await;
}

/// Sections 4.2.3 and 5.1.
#[tokio::test(start_paused = true)]
async fn the_age_on_arrival_counts_against_the_lifetime() {
    assert_lifetimes(&[
        ("200 | max-age=60 | age: 45", 15),
        ("200 | max-age=60 | age: 60", 0),
        (&format!("{DATED} | {EXPIRES} | age: 30"), 10),
        (&format!("{DATED} | max-age=60"), 60),
        (
            "200 | max-age=60 | age: 0 | date: Sat, 01 Jan 2000 00:00:00 GMT",
            0,
        ),
    ])
    .await;
}

/// Section 4.2.3.
#[tokio::test(start_paused = true)]
async fn age_counts_from_when_the_request_was_sent() {
    let stage = Stage::new("200 | max-age=60 | age: 10").await;
    stage.world.db.set_latency(5 * SECOND);
    stage.send(GET).await;
    assert_eq!(stage.send(GET).await.header("age"), Some("15"));
    wait(45).await;
    assert!(!stage.reuses(GET).await);
}

/// Section 5.1 would have it ignored, or its first member taken. Not storing is always allowed.
#[tokio::test(start_paused = true)]
async fn a_response_whose_age_is_not_one_number_is_not_stored() {
    for age in ["", "old", "-1", "1.5", "0, 7200", "0 | age: 7200"] {
        assert_never_reused(&[&format!("200 | max-age=60 | age: {age}")]).await;
    }
}
