//! What a cache changes in the headers that it passes on and stores (RFC 9111, sections 3.1, 3.2 and 4.3).

use axum::http::{HeaderMap, HeaderName, HeaderValue, header};

use super::{directives::members, harmless::is_request_id};

/// They are about one connection or one proxy. The age is kept apart.
const NOT_STORED: &str = "age connection keep-alive proxy-connection te transfer-encoding upgrade \
    proxy-authenticate proxy-authentication-info proxy-authorization";
/// They describe the stored body, which a 304 leaves as it is.
const NOT_UPDATED: [&str; 5] = [
    "content-length",
    "content-encoding",
    "content-range",
    "content-md5",
    "etag",
];

/// Asks for the whole page, unless it is the `stored` one. The client's conditions are applied afterwards.
pub(super) fn ask_for_page(request: &mut HeaderMap, stored: Option<&HeaderMap>) {
    for (validator, condition) in [
        (header::ETAG, header::IF_NONE_MATCH),
        (header::LAST_MODIFIED, header::IF_MODIFIED_SINCE),
    ] {
        match stored.and_then(|stored| stored.get(validator)) {
            Some(value) => request.insert(condition, value.clone()),
            None => request.remove(condition),
        };
    }
}

pub(super) fn have_same_validators(one: &HeaderMap, other: &HeaderMap) -> bool {
    [header::ETAG, header::LAST_MODIFIED]
        .iter()
        .all(|name| one.get(name) == other.get(name))
}

/// Whether a 304, or the response to a `HEAD`, is about the `stored` response, as far as it says.
pub(super) fn confirms(said: &HeaderMap, stored: &HeaderMap) -> bool {
    let [tag, held] = [said, stored].map(|headers| headers.get(header::ETAG).map(HeaderValue::as_bytes));
    let date = said.get(header::LAST_MODIFIED);
    match (tag, held) {
        // A weak tag matches its strong twin, but not the other way round.
        (Some(tag), Some(held)) => tag == held || tag.strip_prefix(b"W/") == Some(held),
        _ if date.is_some() => date == stored.get(header::LAST_MODIFIED),
        _ => tag.is_none(),
    }
}

pub(super) fn updated(stored: &HeaderMap, mut not_modified: HeaderMap) -> HeaderMap {
    NOT_UPDATED
        .into_iter()
        .for_each(|name| _ = not_modified.remove(name));
    let mut headers = stored.clone();
    headers.remove(header::DATE);
    headers.extend(not_modified);
    headers
}

/// A copy that holds on to none of the buffers that the headers were read into. An id of the
/// request is left out, since a hit answers another.
pub(super) fn to_store(response: &HeaderMap) -> HeaderMap {
    let is_stored = |name: &HeaderName| {
        !NOT_STORED.split(' ').any(|dropped| name == dropped)
            && !is_request_id(name)
            && !members(response, header::CONNECTION)
                .any(|dropped| dropped.eq_ignore_ascii_case(name.as_ref()))
    };
    let lines = response.iter().filter(|(name, _)| is_stored(name));
    lines
        .filter_map(|(name, value)| Some((name.clone(), value.as_bytes().try_into().ok()?)))
        .collect()
}
