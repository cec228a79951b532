//! How a cache is doing right now.

use std::time::Duration;

use tokio::time::Instant;

use crate::{Error, Key, RedisError, Value, path::Core};

/// A snapshot of a cache's state in this process. See [`Cache::health`](crate::Cache::health).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Health {
    /// Whether this process is in touch with the others.
    pub redis: RedisState,
    /// Why it is cut off.
    pub redis_error: Option<RedisError>,
    /// The Redis masters that it has no connection to. In a Cluster, each costs only its own keys.
    pub masters_away: usize,
    /// The time since it last saw the end of the change log. Under half a second when all is well.
    pub log_lag: Duration,
    /// Times that part of the change log was lost, so that L1 was dropped.
    pub log_gaps: u64,
    /// Times that a background task panicked, and was started again.
    pub task_restarts: u64,
    /// Invalidations made here that Redis has yet to acknowledge.
    pub pending_invalidations: usize,
    /// Whether the gate is stopping absent ids.
    pub gate: GateState,
    /// Why the last scan of `known_keys` failed, until one succeeds.
    pub gate_error: Option<Error>,
    /// The gate's keys as a share of those that it was sized for. Past 1.1, it is rebuilt larger.
    pub gate_fill: f64,
    /// The share of absent ids that the gate can be expected to let through, at that fill.
    pub gate_false_positive_rate: f64,
    /// The gate's size.
    pub gate_bytes: u64,
    /// Why the last load failed, until one succeeds. Print it with `{:#}`. Its text may quote a key.
    pub load_error: Option<Error>,
    /// Misses have been outrunning the budget, and the excess is refused at once.
    pub overloaded: bool,
    /// Loader calls under way on this cache's budget.
    pub running_loads: usize,
    /// Loader calls waiting for it.
    pub waiting_loads: usize,
    /// The processes that share its rate limit, if it has one.
    pub fleet_size: Option<u32>,
    /// Entries in L1.
    pub local_entries: u64,
}

/// Whether a process is in touch with the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RedisState {
    /// The cache was built without Redis.
    Unused,
    /// It has followed the change log to within the last second.
    Connected,
    /// It has not. Reads go on, and their hits are marked stale.
    CutOff,
}

/// Whether the gate is stopping absent ids. In any state but `Trusted`, it lets every key through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GateState {
    /// The cache was built without `known_keys`.
    Unused,
    /// The first scan has not finished.
    Building,
    /// It knows every row.
    Trusted,
    /// Rows may have arrived unseen.
    InDoubt,
}

impl Health {
    /// Whether every defence that was set up is at work, the last load succeeded, and nobody is
    /// being refused.
    pub fn is_healthy(&self) -> bool {
        self.redis != RedisState::CutOff
            && matches!(self.gate, GateState::Unused | GateState::Trusted)
            && self.masters_away == 0
            && self.load_error.is_none()
            && !self.overloaded
    }

    pub(crate) fn of<K: Key, V: Value>(core: &Core<K, V>) -> Self {
        let (is_current, usage) = (core.is_current(Instant::now()), core.budget.usage());
        let stats = core.counters.snapshot();
        let progress = core.fleet.as_ref().map(|fleet| fleet.log.progress());
        let built = core.gate.as_ref().and_then(|(gate, _)| gate.built());
        let filter = built.as_ref().map(|built| &built.filter);
        Self {
            redis: match core.fleet {
                None => RedisState::Unused,
                Some(_) if is_current => RedisState::Connected,
                Some(_) => RedisState::CutOff,
            },
            log_lag: progress
                .as_ref()
                .map_or(Duration::ZERO, |progress| progress.caught_up.elapsed()),
            redis_error: progress.and_then(|progress| progress.trouble),
            masters_away: core.fleet.as_ref().map_or(0, |fleet| fleet.redis.masters_away()),
            log_gaps: stats.log_gaps,
            task_restarts: stats.task_restarts,
            pending_invalidations: core.fleet.as_ref().map_or(0, |fleet| fleet.outbox.len()),
            gate: match (&core.gate, &built) {
                (None, _) => GateState::Unused,
                (_, None) => GateState::Building,
                (Some((gate, _)), Some(built)) if is_current && gate.trusts(built) => GateState::Trusted,
                _ => GateState::InDoubt,
            },
            gate_error: core
                .gate
                .as_ref()
                .and_then(|(_, keeper)| keeper.failure.lock().clone()),
            gate_fill: built.as_ref().map_or(0.0, |built| built.fill()),
            gate_false_positive_rate: filter
                .map_or(1.0, |filter| filter.shape.false_positive_rate(filter.keys())),
            gate_bytes: filter.map_or(0, |filter| filter.shape.bytes()),
            load_error: core.failures.latest(),
            overloaded: usage.overloaded,
            running_loads: usage.running,
            waiting_loads: usage.waiting,
            fleet_size: usage.fleet_size,
            local_entries: core.l1.len(),
        }
    }
}
