//! Lookups in the gate's filter beside fastbloom, and a gate of a billion keys.

use std::{convert::Infallible, hint::black_box, rc::Rc, time::Instant};

use anyhow::Result;
use cofferdam::Cache;
use fastbloom::BloomFilter;
use futures_util::{StreamExt, stream};

use self::{
    filter::{Filter, Shape},
    seed::Seed,
};
use crate::compare::{Trial, compare, trial};

/// It is not public, and `get` does more than look a key up.
#[allow(dead_code)]
#[path = "../../src/gate/filter.rs"]
mod filter;
#[allow(dead_code)]
#[path = "../../src/gate/seed.rs"]
mod seed;

const KEYS: u64 = 10_000_000;
const LOOKUPS: usize = 300_000;
const BATCH: usize = 100;

/// The ids to look up: each exists with this chance.
fn ids(present: f64) -> Vec<u64> {
    (0..LOOKUPS)
        .map(|_| fastrand::u64(..KEYS) + if fastrand::f64() < present { 0 } else { KEYS })
        .collect()
}

/// A trial of a `lookup` that says how many of the ids passed.
fn timed(lookup: impl AsyncFn(&[u64]) -> Result<usize> + 'static) -> Trial<f64> {
    trial(async move |present: f64| {
        // Each starts with its own filter in the processor's caches, as far as it fits.
        lookup(&ids(present)).await?;
        let (ids, began) = (ids(present), Instant::now());
        let passed = black_box(lookup(&ids).await?);
        Ok(vec![
            began.elapsed().as_nanos() as f64 / LOOKUPS as f64,
            passed as f64 * 100.0 / LOOKUPS as f64,
        ])
    })
}

pub async fn run() -> Result<()> {
    for rate in [0.001, 0.01] {
        let ours = Rc::new(Filter::new(
            Seed(rand::random()),
            Shape::fitting(KEYS, rate, usize::MAX),
        ));
        let mut theirs = BloomFilter::with_false_pos(rate).expected_items(KEYS as usize);
        for id in 0..KEYS {
            ours.insert(hash(&ours, id));
            theirs.insert(&id);
        }
        let bits = [ours.shape.bytes() * 8, theirs.num_bits() as u64].map(|bits| bits as f64 / KEYS as f64);
        let title = format!(
            "10 million keys at {rate}, in {:.1} and {:.1} bits a key",
            bits[0], bits[1]
        );
        let batched = ours.clone();
        let in_batches = move |ids: &[u64]| {
            let hashes: Vec<_> = ids.iter().map(|id| hash(&batched, *id)).collect();
            batched
                .fetching(&hashes)
                .filter(|hash| batched.contains(*hash))
                .count()
        };
        let entrants = [
            (
                "cofferdam",
                timed(async move |ids| Ok(ids.iter().filter(|id| ours.contains(hash(&ours, **id))).count())),
            ),
            (
                "in batches",
                timed(async move |ids| Ok(ids.chunks(BATCH).map(&in_batches).sum())),
            ),
            (
                "fastbloom",
                timed(async move |ids| Ok(ids.iter().filter(|id| theirs.contains(*id)).count())),
            ),
        ];
        compare(
            &title,
            &[("ns", 0), ("% passed", 2)],
            &[("absent", 0.0), ("half", 0.5), ("present", 1.0)],
            &entrants,
        )
        .await?;
    }

    let (one, many) = gated(KEYS, 0.001).await.map(|cache| (cache.clone(), cache))?;
    let get = async move |ids: &[u64]| {
        for id in ids {
            one.get(id).await?;
        }
        Ok(0)
    };
    let get_many = async move |ids: &[u64]| {
        for ids in ids.chunks(BATCH) {
            many.get_many(ids.iter().copied()).await?;
        }
        Ok(0)
    };
    let entrants = [("get", timed(get)), ("get_many", timed(get_many))];
    compare(
        "The whole read of an id",
        &[("ns", 0)],
        &[("absent", 0.0)],
        &entrants,
    )
    .await
}

#[inline]
fn hash(filter: &Filter, id: u64) -> u64 {
    filter.seed.hash_integer(&id).expect("it is one")
}

pub async fn billion() -> Result<()> {
    let (keys, tries, began) = (1_000_000_000, 1_000_000, Instant::now());
    let cache = gated(keys, 0.03).await?;
    let took = began.elapsed();
    for id in keys..keys + tries {
        cache.get(&id).await?;
    }
    let rate = 100.0 - cache.stats().gate_rejections as f64 * 100.0 / tries as f64;
    let gigabytes = cache.health().gate_bytes as f64 / 1e9;
    println!(
        "\nA gate of a billion keys: {gigabytes:.3} GB, built in {took:.0?}; {rate:.2}% of absent ids pass"
    );
    Ok(())
}

async fn gated(keys: u64, rate: f64) -> Result<Cache<u64, ()>> {
    let cache = Cache::builder("gate")
        .known_keys(
            move |known| async move { known.extend(stream::iter(0..keys).map(Ok::<_, Infallible>)).await },
        )
        .expected_keys(keys)
        .false_positive_rate(rate)
        .max_gate_bytes(2 << 30)
        .loader(async |_| Ok::<_, Infallible>(None))
        .build()
        .await?;
    cache.ready().await?;
    Ok(cache)
}
