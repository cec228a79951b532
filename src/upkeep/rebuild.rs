//! Keeps a trusted gate in place, with as few scans of the table as it can.
//!
//! A process that needs a gate asks through the log, and a peer that trusts its own shares it. If
//! none does, or the fleet's gate is old or outgrown, whoever takes the gate's lease scans, and
//! shares the result. Only a living peer can vouch for a gate, so none is kept in Redis for long.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::time::Instant;

use super::Keeper;
use crate::{
    Key, RedisError, Value,
    backoff::Backoff,
    clock::micros,
    error::Result,
    gate::{Gate, Offer, Scanned},
    lease::Claim,
    log::Record,
    path::{Core, Fleet},
    row::FOREVER,
    stats::Event,
};

const TICK: Duration = Duration::from_millis(100);
/// How long peers get to answer before this process scans.
const PEER_PATIENCE: Duration = Duration::from_millis(500);
const MIN_PAUSE: Duration = Duration::from_secs(1);
const RESCAN: Backoff = Backoff {
    first: MIN_PAUSE,
    growth: 1.0,
    longest: Duration::from_secs(60),
};

struct Task<'a, K, V> {
    core: &'a Core<K, V>,
    gate: &'a Gate<K>,
    keeper: &'a Keeper<K>,
    /// The gate's doubts when this process last asked its peers.
    asked: Option<u64>,
    not_before: Instant,
    /// When the first of the scans that have failed in a row ended.
    failing_since: Option<Instant>,
}

pub(super) async fn run<K: Key, V: Value>(core: Arc<Core<K, V>>) {
    let Some((gate, keeper)) = &core.gate else { return };
    let mut task = Task {
        core: &core,
        gate,
        keeper,
        asked: None,
        not_before: Instant::now(),
        failing_since: None,
    };
    loop {
        match &core.fleet {
            Some(fleet) if fleet.log.is_current(Instant::now()) => {
                if let Err(error) = task.tend_with(fleet).await {
                    tracing::debug!(%error, "the gate could not be shared");
                }
            }
            // A gate can't be trusted while cut off, but `ready` must not wait for Redis.
            Some(_) if gate.built().is_some() => {}
            _ if task.must_scan() => task.scan().await,
            _ => {}
        }
        let _ = tokio::time::timeout(TICK, keeper.woken.notified()).await;
    }
}

