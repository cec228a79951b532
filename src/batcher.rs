//! Batching with no timer: what queued while the last batch was out goes together.

use std::{collections::VecDeque, panic::AssertUnwindSafe, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;

/// With two batches out, Redis works on one while this process works on the other.
const WORKERS: usize = 2;
/// A batch's items may weigh this much together, unless one alone does.
pub(crate) const FULL: usize = 512;

pub(crate) trait Item: Send + 'static {
    /// The item's share of a batch that is [`FULL`].
    fn weight(&self) -> usize {
        1
    }
}

type Handler<T> = fn(Vec<T>) -> BoxFuture<'static, ()>;

/// Hands queued items to `handler`, on tasks that exist only while there is work.
pub(crate) struct Batcher<T> {
    handler: Handler<T>,
    /// One for each shard, so that a stalled shard holds up only its own keys.
    lanes: Mutex<Vec<Lane<T>>>,
}

struct Lane<T> {
    queue: VecDeque<T>,
    workers: usize,
    /// A worker has been spawned, and has yet to take its first batch.
    starting: bool,
}

impl<T: Item> Batcher<T> {
    pub fn new(handler: Handler<T>) -> Arc<Self> {
        Arc::new(Self {
            handler,
            lanes: Mutex::default(),
        })
    }

    /// Queues each item in its lane.
    pub fn submit(self: &Arc<Self>, items: impl IntoIterator<Item = (usize, T)>) {
        let mut started = Vec::new();
        let mut lanes = self.lanes.lock();
        for (index, item) in items {
            while lanes.len() <= index {
                lanes.push(Lane {
                    queue: VecDeque::new(),
                    workers: 0,
                    starting: false,
                });
            }
            let lane = &mut lanes[index];
            lane.queue.push_back(item);
            if lane.workers < WORKERS && !lane.starting {
                (lane.workers, lane.starting) = (lane.workers + 1, true);
                started.push(Worker {
                    batcher: self.clone(),
                    lane: index,
                    retired: false,
                });
            }
        }
        drop(lanes);
        for worker in started {
            tokio::spawn(worker.run());
        }
    }
}

struct Worker<T> {
    batcher: Arc<Batcher<T>>,
    lane: usize,
    retired: bool,
}

impl<T: Item> Worker<T> {
    async fn run(mut self) {
        while let Some(batch) = self.next_batch() {
            // A panic in a user's serde code fails its batch, and must not strand the queue.
            let _ = AssertUnwindSafe((self.batcher.handler)(batch))
                .catch_unwind()
                .await;
        }
    }

    fn next_batch(&mut self) -> Option<Vec<T>> {
        let lane = &mut self.batcher.lanes.lock()[self.lane];
        lane.starting = false;
        if lane.queue.is_empty() {
            lane.workers -= 1;
            lane.queue.shrink_to(FULL);
            self.retired = true;
            return None;
        }
        let mut weight = 0;
        let fitting = lane.queue.iter().take_while(|item| {
            weight += item.weight();
            weight <= FULL
        });
        let count = fitting.count().max(1);
        Some(lane.queue.drain(..count).collect())
    }
}

impl<T> Drop for Worker<T> {
    /// A worker whose runtime shuts down takes its queue with it, which tells the waiters.
    fn drop(&mut self) {
        if !self.retired {
            let mut lanes = self.batcher.lanes.lock();
            let lane = &mut lanes[self.lane];
            (lane.workers, lane.starting) = (lane.workers - 1, false);
            let stranded = std::mem::take(&mut lane.queue);
            drop(lanes);
            drop(stranded);
        }
    }
}
