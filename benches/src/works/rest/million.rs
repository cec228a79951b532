//! An L1 of a million entries, beside plain moka.

use std::{sync::Arc, thread};

use anyhow::{Result, ensure};
use tokio::runtime;

use crate::{
    compare::print_row,
    contenders::{Cofferdam, Contender, Moka, Setup},
    database::Database,
    works::{l1_hit::read_on_threads, read_each},
};

const ENTRIES: u64 = 1_000_000;

pub fn run() -> Result<()> {
    println!("\nAn L1 of {ENTRIES} integer keys and empty strings, no Redis, one round");
    let both = [measure(Cofferdam::without_redis)?, measure(Moka::start)?];
    print_row("", ["cofferdam", "moka"]);
    for (index, unit) in ["heap bytes an entry", "ns a miss", "ns a hit, any key alike"]
        .iter()
        .enumerate()
    {
        print_row(unit, both.map(|figures| format!("{:.0}", figures[index])));
    }
    Ok(())
}

/// Allocations are counted by thread, so the cache gets one thread for all its tasks.
fn measure<C: Contender<u64, String>>(
    start: impl AsyncFn(&Setup) -> Result<C> + Send + 'static,
) -> Result<[f64; 3]> {
    let alone = thread::spawn(move || {
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let setup = Setup {
            capacity: ENTRIES,
            ..Setup::new("", Database::default())
        };
        let mut filled = None;
        let heap = allocation_counter::measure(|| {
            filled = Some(runtime.block_on(async {
                let cache = Arc::new(start(&setup).await?);
                anyhow::Ok((read_each(&cache, ENTRIES, 1).await?, cache))
            }));
        });
        let (misses_a_second, cache) = filled.expect("the closure ran")?;

        let keys: Vec<_> = (0..ENTRIES).map(|_| fastrand::u64(..ENTRIES)).collect();
        let _entered = runtime.enter();
        let hit = read_on_threads(&*cache, &[&keys])?[0];
        ensure!(setup.database.loads() == ENTRIES, "some entries were not kept");
        Ok([
            heap.bytes_current as f64 / ENTRIES as f64,
            1e9 / misses_a_second,
            hit,
        ])
    });
    alone.join().expect("no read panics")
}
