//! The responses that the layer makes itself: from a page, or from an error.

use std::{ops::Bound, sync::LazyLock, time::Duration};

use axum::{
    body::Body,
    http::{
        HeaderMap, HeaderName, HeaderValue, Method, StatusCode,
        header::{self, Entry},
    },
    response::{IntoResponse, Response},
};
use headers::{
    ContentRange, Date, ETag, HeaderMapExt, IfModifiedSince, IfNoneMatch, IfRange, LastModified, Range,
};

use super::{ask::Ask, page::Page};
use crate::Error;

/// RFC 9211.
static CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");

/// What the layer did, as a member of `Cache-Status`.
#[derive(Clone)]
pub(super) struct Status(HeaderValue);

macro_rules! statuses {
    ($($name:ident $text:literal,)*) => {
        #[allow(clippy::declare_interior_mutable_const, reason = "a static header value is never changed")]
        impl Status {
            $(pub const $name: Self = Self(HeaderValue::from_static(concat!("cofferdam; ", $text)));)*
        }
    };
}

statuses! {
    HIT "hit",
    STALE "hit; detail=stale",
    CUT_OFF "hit; detail=cut-off",
    COLLAPSED "fwd=miss; collapsed",
    STORED "fwd=miss; stored",
    MISS "fwd=miss",
    EXPIRED "fwd=stale",
    EXPIRED_STORED "fwd=stale; stored",
    VALIDATED "fwd=stale; fwd-status=304",
    FORCED "fwd=request",
    FORCED_STORED "fwd=request; stored",
    FORCED_VALIDATED "fwd=request; fwd-status=304",
    BYPASS "fwd=bypass",
    METHOD "fwd=method",
    ABSENT "detail=gate",
    NOT_CACHED "detail=only-if-cached",
    FAILED "detail=error",
}

impl Status {
    #[inline]
    pub fn mark(self, mut response: Response) -> Response {
        response.headers_mut().append(CACHE_STATUS.clone(), self.0);
        response
    }
}

/// `resident` is the time since the page was stored.
pub(super) fn from_page(page: &Page, resident: Duration, status: Status, ask: Ask) -> Response {
    let mut headers = page.hit_headers.get_or_init(|| hit_headers(page)).clone();
    if let Some(age) = headers.get_mut(header::AGE) {
        *age = number((page.terms.age + resident).as_secs());
    }
    if status.0 != Status::HIT.0
        && let Entry::Occupied(mut members) = headers.entry(&CACHE_STATUS)
        && let Some(ours) = members.iter_mut().last()
    {
        *ours = status.0;
    }
    let mut response = Response::new(if ask.method == Method::HEAD {
        Body::empty()
    } else {
        page.body.clone().into()
    });
    (*response.status_mut(), *response.headers_mut()) = (page.status, headers);
    if ask.headers.keys().any(|name| {
        matches!(
            *name,
            header::IF_NONE_MATCH | header::IF_MODIFIED_SINCE | header::RANGE
        )
    }) {
        response = unless_modified(response, ask);
        if let Some((first, last)) = range(ask, &response, page.body.len() as u64) {
            *response.status_mut() = StatusCode::PARTIAL_CONTENT;
            *response.body_mut() = page.body.slice(first as usize..=last as usize).into();
            let headers = response.headers_mut();
            headers.insert(header::CONTENT_LENGTH, (last - first + 1).into());
            ContentRange::bytes(first..=last, page.body.len() as u64)
                .into_iter()
                .for_each(|range| headers.typed_insert(range));
        }
    }
    response
}

fn hit_headers(page: &Page) -> HeaderMap {
    let mut headers = page.headers.clone();
    if page.status != StatusCode::NO_CONTENT {
        headers.insert(header::CONTENT_LENGTH, number(page.body.len() as u64));
    }
    headers.insert(header::AGE, number(0));
    headers.append(&CACHE_STATUS, Status::HIT.0);
    headers
}

/// The usual ones are written once, and cost no allocation.
fn number(value: u64) -> HeaderValue {
    static SMALL: LazyLock<Vec<String>> =
        LazyLock::new(|| (0..1000).map(|value| value.to_string()).collect());
    SMALL
        .get(value as usize)
        .map_or_else(|| value.into(), |digits| HeaderValue::from_static(digits))
}

/// A 304 in place of the response, if the client has it already (RFC 9111, section 4.3.2).
pub(super) fn unless_modified(mut response: Response, ask: Ask) -> Response {
    if response.status().is_success() && is_unmodified(ask.headers, response.headers()).unwrap_or(false) {
        (*response.status_mut(), *response.body_mut()) = (StatusCode::NOT_MODIFIED, Body::empty());
        for name in [
            header::CONTENT_LENGTH,
            header::CONTENT_TYPE,
            header::CONTENT_ENCODING,
            header::CONTENT_LANGUAGE,
        ] {
            response.headers_mut().remove(name);
        }
    }
    response
}

fn is_unmodified(request: &HeaderMap, response: &HeaderMap) -> Option<bool> {
    if request.contains_key(header::IF_NONE_MATCH) {
        let tags = request.typed_get::<IfNoneMatch>()?;
        return Some(tags == IfNoneMatch::any() || !tags.precondition_passes(&response.typed_get()?));
    }
    let since = request.typed_get::<IfModifiedSince>()?;
    let modified = response.typed_get::<LastModified>().map(Into::into);
    Some(!since.is_modified(modified.or_else(|| response.typed_get::<Date>().map(Into::into))?))
}

/// The first and last byte, if the request asks for one range that the body has. Others get it whole.
fn range(ask: Ask, response: &Response, length: u64) -> Option<(u64, u64)> {
    let range = ask
        .headers
        .typed_get::<Range>()
        .filter(|_| ask.method == Method::GET && response.status() == StatusCode::OK)?;
    if ask.headers.contains_key(header::IF_RANGE)
        && ask
            .headers
            .typed_get::<IfRange>()?
            .is_modified(response.headers().typed_get::<ETag>().as_ref(), None)
    {
        return None;
    }
    let [(Bound::Included(first), last)] = range.satisfiable_ranges(length).take(2).collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let last = if let Bound::Included(last) = last {
        last
    } else {
        u64::MAX
    }
    .min(length.checked_sub(1)?);
    (first <= last).then_some((first, last))
}

/// 503 with `Retry-After` for `Overloaded`, 504 for `Timeout`, 503 for trouble that passes, and 500
/// for the rest. A load that failed because of another cache gets that one's status. The client learns
/// nothing more; the error is in the response's extensions.
impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let cause = self.innermost();
        let status = match cause {
            Self::Timeout => StatusCode::GATEWAY_TIMEOUT,
            Self::Overloaded { .. }
            | Self::Redis(_)
            | Self::ZooKeeper(_)
            | Self::Held
            | Self::LockLost
            | Self::Closed => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        let reason = status.canonical_reason().unwrap_or_default();
        let mut response = (status, [(header::CACHE_CONTROL, "no-store")], reason).into_response();
        if let Self::Overloaded { retry_after } = cause {
            response.headers_mut().insert(
                header::RETRY_AFTER,
                (retry_after.as_secs_f64().ceil() as u64).into(),
            );
        }
        response.extensions_mut().insert(self);
        response
    }
}
