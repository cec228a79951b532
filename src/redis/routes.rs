//! Which server holds which key. Each deployment finds that out in its own way, and publishes it here.

use std::{ops::RangeInclusive, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::{
    RedisError, RedisResult,
    link::{Incidents, Link},
    url::{Access, Address},
};

/// Ranges of slots in order, each with its master.
pub(super) type Layout = Vec<(RangeInclusive<u16>, Address)>;

/// Everything on one server.
pub(super) fn whole(address: Address) -> Layout {
    vec![(0..=u16::MAX, address)]
}

type Known = Option<RedisResult<Arc<Table>>>;

pub(super) struct Routes {
    pub access: Arc<Access>,
    pub incidents: Incidents,
    /// A request failed or was redirected, so the layout may have changed.
    pub layout_in_doubt: Notify,
    table: watch::Receiver<Known>,
    /// Those of the table, and those that a redirection has named since it was made.
    links: Mutex<Vec<Arc<Link>>>,
}

pub(super) struct Table {
    pub links: Vec<Arc<Link>>,
    /// With an index into `links`.
    ranges: Vec<(RangeInclusive<u16>, usize)>,
}

pub(super) struct Publisher {
    pub routes: Arc<Routes>,
    table: watch::Sender<Known>,
}

impl Table {
    pub fn shard_of(&self, slot: u16) -> Option<usize> {
        let (range, shard) = self
            .ranges
            .get(self.ranges.partition_point(|(range, _)| *range.end() < slot))?;
        range.contains(&slot).then_some(*shard)
    }

    pub fn link_for(&self, slot: u16) -> RedisResult<&Arc<Link>> {
        let shard = self
            .shard_of(slot)
            .ok_or_else(|| RedisError::passing("no node of the Cluster serves a key's slot"))?;
        Ok(&self.links[shard])
    }
}

impl Routes {
    /// Waits only for the first attempt to learn the layout.
    pub async fn table(&self) -> RedisResult<Arc<Table>> {
        let mut table = self.table.clone();
        let table = table
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|table| table.clone());
        table.unwrap_or_else(|| Err(RedisError::no_runtime()))
    }

    pub fn shard_of(&self, slot: u16) -> Option<usize> {
        self.table.borrow().as_ref()?.as_ref().ok()?.shard_of(slot)
    }

    pub fn masters_away(&self) -> usize {
        let table = self.table.borrow();
        table
            .iter()
            .flatten()
            .flat_map(|table| &table.links)
            .filter(|link| !link.is_up())
            .count()
    }

    pub fn link_to(&self, address: &Address) -> Arc<Link> {
        let mut links = self.links.lock();
        links
            .iter()
            .find(|link| link.address == *address)
            .cloned()
            .unwrap_or_else(|| {
                let link = Arc::new(Link::new(
                    address.clone(),
                    self.access.clone(),
                    self.incidents.clone(),
                ));
                links.push(link.clone());
                link
            })
    }
}

impl Publisher {
    pub fn new(access: Access) -> Self {
        let (sender, table) = watch::channel(None);
        let routes = Routes {
            access: access.into(),
            incidents: Incidents::default(),
            layout_in_doubt: Notify::new(),
            table,
            links: Mutex::default(),
        };
        Self {
            routes: routes.into(),
            table: sender,
        }
    }

    pub fn current(&self) -> Option<Arc<Table>> {
        self.table.borrow().clone()?.ok()
    }

    /// A failure leaves the last layout in use: the masters may be well.
    pub fn publish(&self, layout: RedisResult<Layout>) {
        let before = self.current();
        let layout = match layout {
            Ok(layout) => layout,
            Err(error) if before.is_none() => return drop(self.table.send_replace(Some(Err(error)))),
            Err(error) => return tracing::debug!(%error, "the layout of Redis could not be learned"),
        };
        let mut masters: Vec<_> = layout.iter().map(|(_, address)| address).collect();
        masters.sort();
        masters.dedup();
        let links = masters
            .iter()
            .map(|address| self.routes.link_to(address))
            .collect();
        let ranges = layout
            .iter()
            .map(|(range, address)| (range.clone(), masters.partition_point(|master| *master < address)));
        self.table.send_replace(Some(Ok(Arc::new(Table {
            links,
            ranges: ranges.collect(),
        }))));
        self.routes
            .links
            .lock()
            .retain(|link| masters.contains(&&link.address));

        // Only now, so that what is delivered again goes to the new master.
        for link in before
            .iter()
            .flat_map(|table| &table.links)
            .filter(|link| !masters.contains(&&link.address))
        {
            tracing::info!(old = %link.address, "a Redis master was replaced; recent invalidations are delivered again");
            self.routes.incidents.note();
        }
    }
}
