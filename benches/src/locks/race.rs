//! One round, in which each contender asks for the lock again as soon as it has released it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::task::JoinSet;

use super::lockers::Locker;

const ROUND: Duration = Duration::from_millis(500);

#[derive(Clone, Default)]
pub struct Tally {
    /// Of each instance.
    grants: Vec<u32>,
    /// Grants to another contender than the last holder.
    hand_overs: u32,
    pub longest_wait: Duration,
    last_holder: Option<usize>,
}

pub async fn race(instances: &[impl Locker], contenders: usize) -> Result<Tally> {
    let tally = Arc::new(Mutex::new(Tally {
        grants: vec![0; instances.len()],
        ..Tally::default()
    }));
    let end = Instant::now() + ROUND;
    let mut tasks = JoinSet::new();
    for (contender, instance) in instances.iter().cycle().take(contenders).cloned().enumerate() {
        let tally = tally.clone();
        tasks.spawn(async move {
            while let Some(asked) = Some(Instant::now()).filter(|now| *now < end) {
                instance
                    .hold(async { tally.lock().count(contender, asked, end) })
                    .await?;
            }
            Ok(())
        });
    }
    tasks.join_all().await.into_iter().collect::<Result<()>>()?;
    Ok(tally.lock().clone())
}

impl Tally {
    /// A grant after the `end` counts only for its wait, so that starving to the end shows.
    fn count(&mut self, contender: usize, asked: Instant, end: Instant) {
        let now = Instant::now();
        self.longest_wait = self.longest_wait.max(now - asked);
        if now < end {
            let instance = contender % self.grants.len();
            self.grants[instance] += 1;
            self.hand_overs += u32::from(self.last_holder.replace(contender) != Some(contender));
        }
    }

    pub fn grants_a_second(&self) -> f64 {
        self.total() / ROUND.as_secs_f64()
    }

    pub fn hand_overs_a_second(&self) -> f64 {
        f64::from(self.hand_overs) / ROUND.as_secs_f64()
    }

    /// In percent, lowest first: a median for each instance would hide that they starve in turn.
    pub fn shares(&self) -> Vec<f64> {
        let mut shares: Vec<_> = self
            .grants
            .iter()
            .map(|n| f64::from(*n) * 100.0 / self.total())
            .collect();
        shares.sort_by(f64::total_cmp);
        shares
    }

    fn total(&self) -> f64 {
        self.grants.iter().sum::<u32>().into()
    }
}
