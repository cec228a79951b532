//! Jobs waiting for the budget. Those that come while a batch waits go in its one loader call.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::{Core, Job};
use crate::{
    Key, Value,
    budget::{Demand, Permit, Priority},
    error::Result,
};

pub(crate) struct Batches<K, V> {
    pub max_size: usize,
    /// The batch that takes newcomers, for each priority.
    open: Mutex<[std::sync::Weak<Batch<K, V>>; Priority::ALL.len()]>,
}

pub(super) struct Batch<K, V> {
    /// `None` once it has left the queue.
    jobs: Mutex<Option<Vec<Job<K, V>>>>,
    raised: Arc<Notify>,
}

type Opened<K, V> = (Arc<Core<K, V>>, Arc<Batch<K, V>>);

impl<K: Key, V: Value> Batches<K, V> {
    pub fn new(max_size: usize) -> Self {
        Self {
            max_size,
            open: Mutex::default(),
        }
    }

    /// Returns the batches that this opened. Each needs a task to see it through.
    pub(super) fn add(&self, jobs: Vec<Job<K, V>>) -> Vec<Opened<K, V>> {
        let mut opened = Vec::new();
        let mut open = self.open.lock();
        for job in jobs {
            let (priority, alone) = {
                let request = job.flight.state.request.lock();
                (
                    request.demand.priority,
                    request.load.is_some() || job.loads_alone || self.max_size == 1,
                )
            };
            let current = open[priority as usize].upgrade().filter(|_| !alone);
            let Some(job) = (match current {
                Some(batch) => batch.push(job, self.max_size),
                None => Some(job),
            }) else {
                continue;
            };
            let batch = Arc::new(Batch {
                jobs: Mutex::new(Some(Vec::new())),
                raised: Arc::default(),
            });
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

impl<K: Key, V: Value> Batch<K, V> {
    /// Gives the job back if there is no room.
    fn push(&self, job: Job<K, V>, max_size: usize) -> Option<Job<K, V>> {
        let mut jobs = self.jobs.lock();
        let Some(jobs) = jobs.as_mut().filter(|jobs| jobs.len() < max_size) else {
            return Some(job);
        };
        let mut request = job.flight.state.request.lock();
        request.watcher = Some(self.raised.clone());
        if !jobs.is_empty() && request.demand.parent.strong_count() > 0 {
            self.raised.notify_one();
        }
        drop(request);
        jobs.push(job);
        None
    }

    /// Waits for the budget, as pressingly as its most pressing job and as long as its latest caller,
    /// and then closes.
    pub async fn admit(&self, core: &Core<K, V>) -> (Result<Arc<Permit>>, Vec<Job<K, V>>) {
        let mut demand = Demand::background(Priority::Background, None);
        self.raise(&mut demand);
        // The time that it spent waiting for another process's lease is not the budget's doing.
        demand.deadline = demand.deadline.map(|_| core.queue_deadline(Instant::now()));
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
            let permit = tokio::select! {
                biased;
                permit = core.budget.acquire(&asked) => permit,
                () = raised => continue,
            };
            if permit.is_ok() || asked.deadline.is_none_or(|deadline| Instant::now() < deadline) {
                break permit;
            }
            self.raise(&mut demand);
            if demand.deadline == asked.deadline {
                break permit;
            }
        };
        let jobs = self.jobs.lock().take().unwrap_or_default();
        jobs.iter()
            .for_each(|job| job.flight.state.request.lock().watcher = None);
        (permit, jobs)
    }

    fn raise(&self, demand: &mut Demand) -> bool {
        let jobs = self.jobs.lock();
        jobs.iter().flatten().fold(false, |raised, job| {
            demand.raise(&job.flight.state.request.lock().demand) | raised
        })
    }
}
