//! One `GET` or `HEAD` on the read path: it finds its slot, and is served, waits, or runs the handler.

use std::sync::Arc;

use axum::{
    http::{HeaderMap, Method, header},
    response::{IntoResponse, Response},
};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use super::{
    ask::OwnedAsk,
    directives::Directives,
    fetch::Role,
    fit::Fit,
    layer::Shared,
    page::{Page, Stored},
    paths::PathId,
    policy,
    probe::{Probe, Slot},
    reply::{self, Status},
};
use crate::{
    Source,
    budget::{Demand, Priority},
    error::{Error, Result},
    path::{Answer, Purpose, Revision, Started},
    row::{Life, Row},
    stats::Event,
};

/// Flights that end with nothing for this request, which it may join before it goes its own way.
const MAX_RETRIES: u32 = 3;

/// The inner service with the request, which lacks only its headers.
pub(super) type Handler<E> = Box<dyn FnOnce(HeaderMap) -> BoxFuture<'static, Result<Response, E>> + Send>;

pub(super) struct Visit<E> {
    pub layer: Arc<Shared>,
    pub ask: OwnedAsk,
    pub wishes: Directives,
    pub path: PathId,
    pub began: Instant,
    priority: Priority,
    /// It is used once: by a load, by a refresh, or for this request alone.
    pub handler: Mutex<Option<Handler<E>>>,
    /// The handler's answer, which is this request's whatever else happens.
    pub own: Mutex<Option<Result<Response, E>>>,
    /// That answer should not wait for its load to end.
    pub streaming: Notify,
}

/// A slot that a request has come to, and its row.
pub(super) struct Stop {
    pub probe: Probe,
    pub slot: Slot,
    pub row: Option<Row<Stored>>,
}

/// The request's latest read, in which there may be a page to fall back on.
type Latest = Option<(Probe, Started<Slot, Stored>)>;

