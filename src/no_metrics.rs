//! Stands in for `metrics.rs` when that feature is off.

use std::time::Duration;

use crate::{Health, Stats};

pub(crate) fn record_load(_cache: &str, _took: Duration) {}

pub(crate) struct Publisher;

impl Publisher {
    pub fn new(_cache: &str, _look: impl Fn() -> (Stats, Health)) -> Self {
        Self
    }

    pub async fn during(self, work: impl Future<Output = ()>) {
        work.await;
    }
}
