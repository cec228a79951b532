use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Budget, Inner, admission::State, rate::Rate};
use crate::{
    alarm::Alarm,
    error::{Result, require},
    key::Namespace,
};

/// The settings of a [`Budget`].
#[derive(Clone, Debug)]
#[must_use]
pub struct BudgetBuilder {
    name: String,
    /// Keeps a cache's own budget apart from a shared one of the same name.
    kind: &'static str,
    rate_limit: Option<u32>,
    max_concurrent_loads: Option<usize>,
    fleet_size: Option<u32>,
}

impl BudgetBuilder {
    pub(crate) fn new(name: String, kind: &'static str) -> Self {
        Self {
            name,
            kind,
            rate_limit: None,
            max_concurrent_loads: None,
            fleet_size: None,
        }
    }

    /// Loader calls a second for the whole fleet, with a burst of a tenth of that. Default: no limit.
    pub fn rate_limit(mut self, per_second: u32) -> Self {
        self.rate_limit = Some(per_second);
        self
    }

    /// Loader calls at a time in each process. Default: 64.
    pub fn max_concurrent_loads(mut self, loads: usize) -> Self {
        self.max_concurrent_loads = Some(loads);
        self
    }

    /// How many processes to divide the rate among until Redis has been reached, which then counts
    /// them. Default: 1.
    pub fn fleet_size(mut self, processes: u32) -> Self {
        self.fleet_size = Some(processes);
        self
    }

    pub(crate) fn is_default(&self) -> bool {
        self.rate_limit.is_none() && self.max_concurrent_loads.is_none()
    }

    /// Fails with the name of a setting that can't work.
    pub fn build(self) -> Result<Budget> {
        let (capacity, fleet_size) = (
            self.max_concurrent_loads.unwrap_or(64),
            self.fleet_size.unwrap_or(1),
        );
        require(
            self.rate_limit != Some(0),
            "rate_limit",
            "it must be at least 1; leave it out for no limit",
        )?;
        require(capacity > 0, "max_concurrent_loads", "it must be at least 1")?;
        require(fleet_size > 0, "fleet_size", "it must be at least 1")?;
        let key = Namespace::new(&self.name)?.control(self.kind);
        let rate = self
            .rate_limit
            .map(|per_second| Rate::new(per_second, key, fleet_size));
        let (state, caller_arrived) = (Mutex::new(State::new(capacity)), Notify::new());
        Ok(Budget(Arc::new(Inner {
            name: self.name,
            state,
            rate,
            caller_arrived,
            refusing: Alarm::default(),
        })))
    }
}
