//! An invalidation wins against everything that read the row before it.

use cofferdam::Source;
use futures_util::FutureExt;
use tokio::task::JoinSet;

use support::relay::{Direction, Flow};
use support::*;

everywhere!(
    updates_deletes_and_inserts_reach_every_process,
    many_keys_are_invalidated_at_once,
    a_dropped_invalidation_still_takes_effect,
    a_load_overtaken_by_its_own_process_is_not_cached,
    a_load_overtaken_by_another_process_is_not_cached,
    a_late_load_does_not_replace_a_newer_one,
    an_absence_overtaken_by_an_insert_is_not_cached,
    a_refresh_overtaken_by_an_invalidation_is_not_cached,
);
with_redis!(
    other_processes_hear_without_being_asked,
    a_process_that_has_not_heard_yet_cannot_fill_redis,
    a_late_reply_from_redis_is_not_kept,
    a_writer_reads_its_own_writes_among_busy_readers,
);

async fn all_read(caches: &[&Rows], id: u64, expected: &str) {
    for cache in caches {
        assert_eq!(read(cache, id).await, expected);
    }
}

async fn updates_deletes_and_inserts_reach_every_process(world: World) {
    let [a, b] = world.pair().await;
    all_read(&[&a, &b], 1, "absent").await;
    for value in ["inserted", "updated"] {
        world.db.write(1, value);
        announce(&a, 1).await;
        all_read(&[&b, &a], 1, value).await;
    }
    world.db.delete(1);
    announce(&b, 1).await;
    all_read(&[&a, &b], 1, "absent").await;
    assert_eq!(world.db.queries(), 4);
}

async fn many_keys_are_invalidated_at_once(world: World) {
    let [a, b] = world.pair().await;
    assert_eq!(count(&b, 0..601).await, 0);
    world.db.fill(0..600);
    a.invalidate_many([]).await.unwrap();
    a.invalidate_many(0..600).await.unwrap();
    a.sync().await.unwrap();
    assert_eq!(count(&b, 0..600).await, 600);
    assert_eq!(source(&b, 600).await, Source::L1);
}

async fn a_dropped_invalidation_still_takes_effect(world: World) {
    let [a, b] = world.pair().await;
    all_read(&[&a, &b], 1, "absent").await;
    world.db.write(1, "new");
    let _ = a.invalidate(&1).now_or_never();
    assert_eq!(read(&a, 1).await, "new");
    until("the other hears", async || read(&b, 1).await == "new").await;
}

/// `reader` reads row 1, and only finishes once `writer` has changed and invalidated it.
async fn overtake_a_load(world: &World, reader: &Rows, writer: &Rows) {
    let mut hold = world.db.hold();
    let overtaken = spawn_get(reader, 1);
    hold.reached().await;
    world.db.write(1, "new");
    announce(writer, 1).await;
    hold.release();
    overtaken.await.unwrap().unwrap();
}

async fn a_load_overtaken_by_its_own_process_is_not_cached(world: World) {
    world.db.write(1, "old");
    let [a, b] = world.pair().await;
    overtake_a_load(&world, &a, &a).await;
    all_read(&[&b, &a], 1, "new").await;
}

async fn a_load_overtaken_by_another_process_is_not_cached(world: World) {
    world.db.write(1, "old");
    let [a, b] = world.pair().await;
    overtake_a_load(&world, &a, &b).await;
    all_read(&[&b, &a], 1, "new").await;
}

async fn an_absence_overtaken_by_an_insert_is_not_cached(world: World) {
    let [a, b] = world.pair().await;
    overtake_a_load(&world, &a, &b).await;
    all_read(&[&b, &a], 1, "new").await;
}

