//! Jobs waiting for the budget. Those that come while a batch waits go in its one loader call.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Core, Job};
use crate::{
    Budget,
    budget::{Demand, Permit, Priority},
    error::Result,
};

pub(crate) struct Batches<K, V> {
    pub max_size: usize,
    /// The batch that takes newcomers, for each priority.
    open: Mutex<[std::sync::Weak<Batch<K, V>>; Priority::COUNT]>,
}

pub(super) struct Batch<K, V> {
    /// `None` once it has left the queue.
    jobs: Mutex<Option<Vec<Job<K, V>>>>,
    raised: Arc<Notify>,
}

type Opened<K, V> = (Arc<Core<K, V>>, Arc<Batch<K, V>>);

impl<K, V> Batches<K, V> {
    pub fn new(max_size: usize) -> Self {
        Self { max_size, open: Mutex::default() }
    }

    /// Returns the batches that this opened. Each needs a task to see it through.
    pub(super) fn add(&self, jobs: Vec<Job<K, V>>) -> Vec<Opened<K, V>> {
        let mut opened = Vec::new();
        let mut open = self.open.lock();
        for job in jobs {
            let (priority, alone) = {
                let wish = job.flight.plan.wish.lock();
                (wish.demand.priority, wish.load.is_some() || self.max_size == 1)
            };
            let current = open[priority as usize].upgrade().filter(|_| !alone);
            let Some(job) = (match current {
                Some(batch) => batch.push(job, self.max_size),
                None => Some(job),
            }) else {
                continue;
            };
            let batch = Arc::new(Batch { jobs: Mutex::new(Some(Vec::new())), raised: Arc::default() });
            let core = job.core.clone();
            batch.push(job, 1);
            if !alone {
                open[priority as usize] = Arc::downgrade(&batch);
            }
            opened.push((core, batch));
        }
        opened
    }
}

impl<K, V> Batch<K, V> {
    /// Gives the job back if there is no room.
    fn push(&self, job: Job<K, V>, max_size: usize) -> Option<Job<K, V>> {
        let mut jobs = self.jobs.lock();
        let Some(jobs) = jobs.as_mut().filter(|jobs| jobs.len() < max_size) else { return Some(job) };
        let mut wish = job.flight.plan.wish.lock();
        wish.watcher = Some(self.raised.clone());
        if !jobs.is_empty() && wish.demand.parent.strong_count() > 0 {
            self.raised.notify_one();
        }
        drop(wish);
        jobs.push(job);
        None
    }

    /// Waits for the budget, as pressingly as its most pressing job, and then closes.
    pub async fn admit(&self, budget: &Budget) -> (Result<Arc<Permit>>, Vec<Job<K, V>>) {
        let mut demand = Demand::background(Priority::Patient, None);
        self.raise(&mut demand);
        let permit = loop {
            let asked = demand.clone();
            let raised = async {
                loop {
                    self.raised.notified().await;
                    if self.raise(&mut demand) {
                        break;
                    }
                }
            };
            tokio::select! {
                biased;
                permit = budget.acquire(&asked) => break permit,
                () = raised => {}
            }
        };
        (permit, self.jobs.lock().take().unwrap_or_default())
    }

    fn raise(&self, demand: &mut Demand) -> bool {
        let jobs = self.jobs.lock();
        jobs.iter()
            .flatten()
            .fold(false, |raised, job| demand.raise(&job.flight.plan.wish.lock().demand) | raised)
    }
}
