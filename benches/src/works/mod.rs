//! What the contenders are timed on.

mod l1_hit;
mod l2_hit;
mod stampede;

use std::{hint::black_box, sync::Arc};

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

/// Reads each of the first `keys` keys once, shared out among `tasks` tasks.
async fn read_each<K: Key>(cache: &Arc<impl Contender<K>>, keys: u64, tasks: u64) -> Result<()> {
    let mut readers = JoinSet::new();
    for first in 0..tasks {
        let cache = cache.clone();
        readers.spawn(async move {
            for n in (first..keys).step_by(tasks as usize) {
                black_box(cache.get(&K::nth(n)).await?);
            }
            Ok(())
        });
    }
    readers.join_all().await.into_iter().collect()
}
