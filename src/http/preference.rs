//! `Accept` and `Accept-Language`, in one spelling for all that mean the same (RFC 9110, section 12).

use std::{cell::RefCell, cmp::Reverse, hash::BuildHasher};

use axum::http::{HeaderMap, HeaderName, header};
use serde::{Deserialize, Serialize};

use super::{
    ask::Digest,
    directives::{members, split},
};

/// Browsers send few distinct values, so each thread remembers this many.
const REMEMBERED: usize = 128;
const LONGEST_REMEMBERED: usize = 256;
/// The weight of a member that states none, in thousandths.
const FULL_WEIGHT: u16 = 1000;

/// A request header by which handlers choose a format. The names are a stored format.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Preference {
    Accept,
    AcceptLanguage,
}

impl Preference {
    pub const ALL: [Self; 2] = [Self::Accept, Self::AcceptLanguage];

    #[inline]
    pub fn header(self) -> &'static HeaderName {
        static HEADERS: [HeaderName; 2] = [header::ACCEPT, header::ACCEPT_LANGUAGE];
        &HEADERS[self as usize]
    }

    /// Of what the header means, or of its absence. It has no key, so that it can be remembered.
    #[inline]
    pub fn digest(self, headers: &HeaderMap) -> Digest {
        type Recent = [[Option<(Box<[u8]>, Digest)>; 2]; REMEMBERED];
        thread_local!(static RECENT: RefCell<Box<Recent>> = RefCell::new(Box::new([const { [None, None] }; REMEMBERED])));
        let mut lines = headers.get_all(self.header()).iter().map(|line| line.as_bytes());
        match (lines.next(), lines.next()) {
            (None, _) => 1 << (64 + self as u8),
            (Some(line), None) if line.len() <= LONGEST_REMEMBERED => RECENT.with_borrow_mut(|recent| {
                let place = foldhash::fast::FixedState::default().hash_one(line) as usize % REMEMBERED;
                match &mut recent[place][self as usize] {
                    Some((spelling, digest)) if **spelling == *line => *digest,
                    other => other.insert((line.into(), self.work_out(headers))).1,
                }
            }),
            _ => self.work_out(headers),
        }
    }

    /// SHA-1 will do: an attacker needs a header with the digest of someone else's, not any two that collide.
    fn work_out(self, headers: &HeaderMap) -> Digest {
        let text = [self.header().as_ref(), &b":"[..], &self.normalise(headers)].concat();
        sha1_smol::Sha1::from(text)
            .digest()
            .bytes()
            .iter()
            .fold(0, |digest, byte| digest << 8 | Digest::from(*byte))
    }

    /// Members of equal weight keep their order, since many handlers take the first.
    fn normalise(self, headers: &HeaderMap) -> Vec<u8> {
        let mut members: Vec<_> = members(headers, self.header().clone()).map(normalise_member).collect();
        members.sort_by_key(|(weight, _)| Reverse(*weight));
        let spell = |(weight, member): (u16, Vec<u8>)| match weight {
            FULL_WEIGHT => member,
            _ => [member, format!(";q=.{weight:03}").into()].concat(),
        };
        // No header holds a newline, so one member can't pass for two.
        members.into_iter().map(spell).collect::<Vec<_>>().join(&b'\n')
    }
}

/// The member's weight, and the rest of it without spaces. Only a parameter's value keeps its case.
fn normalise_member(member: &[u8]) -> (u16, Vec<u8>) {
    let mut parts: Vec<_> = split(member, b';').map(<[u8]>::trim_ascii).collect();
    let weight = parts[1..].last().and_then(|last| weight_in(last)).inspect(|_| _ = parts.pop());
    let normal = |part: &[u8]| {
        let (name, value) = part.split_at(part.iter().position(|byte| *byte == b'=').unwrap_or(part.len()));
        [&name.to_ascii_lowercase(), value].concat()
    };
    (weight.unwrap_or(FULL_WEIGHT), parts.into_iter().map(normal).collect::<Vec<_>>().join(&b'\r'))
}

/// `None` unless the parameter is a valid weight, such as `q=0.25`.
fn weight_in(parameter: &[u8]) -> Option<u16> {
    let [b'q' | b'Q', b'=', whole, rest @ ..] = parameter else { return None };
    let decimals =
        if rest.is_empty() { rest } else { rest.strip_prefix(b".").filter(|digits| digits.len() <= 3)? };
    let mut digits = [whole].into_iter().chain(decimals).chain(b"000").take(4);
    let weight = digits.try_fold(0, |sum, digit| Some(sum * 10 + char::from(*digit).to_digit(10)? as u16));
    weight.filter(|weight| *weight <= FULL_WEIGHT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_is_pinned() {
        let headers = HeaderMap::from_iter([(header::ACCEPT, "C/D; q=0.5, a/b; V=X".parse().unwrap())]);
        assert_eq!(Preference::Accept.normalise(&headers), b"a/b\rv=X\nc/d;q=.500");
        assert_eq!(
            Preference::ALL.map(|preference| preference.digest(&headers)),
            [0x53078f5d845b4dbc78b7ddc2dfc4d5d9, 1 << 65]
        );
    }
}
