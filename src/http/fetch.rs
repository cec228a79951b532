//! Running the handler, and making a page of its response.

use std::time::{Duration, SystemTime};

use axum::{
    body::HttpBody,
    http::{StatusCode, header},
    response::Response,
};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use headers::{ContentLength, Date, HeaderMapExt};
use tokio::time::Instant;

use super::{
    body::{self, Copy, Limits},
    head,
    page::{Audience, Content, Page, Stored, Terms},
    policy,
    probe::Probe,
    reply::{self, Status},
    visit::{Stop, Visit},
};
use crate::{Error, budget::Permit};

/// How long others wait for a body of unknown length, which may be a stream.
pub(super) const PATIENCE: Duration = Duration::from_secs(1);

/// What a response leaves for its slot.
pub(super) enum Fetched {
    /// It was about this moment or this request.
    Nothing,
    Now(Stored),
    /// Its body is still coming, and is worth waiting for this long.
    Later(BoxFuture<'static, Option<Stored>>, Duration),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// Others may be waiting for the response.
    Leader,
    Refresher,
    Alone,
}

impl<E: Send + 'static> Visit<E> {
    /// Leaves the handler's answer in `own`. With no `stop`, it passes through untouched.
    pub async fn fetch(&self, stop: Option<&Stop>, role: Role) -> Fetched {
        let Some(handler) = self.handler.lock().take() else {
            return Fetched::Nothing;
        };
        let (ask, asked) = (self.ask.get(), Instant::now());
        let standing = stop.and_then(|stop| self.own_page(&stop.probe, stop.row.as_ref()));
        let validating = standing.filter(|page| policy::has_validators(&page.headers));
        let row = standing.and(stop).and_then(|stop| stop.row.as_ref());
        let is_fresh = row.is_some_and(|row| asked < row.life.fresh_until);
        let mut headers = ask.headers.clone();
        let takes_conditions = self.may_load() && (role != Role::Alone || standing.is_some());
        if takes_conditions {
            head::ask_for_page(&mut headers, validating.map(|page| &page.headers));
        }
        if stop.is_some() {
            self.layer
                .rules
                .harmless
                .preferences()
                .for_each(|preference| preference.respell(&mut headers));
        }
        let answer = handler(headers).await;
        Permit::free_slot();
        self.note_outcome(answer.as_ref().ok(), role);

        let mut fetched = Fetched::Nothing;
        let answer = answer.map(|mut response| {
            let Some(stop) = stop else {
                return Status::BYPASS.mark(response);
            };
            let validated =
                validating.filter(|_| takes_conditions && response.status() == StatusCode::NOT_MODIFIED);
            let confirmed = validated.is_none_or(|page| head::confirms(response.headers(), &page.headers));
            if let Some(page) = validated {
                let update = std::mem::take(response.headers_mut());
                *response.headers_mut() = if confirmed {
                    head::updated(&page.headers, update)
                } else {
                    page.headers.clone()
                };
                (*response.status_mut(), *response.body_mut()) = (page.status, page.body.clone().into());
            }
            // An error does not displace a page that could stand in for it.
            let displaces = standing
                .is_none_or(|page| page.status.is_server_error() || !response.status().is_server_error());
            let is_outdated = standing.is_some_and(|page| is_fresh && self.head_refutes(page, &response));
            if !confirmed || is_outdated {
                // So that the next request asks for the page with no conditions.
                fetched = Fetched::Now(self.marker(&stop.probe));
            } else if displaces && self.may_store(response.status()) {
                fetched = self.copy(&stop.probe, &mut response, asked.elapsed(), role);
            }
            let [forwarded, stored, not_modified] = match (standing, is_fresh) {
                (None, _) => [Status::MISS, Status::STORED, Status::MISS],
                (_, false) => [Status::EXPIRED, Status::EXPIRED_STORED, Status::VALIDATED],
                (_, true) => [Status::FORCED, Status::FORCED_STORED, Status::FORCED_VALIDATED],
            };
            let status = match &fetched {
                _ if validated.is_some() => not_modified,
                Fetched::Now(Stored {
                    content: Content::Page(_),
                    ..
                }) => stored,
                _ => forwarded,
            };
            status.mark(if takes_conditions {
                reply::unless_modified(response, ask)
            } else {
                response
            })
        });
        *self.own.lock() = Some(answer);
        fetched
    }

    /// Makes a handler's failure known, since a stale page may hide it from every client.
    fn note_outcome(&self, response: Option<&Response>, role: Role) {
        let core = &self.layer.pages.core;
        let error = match response {
            Some(response) if !policy::is_failure(response.status()) => return core.failures.note_success(),
            Some(response) => {
                let by_status = || Error::load(format!("the handler answered {}", response.status()));
                response
                    .extensions()
                    .get::<Error>()
                    .cloned()
                    .unwrap_or_else(by_status)
            }
            None => Error::load("the inner service gave an error"),
        };
        if role == Role::Alone {
            core.failures.note_failure(&error)
        } else {
            core.note_failed_load(&error)
        }
    }

