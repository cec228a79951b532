//! Who waits for the budget, and who goes next. It does no I/O, and is handed the time.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::{Priority, overload::Overload};

/// Loader calls that may wait in one process.
const MAX_WAITING: usize = 100_000;

/// The loads that are running, and the waiters `W`. A waiter is refused by being dropped.
pub(super) struct Queue<W> {
    capacity: usize,
    running: usize,
    /// The waiters of each priority, by their order of arrival.
    waiting: [BTreeMap<u64, W>; Priority::ALL.len()],
    arrivals: u64,
    overload: Overload,
}

/// A waiter's place in the queue.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    priority: Priority,
    arrival: u64,
}

/// The waiters that could start now, if each had a token.
#[derive(Clone, Copy)]
pub(super) struct Ready {
    pub count: usize,
    /// None of them has an ordinary priority or a higher one.
    pub is_low: bool,
}

impl<W> Queue<W> {
    pub fn new(capacity: usize, now: Instant) -> Self {
        Self {
            capacity,
            running: 0,
            waiting: Default::default(),
            arrivals: 0,
            overload: Overload::new(now),
        }
    }

    /// The loads that hold a slot. A nested load runs in its parent's, and is not among them.
    pub fn running(&self) -> usize {
        self.running
    }

    /// The waiters at `priority` or above.
    pub fn count_from(&self, priority: Priority) -> usize {
        self.waiting[priority as usize..].iter().map(BTreeMap::len).sum()
    }

    pub fn is_overloaded(&self, now: Instant) -> bool {
        self.overload.is_on(now)
    }

    /// Takes a slot without waiting, if one is free and nobody is waiting.
    pub fn try_start(&mut self, priority: Priority, now: Instant) -> bool {
        let can_start =
            priority.takes_slot() && self.room(priority) > 0 && self.count_from(Priority::Background) == 0;
        if can_start {
            self.overload.arrive(now, 0);
            self.start(priority);
        }
        can_start
    }

    /// Adds a waiter. In overload, the newest waiters of the lowest priority are refused, which may be this one.
    pub fn enter(&mut self, priority: Priority, waiter: W, now: Instant) -> Ticket {
        let limit = match self.overload.arrive(now, self.count_from(Priority::Low)) {
            // When it is slow loads that hold things up, one more round of them is a short wait.
            Some(limit) if self.running >= self.capacity => limit.max(self.capacity),
            Some(limit) => limit,
            None => MAX_WAITING,
        };
        self.arrivals += 1;
        self.waiting[priority as usize].insert(self.arrivals, waiter);
        // Hot refreshes and nested loads are few, and refusing them would only add to the load.
        let refusable = &mut self.waiting[Priority::Low as usize..=Priority::Shared as usize];
        for _ in limit..refusable.iter().map(BTreeMap::len).sum() {
            refusable.iter_mut().find_map(BTreeMap::pop_last);
            self.overload.note_refused(now);
        }
        Ticket {
            priority,
            arrival: self.arrivals,
        }
    }

    /// Takes the waiter out, unless it has started or been refused.
    pub fn leave(&mut self, ticket: Ticket) {
        self.waiting[ticket.priority as usize].remove(&ticket.arrival);
    }

    pub fn ready(&self) -> Ready {
        let nested = self.count_from(Priority::Nested);
        let ordinary = self.count_from(Priority::Ordinary) - nested;
        match nested + ordinary.min(self.room(Priority::Ordinary)) {
            0 => Ready {
                count: self
                    .count_from(Priority::Background)
                    .min(self.room(Priority::Low)),
                is_low: true,
            },
            count => Ready { count, is_low: false },
        }
    }

    /// Starts the oldest waiter of the highest priority, if there is room for it.
    pub fn start_next(&mut self) -> Option<(W, Priority)> {
        let priority = Priority::ALL
            .into_iter()
            .rfind(|priority| !self.waiting[*priority as usize].is_empty())?;
        if priority.takes_slot() && self.room(priority) == 0 {
            return None;
        }
        let (_, waiter) = self.waiting[priority as usize].pop_first()?;
        self.start(priority);
        Some((waiter, priority))
    }

    /// Frees the slot of a load that had taken one.
    pub fn finish(&mut self) {
        self.running -= 1;
    }

    fn start(&mut self, priority: Priority) {
        self.running += usize::from(priority.takes_slot());
        self.overload.note_served();
    }

    /// The free slots that this priority may take. Work of a low one leaves half of all slots to callers.
    fn room(&self, priority: Priority) -> usize {
        let capacity = if priority >= Priority::Ordinary {
            self.capacity
        } else {
            self.capacity.div_ceil(2)
        };
        capacity.saturating_sub(self.running)
    }
}

#[cfg(test)]
mod tests;
