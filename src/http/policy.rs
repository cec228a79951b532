//! Whether a response may be stored, and on what terms (RFC 9111, sections 3 and 4.2; RFC 5861).

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use headers::{Date, Expires, HeaderMapExt};

use super::{
    directives::{Directives, members, seconds},
    harmless::Harmless,
    page::{Terms, is_error},
    preference::Preference,
};

const NULL_TTL: Duration = Duration::from_secs(30);
/// A page with validators is kept for as long again as it was fresh, within these.
const VALIDATION: [Duration; 2] = [Duration::from_secs(60), Duration::from_secs(3600)];
const STREAMS: [&str; 2] = ["text/event-stream", "multipart/x-mixed-replace"];

#[derive(Default)]
pub(super) struct Policy {
    pub ttl: Option<Duration>,
    pub null_ttl: Option<Duration>,
    pub stale_for: Duration,
}

/// Whether the status tells of this moment or this request, rather than of the page.
pub(super) fn is_passing(status: StatusCode) -> bool {
    matches!(status.as_u16(), 206 | 304 | 408 | 412 | 416 | 429 | 500..)
}

/// Whether the status is one that a stale page may stand in for (RFC 5861, section 4).
pub(super) fn is_failure(status: StatusCode) -> bool {
    matches!(status.as_u16(), 500 | 502..=504)
}

pub(super) fn has_validators(headers: &HeaderMap) -> bool {
    headers.contains_key(header::ETAG) || headers.contains_key(header::LAST_MODIFIED)
}

impl Policy {
    /// `None` if it must not be stored, whoever asked. `delay` is the time that the handler took.
    pub fn terms(
        &self,
        status: StatusCode,
        headers: &HeaderMap,
        harmless: &Harmless,
        delay: Duration,
    ) -> Option<Terms> {
        let (said, code) = (Directives::of(headers), status.as_u16());
        let is_null = matches!(code, 404 | 410);
        // An error is more often about the request than its `public` admits.
        let personal = !(said.public || said.s_maxage.is_some()) || is_error(status);
        let is_forbidden = said.no_store
            || said.private
            || (said.must_understand && status.canonical_reason().is_none())
            || matches!(
                code,
                ..200 | 206 | 304 | 401 | 407 | 408 | 412 | 416 | 428 | 429 | 431 | 511
            )
            || headers.contains_key(header::SET_COOKIE)
            || headers.contains_key("set-cookie2")
            || is_stream(headers);
        if is_forbidden {
            return None;
        }

        // In whole seconds, as dates are.
        let now = SystemTime::from(Date::from(SystemTime::now()));
        let date = headers.typed_get::<Date>().map_or(now, SystemTime::from);
        let stated = stated_lifetime(&said, headers, date);
        let age = stated_age(headers)? + Duration::from_secs(delay.as_secs());
        let age = age.max(now.duration_since(date).unwrap_or_default());
        let fresh = match stated {
            Some(lifetime) => lifetime.saturating_sub(age),
            None if is_null => self
                .null_ttl
                .or(self.ttl.and(Some(NULL_TTL)))?
                .min(self.ttl.unwrap_or(Duration::MAX)),
            None => self
                .ttl
                .filter(|_| matches!(code, 200 | 203 | 204 | 300 | 301 | 308))?,
        };
        let overdue = stated.map_or(Duration::ZERO, |lifetime| age.saturating_sub(lifetime));
        let forbids_stale = said.must_revalidate || said.no_cache;
        let strict = forbids_stale || said.s_maxage.is_some();
        let ours = (!strict && code < 400 && !fresh.is_zero()).then_some(self.stale_for);
        let stale = |theirs: Option<Duration>| {
            theirs
                .filter(|_| !forbids_stale)
                .or(ours)
                .unwrap_or_default()
                .saturating_sub(overdue)
        };
        let validated = stated.filter(|_| has_validators(headers));
        let mut vary = vary(headers)?;
        let is_varied_on = |preference: &Preference| {
            let is_listed = vary
                .extract_if(.., |name| preference.header() == name.as_str())
                .count()
                > 0;
            is_listed || (personal && harmless.preferences().any(|followed| followed == *preference))
        };
        let preferences = Preference::ALL.into_iter().filter(is_varied_on).collect();
        let terms = Terms {
            vary,
            preferences,
            personal,
            age,
            fresh,
            while_revalidating: stale(said.stale_while_revalidate),
            if_error: stale(said.stale_if_error),
            for_validation: validated.map_or(Duration::ZERO, |time| time.clamp(VALIDATION[0], VALIDATION[1])),
            // `max-stale` would count from its arrival, when it was stale already.
            strict: strict || !overdue.is_zero(),
        };
        (!(fresh + terms.grace()).is_zero()).then_some(terms)
    }
}

fn stated_lifetime(said: &Directives, headers: &HeaderMap, date: SystemTime) -> Option<Duration> {
    let until_expiry = || {
        let expires = headers
            .typed_get::<Expires>()
            .map_or(UNIX_EPOCH, SystemTime::from);
        expires.duration_since(date).unwrap_or_default()
    };
    let no_cache = said.no_cache.then_some(Duration::ZERO);
    no_cache
        .or(said.s_maxage)
        .or(said.max_age)
        .or_else(|| headers.contains_key(header::EXPIRES).then(until_expiry))
}

/// `None` if the response's `Age` is not one number, since it could then be of any age.
fn stated_age(headers: &HeaderMap) -> Option<Duration> {
    let mut lines = headers.get_all(header::AGE).iter();
    match (lines.next(), lines.next()) {
        (None, _) => Some(Duration::ZERO),
        (Some(age), None) => seconds(age.as_bytes()),
        _ => None,
    }
}

/// `None` if no other request can match.
fn vary(headers: &HeaderMap) -> Option<Vec<String>> {
    let name = |member: &[u8]| {
        Some(
            HeaderName::from_bytes(member)
                .ok()
                .filter(|name| name != "*")?
                .to_string(),
        )
    };
    let mut names = members(headers, header::VARY)
        .map(name)
        .collect::<Option<Vec<_>>>()?;
    // A handler that negotiated may have forgotten to say so.
    for (chosen, offered) in [
        (header::CONTENT_ENCODING, header::ACCEPT_ENCODING),
        (header::CONTENT_LANGUAGE, header::ACCEPT_LANGUAGE),
    ] {
        names.extend(headers.contains_key(chosen).then(|| offered.to_string()));
    }
    names.sort_unstable();
    names.dedup();
    Some(names)
}

fn is_stream(headers: &HeaderMap) -> bool {
    let kind = headers
        .get(header::CONTENT_TYPE)
        .map_or(&[][..], |kind| kind.as_bytes());
    STREAMS.iter().any(|stream| {
        kind.get(..stream.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(stream.as_bytes()))
    })
}
