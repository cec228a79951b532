//! A table in memory that records its queries, and can hold one after it has read its rows.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{Stream, stream};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use crate::patiently;

pub type Table = HashMap<u64, String>;
type Query<T> = BoxFuture<'static, io::Result<T>>;

#[derive(Clone, Default)]
pub struct Database(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    rows: Table,
    queries: Vec<(Instant, Vec<u64>)>,
    holds: VecDeque<(oneshot::Sender<()>, oneshot::Receiver<Outcome>)>,
    latency: Duration,
    down: bool,
    calls: usize,
}

impl Database {
    pub fn write(&self, id: u64, value: &str) {
        self.0.lock().rows.insert(id, value.to_owned());
    }

    /// Gives each id the value `row(id)`.
    pub fn fill(&self, ids: impl IntoIterator<Item = u64>) {
        let rows = ids.into_iter().map(|id| (id, row(id)));
        self.0.lock().rows.extend(rows);
    }

    pub fn delete(&self, id: u64) {
        self.0.lock().rows.remove(&id);
    }

    pub fn set_latency(&self, latency: Duration) {
        self.0.lock().latency = latency;
    }

    /// Fails every query from now on.
    pub fn go_down(&self) {
        self.0.lock().down = true;
    }

    /// Holds the next query, once it has read its rows.
    pub fn hold(&self) -> Hold {
        let (arrive, arrived) = oneshot::channel();
        let (outcome, decided) = oneshot::channel();
        self.0.lock().holds.push_back((arrive, decided));
        Hold { arrived, outcome }
    }

    /// Numbers the calls of a handler, from 1.
    pub fn next_call(&self) -> usize {
        let mut state = self.0.lock();
        state.calls += 1;
        state.calls
    }

    pub fn queries(&self) -> usize {
        self.0.lock().queries.len()
    }

    pub fn queries_before(&self, end: Instant) -> usize {
        self.0.lock().queries.partition_point(|(at, _)| *at < end)
    }

    /// The ids that each query asked for.
    pub fn batches(&self) -> Vec<Vec<u64>> {
        let state = self.0.lock();
        state.queries.iter().map(|(_, ids)| ids.clone()).collect()
    }

    /// The ids in the table at this moment.
    pub fn ids(&self) -> impl Stream<Item = io::Result<u64>> + use<> {
        let ids: Vec<_> = self.0.lock().rows.keys().copied().map(Ok).collect();
        stream::iter(ids)
    }

    pub fn loader(&self) -> impl Fn(u64) -> Query<Option<String>> + use<> {
        let database = self.clone();
        move |id| {
            let query = database.clone().select(vec![id]);
            Box::pin(async move { Ok(query.await?.remove(&id)) })
        }
    }

    pub fn batch_loader(&self) -> impl Fn(Vec<u64>) -> Query<Table> + use<> {
        let database = self.clone();
        move |ids| Box::pin(database.clone().select(ids))
    }

    async fn select(self, ids: Vec<u64>) -> io::Result<Table> {
        let (rows, hold, latency, down) = {
            let mut state = self.0.lock();
            let find = |id: &u64| Some((*id, state.rows.get(id)?.clone()));
            let rows = ids.iter().filter_map(find).collect();
            state.queries.push((Instant::now(), ids));
            (rows, state.holds.pop_front(), state.latency, state.down)
        };
        if !latency.is_zero() {
            sleep(latency).await;
        }
        let outcome = match hold {
            Some((arrive, decided)) => {
                let _ = arrive.send(());
                decided.await.unwrap_or(Outcome::Answer)
            }
            None if down => Outcome::Fail,
            None => Outcome::Answer,
        };
        match outcome {
            Outcome::Answer => Ok(rows),
            Outcome::Fail => Err(io::Error::other("the database is down")),
            Outcome::Panic => panic!("the loader panics, as the test asked"),
        }
    }
}

pub fn row(id: u64) -> String {
    format!("row {id}")
}

#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    Answer,
    Fail,
    Panic,
}

pub struct Hold {
    arrived: oneshot::Receiver<()>,
    outcome: oneshot::Sender<Outcome>,
}

impl Hold {
    /// Waits until the query has read its rows.
    pub async fn reached(&mut self) {
        let arrival = patiently("the query arrives", &mut self.arrived).await;
        arrival.expect("the query is running");
    }

    /// Whether the cache has dropped the query.
    pub fn is_abandoned(&self) -> bool {
        self.outcome.is_closed()
    }

    pub fn release(self) {
        self.end(Outcome::Answer);
    }

    pub fn end(self, outcome: Outcome) {
        let _ = self.outcome.send(outcome);
    }
}
