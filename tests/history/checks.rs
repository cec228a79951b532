//! Guarantees 2 to 6, as statements about a history.

use std::time::Duration;

use cofferdam::Source;

use support::SECOND;

use crate::{
    record::{Event, Read, Row, What},
    setup::Setup,
    table::KEYS,
};

/// How long other processes have to apply an invalidation, or to make room in the budget.
pub const DELAY: Duration = SECOND;
/// A lifetime starts just after the query's recorded end, and the thread can be put aside in between.
const CLOCK_SLACK: Duration = Duration::from_millis(100);

pub fn check(setup: &Setup, events: &[Event]) -> Result<(), String> {
    for key in 0..KEYS {
        let events: Vec<_> = events.iter().filter(|event| event.concerns(key)).collect();
        for event in &events {
            let What::Read(read) = &event.what else { continue };
            Case {
                setup,
                events: &events,
                event,
                read,
            }
            .check()
            .map_err(|problem| {
                let before = events.iter().filter(|other| other.start <= event.end);
                format!(
                    "{problem}\n> {event}\nThe operations on key {key}:\n{}",
                    list(before.copied())
                )
            })?;
        }
    }
    check_budget(setup, events)
}

/// One read, among the events that concern its key.
struct Case<'a> {
    setup: &'a Setup,
    events: &'a [&'a Event],
    event: &'a Event,
    read: &'a Read,
}

impl Case<'_> {
    fn check(&self) -> Result<(), String> {
        let binding = self.events.iter().rfind(|event| self.is_bound_by(event));
        let written = |by: Duration| {
            self.events
                .iter()
                .filter(move |event| event.start <= by)
                .filter_map(|event| match event.what {
                    What::Write { row, .. } => Some(row),
                    _ => None,
                })
        };
        let oldest = binding
            .and_then(|event| written(event.start).next_back())
            .map_or(0, |row| row.version);
        let since = binding.map_or("the start".into(), |event| event.to_string());

        // `get_many` does not say whether an absence is the gate's word.
        let source = self.read.marks.map(|(source, _)| source);
        if self.read.value.is_none() && source.is_none_or(|source| source == Source::Gate) {
            let was_absent = written(self.event.end).any(|row| row.version >= oldest && !row.exists);
            return require(was_absent, || {
                format!("guarantee 4: hid a row that has existed since {since}")
            });
        }

        let mut loads: Vec<_> = self
            .events
            .iter()
            .filter_map(|event| self.load_behind(event))
            .collect();
        require(!loads.is_empty(), || {
            "guarantee 4: no loader gave this answer".into()
        })?;
        loads.retain(|(_, row)| row.version >= oldest);
        require(!loads.is_empty(), || {
            format!("guarantees 2 and 3: the answer is older than {since}")
        })?;
        let lifetime = self.lifetime() + CLOCK_SLACK;
        let is_alive = loads
            .iter()
            .any(|(loaded, _)| self.event.start <= *loaded + lifetime);
        require(is_alive, || "guarantee 5: the answer has outlived its ttl".into())
    }

    /// Whether `event` is an invalidation that this read must reflect.
    fn is_bound_by(&self, event: &Event) -> bool {
        let What::Invalidate {
            instance: writer,
            delivered,
            ..
        } = event.what
        else {
            return false;
        };
        if writer == self.read.instance {
            return event.end <= self.event.start;
        }
        let is_past_delay = |since: &Event| since.end + DELAY <= self.event.start;
        let confirms = |later: &&Event| match later.what {
            _ if later.start < event.start => false,
            What::Sync { instance } => instance == writer && later.end <= self.event.start,
            What::Drained { instance } => instance == writer && is_past_delay(later),
            _ => false,
        };
        !self.may_be_behind() && ((delivered && is_past_delay(event)) || self.events.iter().any(confirms))
    }

    /// Only a process that is cut off may be, and it must mark its hits. A stale mark excuses no
    /// other: what it knows to be invalidated must not stand in.
    fn may_be_behind(&self) -> bool {
        self.read.cut_off
            && self
                .read
                .marks
                .is_none_or(|(source, stale)| stale || source == Source::Loader)
    }

    /// If `event` is a query that could have given this answer: when it ended, and what it read.
    fn load_behind(&self, event: &Event) -> Option<(Duration, Row)> {
        let What::Query { number, rows } = &event.what else {
            return None;
        };
        let (_, row) = rows.iter().find(|(key, _)| *key == self.read.key)?;
        let matches = row.exists.then_some(*number) == self.read.value && event.end <= self.event.end;
        matches.then_some((event.end, *row))
    }

    fn lifetime(&self) -> Duration {
        let may_stand_in = self.read.value.is_some() && self.read.marks.is_none_or(|(_, stale)| stale);
        let stale_for = self.setup.members[self.read.instance].stale_for;
        self.setup.ttl + if may_stand_in { stale_for } else { Duration::ZERO }
    }
}

/// Counts from the start of the history: a busy machine can bunch queries up, but never make one early.
fn check_budget(setup: &Setup, events: &[Event]) -> Result<(), String> {
    let rate = f64::from(setup.rate);
    let share = rate / setup.members.len() as f64;
    let (mut queries, mut time_to_make_room) = (0, Duration::ZERO);
    for event in events {
        match event.what {
            What::Network { .. } => time_to_make_room += DELAY.min(event.end - event.start),
            What::Query { .. } => queries += 1,
            _ => continue,
        }
        let allowed =
            rate * event.start.as_secs_f64() + rate / 10.0 + share * time_to_make_room.as_secs_f64();
        require(f64::from(queries) <= allowed, || {
            let spending = events.iter().filter(|event| {
                matches!(
                    event.what,
                    What::Query { .. } | What::Network { .. } | What::Server(_)
                )
            });
            format!(
                "guarantee 6: {queries} queries, of {allowed:.1} allowed\n> {event}\n{}",
                list(spending)
            )
        })?;
    }
    Ok(())
}

fn require(holds: bool, problem: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(problem()) }
}

fn list<'a>(events: impl Iterator<Item = &'a Event>) -> String {
    events
        .map(|event| format!("  {event}"))
        .collect::<Vec<_>>()
        .join("\n")
}
