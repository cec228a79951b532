//! The string that Redis holds for a key: a lease, then a row if there is one.
//! `entry.lua` reads the same bytes.
//!
//! | Offset | Bytes | Field |
//! | --- | --- | --- |
//! | 0 | 1 | format: 1 |
//! | 1 | 8 | the lease's token, or zero |
//! | 9 | 8 | when the lease lapses |
//! | 17 | 8 | the log position at which the lease was taken |
//! | 25 | 1 | `V` for a value, `N` for an absent row |
//! | 26 | 4 | the value's `version` |
//! | 30 | 8 | the log position at which its load began |
//! | 38 | 24 | when it was loaded, is due for refresh, and expires |
//! | 62 | | the value, in MessagePack with named fields |
//!
//! Numbers are big-endian. Times are microseconds on Redis's clock.

use std::time::Duration;

use bytes::{Buf, BufMut};
use serde::{Serialize, de::DeserializeOwned};

use crate::clock::Micros;

/// The largest value that is kept in Redis, in encoded bytes. A larger one still reaches its
/// callers and L1.
pub const MAX_VALUE_BYTES: usize = 16 * 1024 * 1024;

pub(crate) const LUA: &str = include_str!("entry.lua");

/// How long a lease stands unless it is renewed.
pub(crate) const LEASE: Duration = Duration::from_secs(2);

const FORMAT: u8 = 1;
const LEASE_BYTES: usize = 25;
const HEADER_BYTES: usize = 37;
const MAX_DEPTH: usize = 128;

/// A place in the change log. Positions only rise.
pub(crate) type Position = u64;

#[derive(Debug, PartialEq)]
pub(crate) struct Entry<'a> {
    pub lease_lapses: Micros,
    pub lease_stamp: Position,
    /// What follows the lease, or nothing.
    row: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Header {
    pub version: u32,
    pub stamp: Position,
    pub born: Micros,
    pub due: Micros,
    pub expires: Micros,
}

impl<'a> Entry<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (lease, row) = bytes.split_at_checked(LEASE_BYTES).filter(|_| bytes[0] == FORMAT)?;
        let mut numbers = &lease[9..];
        Some(Self { lease_lapses: numbers.get_u64(), lease_stamp: numbers.get_u64(), row })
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
            born: fields.get_u64(),
            due: fields.get_u64(),
            expires: fields.get_u64(),
        })
    }

    /// `Some(None)` is an absent row; `None` can't be decoded.
    pub fn value<V: DeserializeOwned>(&self) -> Option<Option<V>> {
        match (self.row.first()?, self.row.get(HEADER_BYTES..)?) {
            (b'N', []) => Some(None),
            (b'V', value) => {
                let mut decoder = rmp_serde::Deserializer::from_read_ref(value).with_human_readable();
                decoder.set_max_depth(MAX_DEPTH);
                V::deserialize(&mut decoder).ok().map(Some)
            }
            _ => None,
        }
    }
}

/// An entry with no lease. `None` if the value is too large, or can't be encoded.
pub(crate) fn encode<V: Serialize>(header: Header, value: Option<&V>) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(256);
    bytes.put_u8(FORMAT);
    bytes.put_bytes(0, LEASE_BYTES - 1);
    bytes.put_u8(if value.is_some() { b'V' } else { b'N' });
    bytes.put_u32(header.version);
    for number in [header.stamp, header.born, header.due, header.expires] {
        bytes.put_u64(number);
    }
    if let Some(value) = value {
        let mut encoder = rmp_serde::Serializer::new(&mut bytes).with_struct_map().with_human_readable();
        value.serialize(&mut encoder).ok()?;
    }
    (bytes.len() <= LEASE_BYTES + HEADER_BYTES + MAX_VALUE_BYTES).then_some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADER: Header = Header { version: 2, stamp: 3, born: 4, due: 5, expires: 6 };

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
        let value = [&head(b"V")[..], b"\x81\xa2id\x07"].concat();
        assert_eq!(encode(HEADER, Some(&User { id: 7 })).unwrap(), value);
        assert_eq!(encode::<User>(HEADER, None).unwrap(), head(b"N"));

        let entry = Entry::parse(&value).unwrap();
        assert_eq!((entry.header(), entry.value()), (Some(HEADER), Some(Some(User { id: 7 }))));
        assert_eq!(Entry::parse(&head(b"N")).unwrap().value::<User>(), Some(None));
    }
}
