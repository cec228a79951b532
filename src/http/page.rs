//! What is stored in a slot. The field names are a stored format.

use std::{sync::OnceLock, time::Duration};

use axum::http::{HeaderMap, HeaderValue, StatusCode};
use bytes::Bytes;
use serde::{Deserialize, Serialize, Serializer};

use super::{ask::Digest, preference::Preference};

/// How long requests are spared the wait for a response that could not be shared.
const PASS: Duration = Duration::from_secs(10);
/// What a header costs in memory beside its text.
const HEADER_BYTES: usize = 256;

#[derive(Serialize, Deserialize)]
pub(super) struct Stored {
    pub address: Digest,
    pub content: Content,
}

/// A later format takes a new variant's name, which this one counts as a miss.
#[derive(Serialize, Deserialize)]
pub(super) enum Content {
    #[serde(rename = "page1")]
    Page(Box<Page>),
    /// Requests of this class run the handler for themselves.
    #[serde(rename = "pass1")]
    Pass { credentialed: bool },
}

#[derive(Serialize, Deserialize)]
pub(super) struct Page {
    #[serde(with = "http_serde::status_code")]
    pub status: StatusCode,
    #[serde(
        serialize_with = "serialize_headers",
        deserialize_with = "http_serde::header_map::deserialize"
    )]
    pub headers: HeaderMap,
    pub body: Bytes,
    pub terms: Terms,
    /// Of what the response varies on, in the request that it answered.
    pub variant: Digest,
    /// A little of the digest of each header there that may split pages, to find those that do.
    pub prints: Vec<u32>,
    /// The headers with those that a hit adds, so that a copy of them need not grow.
    #[serde(skip)]
    pub hit_headers: OnceLock<HeaderMap>,
}

/// To whom, and for how long, a page may be served.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Terms {
    /// The request headers that must be spelt as they were.
    pub vary: Vec<String>,
    /// Those that must only mean the same.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub preferences: Vec<Preference>,
    /// It also varies on all that may tell one person from another.
    pub personal: bool,
    /// When it was stored.
    pub age: Duration,
    /// From then on. The other times count from the end of this one.
    pub fresh: Duration,
    pub while_revalidating: Duration,
    pub if_error: Duration,
    /// It is of use for its validators alone.
    pub for_validation: Duration,
    /// Not even a client's `max-stale` lets it be served stale.
    pub strict: bool,
}

/// Who may get a page, among the requests that agree on its `vary` and `preferences`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Audience {
    Everyone,
    /// Requests that are alike in all but their harmless headers.
    Alike,
    /// Requests that differ only in headers that the user has declared harmless. An error or a
    /// temporary redirection may have been caused by any other, such as the user agent.
    Identical,
}

impl Audience {
    #[inline]
    pub fn of(status: StatusCode, terms: &Terms) -> Self {
        match terms.personal {
            false => Self::Everyone,
            true if is_error(status) || matches!(status.as_u16(), 302 | 303 | 307) => Self::Identical,
            true => Self::Alike,
        }
    }
}

/// Whether the status says that the request was refused or has failed. That a page is absent is neither.
pub(super) fn is_error(status: StatusCode) -> bool {
    !matches!(status.as_u16(), ..400 | 404 | 410)
}

/// Writes each name with its line, or a list of its lines. `http_serde` reads that, but would itself
/// leave out a line that is not ASCII.
fn serialize_headers<S: Serializer>(headers: &HeaderMap, serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    #[serde(untagged)]
    enum Lines<'a> {
        Text(&'a str),
        Bytes(Bytes),
        Several(Vec<Lines<'a>>),
    }
    fn line(value: &HeaderValue) -> Lines<'_> {
        value.to_str().map_or_else(
            |_| Lines::Bytes(Bytes::copy_from_slice(value.as_bytes())),
            Lines::Text,
        )
    }
    let lines = |name| match headers.get_all(name).iter().nth(1) {
        None => line(&headers[name]),
        Some(_) => Lines::Several(headers.get_all(name).iter().map(line).collect()),
    };
    serializer.collect_map(headers.keys().map(|name| (name.as_str(), lines(name))))
}