    /// Whether this is a `HEAD`, and its response shows that the page has changed (RFC 9111, section 4.3.5).
    fn head_refutes(&self, page: &Page, response: &Response) -> bool {
        let length = response.headers().typed_get().map(|ContentLength(length)| length);
        let is_same = page.status == StatusCode::OK
            && head::confirms(response.headers(), &page.headers)
            && length.is_none_or(|length| length == page.body.len() as u64);
        self.ask.get().method == "HEAD" && response.status() == StatusCode::OK && !is_same
    }

    /// A handler that ignores `Range` gives the page after all.
    fn may_store(&self, status: StatusCode) -> bool {
        self.may_load()
            || (status == StatusCode::OK && self.ask.get().method != "HEAD" && !self.wishes.no_store)
    }

    /// Whether a page on these terms can be kept apart from the requests that must not get it.
    fn may_share(&self, probe: &Probe, status: StatusCode, terms: &Terms) -> bool {
        let (ask, rules) = (self.ask.get(), &self.layer.rules);
        match Audience::of(status, terms) {
            Audience::Everyone => true,
            _ if ask.has_credentials(&rules.harmless) => false,
            _ if ask.has_unknown_caller() => {
                rules
                    .extensions
                    .name(self.layer.pages.core.names.name(), &self.ask.unnamed_extensions);
                false
            }
            Audience::Alike => true,
            // An address keeps one such page, or they could take all the slots that lead to its real one.
            Audience::Identical => probe.is_first() && !ask.is_unique(&rules.harmless),
        }
    }

    fn copy(&self, probe: &Probe, response: &mut Response, delay: Duration, role: Role) -> Fetched {
        let (ask, rules, status) = (self.ask.get(), &self.layer.rules, response.status());
        let address = probe.address;
        let length = response.headers().typed_get().map(|ContentLength(length)| length);
        let length = length.or(response.body().size_hint().exact());
        let terms = rules
            .policy
            .terms(status, response.headers(), &rules.harmless, delay);
        let terms = terms.filter(|terms| self.may_share(probe, status, terms));
        let Some(terms) = terms.filter(|_| length.is_none_or(|length| length <= rules.max_body_bytes as u64))
        else {
            return if policy::is_passing(status) {
                Fetched::Nothing
            } else {
                Fetched::Now(self.marker(probe))
            };
        };
        self.extend_generation(probe, terms.fresh + terms.grace() + self.layer.paths.margin / 2);

        if !response.headers().contains_key(header::DATE) {
            response.headers_mut().typed_insert(Date::from(SystemTime::now()));
        }
        let prints = ask
            .splitting(&rules.harmless, &probe.generation)
            .take(32)
            .map(|(_, print)| print as u32);
        let mut page = Box::new(Page {
            status,
            headers: head::to_store(response.headers()),
            body: Bytes::new(),
            variant: probe.variant_of(ask, Audience::of(status, &terms), &terms, rules),
            prints: prints.filter(|_| terms.personal).collect(),
            terms,
            hit_headers: Default::default(),
        });
        let arrived = Instant::now();
        let complete = move |body: Bytes| {
            let is_whole = length.is_none_or(|length| length == body.len() as u64);
            let waited = Duration::from_secs(arrived.elapsed().as_secs());
            (page.body, page.terms.age, page.terms.fresh) = (
                body,
                page.terms.age + waited,
                page.terms.fresh.saturating_sub(waited),
            );
            is_whole.then_some(Stored {
                address,
                content: Content::Page(page),
            })
        };

        let time = self.layer.pages.core.load_timeout / 2;
        let alone = if length.is_some() || role == Role::Refresher {
            time
        } else {
            PATIENCE.min(time)
        };
        // Waiters need time left to run the handler for themselves.
        let patience = if role == Role::Refresher {
            alone
        } else {
            alone.min(self.layer.pages.core.timeout / 4)
        };
        let limits = Limits {
            bytes: rules.max_body_bytes,
            alone,
            time,
        };
        let copy;
        (*response.body_mut(), copy) = body::tee(std::mem::take(response.body_mut()), limits);
        match copy {
            Copy::Whole(body) => complete(body).map_or(Fetched::Nothing, Fetched::Now),
            Copy::Impossible => Fetched::Now(self.marker(probe)),
            Copy::Later(body) => {
                Fetched::Later(Box::pin(async move { complete(body.await.ok()??) }), patience)
            }
        }
    }

    pub fn marker(&self, probe: &Probe) -> Stored {
        let credentialed = self.ask.get().is_credentialed(&self.layer.rules.harmless);
        Stored {
            address: probe.address,
            content: Content::Pass { credentialed },
        }
    }
}
