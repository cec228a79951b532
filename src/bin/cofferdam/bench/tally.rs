//! What is measured in one column.

use std::{
    sync::OnceLock,
    time::{Duration, Instant},
};

use cofferdam::Error;
use parking_lot::Mutex;
use serde::Serialize;

use super::{
    scenario::Defence,
    workload::{Kind, Request},
};
use crate::{
    latency::{Latencies, Percentiles},
    timeline::{Point, Timeline},
};

const STEPS: u32 = 25;

pub enum Answer {
    Right,
    /// The write that it misses had finished this long before the read began.
    Wrong(Duration),
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Outcomes {
    pub sent: u64,
    pub succeeded: u64,
    pub wrong: u64,
    pub refused: u64,
    pub timed_out: u64,
    pub failed: u64,
}

#[derive(Clone, Default, Serialize)]
pub struct Counts {
    /// Reads that got a connection.
    pub queries: u64,
    /// Those of them that asked for an id that only the attack reads.
    pub attack_queries: u64,
    pub ids_queried: u64,
    pub most_waiting: u64,
    pub ordinary: Outcomes,
    /// The part of `ordinary` that is for rare rows.
    pub rare: Outcomes,
    pub attack: Outcomes,
    pub writes: Outcomes,
    pub longest_wrong_ms: f64,
    pub warm_ms: Option<f64>,
    pub first_failure: Option<String>,
}

#[derive(Serialize)]
pub struct Column {
    pub defence: Defence,
    #[serde(flatten)]
    pub counts: Counts,
    /// Of ordinary requests, from when each was due until its answer or error.
    pub latency_us: Option<Percentiles>,
    /// How long after they were due the harness began the requests.
    pub lateness_us: Option<Percentiles>,
    pub timeline: Vec<Point>,
}

pub struct Tally {
    duration: Duration,
    /// Unset while the caches are filled, which is not measured.
    state: OnceLock<Mutex<State>>,
    first_due: OnceLock<Instant>,
}

#[derive(Default)]
struct State {
    counts: Counts,
    latencies: Latencies,
    lateness: Latencies,
    timeline: Timeline,
}

impl Tally {
    pub fn new(duration: Duration) -> Self {
        Self {
            duration,
            state: OnceLock::new(),
            first_due: OnceLock::new(),
        }
    }

    pub fn begin(&self) {
        let timeline = Timeline::new(self.duration.div_f64(STEPS.into()));
        self.state.get_or_init(|| {
            Mutex::new(State {
                timeline,
                ..State::default()
            })
        });
    }

    pub fn is_under_way(&self) -> bool {
        self.state.get().is_some()
    }

    /// The first call starts the clock of the traffic.
    pub fn start(&self) -> Instant {
        *self.first_due.get_or_init(Instant::now)
    }

    pub fn warmed(&self, took: Duration) {
        self.update(|state| state.counts.warm_ms = Some(took.as_secs_f64() * 1e3));
    }

    pub fn waiting(&self, queries: u64) {
        self.update(|state| state.counts.most_waiting = state.counts.most_waiting.max(queries));
    }

    pub fn query(&self, ids: usize, is_attack: bool) {
        let at = self
            .first_due
            .get()
            .map(Instant::elapsed)
            .filter(|at| *at < self.duration);
        self.update(|State { counts, timeline, .. }| {
            counts.queries += 1;
            counts.attack_queries += u64::from(is_attack);
            counts.ids_queried += ids as u64;
            at.into_iter().for_each(|at| timeline.query(at));
        });
    }

    pub fn request(&self, request: Request, late: Duration, took: Duration, answer: Result<Answer, Error>) {
        self.update(
            |State {
                 counts,
                 latencies,
                 lateness,
                 timeline,
             }| {
                lateness.record(late);
                match request.kind {
                    Kind::Attack => counts.attack.add(&answer),
                    Kind::Write => counts.writes.add(&answer),
                    Kind::Popular | Kind::Rare => {
                        counts.ordinary.add(&answer);
                        latencies.record(took);
                        timeline.request(request.due, took);
                    }
                }
                if request.kind == Kind::Rare {
                    counts.rare.add(&answer);
                }
                match answer {
                    Ok(Answer::Wrong(since)) => {
                        counts.longest_wrong_ms = counts.longest_wrong_ms.max(since.as_secs_f64() * 1e3);
                    }
                    Ok(Answer::Right) | Err(Error::Overloaded { .. } | Error::Timeout) => {}
                    Err(error) => _ = counts.first_failure.get_or_insert_with(|| format!("{error:#}")),
                }
            },
        );
    }

    pub fn column(&self, defence: Defence) -> Column {
        let state = self.state.get_or_init(Mutex::default).lock();
        Column {
            defence,
            counts: state.counts.clone(),
            latency_us: state.latencies.percentiles(),
            lateness_us: state.lateness.percentiles(),
            timeline: state.timeline.points(self.duration),
        }
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        if let Some(state) = self.state.get() {
            change(&mut state.lock());
        }
    }
}

impl Outcomes {
    fn add(&mut self, answer: &Result<Answer, Error>) {
        self.sent += 1;
        *match answer {
            Ok(Answer::Right) => &mut self.succeeded,
            Ok(Answer::Wrong(_)) => &mut self.wrong,
            Err(Error::Overloaded { .. }) => &mut self.refused,
            Err(Error::Timeout) => &mut self.timed_out,
            Err(_) => &mut self.failed,
        } += 1;
    }
}
