//! How long to pause before trying again.

use std::time::Duration;

/// Pauses that grow with the time that has been waited so far. So the delay that they add is a fixed
/// share of the wait, and the number of tries grows only with its logarithm, until the longest pause.
#[derive(Clone, Copy)]
pub(crate) struct Backoff {
    pub first: Duration,
    /// The share of the time waited that each pause adds to the first. With 1, the pauses double.
    pub growth: f64,
    pub longest: Duration,
}

impl Backoff {
    pub fn after(self, waited: Duration) -> Duration {
        self.longest.min(self.first + waited.mul_f64(self.growth))
    }

    /// As `after`, shortened by a random share up to `jitter`, so that rivals do not try in step.
    pub fn jittered(self, waited: Duration, jitter: f64) -> Duration {
        self.after(waited).mul_f64(1.0 - jitter * fastrand::f64())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn with_a_growth_of_one_the_pauses_double_up_to_the_longest() {
        let backoff = Backoff {
            first: Duration::from_secs(1),
            growth: 1.0,
            longest: Duration::from_secs(10),
        };
        let mut waited = Duration::ZERO;
        let pauses = [(); 6].map(|()| {
            let pause = backoff.after(waited);
            waited += pause;
            pause.as_secs()
        });
        assert_eq!(pauses, [1, 2, 4, 8, 10, 10]);
    }
}
