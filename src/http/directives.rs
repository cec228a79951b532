//! `Cache-Control`, of a request or a response (RFC 9111, section 5.2).

use std::time::Duration;

use axum::http::{HeaderMap, HeaderName, header};

/// The largest number of seconds that a cache must tell from the others.
const MAX_SECONDS: u64 = 1 << 31;

/// Where a value is in doubt, the strictest reading holds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Directives {
    pub public: bool,
    pub private: bool,
    pub no_store: bool,
    pub no_cache: bool,
    pub must_revalidate: bool,
    pub must_understand: bool,
    pub only_if_cached: bool,
    pub max_age: Option<Duration>,
    pub s_maxage: Option<Duration>,
    pub stale_while_revalidate: Option<Duration>,
    pub stale_if_error: Option<Duration>,
    pub max_stale: Option<Duration>,
    pub min_fresh: Option<Duration>,
}

impl Directives {
    pub fn of(headers: &HeaderMap) -> Self {
        let mut all = Self::default();
        for member in members(headers, header::CACHE_CONTROL) {
            let mut halves = member.splitn(2, |byte| *byte == b'=');
            let (name, value) = (halves.next().unwrap_or_default(), halves.next());
            let value = value.map(|value| {
                value
                    .strip_prefix(b"\"")
                    .and_then(|rest| rest.strip_suffix(b"\""))
                    .unwrap_or(value)
            });
            let time = value.and_then(seconds).unwrap_or_default();
            let lower = |field: &mut Option<Duration>, time: Duration| {
                *field = Some(field.map_or(time, |other| other.min(time)))
            };
            match &name.trim_ascii().to_ascii_lowercase()[..] {
                b"public" => all.public = true,
                b"private" => all.private = true,
                b"no-store" => all.no_store = true,
                b"no-cache" => all.no_cache = true,
                b"must-revalidate" | b"proxy-revalidate" => all.must_revalidate = true,
                b"must-understand" => all.must_understand = true,
                b"only-if-cached" => all.only_if_cached = true,
                b"max-age" => lower(&mut all.max_age, time),
                b"s-maxage" => lower(&mut all.s_maxage, time),
                b"stale-while-revalidate" => lower(&mut all.stale_while_revalidate, time),
                b"stale-if-error" => lower(&mut all.stale_if_error, time),
                b"max-stale" => lower(
                    &mut all.max_stale,
                    value.map_or(Duration::from_secs(MAX_SECONDS), |_| time),
                ),
                b"min-fresh" => all.min_fresh = all.min_fresh.max(Some(time)),
                _ => {}
            }
        }
        all
    }
}

/// The members of a list, over all its lines. A comma between quotes splits nothing.
pub(super) fn members(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let members = headers
        .get_all(name)
        .into_iter()
        .flat_map(|line| split(line.as_bytes(), b','));
    members
        .map(<[u8]>::trim_ascii)
        .filter(|member| !member.is_empty())
}

/// Splits the text at each `separator` that is not between quotes.
pub(super) fn split(text: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    // A stray quote must not hide a `private` behind it.
    let mut state = Quoting::default();
    text.iter().for_each(|byte| _ = state.is_quoted(*byte));
    let is_unbalanced = std::mem::take(&mut state).quoted;
    text.split(move |byte| (is_unbalanced || !state.is_quoted(*byte)) && *byte == separator)
}

#[derive(Default)]
struct Quoting {
    quoted: bool,
    escaped: bool,
}

impl Quoting {
    fn is_quoted(&mut self, byte: u8) -> bool {
        let was_escaped = std::mem::take(&mut self.escaped);
        self.escaped = self.quoted && !was_escaped && byte == b'\\';
        self.quoted ^= !was_escaped && byte == b'"';
        self.quoted
    }
}

pub(super) fn seconds(digits: &[u8]) -> Option<Duration> {
    let add = |sum: u64, digit: &u8| {
        Some((sum * 10 + u64::from(char::from(*digit).to_digit(10)?)).min(MAX_SECONDS))
    };
    digits
        .iter()
        .try_fold(0, add)
        .filter(|_| !digits.is_empty())
        .map(Duration::from_secs)
}