impl<E: Send + 'static> Visit<E> {
    pub fn new(layer: Arc<Shared>, ask: OwnedAsk, handler: Handler<E>, priority: Priority) -> Arc<Self> {
        Arc::new(Self {
            wishes: ask.get().directives(layer.rules.obeys_clients),
            path: PathId::of(ask.get().path()),
            began: Instant::now(),
            handler: Mutex::new(Some(handler)),
            own: Mutex::new(None),
            streaming: Notify::new(),
            layer,
            ask,
            priority,
        })
    }

    pub async fn serve(self: Arc<Self>, bypasses: bool) -> Result<Response, E> {
        let (core, mut latest) = (&self.layer.pages.core, None);
        let deadline = self.began + core.timeout;
        let finding = async {
            if bypasses {
                self.pass(None).await
            } else {
                self.find(&mut latest).await
            }
        };
        let error = match timeout_at(deadline, finding).await {
            Ok(Ok(Some(response))) => return Ok(response),
            Ok(Ok(None)) => Error::Closed,
            Ok(Err(error)) => error,
            Err(_) => latest
                .as_ref()
                .map_or(Error::Timeout, |(_, begun)| begun.lateness(&core.budget)),
        };
        let own = self.own.lock().take();
        let answer = own.unwrap_or_else(|| {
            core.count_failure(&error);
            Ok(Status::FAILED.mark(error.into_response()))
        });
        let failed = answer
            .as_ref()
            .map_or(true, |response| policy::is_failure(response.status()));
        if failed && let Ok(Some(stale)) = timeout_at(deadline, self.fall_back(&latest)).await {
            return Ok(stale);
        }
        answer
    }

    /// Gives a response from the cache, or `None` once the handler's is in `own`.
    async fn find(self: &Arc<Self>, latest: &mut Latest) -> Result<Option<Response>> {
        let (core, rules) = (&self.layer.pages.core, &self.layer.rules);
        let mut probe = Probe::first(self.ask.get(), self.layer.paths.current(self.path).await?);
        let (mut passed, mut retries) = (Vec::new(), 0);
        while let Some(slot) = probe.slot(rules) {
            let visit = self.clone();
            let revise = move |row: Option<&Row<Stored>>| match visit.fit(&probe, row) {
                Fit::Loadable if visit.may_load() => visit.load(
                    Stop {
                        probe,
                        slot,
                        row: row.cloned(),
                    },
                    Role::Leader,
                ),
                _ => Revision::Keep,
            };
            let (_, begun) = match core.revise(&slot, Purpose::Miss, self.demand(), revise) {
                // The handler has asked for the page that it is making.
                Err(Error::Cycle) => return self.pass(None).await,
                begun => latest.insert((probe, begun?)),
            };
            let answer = tokio::select! {
                biased;
                answer = begun.answer() => answer,
                () = self.streaming.notified() => Err(Error::NoLoader),
            };
            if self.own.lock().is_some() {
                core.counters.count(Event::Loaded);
                self.note_splits(&passed);
                return Ok(None);
            }
            let (row, source) = match answer {
                Ok(Answer { row, source }) if row.value.is_some() => (Some(row), source),
                // The handler failed the request that this one waited for.
                Ok(_) => match self.fall_back(latest).await {
                    Some(stale) => return Ok(Some(stale)),
                    None => {
                        return self
                            .pass(Some(Stop {
                                probe,
                                slot,
                                row: None,
                            }))
                            .await;
                    }
                },
                Err(Error::NoLoader) => (None, Source::L2),
                Err(Error::Cycle) => return self.pass(None).await,
                Err(error) => return Err(error),
            };
            let stop = Stop { probe, slot, row };
            match self.fit(&probe, stop.row.as_ref()) {
                Fit::Foreign(next) => {
                    passed.push(stop);
                    probe = next;
                }
                Fit::Usable(page, life) => {
                    let response = self.hit(page, life, source);
                    self.keep_warm(stop, passed, source);
                    return Ok(Some(response));
                }
                Fit::Loadable if self.may_load() && retries < MAX_RETRIES => retries += 1,
                Fit::Loadable | Fit::Unshareable => return self.pass(Some(stop)).await,
            }
        }
        self.note_splits(&passed);
        self.pass(None).await
    }

    fn fit<'a>(&self, probe: &Probe, row: Option<&'a Row<Stored>>) -> Fit<'a> {
        Fit::of(
            row,
            |stored| probe.past(stored, self.ask.get(), &self.layer.rules),
            &self.wishes,
        )
    }

    /// The row's page, if it is for this request.
    pub fn own_page<'a>(&self, probe: &Probe, row: Option<&'a Row<Stored>>) -> Option<&'a Page> {
        let stored = row?.value.as_deref()?;
        stored
            .page()
            .filter(|_| probe.past(stored, self.ask.get(), &self.layer.rules).is_none())
    }

    /// Whether it is a plain `GET`, whose response is the page.
    pub fn may_load(&self) -> bool {
        let ask = self.ask.get();
        ask.method == Method::GET
            && !(ask.headers.contains_key(header::RANGE)
                || self.wishes.no_store
                || self.wishes.only_if_cached)
    }

    pub fn demand(&self) -> Demand {
        Demand::foreground(self.priority, self.layer.pages.core.queue_deadline(self.began))
    }

    fn hit(&self, page: &Page, life: Life, source: Source) -> Response {
        let (core, now) = (&self.layer.pages.core, Instant::now());
        core.count_answer(source, &life, now);
        let status = match source {
            Source::Loader => Status::COLLAPSED,
            _ if now >= life.fresh_until => Status::STALE,
            _ => self.layer.paths.hit_status(now),
        };
        reply::from_page(page, now - life.loaded_at, status, self.ask.get())
    }

    /// The page that was to be replaced, if it may stand in for an error, and has not been invalidated.
    async fn fall_back(&self, latest: &Latest) -> Option<Response> {
        let (probe, begun) = latest.as_ref().filter(|_| !self.wishes.no_cache)?;
        let row = begun.seen()?;
        let page = self
            .own_page(probe, Some(&row))
            .filter(|page| Instant::now() < row.life.fresh_until + page.terms.if_error)?;
        let generation = self.layer.paths.current(self.path).await.ok()?;
        (generation.id == probe.generation.id).then(|| self.hit(page, row.life, Source::L1))
    }

    fn note_splits(&self, passed: &[Stop]) {
        let (ask, harmless) = (self.ask.get(), &self.layer.rules.harmless);
        let variant = passed.iter().find_map(|Stop { probe, row, .. }| {
            let stored = row
                .as_ref()?
                .value
                .as_deref()
                .filter(|stored| stored.address == probe.address)?;
            Some((
                probe,
                stored
                    .page()
                    .filter(|page| page.terms.personal && !ask.is_credentialed(harmless))?,
            ))
        });
        let Some((probe, page)) = variant else { return };
        let differs = |(_, print): &(_, _)| !page.prints.contains(&(*print as u32));
        for (name, _) in ask.splitting(harmless, &probe.generation).filter(differs) {
            self.layer.splits.note(self.layer.pages.core.names.name(), name);
        }
    }
}
