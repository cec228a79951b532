//! The way in: a hot page is answered on the spot, and every other request is sent on its way.

use std::{
    fmt,
    future::{Ready, ready},
    sync::Arc,
    task::{Context, Poll},
};

use axum::{
    body::{Body, HttpBody},
    http::{Method, Request, StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::{
    FutureExt,
    future::{BoxFuture, Either},
};
use tokio::time::Instant;
use tower::{Service, ServiceExt};

use super::{
    ask::{Ask, OwnedAsk},
    directives::Directives,
    layer::Shared,
    paths::PathId,
    probe::Probe,
    reply::{self, Status},
    visit::Visit,
    write::Write,
};
use crate::{BoxError, budget::Priority, gate::Verdict, stats::Event};

/// A service behind a [`CacheLayer`](super::CacheLayer).
///
/// It is always ready, so that hits go on while the inner service is not.
#[derive(Clone)]
pub struct CacheService<S> {
    pub(super) layer: Arc<Shared>,
    pub(super) inner: S,
}

impl<S, B, R> Service<Request<B>> for CacheService<S>
where
    S: Service<Request<B>, Response = Response<R>, Error: Send + 'static, Future: Send>
        + Clone
        + Send
        + 'static,
    B: HttpBody + Send + 'static,
    R: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response;
    type Error = S::Error;
    type Future = Either<Ready<Result<Response, S::Error>>, BoxFuture<'static, Result<Response, S::Error>>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (layer, (mut head, body)) = (&self.layer, request.into_parts());
        if !matches!(head.method, Method::GET | Method::HEAD) {
            let write = (!head.method.is_safe()).then(|| Write::of(layer, &head));
            let handling = handle(self.inner.clone(), head, body);
            return Either::Right(Box::pin(async move {
                let response = match write {
                    Some(write) => write.run(handling).await?,
                    None => handling.await?,
                };
                Ok(Status::METHOD.mark(response))
            }));
        }

        if layer.is_around(&head) {
            return Either::Right(handle(self.inner.clone(), head, body).boxed());
        }
        // The gates come first, or an absent id's answer would depend on which layer holds its page.
        let Some(priority) = layer.admit(&head) else {
            return Either::Left(ready(Ok(
                Status::ABSENT.mark(StatusCode::NOT_FOUND.into_response())
            )));
        };
        let identity = layer
            .rules
            .identity
            .as_ref()
            .and_then(|identity_of| identity_of(&head));
        let extensions = layer.rules.extensions.survey(&head.extensions);
        let ask = Ask::of(&head, identity.as_deref(), extensions);
        let bypasses = ask.bypasses() || !(body.is_end_stream() || body.size_hint().exact() == Some(0));
        if !bypasses && let Some(response) = layer.hit(ask) {
            return Either::Left(ready(Ok(response)));
        }
        let unnamed = if ask.has_unknown_caller() {
            layer.rules.extensions.unnamed(&head.extensions)
        } else {
            Vec::new()
        };
        head.extensions
            .get_or_insert_default::<Within>()
            .0
            .push(layer.clone());
        let (ask, inner) = (
            OwnedAsk::take_from(&mut head, identity, extensions, unnamed),
            self.inner.clone(),
        );
        let handler = Box::new(move |headers| {
            head.headers = headers;
            handle(inner, head, body).boxed()
        });
        Either::Right(
            Visit::new(layer.clone(), ask, handler, priority)
                .serve(bypasses)
                .boxed(),
        )
    }
}

async fn handle<S, B, R>(inner: S, head: Parts, body: B) -> Result<Response, S::Error>
where
    S: Service<Request<B>, Response = Response<R>>,
    R: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    Ok(inner
        .oneshot(Request::from_parts(head, body))
        .await?
        .map(Body::new))
}

/// The layers that a request has come through.
#[derive(Clone, Default)]
struct Within(Vec<Arc<Shared>>);

impl Shared {
    /// A layer inside itself would wait for its own load, and answer its own refresh with the old page.
    fn is_around(&self, request: &Parts) -> bool {
        let is_this = |outer: &Arc<Self>| outer.pages.core.names.name() == self.pages.core.names.name();
        request
            .extensions
            .get::<Within>()
            .is_some_and(|within| within.0.iter().any(is_this))
    }

    /// The fast path: a page in the front of L1, which holds only what is fresh and needs no refresh.
    fn hit(&self, ask: Ask) -> Option<Response> {
        let (core, rules) = (&self.pages.core, &self.rules);
        if rules.obeys_clients && ask.directives(true) != Directives::default() {
            return None;
        }
        let mut probe = Probe::first(ask, self.paths.hit(PathId::of(ask.path()))?);
        loop {
            let found = core.peek(&probe.slot(rules)?, |hot| {
                let stored = hot.value.as_deref()?;
                if let Some(next) = probe.past(stored, ask, rules) {
                    probe = next;
                    return Some(None);
                }
                let (page, now) = (stored.page()?, Instant::now());
                core.counters.count(Event::L1Hit);
                Some(Some(reply::from_page(
                    page,
                    now - hot.loaded_at,
                    self.paths.hit_status(now),
                    ask,
                )))
            });
            if let Some(response) = found?? {
                return Some(response);
            }
        }
    }

    /// How pressing a handler call would be. `None` if a gate knows that the row is absent.
    fn admit(&self, request: &Parts) -> Option<Priority> {
        self.rules
            .gates
            .iter()
            .try_fold(Priority::Ordinary, |priority, gate| match gate(request) {
                Verdict::Maybe => Some(priority),
                Verdict::Unlikely => Some(Priority::Low),
                Verdict::Absent => {
                    self.pages.core.counters.count(Event::GateRejection);
                    None
                }
            })
    }
}

impl<S> fmt::Debug for CacheService<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheService").finish_non_exhaustive()
    }
}
