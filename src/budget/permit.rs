//! Leave for one loader call, which also tells the cache when a loader is calling back into it.

use std::sync::{Arc, Weak};

use tokio::sync::{Mutex, OwnedMutexGuard};

use super::{Shared, queue::Slot};

tokio::task_local!(static CURRENT: Arc<Permit>);

pub(crate) struct Permit {
    pub(super) slot: Slot,
    pub(super) parent: Option<Arc<Permit>>,
    /// Held by the nested load that has borrowed this one's place.
    pub(super) lending: Arc<Mutex<()>>,
    pub(super) _loan: Option<OwnedMutexGuard<()>>,
}

impl Permit {
    /// That of the loader that is running on this task, if there is one.
    pub fn current() -> Weak<Self> {
        CURRENT.try_with(Arc::downgrade).unwrap_or_default()
    }

    pub async fn scope<T>(self: Arc<Self>, load: impl Future<Output = T>) -> T {
        CURRENT.scope(self, load).await
    }

    /// Frees the place of the load on this task, which goes on without the database.
    pub fn vacate() {
        let _ = CURRENT.try_with(|permit| permit.slot.vacate());
    }

    /// This load, then each one that is waiting for it.
    fn lineage(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |permit| permit.parent.as_deref())
    }

    pub(super) fn lender(&self, budget: &Arc<Shared>) -> Option<Arc<Mutex<()>>> {
        let lender = self.lineage().find(|permit| Arc::ptr_eq(&permit.slot.budget, budget))?;
        Some(lender.lending.clone())
    }
}
