//! The queue under random arrivals, departures and pauses, beside a plain list of who should be in it.

use std::{
    cmp::Reverse,
    rc::{Rc, Weak},
    time::Duration,
};

use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};

use super::*;

#[derive(Clone, Debug)]
enum Step {
    /// This many arrive together, and start at once if they can.
    Arrive(Priority, usize),
    Leave(Index),
    /// The waiters are given this many tokens.
    Grant(usize),
    Finish(usize),
    Pause(Duration),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        4 => (select(&Priority::ALL), 1..12_usize).prop_map(|(priority, count)| Step::Arrive(priority, count)),
        1 => any::<Index>().prop_map(Step::Leave),
        2 => (1..8_usize).prop_map(Step::Grant),
        2 => (1..8_usize).prop_map(Step::Finish),
        2 => (0..300_u64).prop_map(|ms| Step::Pause(Duration::from_millis(ms))),
    ]
}

struct Model {
    queue: Queue<Rc<()>>,
    now: Instant,
    /// Those who are waiting, in the order in which they are to start.
    waiters: Vec<(Ticket, Weak<()>)>,
    running: usize,
    refusals: usize,
}

impl Model {
    fn new(capacity: usize) -> Self {
        let now = Instant::now();
        Self {
            queue: Queue::new(capacity, now),
            now,
            waiters: Vec::new(),
            running: 0,
            refusals: 0,
        }
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Arrive(priority, count) => (0..count).for_each(|_| self.arrive(priority)),
            Step::Leave(_) if self.waiters.is_empty() => {}
            Step::Leave(index) => self
                .queue
                .leave(self.waiters.remove(index.index(self.waiters.len())).0),
            Step::Grant(tokens) => (0..tokens).for_each(|_| self.grant()),
            Step::Finish(count) => {
                let count = count.min(self.running);
                (0..count).for_each(|_| self.queue.finish());
                self.running -= count;
            }
            Step::Pause(time) => self.now += time,
        }
        assert_eq!(self.queue.running(), self.running);
        assert_eq!(self.queue.count_from(Priority::Background), self.waiters.len());
    }

    fn arrive(&mut self, priority: Priority) {
        if self.queue.try_start(priority, self.now) {
            assert!(self.waiters.is_empty(), "it overtook a waiter");
            return self.note_start(priority);
        }
        let waiter = Rc::new(());
        let watched = Rc::downgrade(&waiter);
        let ticket = self.queue.enter(priority, waiter, self.now);
        self.waiters.insert(
            self.waiters
                .partition_point(|(other, _)| other.priority >= priority),
            (ticket, watched),
        );

        let order = |ticket: &Ticket| (Reverse(ticket.priority), ticket.arrival);
        let may_be_refused = |ticket: &Ticket| (Priority::Low..=Priority::Shared).contains(&ticket.priority);
        let refused: Vec<_> = self
            .waiters
            .extract_if(.., |(_, waiter)| waiter.strong_count() == 0)
            .collect();
        let last_kept = self
            .waiters
            .iter()
            .map(|(ticket, _)| *ticket)
            .rfind(may_be_refused);
        for (ticket, _) in refused {
            assert!(self.queue.is_overloaded(self.now) && may_be_refused(&ticket));
            assert!(
                last_kept.is_some_and(|kept| order(&kept) < order(&ticket)),
                "a later one was kept"
            );
            self.refusals += 1;
        }
    }

    fn grant(&mut self) {
        let ready = self.queue.ready();
        let Some((waiter, priority)) = self.queue.start_next() else {
            assert_eq!(ready.count, 0);
            return assert!(
                self.waiters
                    .first()
                    .is_none_or(|(first, _)| !self.has_room(first.priority))
            );
        };
        assert!(ready.count > 0 && ready.is_low == (priority < Priority::Ordinary));
        assert_eq!(
            self.waiters.remove(0).1.as_ptr(),
            Rc::as_ptr(&waiter),
            "it started out of turn"
        );
        self.note_start(priority);
    }

    fn note_start(&mut self, priority: Priority) {
        assert!(self.has_room(priority));
        self.running += usize::from(priority != Priority::Nested);
    }

    fn has_room(&self, priority: Priority) -> bool {
        match priority {
            Priority::Nested => true,
            Priority::Background | Priority::Low => 2 * self.running < self.queue.capacity,
            _ => self.running < self.queue.capacity,
        }
    }
}

#[test]
fn waiters_start_in_order_within_the_cap_and_are_refused_only_in_overload() {
    let config = ProptestConfig {
        cases: 100,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    };
    let refusals = std::cell::Cell::new(0);
    proptest!(config, |(capacity in 1..10_usize, steps in vec(step(), 0..200))| {
        let mut model = Model::new(capacity);
        steps.into_iter().for_each(|step| model.take(step));
        refusals.set(refusals.get() + model.refusals);

        // From any state, all who are left get their turn.
        for _ in 0..model.waiters.len() {
            model.take(Step::Finish(capacity));
            model.take(Step::Grant(1));
        }
        prop_assert!(model.waiters.is_empty());
    });
    assert!(refusals.get() > 0, "no case reached an overload");
}
