//! RFC 9211: `Cache-Status`.

use crate::stage::{GET, Stage};
use support::MILLISECOND;

/// Sections 2.1 to 2.3, 2.5 and 2.8.
#[tokio::test(start_paused = true)]
async fn it_tells_a_hit_from_each_reason_to_forward() {
    for (after, answer, request, status) in [
        (1, "200", GET, "hit"),
        (1, "200", "HEAD /page", "hit"),
        (1, "200", "GET /page | if-none-match: \"a\"", "hit"),
        (1, "200", "GET /page | range: bytes=0-1", "hit"),
        (12, "200", GET, "hit; detail=stale"),
        (1, "200", "GET /other", "fwd=miss; stored"),
        (1, "200 | no-store", "GET /other", "fwd=miss"),
        (1, "200", "GET /page | no-cache", "fwd=request; stored"),
        (1, "200 | no-store", "GET /page | no-cache", "fwd=request"),
        (1, "304", "GET /page | no-cache", "fwd=request; fwd-status=304"),
        (20, "200", GET, "fwd=stale; stored"),
        (20, "500", GET, "fwd=stale"),
        (20, "304", GET, "fwd=stale; fwd-status=304"),
        (1, "200", "POST /page", "fwd=method"),
        (1, "200", "GET /page | if-match: *", "fwd=bypass"),
        (1, "200", "GET /other | only-if-cached", "detail=only-if-cached"),
    ] {
        let page = "200 | max-age=10, stale-while-revalidate=5 | etag: \"a\"";
        let stage = Stage::primed_with(|layer| layer.honour_client_no_cache(true), page).await;
        let reply = stage.later(after, answer).await.send(request).await;
        assert_eq!(
            reply.cache_status(),
            status,
            "`{request}` after {after} s, answered `{answer}`"
        );
    }
}

/// Section 2.6.
#[tokio::test(start_paused = true)]
async fn a_waiter_is_collapsed() {
    let stage = Stage::new("200").await;
    stage.world.db.set_latency(10 * MILLISECOND);
    let (one, other) = tokio::join!(stage.send(GET), stage.send(GET));
    let mut statuses = [one.cache_status(), other.cache_status()];
    statuses.sort_unstable();
    assert_eq!(statuses, ["fwd=miss; collapsed", "fwd=miss; stored"]);
}

/// Section 2.
#[tokio::test(start_paused = true)]
async fn one_member_is_added_after_those_of_caches_nearer_the_origin() {
    let stage = Stage::new("200 | max-age=10 | etag: \"a\" | cache-status: inner; hit").await;
    let (miss, hit) = (stage.send(GET).await, stage.send(GET).await);
    let stage = stage.later(10, "304").await;
    for reply in [miss, hit, stage.send(GET).await, stage.send(GET).await] {
        let ours = format!("cofferdam; {}", reply.cache_status());
        assert_eq!(
            Vec::from_iter(reply.headers.get_all("cache-status")),
            ["inner; hit", &ours]
        );
    }
}
