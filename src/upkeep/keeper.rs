//! What the rest of the cache tells the gate's background tasks, and learns from them.

use std::{
    sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::{
    Key,
    error::{Error, Result},
    gate::{Gate, Offer},
    log::Record,
};

pub(crate) struct Keeper<K> {
    pub(super) rebuild_every: Duration,
    pub(super) woken: Notify,
    pub(super) offer: Mutex<Option<Offer>>,
    /// Some process has asked for a gate since one was last shared.
    pub(super) wanted: AtomicBool,
    /// How often rows were found unannounced since the last routine rebuild.
    pub(super) strikes: AtomicU32,
    /// The first gate, or the last scan's failure while there is none.
    pub(super) readiness: watch::Sender<Option<Result<()>>>,
    pub failure: Mutex<Option<Error>>,
    wants_sample: AtomicBool,
    sample: Mutex<Option<K>>,
}

impl<K: Key> Keeper<K> {
    pub fn new(rebuild_every: Duration) -> Self {
        Self {
            rebuild_every,
            woken: Notify::new(),
            offer: Mutex::new(None),
            wanted: false.into(),
            strikes: 0.into(),
            readiness: watch::Sender::new(None),
            failure: Mutex::new(None),
            wants_sample: true.into(),
            sample: Mutex::new(None),
        }
    }

    pub fn wake(&self) {
        self.woken.notify_one();
    }

    pub fn hear(&self, gate: &Gate<K>, record: &Record) {
        match record {
            Record::GateWanted => self.wanted.store(true, Relaxed),
            Record::GateShared(offer) => {
                self.wanted.store(false, Relaxed);
                *self.offer.lock() = Offer::decode(offer, gate.sizing.max_bytes);
            }
            Record::GateDoubted => {
                gate.doubt();
                self.strikes.fetch_add(1, Relaxed);
            }
            Record::Keys(_) | Record::Sync => return,
        }
        self.wake();
    }

    pub async fn ready(&self) -> Result<()> {
        let mut readiness = self.readiness.subscribe();
        let readiness = readiness.wait_for(Option::is_some).await;
        readiness
            .ok()
            .and_then(|readiness| readiness.clone())
            .unwrap_or(Err(Error::Closed))
    }

    #[inline]
    pub fn note_rejected(&self, key: &K) {
        if self.wants_sample.load(Relaxed) {
            self.wants_sample.store(false, Relaxed);
            *self.sample.lock() = Some(key.clone());
        }
    }

    /// A key rejected since the last call.
    pub(super) fn take_sample(&self) -> Option<K> {
        let sample = self.sample.lock().take();
        self.wants_sample.store(true, Relaxed);
        sample
    }
}
