//! Open-loop load: each request is sent when it is due, whatever became of those before it.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use cofferdam::Error;
use indicatif::ProgressBar;
use parking_lot::Mutex;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    fleet::Fleet,
    tally::Answer,
    workload::{Kind, Request},
};
use crate::database::Id;

pub struct Traffic {
    fleet: Arc<Fleet>,
    tasks: TaskTracker,
    stopped: CancellationToken,
    /// Every id that was asked for, and so may have a key in Redis.
    asked: Mutex<HashSet<Id>>,
    /// The newest version of each row whose write has finished, and when that was.
    written: Mutex<HashMap<Id, (i64, Instant)>>,
}

impl Traffic {
    pub fn new(fleet: Arc<Fleet>) -> Arc<Self> {
        let (tasks, stopped, asked, written) = Default::default();
        Arc::new(Self {
            fleet,
            tasks,
            stopped,
            asked,
            written,
        })
    }

    /// Sends every request, and waits for the last answer.
    pub async fn run(self: &Arc<Self>, progress: &ProgressBar) -> Result<()> {
        let (traffic, progress) = (self.clone(), progress.clone());
        // On a thread of its own: tokio's timer would add up to a millisecond to each request.
        self.tasks.spawn_blocking(move || traffic.send(&progress)).await?;
        self.tasks.close();
        self.tasks.wait().await;
        Ok(())
    }

    /// Drops the requests that are left, and gives the ids that were asked for.
    pub async fn stop(&self) -> HashSet<Id> {
        self.stopped.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        std::mem::take(&mut self.asked.lock())
    }

    fn send(self: Arc<Self>, progress: &ProgressBar) {
        let start = self.fleet.origin.tally.start();
        for request in self
            .fleet
            .origin
            .workload
            .requests()
            .take_while(|_| !self.stopped.is_cancelled())
        {
            let due = start + request.due;
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            self.asked.lock().insert(request.id);
            self.tasks.spawn(
                self.stopped
                    .clone()
                    .run_until_cancelled_owned(self.clone().serve(request, due)),
            );
            progress.inc(1);
        }
    }

    async fn serve(self: Arc<Self>, request: Request, due: Instant) {
        let (origin, late) = (&self.fleet.origin, due.elapsed());
        let timeout = origin.workload.settings.timeout;
        let answer = match request.kind {
            // It never gives up: that could lose an invalidation, and the cache would get the blame.
            Kind::Write => self.write(request).await,
            _ => {
                let answer = tokio::time::timeout_at((due + timeout).into(), self.read(request)).await;
                answer
                    .ok()
                    .filter(|_| due.elapsed() <= timeout)
                    .unwrap_or(Err(Error::Timeout))
            }
        };
        origin.tally.request(request, late, due.elapsed(), answer);
    }

    async fn read(&self, Request { id, instance, .. }: Request) -> Result<Answer, Error> {
        let written = self
            .written
            .lock()
            .get(&id)
            .map(|(version, at)| (*version, at.elapsed()));
        let exists = self.fleet.origin.database.ids().contains(&id);
        Ok(match (self.fleet.get(instance, id).await?, written) {
            (found, _) if found.is_some() != exists => Answer::Wrong(Duration::ZERO),
            (Some(found), Some((newest, since))) if found < newest => Answer::Wrong(since),
            _ => Answer::Right,
        })
    }

    /// Saves the row twice, so that the second write meets the reloads that the first one caused.
    async fn write(&self, Request { id, instance, .. }: Request) -> Result<Answer, Error> {
        for _ in 0..2 {
            let version = self
                .fleet
                .origin
                .update(id)
                .await
                .map_err(|error| Error::Load(error.into()))?;
            self.fleet.invalidate(instance, id).await?;
            let finished = (version, Instant::now());
            self.written
                .lock()
                .entry(id)
                .and_modify(|last| *last = finished.max(*last))
                .or_insert(finished);
        }
        Ok(Answer::Right)
    }
}
