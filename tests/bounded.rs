//! Memory, tasks and connections level off, however long a program runs.
//!
//! `BOUNDED_SCALE=200` makes that 10 million keys and 10,000 caches.

use std::io;

use parking_lot::Mutex;
use support::*;
use tokio::runtime::{self, Handle};

const ROUNDS: u64 = 5;

fn scale() -> u64 {
    std::env::var("BOUNDED_SCALE").map_or(1, |scale| scale.parse().expect("BOUNDED_SCALE is a whole number"))
}

/// The tasks that are alive and the files that are open, sockets among them.
fn handles() -> (usize, usize) {
    let files = std::fs::read_dir("/dev/fd")
        .expect("a list of open files")
        .count();
    (Handle::current().metrics().num_alive_tasks(), files)
}

/// The first round may fill tables and open connections. The others must add next to nothing.
fn assert_levels_off<S>(
    world: impl Future<Output = World>,
    prepare: impl AsyncFnOnce(&World) -> S,
    round: impl AsyncFn(&World, &S, u64),
) {
    // Open files are counted for the whole process.
    static ALONE: Mutex<()> = Mutex::new(());
    let _alone = ALONE.lock();
    // One thread, since allocations are counted by the thread.
    let runtime = runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let world = runtime.block_on(world);
    let state = runtime.block_on(prepare(&world));
    let kept_by = |number| allocation_counter::measure(|| runtime.block_on(round(&world, &state, number)));

    let first = kept_by(0).bytes_current;
    let (tasks, files) = runtime.block_on(async { handles() });
    let later: Vec<_> = (1..ROUNDS).map(|number| kept_by(number).bytes_current).collect();
    println!("{tasks} tasks, {files} files and {first} bytes after one round; then {later:?} bytes more");
    assert!(
        later.iter().sum::<i64>() < 512 << 10,
        "memory keeps growing: {later:?}"
    );
    runtime.block_on(until(
        "tasks and connections are back at their level",
        async || {
            let now = handles();
            now.0 <= tasks && now.1 <= files
        },
    ));
}

/// The loader keeps no record, so that all growth is the cache's.
async fn small_cache(world: &World, adjust: impl FnOnce(Settings) -> Settings) -> Rows {
    let load = async |ids: Vec<u64>| io::Result::Ok(ids.into_iter().map(|id| (id, row(id))).collect());
    let settings = world
        .builder("rows")
        .await
        .batch_loader(load)
        .local_capacity(500)
        .ttl(2 * SECOND);
    adjust(settings).build().await.unwrap()
}

fn read_distinct_keys(world: impl Future<Output = World>) {
    let keys = 50_000 * scale() / ROUNDS;
    let prepare = async |world: &World| small_cache(world, |settings| settings).await;
    assert_levels_off(world, prepare, async |_, cache, round| {
        assert_eq!(count(cache, round * keys..(round + 1) * keys).await as u64, keys);
        assert!(cache.health().local_entries <= 500);
    });
}

fn build_and_drop_caches(world: impl Future<Output = World>) {
    let prepare = async |world: &World| {
        world.db.fill(0..10);
        handles()
    };
    assert_levels_off(world, prepare, async |world, at_first, _| {
        for _ in 0..50 * scale() / ROUNDS {
            let cache = small_cache(world, |settings| world.gated(settings).rate_limit(100_000)).await;
            assert_eq!(count(&cache, 0..10).await, 10);
            drop(cache.invalidate(&1));
        }
        until(
            "every task has ended and every connection is closed",
            async || handles() == *at_first,
        )
        .await;
    });
}

#[test]
fn distinct_keys_leave_nothing_behind() {
    read_distinct_keys(World::without_redis());
}

#[test]
fn distinct_keys_leave_nothing_behind_with_redis() {
    read_distinct_keys(World::one_server());
}

#[test]
fn dropped_caches_leave_nothing_behind() {
    build_and_drop_caches(World::without_redis());
}

#[test]
fn dropped_caches_leave_nothing_behind_with_redis() {
    build_and_drop_caches(World::one_server());
}
