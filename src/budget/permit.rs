//! The permission for one loader call. It also shows when a loader is itself reading a cache.

use std::sync::{Arc, Weak};

use tokio::sync::{Mutex, OwnedMutexGuard};

use super::{Inner, slot::Slot};

tokio::task_local!(static CURRENT: Arc<Permit>);

pub(crate) struct Permit {
    pub(super) slot: Slot,
    pub(super) parent: Option<Arc<Permit>>,
    /// Held by the nested load that has borrowed this one's slot.
    pub(super) lending: Arc<Mutex<()>>,
    pub(super) _loan: Option<OwnedMutexGuard<()>>,
}

impl Permit {
    /// The permit of the loader that is running on this task, if there is one.
    pub fn current() -> Weak<Self> {
        CURRENT.try_with(Arc::downgrade).unwrap_or_default()
    }

    pub async fn scope<T>(self: Arc<Self>, load: impl Future<Output = T>) -> T {
        CURRENT.scope(self, load).await
    }

    /// Frees the slot of the load on this task, which goes on without the database.
    #[cfg(feature = "http")]
    pub fn free_slot() {
        let _ = CURRENT.try_with(|permit| permit.slot.free());
    }

    /// This load, then each one that is waiting for it.
    fn lineage(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |permit| permit.parent.as_deref())
    }

    pub(super) fn lender(&self, budget: &Arc<Inner>) -> Option<Arc<Mutex<()>>> {
        let lender = self
            .lineage()
            .find(|permit| Arc::ptr_eq(&permit.slot.budget, budget))?;
        Some(lender.lending.clone())
    }
}
