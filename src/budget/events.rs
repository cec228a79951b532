//! The events that say when a budget begins to refuse callers, and when it has stopped.

use std::sync::{Arc, Weak};

use tokio::time::Instant;

use super::{Inner, Priority};
use crate::alarm::CHECK_EVERY;

impl Inner {
    /// Work of a low priority is often refused, and that alone is worth no event.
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
        self.state.lock().queue.is_overloaded(Instant::now())
    }
}

/// Reports the end of the overload. That takes a task, since it may end with no caller left to notice.
async fn tell_the_end(budget: Weak<Inner>) {
    loop {
        tokio::time::sleep(CHECK_EVERY).await;
        let Some(budget) = budget.upgrade() else { return };
        if budget.refusing.note(budget.is_overloaded()).is_some() {
            return tracing::info!(
                budget = budget.name,
                "the overload is over: no miss is being refused"
            );
        }
    }
}
