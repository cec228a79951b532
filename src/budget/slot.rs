//! A load's place among those that may run at the same time.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use super::{Inner, Priority};

/// It is freed when it is dropped. A nested load has one too, which only stands for its parent's.
pub(super) struct Slot {
    pub budget: Arc<Inner>,
    is_held: AtomicBool,
}

impl Slot {
    /// For a load of this `priority` that the queue has just started.
    pub fn new(budget: &Arc<Inner>, priority: Priority) -> Self {
        Self {
            budget: budget.clone(),
            is_held: priority.takes_slot().into(),
        }
    }

    pub fn free(&self) {
        if self.is_held.swap(false, Relaxed) {
            let mut state = self.budget.state.lock();
            state.queue.finish();
            self.budget.dispatch(state);
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.free();
    }
}
