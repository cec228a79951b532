//! Every caller of every instance wants the same cold key at once.

use std::{
    cell::Cell,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::task::JoinSet;

use super::{Figure, Trial, Work, trial};
use crate::{
    contenders::{Contender, Setup},
    database::Database,
};

const INSTANCES: usize = 8;
const LOAD: Duration = Duration::from_millis(50);

pub struct Stampede;

impl Work for Stampede {
    type Key = u64;
    type Case = usize;

    const FIGURES: &[Figure] = &[("loads", 0), ("p99 ms", 1)];

    fn title(&self) -> String {
        format!("One cold key, {INSTANCES} instances, a loader of {LOAD:?}")
    }

    fn cases(&self) -> Vec<(String, usize)> {
        vec![("500 callers each".into(), 500)]
    }

    async fn prepare<C: Contender<u64>>(&self, redis: &str) -> Result<Trial<usize>> {
        let setup = Setup {
            stampedes: true,
            ..Setup::new(redis, Database::with_latency(LOAD))
        };
        let mut instances = Vec::new();
        for _ in 0..INSTANCES {
            instances.push(Arc::new(C::start(&setup).await?));
        }
        let cold_key = Cell::new(0);

        Ok(trial(async move |callers: usize| {
            let key = cold_key.replace(cold_key.get() + 1);
            let loads_before = setup.database.loads();
            // Latency counts from when all were due, so a wait for a thread is not hidden.
            let due = Instant::now();
            let caches = instances.iter().cycle().take(INSTANCES * callers);
            let calls: JoinSet<_> = caches
                .cloned()
                .map(|cache| async move { cache.get(&key).await.map(|_| due.elapsed()) })
                .collect();
            let latencies = calls.join_all().await.into_iter();
            let mut latencies = latencies.collect::<Result<Vec<_>>>()?;
            latencies.sort();
            let p99 = latencies[latencies.len() * 99 / 100];
            let loads = setup.database.loads() - loads_before;
            Ok(vec![loads as f64, p99.as_secs_f64() * 1e3])
        }))
    }
}
