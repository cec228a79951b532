//! `Accept` and `Accept-Language`, in one spelling for all that mean the same (RFC 9110, section 12).

use std::{cell::RefCell, cmp::Reverse, hash::BuildHasher};

use axum::http::{HeaderMap, HeaderName, HeaderValue, header};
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

    /// SHA-1 will do: an attacker would have to match the digests of someone else's headers.
    fn work_out(self, headers: &HeaderMap) -> Digest {
        let text = [
            self.header().as_ref(),
            &b":"[..],
            &spell(&by_weight(self.members(headers))),
        ]
        .concat();
        let digest = sha1_smol::Sha1::from(text).digest().bytes();
        digest
            .iter()
            .fold(0, |digest, byte| digest << 8 | Digest::from(*byte))
    }

    /// Puts an odd spelling into the normal one. A handler that compares text, or takes the first member,
    /// could otherwise be made to store a wrong page for all who mean the same.
    pub fn respell(self, headers: &mut HeaderMap) {
        let Some(line) = headers.get(self.header()) else {
            return;
        };
        let members = self.members(headers);
        let is_in_order = match self {
            // Browsers put only their favourite first.
            Self::Accept => members.iter().all(|(weight, _)| *weight <= members[0].0),
            Self::AcceptLanguage => members.is_sorted_by_key(|(weight, _)| Reverse(*weight)),
        };
        let without_spaces = line.as_bytes().iter().filter(|byte| **byte != b' ');
        if !(is_in_order && without_spaces.eq(&spell(&members)))
            && let Ok(normal) = HeaderValue::from_bytes(&spell(&by_weight(members)))
        {
            headers.insert(self.header(), normal);
        }
    }

    fn members(self, headers: &HeaderMap) -> Vec<Member> {
        members(headers, self.header().clone())
            .map(|member| self.normalise(member))
            .collect()
    }

    /// Takes out the spaces and the weight. Only a parameter's value keeps its case.
    fn normalise(self, member: &[u8]) -> Member {
        let mut parts: Vec<_> = split(member, b';').map(<[u8]>::trim_ascii).collect();
        let weight = parts[1..]
            .last()
            .and_then(|last| weight_in(last))
            .inspect(|_| _ = parts.pop());
        let lower_name = |part: &[u8]| {
            let (name, value) =
                part.split_at(part.iter().position(|byte| *byte == b'=').unwrap_or(part.len()));
            [&name.to_ascii_lowercase(), value].concat()
        };
        let mut parts: Vec<_> = parts.into_iter().map(lower_name).collect();
        if self == Self::AcceptLanguage {
            // A region is written as in `en-GB`, and a script as in `zh-Hant`.
            for subtag in parts[0].split_mut(|byte| *byte == b'-').skip(1) {
                match subtag.len() {
                    2 => subtag.make_ascii_uppercase(),
                    4 => subtag[0].make_ascii_uppercase(),
                    _ => {}
                }
            }
        }
        (weight.unwrap_or(FULL_WEIGHT), parts.join(&b';'))
    }
}

/// A weight, and the text that it belongs to.
type Member = (u16, Vec<u8>);

/// Members of equal weight keep their order, since many handlers take the first.
fn by_weight(mut members: Vec<Member>) -> Vec<Member> {
    members.sort_by_key(|(weight, _)| Reverse(*weight));
    members
}

fn spell(members: &[Member]) -> Vec<u8> {
    let spell_one = |(weight, text): &Member| match *weight {
        FULL_WEIGHT => text.clone(),
        weight => [
            text,
            format!(";q={}", f64::from(weight) / f64::from(FULL_WEIGHT)).as_bytes(),
        ]
        .concat(),
    };
    members.iter().map(spell_one).collect::<Vec<_>>().join(&b',')
}

/// `None` unless the parameter is a valid weight, such as `q=0.25`.
fn weight_in(parameter: &[u8]) -> Option<u16> {
    let [b'q' | b'Q', b'=', whole, rest @ ..] = parameter else {
        return None;
    };
    let decimals = if rest.is_empty() {
        rest
    } else {
        rest.strip_prefix(b".").filter(|digits| digits.len() <= 3)?
    };
    let mut digits = [whole].into_iter().chain(decimals).chain(b"000").take(4);
    let weight = digits.try_fold(0, |sum, digit| {
        Some(sum * 10 + char::from(*digit).to_digit(10)? as u16)
    });
    weight.filter(|weight| *weight <= FULL_WEIGHT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_is_pinned() {
        let headers = HeaderMap::from_iter([(header::ACCEPT, "C/D; q=0.5, a/b; V=X".parse().unwrap())]);
        assert_eq!(
            Preference::ALL.map(|preference| preference.digest(&headers)),
            [0x3c5bd780176c0d24186b372ca8660b3d, 1 << 65]
        );
    }
}
