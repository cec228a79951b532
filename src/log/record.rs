//! A record's body: the format (1), a letter for its kind, its writer's id, and a payload.

use bytes::{Buf, BufMut, Bytes};

use crate::key::Id;

const FORMAT: u8 = 1;
/// Keys are split into records of about this size.
const PAYLOAD_BYTES: usize = 8 * 1024;

/// Marks a record that its own writer must apply too.
pub(crate) const ANYONE: u64 = 0;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Record {
    /// These keys changed. They are JSON, one to a line.
    Keys(Bytes),
    /// Says nothing, but makes followers report where they are.
    Sync,
    /// A process needs a gate.
    GateWanted,
    /// A gate is there to be downloaded.
    GateShared(Bytes),
    /// A row was found that nobody announced.
    GateDoubted,
}

impl Record {
    pub fn of_keys<'a>(ids: impl IntoIterator<Item = &'a Id>) -> Vec<Self> {
        let mut payloads: Vec<Vec<u8>> = Vec::new();
        for id in ids {
            match payloads.last_mut() {
                Some(payload) if payload.len() + id.len() < PAYLOAD_BYTES => {
                    payload.push(b'\n');
                    payload.extend_from_slice(id);
                }
                _ => payloads.push(id.to_vec()),
            }
        }
        payloads
            .into_iter()
            .map(|payload| Self::Keys(payload.into()))
            .collect()
    }

    pub fn ids(&self) -> impl Iterator<Item = &[u8]> {
        let lines = if let Self::Keys(lines) = self {
            Some(lines)
        } else {
            None
        };
        lines
            .into_iter()
            .flat_map(|lines| lines.split(|byte| *byte == b'\n'))
    }

    pub fn encode(&self, writer: u64) -> Vec<u8> {
        let (kind, payload): (u8, &[u8]) = match self {
            Self::Keys(lines) => (b'K', lines),
            Self::Sync => (b'S', &[]),
            Self::GateWanted => (b'W', &[]),
            Self::GateShared(offer) => (b'G', offer),
            Self::GateDoubted => (b'D', &[]),
        };
        let mut body = vec![FORMAT, kind];
        body.put_u64(writer);
        body.put_slice(payload);
        body
    }

    /// The writer and the record. `None` for one that this release can't read.
    pub fn decode(mut body: Bytes) -> Option<(u64, Self)> {
        // Redis writes an empty body when it starts or repairs the log.
        if body.is_empty() {
            return Some((ANYONE, Self::Sync));
        }
        let (format, kind, writer) = (
            body.try_get_u8().ok()?,
            body.try_get_u8().ok()?,
            body.try_get_u64().ok()?,
        );
        let record = match (format, kind) {
            (FORMAT, b'K') => Self::Keys(body),
            (FORMAT, b'S') => Self::Sync,
            (FORMAT, b'W') => Self::GateWanted,
            (FORMAT, b'G') => Self::GateShared(body),
            (FORMAT, b'D') => Self::GateDoubted,
            _ => return None,
        };
        Some((writer, record))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_bytes_are_pinned() {
        let keys = Record::of_keys(&[Id::from("1"), Id::from("\"a\"")]).remove(0);
        for (record, tail) in [
            (keys, &b"K\0\0\0\0\0\0\0\x091\n\"a\""[..]),
            (Record::Sync, b"S\0\0\0\0\0\0\0\x09"),
            (Record::GateWanted, b"W\0\0\0\0\0\0\0\x09"),
            (Record::GateShared("x".into()), b"G\0\0\0\0\0\0\0\x09x"),
            (Record::GateDoubted, b"D\0\0\0\0\0\0\0\x09"),
        ] {
            let body = [b"\x01", tail].concat();
            assert_eq!(record.encode(9), body);
            assert_eq!(Record::decode(body.into()), Some((9, record)));
        }
    }
}
