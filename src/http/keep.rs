//! The three ways in which a response gets into its slot: a shared load, a refresh, and a request that
//! ran the handler for itself.
//!
//! The last needs no lease before the handler runs. If the path is invalidated meanwhile, its page goes
//! into a generation that nobody reads.

use std::{sync::Arc, time::Duration};

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};
use tokio::time::{Instant, timeout};

use super::{
    fetch::{Fetched, PATIENCE, Role},
    head,
    page::Stored,
    probe::{Probe, Slot},
    reply::Status,
    visit::{Stop, Visit},
};
use crate::{
    Source,
    error::Result,
    path::{Revision, Started},
    row::Row,
    stats::Event,
};

impl<E: Send + 'static> Visit<E> {
    /// This request as the load of its slot.
    pub fn load(self: &Arc<Self>, stop: Stop, role: Role) -> Revision<Stored> {
        let visit = self.clone();
        Revision::Load(Box::pin(async move {
            let (mut page, patience) = match visit.fetch(Some(&stop), role).await {
                Fetched::Nothing => return Ok(None),
                Fetched::Now(stored) => return Ok(Some(stored)),
                Fetched::Later(page, patience) => (page, patience),
            };
            visit.streaming.notify_one();
            let marker = visit.marker(&stop.probe);
            let page = timeout(patience, &mut page).await.unwrap_or_else(|_| {
                visit.put_later(stop, page);
                None
            });
            Ok(Some(page.unwrap_or(marker)))
        }))
    }

    /// Refreshes the page that was `found`, if it is due. Or else a slot that was `passed` on the way to
    /// it and is about to end, since the way would end with it. If that slot's own page were hot, it
    /// would have been refreshed by now. The page right behind it has the first turn, since it may be
    /// out of reach once another has moved up.
    pub fn keep_warm(self: &Arc<Self>, found: Stop, passed: Vec<Stop>, source: Source) {
        let (core, now) = (&self.layer.pages.core, Instant::now());
        if let Some(row) = found.row.as_ref().filter(|_| source == Source::L2) {
            self.extend_generation(&found.probe, row.life.stale_until - now);
        }
        let ending = passed.into_iter().rev().zip(1..).filter_map(|(stop, distance)| {
            let life = stop.row.as_ref()?.life;
            (now + (life.fresh_until - life.refresh_at) / (2 * distance) >= life.stale_until).then_some(stop)
        });
        let stops = [found].into_iter().chain(ending);
        let due = stops
            .filter(|_| self.may_load())
            .find_map(|Stop { probe, slot, row }| {
                let life = row?.life;
                Some((probe, slot, life, core.refresh_of(&slot, &life, now)?))
            });
        let Some((probe, slot, life, (purpose, demand))) = due else {
            return;
        };
        let visit = self.clone();
        let _ = core.revise(&slot, purpose, demand, move |row| match row {
            Some(row) if row.life.renews(&life, Instant::now()) => Revision::Keep,
            _ => visit.load(
                Stop {
                    probe,
                    slot,
                    row: row.cloned(),
                },
                Role::Refresher,
            ),
        });
    }

    /// Runs the handler for this request alone, within the budget. Gives `None` once its answer is in `own`.
    pub async fn pass(self: &Arc<Self>, stop: Option<Stop>) -> Result<Option<Response>> {
        if self.wishes.only_if_cached {
            return Ok(Some(
                Status::NOT_CACHED.mark(StatusCode::GATEWAY_TIMEOUT.into_response()),
            ));
        }
        let core = &self.layer.pages.core;
        let permit = core.budget.acquire(&self.demand()).await?;
        core.counters.count(Event::Pass);
        match (permit.scope(self.fetch(stop.as_ref(), Role::Alone)).await, stop) {
            (Fetched::Now(stored), Some(stop)) => {
                // So that the client's next request finds it. But the slot may be busy with another's load.
                let is_awaited = stored.page().is_some_and(|page| !page.terms.fresh.is_zero());
                if let Some(put) = self.put(&stop, stored).filter(|_| is_awaited) {
                    let _ = timeout(PATIENCE, put.answer()).await;
                }
            }
            (Fetched::Later(page, _), Some(stop)) => self.put_later(stop, page),
            _ => {}
        }
        Ok(None)
    }

    fn put_later(self: &Arc<Self>, stop: Stop, page: impl Future<Output = Option<Stored>> + Send + 'static) {
        let visit = self.clone();
        tokio::spawn(async move {
            let Some(stored) = page.await else { return };
            // The load that gave up waiting for it may still be leaving its marker.
            if let Ok(look) = visit.layer.pages.core.amend(&stop.slot, |_| None) {
                let _ = look.answer().await;
            }
            visit.put(&stop, stored);
        });
    }

    /// Stores it, unless the slot has something as good, or something for other requests.
    fn put(self: &Arc<Self>, stop: &Stop, stored: Stored) -> Option<Started<Slot, Stored>> {
        let (visit, probe, new) = (self.clone(), stop.probe, Arc::new(stored));
        let is_news = move |new: &Stored, row: &Row<Stored>| {
            let Some(old) = row.value.as_deref() else {
                return true;
            };
            let is_news = match (old.page(), new.page()) {
                (Some(old), Some(new)) if new.terms.fresh.is_zero() => {
                    !(old.terms.fresh.is_zero()
                        && old.body == new.body
                        && head::have_same_validators(&old.headers, &new.headers))
                }
                (Some(_), _) => row.life.loaded_at <= visit.began,
                (None, Some(_)) => true,
                (None, None) => Instant::now() >= row.life.refresh_at,
            };
            is_news && probe.past(old, visit.ask.get(), &visit.layer.rules).is_none()
        };
        if stop.row.as_ref().is_some_and(|row| !is_news(&new, row)) {
            return None;
        }
        let amend =
            move |row: Option<&Row<Stored>>| row.is_none_or(|row| is_news(&new, row)).then(|| new.clone());
        self.layer.pages.core.amend(&stop.slot, amend).ok()
    }

    pub fn extend_generation(&self, probe: &Probe, time: Duration) {
        let (layer, path, id) = (self.layer.clone(), self.path, probe.generation.id);
        tokio::spawn(async move { layer.paths.extend(path, id, time).await });
    }
}
