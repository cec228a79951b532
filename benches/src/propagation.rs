//! How long a write takes to show on another instance, with no `sync`.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Instant,
};

use anyhow::Result;
use cofferdam::{Cache, Redis};

const WRITES: u64 = 5_000;

pub async fn run(redis: &str) -> Result<()> {
    let row = Arc::new(AtomicU64::new(0));
    let start = async || {
        let row = row.clone();
        let load = move |_: u8| std::future::ready(Ok::<_, Infallible>(Some(row.load(SeqCst))));
        Cache::builder("propagation")
            .redis(&Redis::connect(redis).await?)
            .loader(load)
            .build()
            .await
    };
    let (writer, reader) = (start().await?, start().await?);

    let mut delays = Vec::new();
    for version in 1..=WRITES {
        row.store(version, SeqCst);
        let written = Instant::now();
        writer.invalidate(&0).await?;
        while reader.get(&0).await?.as_deref() != Some(&version) {
            // Spinning would keep the runtime and Redis off this core.
            std::thread::yield_now();
        }
        delays.push(written.elapsed());
    }
    delays.sort();
    let [p50, p99] = [50, 99].map(|rank| delays[delays.len() * rank / 100]);
    println!("\nFrom a write to its read on another instance, {WRITES} times: p50 {p50:.2?}, p99 {p99:.2?}");
    Ok(())
}
