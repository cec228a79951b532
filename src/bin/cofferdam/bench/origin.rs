//! The database as one column sees it: a bounded pool, a cost for each query, and a count.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use cofferdam::BoxError;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::TaskTracker;

use super::{
    tally::Tally,
    workload::{HOT, Workload},
};
use crate::{
    cleanup,
    database::{Database, Id, Row},
};

const HOT_COST: f64 = 10.0;
/// Of each row of a batch after the first, as a share of the cost of a query.
const ROW_COST: f64 = 0.05;

pub struct Origin {
    pub database: Database,
    pub workload: Workload,
    pub tally: Tally,
    /// One permit for each connection. Unlike the pool itself, it shows who waits.
    connections: Arc<Semaphore>,
    waiting: AtomicU64,
    running: TaskTracker,
}

impl Origin {
    pub fn new(database: Database, workload: Workload) -> Arc<Self> {
        Arc::new(Self {
            database,
            workload,
            tally: Tally::new(workload.settings.duration),
            connections: Semaphore::new(workload.settings.pool as usize).into(),
            waiting: 0.into(),
            running: TaskTracker::new(),
        })
    }

    pub fn ttl(&self, id: Id) -> Duration {
        self.workload.ttl(id, self.tally.is_under_way())
    }

    pub async fn find(self: Arc<Self>, id: Id) -> Result<Option<Row>, BoxError> {
        Ok(self.find_many(vec![id]).await?.remove(&id))
    }

    /// Reads first and then pays, so a write can overtake it, as it can a reply on its way.
    pub async fn find_many(self: Arc<Self>, ids: Vec<Id>) -> Result<HashMap<Id, Row>, BoxError> {
        let connection = self.connection().await?;
        self.tally
            .query(ids.len(), ids.iter().any(|id| self.workload.is_attacked(*id)));
        let (database, cost) = (self.database.clone(), self.cost_of(&ids));
        self.run(connection, async move {
            let rows = database.find(&ids).await;
            pay(cost).await;
            rows
        })
        .await
    }

    /// Gives the row's new version.
    pub async fn update(&self, id: Id) -> Result<i64, BoxError> {
        let (database, cost) = (self.database.clone(), self.workload.settings.query_cost);
        self.run(self.connection().await?, async move {
            pay(cost).await;
            database.update(id).await
        })
        .await
    }

    /// Fails every load that is left, so that none stores a row after the cleanup.
    pub async fn close(&self) {
        self.connections.close();
        self.running.close();
        let _ = tokio::time::timeout(cleanup::PATIENCE, self.running.wait()).await;
    }

    fn cost_of(&self, ids: &[Id]) -> Duration {
        let queries = match ids.contains(&HOT) {
            // Also while the caches are filled: the cache plans a refresh by how long the load took.
            true => HOT_COST,
            false if self.tally.is_under_way() => 1.0,
            false => return Duration::ZERO,
        };
        self.workload
            .settings
            .query_cost
            .mul_f64(queries + ROW_COST * (ids.len() as f64 - 1.0))
    }

    async fn connection(&self) -> Result<OwnedSemaphorePermit, BoxError> {
        struct Waiter<'a>(&'a AtomicU64);
        impl Drop for Waiter<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Relaxed);
            }
        }
        if let Ok(connection) = self.connections.clone().try_acquire_owned() {
            return Ok(connection);
        }
        self.tally.waiting(self.waiting.fetch_add(1, Relaxed) + 1);
        let _waiter = Waiter(&self.waiting);
        Ok(self.connections.clone().acquire_owned().await?)
    }

    /// A query that has begun keeps its connection to the end, also if its caller gives up.
    async fn run<T: Send + 'static>(
        &self,
        connection: OwnedSemaphorePermit,
        query: impl Future<Output = sqlx::Result<T>> + Send + 'static,
    ) -> Result<T, BoxError> {
        let running = self.running.spawn(async move {
            let _connection = connection;
            query.await
        });
        let answer = running.await??;
        if self.connections.is_closed() {
            Err("the run is over".into())
        } else {
            Ok(answer)
        }
    }
}

async fn pay(cost: Duration) {
    // Even a sleep of no length waits for the timer's next tick.
    if !cost.is_zero() {
        tokio::time::sleep(cost).await;
    }
}
