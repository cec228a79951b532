//! Telling lasting overload from a burst.
//!
//! A burst makes a long queue that then shrinks, and a fixed number of callers make one that stands.
//! Both should wait their turn. Only a queue that keeps growing will never be served.

use std::time::Duration;

use tokio::time::Instant;

const WINDOW: Duration = Duration::from_millis(200);
const GROWING_WINDOWS: u32 = 4;
/// A backlog shorter than this is no overload, however it grows.
const BEARABLE: Duration = Duration::from_secs(1);
/// In overload, the queue holds this much work.
const TARGET: Duration = Duration::from_millis(100);
/// Overload ends after this long with nobody refused.
const CALM: Duration = Duration::from_secs(1);

pub(super) struct Overload {
    window: Window,
    /// The longest that the queue was in each of the two windows before.
    peaks: [usize; 2],
    growing: u32,
    served_per_second: f64,
    /// While overloaded, when someone was last refused.
    refused: Option<Instant>,
}

struct Window {
    began: Instant,
    shortest: usize,
    longest: usize,
    served: u32,
}

impl Window {
    fn new(began: Instant, length: usize) -> Self {
        Self {
            began,
            shortest: length,
            longest: length,
            served: 0,
        }
    }
}

impl Overload {
    pub fn new(now: Instant) -> Self {
        Self {
            window: Window::new(now, 0),
            peaks: [0; 2],
            growing: 0,
            served_per_second: 0.0,
            refused: None,
        }
    }

    /// Notes an arrival at a queue of `length`. In overload, gives the length to keep to.
    pub fn arrive(&mut self, now: Instant, length: usize) -> Option<usize> {
        let window = &mut self.window;
        (window.shortest, window.longest) = (window.shortest.min(length), window.longest.max(length));
        if now - window.began >= WINDOW {
            self.served_per_second = f64::from(window.served) / (now - window.began).as_secs_f64();
            self.growing = if window.shortest > self.peaks[0] {
                self.growing + 1
            } else {
                0
            };
            self.peaks = [self.peaks[1], window.longest];
            self.window = Window::new(now, length);
            self.judge(now, length);
        }
        self.refused.map(|_| self.work_in(TARGET).max(1))
    }

    fn judge(&mut self, now: Instant, length: usize) {
        if self.refused.is_none() && self.growing >= GROWING_WINDOWS && length > self.work_in(BEARABLE) {
            self.refused = Some(now);
        } else if self.refused.is_some() && !self.is_on(now) {
            self.refused = None;
        }
    }

    pub fn note_served(&mut self) {
        self.window.served = self.window.served.saturating_add(1);
    }

    pub fn note_refused(&mut self, now: Instant) {
        self.refused = self.refused.and(Some(now));
    }

    pub fn is_on(&self, now: Instant) -> bool {
        self.refused.is_some_and(|refused| now - refused < CALM)
    }

    fn work_in(&self, time: Duration) -> usize {
        (self.served_per_second * time.as_secs_f64()) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether it ever refuses, given the queue's length at each millisecond, with 100 served a second.
    fn refuses(length: impl Fn(usize) -> usize) -> bool {
        let start = Instant::now();
        let mut overload = Overload::new(start);
        (0..5000).any(|ms| {
            if ms % 10 == 0 {
                overload.note_served();
            }
            overload
                .arrive(start + Duration::from_millis(ms as u64), length(ms))
                .is_some()
        })
    }

    #[test]
    fn only_a_queue_that_keeps_growing_is_overload() {
        assert!(refuses(|ms| ms));
        assert!(refuses(|ms| ms / 20));
        assert!(!refuses(|ms| (ms * 10).min(900 - ms / 10)));
        assert!(!refuses(|ms| 400 + ms * 7 % 50));
    }
}
