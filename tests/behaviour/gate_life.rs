//! The gate is shared, rebuilt aside, doubted when it may be behind, and audited.

use std::io;
use std::sync::Arc;

use cofferdam::{GateState, Source};
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, sleep};

use support::database::Database;
use support::relay::{Direction, Flow};
use support::*;

with_redis!(
    processes_that_start_together_scan_once,
    a_newcomer_takes_the_gate_as_it_is_whatever_its_own_settings,
    a_newcomer_with_no_peer_scans_again,
    a_flush_hides_no_row,
    an_empty_restart_hides_no_row,
    losing_the_log_hides_no_row,
    losing_the_shared_filter_hides_no_row,
    a_filter_evicted_on_its_way_is_never_used,
    after_a_gap_the_gate_says_maybe_until_it_is_rebuilt,
);
everywhere!(
    a_rebuild_keeps_old_rows_and_those_made_meanwhile,
    a_rebuild_that_fails_halfway_is_never_used,
    the_gate_grows_with_the_table,
    after_a_clear_the_gate_says_maybe_until_it_is_rebuilt,
    the_audit_finds_a_row_that_nobody_announced,
);
without_redis!(
    the_gate_is_rebuilt_on_schedule,
    the_audit_costs_a_query_a_second_and_raises_no_false_alarm,
    a_source_that_keeps_leaving_rows_out_is_scanned_ever_less_often,
);

const ABSENT: u64 = 1 << 40;

/// Nothing local can answer in the gate's place, and it lets no absent id through by chance.
fn strict(settings: Settings) -> Settings {
    settings.local_capacity(0).false_positive_rate(1e-9)
}

/// A gate whose scans each make a query of `scans` halfway through, where they can be held or failed.
fn pausing(world: &World, scans: &Database, settings: Settings) -> Settings {
    let (db, scans) = (world.db.clone(), scans.clone());
    strict(settings).known_keys(move |keys| {
        let (ids, pause) = (db.ids(), scans.loader()(0));
        async move {
            let mut ids: Vec<_> = ids.collect().await;
            let rest = ids.split_off(ids.len() / 2);
            keys.extend(stream::iter(ids)).await?;
            pause.await?;
            keys.extend(stream::iter(rest)).await
        }
    })
}

async fn trusted(fleet: &[Rows]) {
    let is_trusted = |cache: &Rows| cache.health().gate == GateState::Trusted;
    until("every gate is trusted", async || fleet.iter().all(is_trusted)).await;
}

async fn assert_exact(fleet: &[Rows], rows: u64) {
    for cache in fleet {
        assert_eq!(count(cache, 0..rows).await as u64, rows);
        assert_eq!(source(cache, ABSENT).await, Source::Gate);
    }
}

async fn processes_that_start_together_scan_once(mut world: World) {
    let _quiet = world.quiet().await;
    world.db.fill(0..200);
    let scans = Database::default();
    // Longer than a process waits for a peer's gate.
    scans.set_latency(SECOND);
    let fleet =
        join_all((0..8).map(|_| world.cache_with(|settings| pausing(&world, &scans, settings)))).await;
    trusted(&fleet).await;
    assert_exact(&fleet, 200).await;
    assert_eq!(scans.queries(), 1);
}

async fn a_newcomer_takes_the_gate_as_it_is_whatever_its_own_settings(mut world: World) {
    let _quiet = world.quiet().await;
    world.db.fill(0..900);
    // Large enough to travel in several chunks.
    let first = world
        .batching(|settings| strict(world.gated(settings)).expected_keys(100_000))
        .await;
    first.ready().await.unwrap();
    world.db.fill(900..1_000);
    first.invalidate_many(900..1_000).await.unwrap();

    let second = world
        .batching(|settings| world.gated(settings).expected_keys(10_000))
        .await;
    second.ready().await.unwrap();
    assert_eq!(second.stats().gate_scans, 0);
    assert_eq!(second.health().gate_bytes, first.health().gate_bytes);
    assert_exact(&[second], 1_000).await;
}

async fn a_newcomer_with_no_peer_scans_again(world: World) {
    let start = async || world.cache_with(|settings| strict(world.gated(settings))).await;
    let first = start().await;
    first.ready().await.unwrap();
    first.close().await.unwrap();
    world.db.fill([0]);
    let second = start().await;
    second.ready().await.unwrap();
    assert_exact(&[second], 1).await;
}

