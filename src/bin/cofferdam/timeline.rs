//! Queries and latency over time, in constant memory.

use std::time::Duration;

use serde::Serialize;

use crate::latency::Latencies;

/// When a run outgrows these, neighbours are merged.
const MAX_STEPS: usize = 128;

pub struct Timeline {
    step: Duration,
    steps: Vec<Step>,
}

struct Step {
    queries: u64,
    latencies: Latencies,
}

#[derive(Serialize)]
pub struct Point {
    /// The middle of the step.
    pub seconds: f64,
    pub queries_per_second: f64,
    pub p99_ms: Option<f64>,
}

impl Default for Timeline {
    fn default() -> Self {
        Self::new(Duration::from_micros(100))
    }
}

impl Timeline {
    pub fn new(step: Duration) -> Self {
        Self {
            step,
            steps: Vec::new(),
        }
    }

    pub fn query(&mut self, at: Duration) {
        self.step_at(at).queries += 1;
    }

    pub fn request(&mut self, at: Duration, latency: Duration) {
        self.step_at(at).latencies.record(latency);
    }

    /// One for each step that begins before `end`.
    pub fn points(&self, end: Duration) -> Vec<Point> {
        let points = self.steps.iter().zip(0..).map_while(|(step, index)| {
            let start = self.step * index;
            let length = end.saturating_sub(start).min(self.step);
            (!length.is_zero()).then(|| Point {
                seconds: (start + length / 2).as_secs_f64(),
                queries_per_second: step.queries as f64 / length.as_secs_f64(),
                p99_ms: step.latencies.percentiles().map(|latency| latency.p99 / 1e3),
            })
        });
        points.collect()
    }

    fn step_at(&mut self, at: Duration) -> &mut Step {
        while at >= self.step * MAX_STEPS as u32 {
            self.steps = self.steps.chunks(2).map(Step::merged).collect();
            self.step *= 2;
        }
        let index = (at.as_nanos() / self.step.as_nanos()) as usize;
        self.steps
            .resize_with(self.steps.len().max(index + 1), Step::default);
        &mut self.steps[index]
    }
}

impl Default for Step {
    fn default() -> Self {
        // With more digits, a merge takes long enough to show in the plot.
        Self {
            queries: 0,
            latencies: Latencies::with_digits(2),
        }
    }
}

impl Step {
    fn merged(steps: &[Self]) -> Self {
        let mut sum = Self::default();
        for step in steps {
            sum.queries += step.queries;
            sum.latencies.add(&step.latencies);
        }
        sum
    }
}
