//! Who waits for the budget, and who goes next.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use tokio::{sync::oneshot, time::Instant};

use super::{Priority, Shared, overload::Overload};

/// Loader calls that may wait in one process.
const MAX_WAITING: usize = 100_000;

/// A waiter is refused by dropping its sender.
type Waiter = oneshot::Sender<Slot>;

pub(super) struct Queue {
    capacity: usize,
    pub running: usize,
    /// By priority, then by arrival.
    waiting: [BTreeMap<u64, Waiter>; Priority::COUNT],
    arrivals: u64,
    pub overload: Overload,
    /// A task is fetching tokens for the waiters.
    pub dispatching: bool,
}

/// A place among the concurrent loads, or the use of a lender's.
pub(super) struct Slot {
    pub budget: Arc<Shared>,
    owned: AtomicBool,
}

const LENT: usize = Priority::Lent as usize;
const ORDINARY: usize = Priority::Ordinary as usize;
const SPARE: usize = Priority::Spare as usize;

impl Queue {
    pub fn new(capacity: usize) -> Self {
        let overload = Overload::new(Instant::now());
        Self { capacity, running: 0, waiting: Default::default(), arrivals: 0, overload, dispatching: false }
    }

    /// Waiters at `priority` or above.
    pub fn count_from(&self, priority: Priority) -> usize {
        self.waiting[priority as usize..].iter().map(BTreeMap::len).sum()
    }

    /// Returns the waiter's number. In overload, the least pressing make room or are turned away.
    pub fn enter(&mut self, priority: Priority, waiter: Waiter) -> u64 {
        let now = Instant::now();
        let limit = match self.overload.arrive(now, self.count_from(Priority::Spare)) {
            // When it is slow loads that hold things up, one more round of them is a short wait.
            Some(limit) if self.running >= self.capacity => limit.max(self.capacity),
            Some(limit) => limit,
            None => MAX_WAITING,
        };
        self.arrivals += 1;
        self.waiting[priority as usize].insert(self.arrivals, waiter);
        // Hot refreshes and nested loads are few, and refusing them would only add to the load.
        let refusable = &mut self.waiting[SPARE..=Priority::Crowded as usize];
        for _ in limit..refusable.iter().map(BTreeMap::len).sum() {
            refusable.iter_mut().find_map(BTreeMap::pop_last);
            self.overload.note_refused(now);
        }
        self.arrivals
    }

    /// A place at once, if there is room and nobody is waiting.
    pub fn walk_in(&mut self, priority: Priority, budget: &Arc<Shared>) -> Option<Slot> {
        let class = priority as usize;
        (class != LENT && self.room(class) > 0 && self.count_from(Priority::Patient) == 0).then(|| {
            self.overload.arrive(Instant::now(), 0);
            self.seat(budget, true)
        })
    }

    pub fn leave(&mut self, priority: Priority, number: u64) {
        self.waiting[priority as usize].remove(&number);
    }

    /// How many could start now, given tokens, and whether only spare ones may pay for them.
    pub fn ready(&self) -> (usize, bool) {
        let lent = self.waiting[LENT].len();
        let pressing = self.count_from(Priority::Ordinary) - lent;
        match lent + pressing.min(self.room(ORDINARY)) {
            0 => (self.count_from(Priority::Patient).min(self.room(SPARE)), true),
            count => (count, false),
        }
    }

    /// Takes the next waiter that can start. It must be sent its slot once the lock is released.
    pub fn next(&mut self, budget: &Arc<Shared>) -> Option<(Waiter, Slot)> {
        let class = (0..Priority::COUNT).rfind(|class| !self.waiting[*class].is_empty())?;
        let owned = class != LENT;
        if owned && self.room(class) == 0 {
            return None;
        }
        let (_, waiter) = self.waiting[class].pop_first()?;
        Some((waiter, self.seat(budget, owned)))
    }

    fn seat(&mut self, budget: &Arc<Shared>, owned: bool) -> Slot {
        self.running += usize::from(owned);
        self.overload.note_served();
        Slot { budget: budget.clone(), owned: owned.into() }
    }

    /// Spare work leaves half the places free for callers.
    fn room(&self, class: usize) -> usize {
        let capacity = if class >= ORDINARY { self.capacity } else { self.capacity.div_ceil(2) };
        capacity.saturating_sub(self.running)
    }
}

impl Slot {
    pub fn vacate(&self) {
        if self.owned.swap(false, Relaxed) {
            let mut queue = self.budget.queue.lock();
            queue.running -= 1;
            self.budget.dispatch(queue);
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.vacate();
    }
}
