//! Decides when trouble is worth an event, so that a state that flaps can't cause a flood of them.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// How often to look at a state that tells nobody when it changes.
pub(crate) const CHECK_EVERY: Duration = Duration::from_millis(250);
/// Trouble is over once it has been gone for this long.
const CALM: Duration = Duration::from_secs(1);
/// Trouble that comes back within this time must then stay away for as long.
const PROBATION: Duration = Duration::from_secs(60);

#[derive(Debug, PartialEq)]
pub(crate) enum Transition {
    Began,
    Ended,
}

#[derive(Default)]
pub(crate) struct Alarm(Mutex<State>);

#[derive(Default)]
enum State {
    #[default]
    Unused,
    On {
        seen: Instant,
        calm: Duration,
    },
    Off {
        since: Instant,
    },
}

impl Alarm {
    /// Notes whether there is trouble now. Its end is found only by a later call.
    pub fn note(&self, is_wrong: bool) -> Option<Transition> {
        let (mut state, now) = (self.0.lock(), Instant::now());
        let (next, news) = match (&*state, is_wrong) {
            (&State::On { calm, .. }, true) => (State::On { seen: now, calm }, None),
            (&State::On { seen, calm }, false) if now - seen >= calm => {
                (State::Off { since: now }, Some(Transition::Ended))
            }
            (_, false) => return None,
            (&State::Off { since }, true) if now - since < PROBATION => (
                State::On {
                    seen: now,
                    calm: PROBATION,
                },
                Some(Transition::Began),
            ),
            (_, true) => (
                State::On {
                    seen: now,
                    calm: CALM,
                },
                Some(Transition::Began),
            ),
        };
        *state = next;
        news
    }
}

/// For trouble that is an event rather than a state. It is reported once a minute at most.
#[derive(Default)]
pub(crate) struct Throttle(Mutex<Option<Instant>>);

impl Throttle {
    /// Whether to report this occurrence.
    pub fn allows(&self) -> bool {
        let mut last = self.0.lock();
        let is_due = last.is_none_or(|last| last.elapsed() >= PROBATION);
        if is_due {
            *last = Some(Instant::now());
        }
        is_due
    }
}
