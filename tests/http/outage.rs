//! Trouble with Redis is not an outage of the site.

use cofferdam::http::Builder;
use cofferdam::{Error, Redis, RedisState};

use crate::common::*;
use support::relay::Relay;

one_server!(
    with_redis_frozen_hits_go_on_and_misses_still_share_a_call,
    a_flush_costs_one_call_and_loses_no_invalidation,
    an_invalidation_made_while_cut_off_holds_here_and_is_delivered_later,
    hits_are_marked_when_only_the_log_of_invalidations_is_lost,
);

pub async fn relayed(world: &World, adjust: impl FnOnce(Builder) -> Builder) -> (Site, Relay) {
    let relay = Relay::before(&world.servers().deployment).await;
    let redis = Redis::connect(relay.url()).await.unwrap();
    (
        world
            .site(|settings| adjust(settings.redis(&redis)), numbered)
            .await,
        relay,
    )
}

async fn until_state(site: &Site, state: RedisState) {
    until("its health tells", async || site.layer.health().redis == state).await;
}

async fn with_redis_frozen_hits_go_on_and_misses_still_share_a_call(world: World) {
    let site = world.site(defaults, numbered).await;
    site.get("/warm", &[]).await;
    world.freeze();
    let (hold, leader) = held(&world, &site, "/", &[]).await;
    let waiters = waiters(&site, &[HARMLESS; 20]).await;
    hold.release();
    assert!(
        replies(waiters.into_iter().chain([leader]))
            .await
            .iter()
            .all(|reply| reply.text() == "2")
    );

    until("hits are marked", async || {
        site.get("/warm", &[]).await.cache_status() == "hit; detail=cut-off"
    })
    .await;
    assert!(!site.layer.health().is_healthy());
    assert_eq!((&*text(&site, "/warm").await, world.db.queries()), ("1", 2));
    world.thaw();
    until("it has healed", async || {
        site.get("/warm", &[]).await.cache_status() == "hit"
    })
    .await;
}

async fn a_flush_costs_one_call_and_loses_no_invalidation(world: World) {
    let [a, b] = pair(&world, defaults, numbered).await;
    assert_eq!([text(&a, "/").await, text(&b, "/").await], ["1"; 2]);
    world.flush();
    for site in [&a, &b] {
        let noticed = async || site.layer.health().log_gaps > 0 && site.layer.stats().log_gaps > 0;
        until("it has noticed", noticed).await;
    }
    for site in [&a, &b] {
        until("it has dropped the page", async || text(site, "/").await != "1").await;
    }
    assert_eq!([text(&a, "/").await, text(&b, "/").await], ["2"; 2]);
    a.layer.invalidate("/").await.unwrap();
    a.layer.sync().await.unwrap();
    assert_eq!([text(&b, "/").await, text(&a, "/").await], ["3"; 2]);
}

async fn an_invalidation_made_while_cut_off_holds_here_and_is_delivered_later(world: World) {
    let (a, relay) = relayed(&world, defaults).await;
    let b = world.site(defaults, numbered).await;
    assert_eq!([text(&a, "/").await, text(&b, "/").await], ["1"; 2]);
    relay.cut();
    assert!(matches!(a.layer.invalidate("/").await, Err(Error::Redis(_))));
    assert_eq!(
        (&*text(&a, "/").await, a.layer.health().pending_invalidations),
        ("2", 1)
    );
    assert_eq!(a.send("PUT", "/other", &[]).await.status, 200);

    relay.heal();
    until("the other has heard", async || text(&b, "/").await != "1").await;
    until_state(&a, RedisState::Connected).await;
    let before = world.db.queries();
    b.layer.invalidate("/").await.unwrap();
    b.layer.sync().await.unwrap();
    assert!(text(&a, "/").await.parse::<usize>().unwrap() > before);
}

/// As in a Cluster whose shard with that log is down.
async fn hits_are_marked_when_only_the_log_of_invalidations_is_lost(world: World) {
    let site = world.site(defaults, numbered).await;
    site.get("/", &[]).await;
    assert!(
        world
            .servers()
            .on_key(&["SET", &keys(&world, "*paths*log")[0], "no stream"])
    );
    until_state(&site, RedisState::CutOff).await;
    for _ in 0..3 {
        assert_eq!(site.get("/", &[]).await.cache_status(), "hit; detail=cut-off");
    }
}