impl<K: Key, V: Value> Task<'_, K, V> {
    async fn tend_with(&mut self, fleet: &Fleet<K, V>) -> Result<()> {
        let offer = self.keeper.offer.lock().take();
        if let Some(offer) = offer {
            self.adopt(fleet, offer).await?;
        }
        if !self.is_trusted() && self.asked != Some(self.gate.doubts()) {
            self.asked = Some(self.gate.doubts());
            if fleet.log.progress().peers > 0 {
                self.not_before = self.not_before.max(Instant::now() + PEER_PATIENCE);
                fleet.log.append(&[Record::GateWanted], fleet.log.member).await?;
            }
        }
        if !self.must_scan() && !self.must_share() {
            return Ok(());
        }
        let key = self.core.names.control("gate");
        let _lease = match fleet.leases.claim(&[(&key, &[])], 0, 0).await.pop() {
            Some(Claim::Granted(lease)) => Some(lease),
            Some(Claim::LookAgain) => return Ok(()),
            _ => None,
        };
        // The last holder may have done it all, just before it let go.
        fleet.outbox.settle().await;
        fleet.log.catch_up().await?;
        if self.keeper.offer.lock().is_some() {
            return Ok(());
        }
        let scans = self.must_scan();
        if scans {
            self.scan().await;
        }
        if scans || self.must_share() {
            self.share(fleet).await
        } else {
            Ok(())
        }
    }

    fn is_trusted(&self) -> bool {
        self.gate.built().is_some_and(|built| self.gate.trusts(&built))
    }

    fn must_share(&self) -> bool {
        self.keeper.wanted.load(Relaxed) && self.is_trusted()
    }

    fn must_scan(&self) -> bool {
        let now = Instant::now();
        let is_due = self.gate.built().is_none_or(|built| {
            // Scans take a fifth of the time at most, and less while they keep proving wrong.
            let penalty = MIN_PAUSE * 4u32.saturating_pow(self.keeper.strikes.load(Relaxed));
            let is_wrong = !self.gate.trusts(&built) || built.is_outgrown();
            let age = now - built.scan.ended;
            age >= self.keeper.rebuild_every || (is_wrong && age >= penalty.max(built.scan.took * 4))
        });
        is_due && now >= self.not_before
    }

    async fn scan(&mut self) {
        self.core.counters.count(Event::GateScan);
        self.keeper
            .readiness
            .send_if_modified(|readiness| readiness.take_if(|result| result.is_err()).is_some());
        let (was_trusted, began) = (self.is_trusted(), Instant::now());
        match self.gate.rebuild().await {
            Ok(()) => self.installed(was_trusted, "scanned"),
            Err(error) => {
                let pause = RESCAN.after(self.failing_since.get_or_insert_with(Instant::now).elapsed());
                tracing::debug!(retry_in = ?pause, "a scan failed");
                self.not_before = Instant::now() + pause.max(began.elapsed());
                *self.keeper.failure.lock() = Some(error.clone());
                self.keeper
                    .readiness
                    .send_modify(|readiness| _ = readiness.get_or_insert(Err(error)));
            }
        }
    }

    async fn share(&self, fleet: &Fleet<K, V>) -> Result<()> {
        self.keeper.wanted.store(false, Relaxed);
        // The position is read first: the filter has all that was applied by then, doubts included.
        let position = fleet.log.progress().applied;
        let built = self.gate.built().filter(|built| self.gate.trusts(built));
        let (Some(built), Some(view)) = (built, fleet.log.view()) else {
            return Ok(());
        };
        let filter = &built.filter;
        let (scan_ended, scan_took) = (view.clock.to_redis(built.scan.ended), micros(built.scan.took));
        let offer = Offer {
            seed: filter.seed,
            shape: filter.shape,
            keys: filter.keys(),
            position,
            scan_ended,
            scan_took,
        };
        offer.upload(&fleet.redis, &self.core.names, filter).await?;
        fleet
            .log
            .append(&[Record::GateShared(offer.encode())], fleet.log.member)
            .await?;
        Ok(())
    }

    async fn adopt(&mut self, fleet: &Fleet<K, V>, offer: Offer) -> Result<()> {
        let Some(view) = fleet.log.view() else {
            return Ok(());
        };
        let scan = Scanned {
            ended: view.clock.to_local(offer.scan_ended),
            took: Duration::from_micros(offer.scan_took).min(FOREVER),
        };
        let own = self.gate.built().filter(|built| self.gate.trusts(built));
        if own
            .as_ref()
            .is_some_and(|own| own.filter.seed == offer.seed || own.scan.ended >= scan.ended)
        {
            return Ok(());
        }
        let draft = self.gate.draft(offer.seed);
        // What this process announced before the draft began reaches it through the log.
        fleet.outbox.flush().await?;
        let filter = offer.download(&fleet.redis, &self.core.names).await?;
        let outrun = || RedisError::passing("the log can't bring the shared gate up to date");
        let mut position = offer.position;
        loop {
            let page = fleet.log.read(position).await?;
            for (at, _, record) in page
                .records
                .filter(|_| page.floor <= offer.position)
                .ok_or_else(outrun)?
            {
                if record == Record::GateDoubted {
                    return Err(outrun().into());
                }
                record.ids().for_each(|id| self.gate.announce(id));
                position = at;
            }
            if position >= page.head {
                break;
            }
        }
        draft.install(filter, scan);
        self.installed(own.is_some(), "shared by a peer");
        Ok(())
    }

    fn installed(&mut self, was_trusted: bool, how: &str) {
        if was_trusted {
            self.keeper.strikes.store(0, Relaxed);
        }
        self.failing_since = None;
        *self.keeper.failure.lock() = None;
        self.keeper.readiness.send_replace(Some(Ok(())));
        let keys = self.gate.built().map(|built| built.filter.keys());
        tracing::debug!(keys, how, "a new gate is in place");
    }
}
