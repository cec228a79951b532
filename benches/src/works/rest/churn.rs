//! L1 hits, while another process invalidates keys of the same cache.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use cofferdam::Cache;
use tokio::sync::oneshot;

use crate::{
    compare::{compare, trial},
    contenders::{Cofferdam, Contender, Setup},
    database::{Database, Row},
    works::{l1_hit::read_on_threads, read_each},
};

const KEYS: u64 = 1024;

#[derive(Clone, Copy)]
struct Writes {
    keys_a_millisecond: u64,
    first_key: u64,
}

pub async fn run(redis: &str) -> Result<()> {
    let setup = Setup::new(redis, Database::default());
    let reader = Arc::new(Cofferdam::<u64>::start(&setup).await?);
    let Cofferdam(writer) = Cofferdam::start(&setup).await?;
    let keys: Vec<_> = (0..KEYS).collect();
    let round = trial(async move |writes| {
        read_each(&reader, KEYS, 64).await?;
        let (stop, stopped) = oneshot::channel::<()>();
        let writing = tokio::spawn(write(writer.clone(), writes, stopped));
        let read = read_on_threads(&*reader, &[&keys])?[0];
        drop(stop);
        Ok(vec![read, writing.await??])
    });
    let cases = [
        (
            "no writes",
            Writes {
                keys_a_millisecond: 0,
                first_key: KEYS,
            },
        ),
        (
            "to other keys",
            Writes {
                keys_a_millisecond: 50,
                first_key: KEYS,
            },
        ),
        // Each of these costs the reader a cold miss.
        (
            "to the keys read",
            Writes {
                keys_a_millisecond: 1,
                first_key: 0,
            },
        ),
    ];
    let title = format!("Reads of {KEYS} keys on one thread, during invalidations");
    compare(
        &title,
        &[("ns a read", 1), ("writes a second", 0)],
        &cases,
        &[("cofferdam", round)],
    )
    .await
}

/// Returns the keys a second that it achieved.
async fn write(cache: Cache<u64, Row>, writes: Writes, mut stopped: oneshot::Receiver<()>) -> Result<f64> {
    let (began, mut written) = (Instant::now(), 0);
    let mut ticks = tokio::time::interval(Duration::from_millis(1));
    loop {
        tokio::select! {
            biased;
            _ = &mut stopped => return Ok(written as f64 / began.elapsed().as_secs_f64()),
            _ = ticks.tick() => {}
        }
        let keys = (0..writes.keys_a_millisecond).map(|_| writes.first_key + fastrand::u64(..KEYS));
        cache.invalidate_many(keys).await?;
        written += writes.keys_a_millisecond;
    }
}