async fn a_late_load_does_not_replace_a_newer_one(world: World) {
    let [a, b] = world.pair().await;
    for (id, writer) in [(1, &a), (2, &b)] {
        world.db.write(id, "old");
        let mut hold = world.db.hold();
        let late = spawn_get(&a, id);
        hold.reached().await;

        world.db.write(id, "new");
        announce(writer, id).await;
        assert_eq!(read(&a, id).await, "new", "it must not join the old load");
        hold.release();
        late.await.unwrap().unwrap();
        all_read(&[&a, &b], id, "new").await;
    }
}

async fn a_refresh_overtaken_by_an_invalidation_is_not_cached(world: World) {
    world.db.write(1, "old");
    let lifetime = |value: &String| if value == "old" { SECOND } else { 300 * SECOND };
    let fleet = world.fleet(2, |settings| settings.ttl_with(lifetime)).await;
    let (a, b) = (&fleet[0], &fleet[1]);
    read(a, 1).await;

    // What the refresh reads would last, if it were kept.
    world.db.write(1, "overtaken");
    let hold = world.db.hold();
    let reloading = async || {
        spawn_get(a, 1);
        world.db.queries() > 1
    };
    until("the row is reloaded", reloading).await;
    world.db.write(1, "new");
    announce(b, 1).await;
    hold.release();

    // Nobody waits for a refresh, but a later load of another key gives it time to end.
    read(a, 2).await;
    all_read(&[b, a], 1, "new").await;
}

async fn other_processes_hear_without_being_asked(world: World) {
    world.db.write(1, "old");
    let [a, b] = world.pair().await;
    all_read(&[&a, &b], 1, "old").await;
    world.db.write(1, "new");
    a.invalidate(&1).await.unwrap();
    assert_eq!(read(&a, 1).await, "new");
    until("the other hears", async || read(&b, 1).await == "new").await;
}

async fn a_process_that_has_not_heard_yet_cannot_fill_redis(world: World) {
    world.db.write(31_337, "old");
    let (a, relay) = world.relayed().await;
    let b = world.cache().await;
    let mut hold = world.db.hold();
    let overtaken = spawn_get(&a, 31_337);
    hold.reached().await;

    relay.set(Direction::Replies, Flow::HoldAt(&["31337"]));
    world.db.write(31_337, "new");
    b.invalidate(&31_337).await.unwrap();
    hold.release();
    overtaken.await.unwrap().unwrap();
    assert_eq!(read(&b, 31_337).await, "new");

    relay.heal();
    until("it hears", async || read(&a, 31_337).await == "new").await;
}

async fn a_late_reply_from_redis_is_not_kept(world: World) {
    let (a, relay) = world.relayed().await;
    let b = world.cache().await;
    for (id, witness, writer) in [(1, 11, &a), (2, 12, &b)] {
        world.db.write(id, "the old row");
        read(&b, id).await;
        read(&a, witness).await;
        relay.set(Direction::Replies, Flow::HoldAt(&["the old row"]));
        let late = spawn_get(&a, id);
        until("the reply is held", async || relay.is_holding()).await;

        world.db.write(id, "new");
        let heal_once_applied = async {
            let applied = async || a.get(&witness).now_or_never().is_none();
            until("the witness has left L1", applied).await;
            relay.heal();
        };
        let (sent, ()) = tokio::join!(writer.invalidate_many([id, witness]), heal_once_applied);
        sent.unwrap();
        late.await.unwrap().unwrap();
        assert_eq!(read(&a, id).await, "new");
        writer.sync().await.unwrap();
    }
}

async fn a_writer_reads_its_own_writes_among_busy_readers(world: World) {
    let [a, b] = world.pair().await;
    let mut readers = JoinSet::new();
    for cache in [a.clone(), a.clone(), b.clone(), b] {
        readers.spawn(async move {
            while cache.get(&1).await.is_ok() {
                tokio::task::yield_now().await;
            }
        });
    }
    for version in (0..200).map(row) {
        world.db.write(1, &version);
        a.invalidate(&1).await.unwrap();
        assert_eq!(read(&a, 1).await, version);
    }
    assert!(readers.try_join_next().is_none(), "a reader failed");
}
