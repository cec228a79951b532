//! Reads of keys that are in Redis but not in L1.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::{Figure, Trial, Work, read_each, trial};
use crate::{
    contenders::{Contender, Setup},
    database::Database,
};

const KEYS: u64 = 20_000;
/// Keeps a round with few tasks short.
const MAX_READS_A_TASK: u64 = 2_000;

pub struct L2Hit;

impl Work for L2Hit {
    type Key = u64;
    type Case = u64;

    const FIGURES: &[Figure] = &[("thousands a second", 1)];

    fn title(&self) -> String {
        "L2 hits, each of which fills L1".into()
    }

    fn cases(&self) -> Vec<(String, u64)> {
        [1, 64, 512].map(|tasks| (format!("{tasks}-task"), tasks)).into()
    }

    async fn prepare<C: Contender<u64>>(&self, redis: &str) -> Result<Trial<u64>> {
        let setup = Setup::new(redis, Database::default());
        read_each(&Arc::new(C::start(&setup).await?), KEYS, 64).await?;

        Ok(trial(async move |tasks: u64| {
            // A new instance that reads each key once can't hit its L1.
            let cache = Arc::new(C::start(&setup).await?);
            let keys = KEYS.min(tasks * MAX_READS_A_TASK);
            let loads_before = setup.database.loads();
            let rate = read_each(&cache, keys, tasks).await?;
            ensure!(setup.database.loads() == loads_before, "some reads were loads");
            Ok(vec![rate / 1e3])
        }))
    }
}
