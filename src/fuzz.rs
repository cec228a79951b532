//! Every decoder of bytes from Redis, for the property tests below and the target in `fuzz/`.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::{clock::RedisClock, entry::Entry, gate::Offer, key, log::Record};

const MAX_GATE_BYTES: usize = 1 << 20;

/// A value with each kind of thing that has a length.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Sample {
    text: String,
    numbers: Vec<u64>,
    table: HashMap<String, serde_json::Value>,
}

/// Reads `bytes` as each thing that Redis stores. None may panic.
pub fn decode(bytes: &[u8]) {
    entry(bytes);
    record(bytes);
    gate(bytes);
}

fn entry(bytes: &[u8]) {
    let Some(entry) = Entry::parse(bytes) else { return };
    let clock = RedisClock::observe(Instant::now(), entry.lease_stamp);
    let times = entry
        .header()
        .into_iter()
        .flat_map(|header| [header.loaded_at, header.refresh_at, header.fresh_until]);
    times
        .chain([entry.lease_lapses])
        .for_each(|time| _ = clock.to_redis(clock.to_local(time)));
    let _ = (
        entry.fingerprint(),
        entry.value::<Sample>(),
        entry.value::<serde_json::Value>(),
    );
}

fn record(bytes: &[u8]) {
    let Some((writer, record)) = Record::decode(bytes.to_vec().into()) else {
        return;
    };
    record
        .ids()
        .for_each(|id| _ = key::decode::<(u64, Vec<String>)>(id));
    assert_eq!(
        Record::decode(record.encode(writer).into()),
        Some((writer, record))
    );
}

/// An offer, then a chunk of it.
fn gate(bytes: &[u8]) {
    let (offer, chunk) = bytes.split_at(bytes.len().min(66));
    let Some(offer) = Offer::decode(offer, MAX_GATE_BYTES) else {
        return;
    };
    assert!(offer.shape.bytes() <= MAX_GATE_BYTES as u64);
    let _ = (
        offer.shape.false_positive_rate(offer.keys),
        offer.unseal(0, chunk),
        offer.unseal(7, chunk),
    );
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};

    use super::*;
    use crate::{
        entry::{self, Header},
        key::Id,
    };

    /// serde reserves a megabyte at most for a collection, whatever length it claims.
    const MOST_MEMORY: u64 = 8 << 20;
    /// What MessagePack puts before a 32-bit length.
    const LONG_LENGTHS: [u8; 5] = [0xc6, 0xc9, 0xdb, 0xdd, 0xdf];

    fn sample() -> impl Strategy<Value = Sample> {
        (".{0,12}", vec(any::<u64>(), 0..5)).prop_map(|(text, numbers): (String, Vec<u64>)| Sample {
            table: [(text.clone(), numbers.clone().into())].into(),
            text,
            numbers,
        })
    }

    fn header() -> impl Strategy<Value = Header> {
        any::<(u32, [u64; 4])>().prop_map(|(version, [stamp, loaded_at, refresh_at, fresh_until])| Header {
            version,
            stamp,
            loaded_at,
            refresh_at,
            fresh_until,
        })
    }

    fn well_formed() -> impl Strategy<Value = Vec<u8>> {
        let offer = |(blocks, rest): (u16, Vec<u8>)| {
            [&[1; 17][..], &[7], &u64::from(blocks).to_be_bytes(), &rest].concat()
        };
        prop_oneof![
            (header(), sample()).prop_map(|(header, value)| entry::bytes_of(header, Some(&value))),
            any::<(u64, Vec<String>)>().prop_map(|key| Record::Keys(key::encode(&key).unwrap()).encode(1)),
            (any::<u16>(), vec(any::<u8>(), 40..130)).prop_map(offer),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 1000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn damaged_bytes_cause_no_panic_and_no_large_allocation(
            mut bytes in well_formed(),
            damage in vec((any::<Index>(), any::<u8>() ), 0..3),
            lengths in vec((any::<Index>(), prop::sample::select(&LONG_LENGTHS)), 0..3),
            end in prop::option::weighted(0.3, any::<Index>()),
        ) {
            for (place, byte) in damage.into_iter().chain(lengths) {
                *place.get_mut(&mut bytes) = byte;
            }
            bytes.truncate(end.map_or(usize::MAX, |end| end.index(bytes.len())));
            prop_assert!(allocation_counter::measure(|| decode(&bytes)).bytes_max < MOST_MEMORY);
        }

        #[test]
        fn an_entry_reads_back(header in header(), value in prop::option::of(sample())) {
            let bytes = entry::bytes_of(header, value.as_ref());
            let entry = Entry::parse(&bytes).unwrap();
            prop_assert_eq!((entry.header(), entry.value()), (Some(header), Some(value)));
        }

        #[test]
        fn the_keys_of_records_read_back(keys in vec("(?s).{0,20}", 0..8)) {
            let ids: Vec<Id> = keys.iter().map(|key| key::encode(key).unwrap()).collect();
            let sent = Record::of_keys(&ids).into_iter().map(|record| record.encode(1));
            let records: Vec<_> = sent.map(|body| Record::decode(body.into()).unwrap().1).collect();
            let read: Vec<String> = records.iter().flat_map(Record::ids).filter_map(key::decode).collect();
            prop_assert_eq!(read, keys);
        }
    }

    #[test]
    fn deep_nesting_is_refused_before_the_stack_runs_out() {
        let header = Header {
            version: 0,
            stamp: 0,
            loaded_at: 0,
            refresh_at: 0,
            fresh_until: 0,
        };
        let mut bytes = entry::bytes_of(header, Some(&()));
        bytes.splice(bytes.len() - 1.., std::iter::repeat_n(0x91, 1 << 20));
        assert_eq!(Entry::parse(&bytes).unwrap().value::<serde_json::Value>(), None);
    }
}