/// After the loss come an insert and a new process. Absent ids must soon be stopped again.
async fn assert_survives(mut world: World, lose: impl FnOnce(&mut World)) {
    let _quiet = world.quiet().await;
    world.db.fill(0..100);
    let mut fleet = world.fleet(2, |settings| strict(world.gated(settings))).await;
    trusted(&fleet).await;

    lose(&mut world);
    let lost = Instant::now();
    world.db.fill([100]);
    until("it is announced", async || {
        fleet[0].invalidate(&100).await.and(fleet[0].sync().await).is_ok()
    })
    .await;
    fleet.push(world.cache_with(|settings| strict(world.gated(settings))).await);
    for cache in &fleet {
        assert_eq!(count(cache, 0..101).await, 101);
    }
    trusted(&fleet).await;
    assert!(lost.elapsed() < 6 * SECOND, "it took {:?}", lost.elapsed());
    assert_exact(&fleet, 101).await;
}

async fn a_flush_hides_no_row(world: World) {
    assert_survives(world, |world| world.flush()).await;
}

async fn an_empty_restart_hides_no_row(world: World) {
    assert_survives(world, World::restart).await;
}

async fn losing_the_log_hides_no_row(world: World) {
    assert_survives(world, |world| world.evict_named("log")).await;
}

async fn losing_the_shared_filter_hides_no_row(world: World) {
    assert_survives(world, |world| world.evict_named("gate:0")).await;
}

async fn a_filter_evicted_on_its_way_is_never_used(world: World) {
    world.db.fill(0..100);
    let (cache, relay) = world.relayed_with(|settings| strict(world.gated(settings))).await;
    cache.ready().await.unwrap();
    let scans = Database::default();
    let peer = world
        .cache_with(|settings| pausing(&world, &scans, settings).rebuild_every(SECOND))
        .await;
    peer.ready().await.unwrap();

    relay.set(Direction::Requests, Flow::HoldAt(&["GET", "gate:0"]));
    until("it asks for the peer's new filter", async || relay.is_holding()).await;
    let _no_further_filter = scans.hold();
    world.evict_named("gate:0");
    relay.heal();
    for _ in 0..5 {
        assert_eq!(count(&cache, 0..100).await, 100);
    }
}

async fn after_a_gap_the_gate_says_maybe_until_it_is_rebuilt(world: World) {
    let scans = Database::default();
    let cache = world
        .cache_with(|settings| pausing(&world, &scans, settings))
        .await;
    cache.ready().await.unwrap();
    let mut rebuild = scans.hold();
    // Its announcement may have been in the part of the log that is lost.
    world.db.fill([0]);
    world.flush();
    rebuild.reached().await;
    assert_eq!(cache.health().gate, GateState::InDoubt);
    assert_eq!(read(&cache, 0).await, row(0));
    rebuild.release();
    let fleet = [cache];
    trusted(&fleet).await;
    assert_exact(&fleet, 1).await;
}

async fn a_rebuild_keeps_old_rows_and_those_made_meanwhile(world: World) {
    world.db.fill(0..100);
    let scans = Database::default();
    let fleet = world
        .fleet(2, |settings| {
            pausing(&world, &scans, settings).rebuild_every(SECOND)
        })
        .await;
    trusted(&fleet).await;
    let mut rebuild = scans.hold();
    rebuild.reached().await;

    world.db.fill([100, 101]);
    announce(&fleet[0], 100).await;
    announce(&fleet[1], 101).await;
    assert_exact(&fleet, 102).await;

    // The next scan would find the new rows by itself.
    let mut next = scans.hold();
    rebuild.release();
    next.reached().await;
    assert_exact(&fleet, 102).await;
}

async fn a_rebuild_that_fails_halfway_is_never_used(world: World) {
    world.db.fill(0..100);
    let scans = Database::default();
    let fleet = world
        .fleet(2, |settings| {
            pausing(&world, &scans, settings).rebuild_every(SECOND)
        })
        .await;
    trusted(&fleet).await;
    scans.go_down();
    let has_failed = |cache: &Rows| cache.health().gate_error.is_some();
    until("a rebuild fails", async || fleet.iter().any(has_failed)).await;
    assert_exact(&fleet, 100).await;
}

