//! Tells the log when a budget begins to refuse callers, and when it has stopped.

use std::sync::{Arc, Weak};

use tokio::time::Instant;

use super::{Priority, Shared};
use crate::alarm::GLANCE;

impl Shared {
    /// Spare work is often turned away, which is no news by itself.
    pub(super) fn note_refusal(self: &Arc<Self>, priority: Priority) {
        if (priority >= Priority::Ordinary || self.is_overloaded()) && self.refusing.note(true).is_some() {
            tracing::warn!(
                parent: None, budget = self.name,
                "overloaded: misses outrun the database's budget, and the excess is refused. Hits go on"
            );
            tokio::spawn(tell_the_end(Arc::downgrade(self)));
        }
    }

    fn is_overloaded(&self) -> bool {
        self.queue.lock().overload.is_on(Instant::now())
    }
}

/// A task, since the end may be that nobody comes any more.
async fn tell_the_end(budget: Weak<Shared>) {
    loop {
        tokio::time::sleep(GLANCE).await;
        let Some(budget) = budget.upgrade() else { return };
        if budget.refusing.note(budget.is_overloaded()).is_some() {
            return tracing::info!(budget = budget.name, "the overload is over: no miss is being refused");
        }
    }
}
