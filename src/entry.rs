//! The string that Redis holds for a key: a lease, then a row if there is one.
//! `entry.lua` reads the same bytes.
//!
//! | Offset | Bytes | Field |
//! | --- | --- | --- |
//! | 0 | 1 | format: 1 |
//! | 1 | 8 | the lease's token, or zero |
//! | 9 | 8 | when the lease lapses |
//! | 17 | 8 | the log position at which the lease was taken |
//! | 25 | 1 | the row's format: `S` for a value, `N` for an absent row |
//! | 26 | 4 | the value's `version` |
//! | 30 | 8 | the log position at which its load began |
//! | 38 | 24 | when it was loaded, is due for refresh, and expires |
//! | 62 | 8 | the value's [shape](crate::shape) |
//! | 70 | | the value, in MessagePack with named fields |
//!
//! Numbers are big-endian. Times are microseconds on Redis's clock. Release 0.1 wrote a value as `V`,
//! with no shape.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use bytes::{Buf, BufMut};
use serde::Serialize;

use crate::{Value, clock::Micros, shape};

/// The largest value that is kept in Redis, in encoded bytes. A larger one still reaches its
/// callers and L1.
pub const MAX_VALUE_BYTES: usize = 16 * 1024 * 1024;

pub(crate) const LUA: &str = include_str!("entry.lua");

/// How long a lease stands unless it is renewed.
pub(crate) const LEASE: Duration = Duration::from_secs(2);

const FORMAT: u8 = 1;
const LEASE_BYTES: usize = 25;
const HEADER_BYTES: usize = 37;
const SHAPE_AT: usize = LEASE_BYTES + HEADER_BYTES;
const VALUE_AT: usize = SHAPE_AT + 8;
const MAX_DEPTH: usize = 128;

/// A place in the change log. Positions only rise.
pub(crate) type Position = u64;

/// Names one lease, and so one load of one key.
pub(crate) type Token = [u8; 8];

#[derive(Debug, PartialEq)]
pub(crate) struct Entry<'a> {
    pub lease_token: Token,
    pub lease_lapses: Micros,
    pub lease_stamp: Position,
    /// What follows the lease, or nothing.
    row: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Header {
    pub version: u32,
    pub stamp: Position,
    pub loaded_at: Micros,
    pub refresh_at: Micros,
    pub fresh_until: Micros,
}

impl<'a> Entry<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (lease, row) = bytes
            .split_at_checked(LEASE_BYTES)
            .filter(|_| bytes[0] == FORMAT)?;
        let (&lease_token, mut numbers) = lease[1..].split_first_chunk()?;
        Some(Self {
            lease_token,
            lease_lapses: numbers.get_u64(),
            lease_stamp: numbers.get_u64(),
            row,
        })
    }

    /// Bytes that differ between any two rows. Empty if there is no row.
    pub fn fingerprint(&self) -> &'a [u8] {
        &self.row[..self.row.len().min(HEADER_BYTES)]
    }

    pub fn header(&self) -> Option<Header> {
        let mut fields = self.row.get(1..HEADER_BYTES)?;
        Some(Header {
            version: fields.get_u32(),
            stamp: fields.get_u64(),
            loaded_at: fields.get_u64(),
            refresh_at: fields.get_u64(),
            fresh_until: fields.get_u64(),
        })
    }

    /// `Some(None)` is an absent row. `None` can't be decoded, or was written from a type with other fields.
    pub fn value<V: Value>(&self) -> Option<Option<V>> {
        unless_it_panics(|| match (self.row.first()?, self.row.get(HEADER_BYTES..)?) {
            (b'N', []) => Some(None),
            (b'S', rest) => {
                let (stored_shape, bytes) = rest.split_first_chunk()?;
                let value = decode(bytes)?;
                (shape::of(&value)?.to_be_bytes() == *stored_shape).then_some(Some(value))
            }
            (b'V', bytes) => decode(bytes).filter(|value| encodes_as(value, bytes)).map(Some),
            _ => None,
        })
    }
}

/// An entry with no lease, whose header is still to be written.
pub(crate) struct Draft(Vec<u8>);

/// A value as it comes back from Redis, and its entry.
pub(crate) struct RoundTrip<V> {
    pub value: V,
    pub draft: Draft,
    /// It has visibly lost something on the way.
    pub is_lossy: bool,
}