async fn the_gate_grows_with_the_table(world: World) {
    world.db.fill(0..500);
    let cache = world
        .batching(|settings| world.gated(settings).local_capacity(0))
        .await;
    cache.ready().await.unwrap();
    let small = cache.health().gate_bytes;
    world.db.fill(500..5_000);
    cache.invalidate_many(500..5_000).await.unwrap();

    until("it has grown", async || cache.health().gate_bytes > 4 * small).await;
    assert_eq!(count(&cache, 0..10_000).await, 5_000);
    assert!(cache.stats().gate_rejections > 4_950);
}

async fn after_a_clear_the_gate_says_maybe_until_it_is_rebuilt(world: World) {
    let scans = Database::default();
    let fleet = world.fleet(2, |settings| pausing(&world, &scans, settings)).await;
    trusted(&fleet).await;
    let mut rebuild = scans.hold();
    world.db.fill(0..50);
    fleet[0].clear().await.unwrap();
    fleet[0].sync().await.unwrap();
    rebuild.reached().await;
    for cache in &fleet {
        assert_eq!(cache.health().gate, GateState::InDoubt);
        assert_eq!(count(cache, 0..50).await, 50);
    }

    // The scan under way began too early to see these.
    world.db.fill(50..100);
    fleet[1].clear().await.unwrap();
    fleet[1].sync().await.unwrap();
    rebuild.release();
    trusted(&fleet).await;
    assert_exact(&fleet, 100).await;
}

async fn the_audit_finds_a_row_that_nobody_announced(world: World) {
    let fleet = world.fleet(2, |settings| strict(world.gated(settings))).await;
    trusted(&fleet).await;
    world.db.fill(0..2);
    assert_eq!(source(&fleet[0], 0).await, Source::Gate);
    until("every gate has been rebuilt", async || {
        sleep(100 * MILLISECOND).await;
        fleet.iter().all(|cache| cache.health().gate_fill > 0.0)
    })
    .await;
    trusted(&fleet).await;
    assert_exact(&fleet, 2).await;
}

async fn the_gate_is_rebuilt_on_schedule(world: World) {
    world.db.fill([1]);
    let cache = world
        .cache_with(|settings| strict(world.gated(settings)).rebuild_every(60 * SECOND))
        .await;
    cache.ready().await.unwrap();
    world.db.delete(1);
    assert_eq!(source(&cache, 1).await, Source::Loader);
    sleep(200 * SECOND).await;
    assert_eq!(cache.stats().gate_scans, 4);
    assert_eq!(source(&cache, 1).await, Source::Gate);
}

async fn the_audit_costs_a_query_a_second_and_raises_no_false_alarm(world: World) {
    let cache = world.cache_with(|settings| strict(world.gated(settings))).await;
    cache.ready().await.unwrap();
    for id in 0..2_000 {
        assert_eq!(source(&cache, id).await, Source::Gate);
        sleep(10 * MILLISECOND).await;
    }
    assert!(
        (15..=20).contains(&world.db.queries()),
        "{} queries in 20 s",
        world.db.queries()
    );
    sleep(10 * SECOND).await;
    let audited = world.db.batches().concat();
    assert!(
        audited.is_sorted_by(|earlier, later| earlier < later),
        "a key came round again: {audited:?}"
    );

    // The audit reads this row between its commit and its announcement.
    assert_eq!(source(&cache, ABSENT).await, Source::Gate);
    world.db.fill([ABSENT]);
    until("the row is audited", async || world.db.queries() > audited.len()).await;
    announce(&cache, ABSENT).await;
    sleep(10 * SECOND).await;
    assert_eq!(cache.stats().gate_scans, 1);
}

async fn a_source_that_keeps_leaving_rows_out_is_scanned_ever_less_often(world: World) {
    world.db.fill([1]);
    let nothing = |settings: Settings| {
        strict(settings)
            .known_keys(|keys| async move { keys.extend(stream::empty::<io::Result<u64>>()).await })
    };
    let cache = world.cache_with(nothing).await;
    let mut found = 0;
    for _ in 0..1_000 {
        found += usize::from(cache.get(&1).await.unwrap() == Some(Arc::new(row(1))));
        sleep(SECOND).await;
    }
    assert!(
        (3..=6).contains(&cache.stats().gate_scans),
        "{} scans",
        cache.stats().gate_scans
    );
    assert!(found > 950, "the row was found {found} times in 1,000");
}
