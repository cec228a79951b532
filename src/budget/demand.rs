//! How badly a load is wanted. That can rise while it waits.

use std::sync::{Arc, Weak};

use tokio::time::Instant;

use super::Permit;

/// The order in which the budget is spent, from last to first.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Eq, Ord)]
pub(crate) enum Priority {
    /// Warm-up and audits. They wait as long as it takes, and are never refused.
    Background,
    /// Keys that are probably absent, and rows that are read again while cut off.
    Low,
    Ordinary,
    /// A key that several callers are waiting for.
    Shared,
    /// The refresh of a hot key.
    Hot,
    /// A key that a loader has asked for. Its load runs in that loader's slot.
    Nested,
}

impl Priority {
    pub const ALL: [Self; 6] = [
        Self::Background,
        Self::Low,
        Self::Ordinary,
        Self::Shared,
        Self::Hot,
        Self::Nested,
    ];

    pub(super) fn takes_slot(self) -> bool {
        self != Self::Nested
    }
}

/// What a load asks of the budget.
#[derive(Clone)]
pub(crate) struct Demand {
    pub priority: Priority,
    /// When to stop waiting: the deadline of the latest caller. `None` if there has been none.
    pub deadline: Option<Instant>,
    /// The load that is waiting for this one.
    pub parent: Weak<Permit>,
}

impl Demand {
    pub fn background(priority: Priority, deadline: Option<Instant>) -> Self {
        Self {
            priority,
            deadline,
            parent: Weak::new(),
        }
    }

    /// For a caller that waits, and that may itself be a loader.
    pub fn foreground(priority: Priority, deadline: Instant) -> Self {
        Self {
            priority,
            deadline: Some(deadline),
            parent: Permit::current(),
        }
    }

    /// Takes on what is more pressing in `other`, and says whether anything was.
    pub fn raise(&mut self, other: &Self) -> bool {
        let adopts_parent = self.parent.strong_count() == 0 && other.parent.strong_count() > 0;
        let raised = adopts_parent || other.priority > self.priority;
        self.priority = self.priority.max(other.priority);
        self.deadline = self.deadline.max(other.deadline);
        if adopts_parent {
            self.parent = other.parent.clone();
        }
        raised
    }

    pub(super) fn parent(&self) -> Option<Arc<Permit>> {
        self.parent.upgrade()
    }
}
