//! `cofferdam replay`: reads a trace of keys through the cache.

mod fleet;
mod summary;

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use cofferdam::{Redis, RedisError, RedisState};

use self::{
    fleet::Fleet,
    summary::{Summary, Tally},
};
use crate::{
    Cache,
    database::Database,
    report::{self, Output},
    trace::{Format, Trace},
};

/// Read a trace of keys through the cache, and report what reached the database
///
/// Makes an SQLite row for each key, then sends the requests in order, one at a time, to each
/// instance in turn. No entry expires in the first day of a replay.
///
/// A trace may have 20 million distinct keys, and lines of 8 KiB. Memory grows with the distinct
/// keys; each request takes 4 bytes of a temporary file.
#[derive(clap::Args)]
pub struct Options {
    /// The trace, or - for standard input
    file: PathBuf,

    /// How the trace holds its keys
    #[arg(long, value_enum, default_value_t = Format::Lines)]
    format: Format,

    /// Share an L2 in this Redis. The run uses keys of its own, and removes them
    #[arg(long, value_name = "URL")]
    redis: Option<String>,

    /// Instances of the cache, each with its own L1 (1 to 256)
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=256))]
    instances: u16,

    /// Entries in each L1; 0 turns it off
    #[arg(long, value_name = "N", default_value_t = 100_000)]
    capacity: u64,

    #[command(flatten)]
    output: Output,
}

pub async fn run(options: Options) -> Result<()> {
    options.output.check()?;
    // First, so that a wrong URL is not found only after a long trace has been read.
    let redis = match &options.redis {
        Some(url) => Some(Redis::connect(url).await.context("can't use --redis")?),
        None => None,
    };
    let trace = Trace::open(&options.file, options.format)?;
    let database = Database::in_memory(trace.distinct_keys).await?;
    let fleet = Fleet {
        database: &database,
        redis: redis.as_ref(),
        instances: options.instances,
        capacity: options.capacity,
    };
    let work = async |caches: &[Cache]| {
        tokio::select! {
            tally = replay(trace, caches) => tally,
            error = redis_lost(caches) => Err(error).context("Redis was lost; replay again when it is back"),
        }
    };
    let tally = fleet.run(work).await?;
    let summary = Summary::new(&fleet, &tally);
    options.output.show(&summary, &summary.document())
}

async fn replay(trace: Trace, caches: &[Cache]) -> Result<Tally> {
    let progress = report::progress("Replaying", Some(trace.requests));
    let mut tally = Tally::default();
    let began = Instant::now();
    for ((number, id), cache) in (1_u64..).zip(trace.into_ids()).zip(caches.iter().cycle()) {
        let id = id.context("can't read the temporary file")?;
        let sent = Instant::now();
        let answer = cache.lookup(&id).await;
        let latency = sent.elapsed();
        let answer = answer.with_context(|| format!("request {number} failed"))?;
        ensure!(
            answer.value.is_some_and(|row| row.id == id),
            "request {number} did not get its row"
        );
        tally.record(answer.source, sent - began, latency);
        progress.inc(1);
        // L1 hits never yield, and would keep Ctrl-C waiting.
        tokio::task::coop::consume_budget().await;
    }
    tally.elapsed = began.elapsed();
    Ok(tally)
}

/// The caches would go on without Redis, and the figures would be those of neither setup.
async fn redis_lost(caches: &[Cache]) -> RedisError {
    loop {
        tokio::time::sleep(Duration::from_millis(250)).await;
        let cut_off = caches
            .iter()
            .map(Cache::health)
            .filter(|health| health.redis == RedisState::CutOff);
        if let Some(error) = cut_off.filter_map(|health| health.redis_error).next() {
            return error;
        }
    }
}
