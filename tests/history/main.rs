//! The history checker: instances of one cache work at random while Redis and the network fail,
//! and what they answered is then held against guarantees 2 to 6.
//!
//! `HISTORY_SEEDS=500` runs that many seeds, `HISTORY_SEED=7` only that one, and `HISTORY_JOBS`
//! says how many run side by side. Seeds take the four deployments in turn. A seed fixes the
//! settings, operations and faults, but not how they interleave, so a failure may take several runs
//! to come back.

mod checks;
mod deployment;
mod faults;
mod record;
mod setup;
mod table;
mod workload;

use std::{panic::catch_unwind, sync::Arc, thread, time::Duration};

use fastrand::Rng;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{deployment::Deployment, record::History, setup::Setup, table::Table, workload::Instance};
use support::deployment::Kind;

const TURMOIL: Duration = Duration::from_secs(3);

#[test]
fn random_histories_keep_the_guarantees() {
    let seeds = match variable("HISTORY_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..variable("HISTORY_SEEDS").unwrap_or(16),
    };
    let (seeds, failed) = (Mutex::new(seeds), Mutex::new(Vec::new()));
    let next_seed = || seeds.lock().next();
    thread::scope(|scope| {
        for _ in 0..variable("HISTORY_JOBS").unwrap_or(16) {
            scope.spawn(|| {
                while let Some(seed) = next_seed() {
                    if let Err(report) = catch_unwind(|| run(seed)).unwrap_or(Err("it panicked".into())) {
                        eprintln!("HISTORY_SEED={seed}: {report}\n");
                        failed.lock().push(seed);
                    }
                }
            });
        }
    });
    let failed = failed.into_inner();
    assert!(failed.is_empty(), "{} seeds failed: {failed:?}", failed.len());
}

#[tokio::main(flavor = "current_thread")]
async fn run(seed: u64) -> Result<(), String> {
    let mut random = Rng::with_seed(seed);
    let setup = Setup::draw(&mut random);
    let kind = Kind::ALL[seed as usize % Kind::ALL.len()];
    let deployment = Deployment::start(kind, setup.members.len()).await;
    let history = Arc::new(History::new());
    let table = Table::new(history.clone(), random.fork());
    let mut instances = Vec::new();
    for id in 0..setup.members.len() {
        let cache = setup.build(id, &deployment.url(id), &table).await;
        instances.push(Instance {
            id,
            cache,
            table: table.clone(),
            history: history.clone(),
        });
    }

    let end = Instant::now() + TURMOIL;
    let work = join_all(instances.iter().map(|instance| instance.work(random.fork(), end)));
    tokio::join!(work, faults::strike(&deployment, &history, random, end));
    join_all(instances.iter().map(Instance::await_delivery)).await;
    tokio::time::sleep(checks::DELAY).await;
    join_all(instances.iter().map(Instance::read_everything)).await;

    checks::check(&setup, &history.events()).map_err(|violation| format!("{violation}\n{kind:?}, {setup:?}"))
}

fn variable(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(
        text.parse()
            .unwrap_or_else(|_| panic!("{name} must be a whole number, and is {text:?}")),
    )
}
