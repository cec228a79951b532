//! What the contenders are timed on.

pub mod cold;
mod l1_hit;
mod l2_hit;
pub mod many;
pub mod ratio;
pub mod rest;
mod stampede;

use std::{hint::black_box, iter::StepBy, ops::Range, sync::Arc, time::Instant};

use anyhow::Result;
use tokio::task::JoinSet;

pub use self::{l1_hit::L1Hit, l2_hit::L2Hit, stampede::Stampede};
use crate::{
    compare::{Figure, Trial, trial},
    contenders::Contender,
    database::Key,
};

pub trait Work {
    type Key: Key;
    /// What differs between the rows of the table.
    type Case: Copy;

    const FIGURES: &[Figure];

    fn title(&self) -> String;

    fn cases(&self) -> Vec<(String, Self::Case)>;

    async fn prepare<C: Contender<Self::Key>>(&self, redis: &str) -> Result<Trial<Self::Case>>;
}

/// Reads each of the first `keys` keys once, shared out among `tasks` tasks; returns the reads a second.
async fn read_each<K: Key, V>(cache: &Arc<impl Contender<K, V>>, keys: u64, tasks: u64) -> Result<f64> {
    share_out(keys, tasks, |share| {
        let cache = cache.clone();
        async move {
            for n in share {
                black_box(cache.get(&K::nth(n)).await?);
            }
            Ok(())
        }
    })
    .await
}

/// Gives each task its share of the numbers below `count`; returns how many were done a second.
async fn share_out<F>(count: u64, tasks: u64, task: impl Fn(StepBy<Range<u64>>) -> F) -> Result<f64>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let began = Instant::now();
    let running: JoinSet<_> = (0..tasks)
        .map(|first| task((first..count).step_by(tasks as usize)))
        .collect();
    running.join_all().await.into_iter().collect::<Result<()>>()?;
    Ok(count as f64 / began.elapsed().as_secs_f64())
}