impl<V: Value> RoundTrip<V> {
    /// `None` if the value can't be encoded, or its encoding can't be decoded.
    pub fn of(original: &V) -> Option<Self> {
        unless_it_panics(|| {
            let Draft(mut bytes) = Draft::of_kind(b'S');
            bytes.resize(VALUE_AT, 0);
            encode(original, &mut bytes)?;
            let value: V = decode(&bytes[VALUE_AT..])?;
            let shape = shape::of(&value)?;
            bytes[SHAPE_AT..VALUE_AT].copy_from_slice(&shape.to_be_bytes());
            Some(Self {
                value,
                draft: Draft(bytes),
                is_lossy: shape::of(original) != Some(shape),
            })
        })
    }
}

impl Draft {
    pub fn absent() -> Self {
        Self::of_kind(b'N')
    }

    fn of_kind(kind: u8) -> Self {
        let mut bytes = Vec::with_capacity(256);
        bytes.resize(SHAPE_AT, 0);
        (bytes[0], bytes[LEASE_BYTES]) = (FORMAT, kind);
        Self(bytes)
    }

    pub fn is_too_large(&self) -> bool {
        self.0.len() > VALUE_AT + MAX_VALUE_BYTES
    }

    pub fn finish(mut self, header: Header) -> Vec<u8> {
        let mut fields = &mut self.0[LEASE_BYTES + 1..SHAPE_AT];
        fields.put_u32(header.version);
        for number in [
            header.stamp,
            header.loaded_at,
            header.refresh_at,
            header.fresh_until,
        ] {
            fields.put_u64(number);
        }
        self.0
    }
}

fn encode(value: &impl Serialize, bytes: &mut Vec<u8>) -> Option<()> {
    value
        .serialize(
            &mut rmp_serde::Serializer::new(bytes)
                .with_struct_map()
                .with_human_readable(),
        )
        .ok()
}

fn decode<V: Value>(bytes: &[u8]) -> Option<V> {
    let mut decoder = rmp_serde::Deserializer::from_read_ref(bytes).with_human_readable();
    decoder.set_max_depth(MAX_DEPTH);
    V::deserialize(&mut decoder).ok()
}

/// Whether the value's encoding has the same bytes as `stored`. Their order is left out of it, since
/// that of a hash map changes.
fn encodes_as(value: &impl Serialize, stored: &[u8]) -> bool {
    let tally = |bytes: &[u8]| {
        let mut counts = [0_u32; 256];
        bytes.iter().for_each(|byte| counts[usize::from(*byte)] += 1);
        counts
    };
    let mut encoded = Vec::with_capacity(stored.len());
    encode(value, &mut encoded).is_some() && tally(&encoded) == tally(stored)
}

/// A panic in a user's serde code must not fail the other keys of its batch.
fn unless_it_panics<T>(work: impl FnOnce() -> Option<T>) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).ok().flatten()
}

#[cfg(test)]
pub(crate) fn bytes_of<V: Value>(header: Header, value: Option<&V>) -> Vec<u8> {
    value
        .map_or_else(Draft::absent, |value| RoundTrip::of(value).unwrap().draft)
        .finish(header)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADER: Header = Header {
        version: 2,
        stamp: 3,
        loaded_at: 4,
        refresh_at: 5,
        fresh_until: 6,
    };

    #[derive(Debug, PartialEq, Serialize, serde::Deserialize)]
    struct User {
        id: u8,
    }

    #[test]
    fn the_stored_bytes_are_pinned() {
        let head = |kind: &[u8]| {
            let numbers =
                b"\0\0\0\x02\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0\x04\0\0\0\0\0\0\0\x05\0\0\0\0\0\0\0\x06";
            [b"\x01", &[0; 24][..], kind, numbers].concat()
        };
        let value = [
            &head(b"S")[..],
            b"\xc5\x28\x1f\x75\xeb\xbd\x90\x15",
            b"\x81\xa2id\x07",
        ]
        .concat();
        assert_eq!(bytes_of(HEADER, Some(&User { id: 7 })), value);
        assert_eq!(bytes_of::<User>(HEADER, None), head(b"N"));

        for bytes in [value, [&head(b"V")[..], b"\x81\xa2id\x07"].concat()] {
            let entry = Entry::parse(&bytes).unwrap();
            assert_eq!(
                (entry.header(), entry.value()),
                (Some(HEADER), Some(Some(User { id: 7 })))
            );
        }
        assert_eq!(Entry::parse(&head(b"N")).unwrap().value::<User>(), Some(None));
    }
}
