//! An absent id costs neither the handler nor Redis anything.

use cofferdam::GateState;

use crate::common::*;

everywhere!(an_absent_id_is_a_404_until_its_row_is_announced);
without_redis!(a_hot_page_and_a_cold_one_agree_with_the_gate);

fn id(request: &Parts) -> Option<u64> {
    request.uri.path().strip_prefix("/rows/")?.parse().ok()
}

async fn an_absent_id_is_a_404_until_its_row_is_announced(world: World) {
    world.db.fill([1]);
    let rows = world
        .cache_with(|settings: Settings| world.gated(settings).false_positive_rate(1e-9))
        .await;
    let site = world
        .site(
            |settings| settings.gate(&rows, id).budget(rows.budget()),
            numbered,
        )
        .await;
    until("the gate is trusted", async || {
        rows.health().gate == GateState::Trusted
    })
    .await;

    for id in 2..500 {
        let reply = site.get(&format!("/rows/{id}"), &[]).await;
        assert_eq!((reply.status, reply.cache_status()), (404, "detail=gate"));
    }
    assert_eq!(site.layer.stats().gate_rejections, 498);
    if world.has_redis() {
        // Heartbeats and the gate's audit are all that there is.
        assert!(world.calls("mget") + world.calls("get") < 50);
        assert!(
            world
                .lifetimes()
                .keys()
                .all(|key| !key.starts_with("cofferdam:pages"))
        );
    }
    assert_eq!(
        [text(&site, "/rows/1").await, text(&site, "/about").await],
        ["1", "2"]
    );

    world.db.fill([2]);
    rows.invalidate(&2).await.unwrap();
    assert_eq!(text(&site, "/rows/2").await, "3");
}

async fn a_hot_page_and_a_cold_one_agree_with_the_gate(world: World) {
    world.db.fill([1]);
    let rows = world
        .cache_with(|settings| world.gated(settings).rebuild_every(SECOND))
        .await;
    let site = world.site(|settings| settings.gate(&rows, id), numbered).await;
    for _ in 0..10 {
        assert_eq!(text(&site, "/rows/1").await, "1");
    }
    world.db.delete(1);
    until("the gate is rebuilt", async || rows.stats().gate_scans > 2).await;
    for target in ["/rows/1", "/rows/1?cold"].repeat(5) {
        assert_eq!(site.get(target, &[]).await.status, 404);
    }
}