impl Terms {
    pub fn grace(&self) -> Duration {
        self.while_revalidating
            .max(self.if_error)
            .max(self.for_validation)
    }
}

impl Stored {
    pub fn page(&self) -> Option<&Page> {
        match &self.content {
            Content::Page(page) => Some(page),
            Content::Pass { .. } => None,
        }
    }

    pub fn lifetime(&self) -> Duration {
        self.page().map_or(PASS, |page| page.terms.fresh)
    }

    pub fn grace(&self) -> Duration {
        self.page().map_or(Duration::ZERO, |page| page.terms.grace())
    }

    pub fn bytes(&self) -> usize {
        self.page().map_or(0, |page| {
            let headers = page.headers.values().map(|value| value.len() + HEADER_BYTES);
            size_of::<Page>() + page.body.len() + headers.sum::<usize>()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::http::paths::{Generation, PathId};

    fn bytes<V: crate::Value>(value: &V) -> Vec<u8> {
        let header = crate::entry::Header {
            version: 0,
            stamp: 0,
            loaded_at: 0,
            refresh_at: 0,
            fresh_until: 0,
        };
        crate::entry::bytes_of(header, Some(value)).split_off(70)
    }

    #[test]
    fn the_stored_bytes_are_pinned() {
        let [age, fresh, while_revalidating, if_error, for_validation] =
            [1, 2, 3, 4, 5].map(Duration::from_secs);
        let vary = vec!["origin".into()];
        let terms = Terms {
            vary,
            preferences: Preference::ALL.into(),
            personal: true,
            age,
            fresh,
            while_revalidating,
            if_error,
            for_validation,
            strict: false,
        };
        let headers = HeaderMap::from_iter(
            [("a", "b"), ("c", "d"), ("c", "é")]
                .map(|(name, line)| (name.parse().unwrap(), line.as_bytes().try_into().unwrap())),
        );
        let page = Page {
            status: StatusCode::OK,
            headers,
            body: "hi".into(),
            terms,
            variant: 6,
            prints: vec![7],
            hit_headers: OnceLock::new(),
        };
        let digest = |last: u8| [&b"\xc4\x10"[..], &[0; 15], &[last]].concat();
        let time = |seconds: u8| [&b"\x82\xa4secs"[..], &[seconds], b"\xa5nanos\0"].concat();
        let start = [&b"\x82\xa7address"[..], &digest(8), b"\xa7content\x81"].concat();
        #[rustfmt::skip]
        let stored = [
            &start[..], b"\xa5page1\x86\xa6status\xcc\xc8\xa7headers\x82\xa1a\xa1b\xa1c\x92\xa1d\xc4\x02\xc3\xa9",
            b"\xa4body\xc4\x02hi\xa5terms\x89\xa4vary\x91\xa6origin\xabpreferences\x92\xa6accept\xafaccept-language",
            b"\xa8personal\xc3\xa3age", &time(1), b"\xa5fresh", &time(2),
            b"\xb2while_revalidating", &time(3), b"\xa8if_error", &time(4), b"\xaefor_validation", &time(5),
            b"\xa6strict\xc2\xa7variant", &digest(6), b"\xa6prints\x91\x07",
        ];
        assert_eq!(
            bytes(&Stored {
                address: 8,
                content: Content::Page(page.into())
            }),
            stored.concat()
        );
        let marker = [&start[..], b"\xa5pass1\x81\xaccredentialed\xc3"].concat();
        assert_eq!(
            bytes(&Stored {
                address: 8,
                content: Content::Pass { credentialed: true }
            }),
            marker
        );
        let generation = [&b"\x83\xa2id\x01\xa6secret\x92\x02\x03\xa8lifetime"[..], &time(1)].concat();
        assert_eq!(
            bytes(&Generation {
                id: 1,
                secret: [2, 3],
                lifetime: age
            }),
            generation
        );
        assert_eq!(
            serde_json::to_string(&PathId::of("/products/%342")).unwrap(),
            "11754910809404434153"
        );
    }
}
