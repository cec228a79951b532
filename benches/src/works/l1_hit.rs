//! Reads of keys that are in L1.

use std::{
    hint::black_box,
    sync::{Arc, Barrier},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use rand::{SeedableRng, rngs::SmallRng};
use rand_distr::{Distribution, Zipf};
use tokio::runtime::Handle;

use super::{Figure, Trial, Work, read_each, trial};
use crate::{
    contenders::{Contender, Setup},
    database::{Database, Key},
};

const KEYS: u64 = 60_000;
const MAX_THREADS: usize = 2;
/// Drawn ahead for each thread, so that drawing is not timed.
const DRAWS: usize = 1 << 18;
/// Threads stop by the clock, so that they contend from start to end.
const ROUND: Duration = Duration::from_millis(100);
const HITS_BETWEEN_CLOCKS: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub enum Traffic {
    Zipf,
    Hot,
}

pub struct L1Hit<K> {
    zipf: Arc<[K]>,
}

impl<K: Key> L1Hit<K> {
    pub fn new() -> Self {
        let ranks = Zipf::new(KEYS as f64, 1.0).expect("the parameters are valid");
        let ranks = ranks.sample_iter(SmallRng::seed_from_u64(0));
        let keys = ranks.map(|rank| K::nth(rank as u64 - 1));
        Self {
            zipf: keys.take(DRAWS * MAX_THREADS).collect(),
        }
    }
}

impl<K: Key> Work for L1Hit<K> {
    type Key = K;
    type Case = (Traffic, usize);

    const FIGURES: &[Figure] = &[("ns", 0), ("allocations", 2)];

    fn title(&self) -> String {
        format!("One L1 hit on each thread, {KEYS} {} keys", K::KIND)
    }

    fn cases(&self) -> Vec<(String, Self::Case)> {
        [Traffic::Zipf, Traffic::Hot]
            .into_iter()
            .flat_map(|traffic| (1..=MAX_THREADS).map(move |threads| (traffic, threads)))
            .map(|case @ (traffic, threads)| (format!("{traffic:?}, {threads}-thread"), case))
            .collect()
    }

    async fn prepare<C: Contender<K>>(&self, redis: &str) -> Result<Trial<Self::Case>> {
        let setup = Setup::new(redis, Database::default());
        let cache = Arc::new(C::start(&setup).await?);
        read_each(&cache, KEYS, 64).await?;
        let zipf = self.zipf.clone();
        // A cache arranges itself for its traffic over the first hits, which are not timed.
        for key in zipf.iter().cycle().take(zipf.len() * 3) {
            cache.get(key).await?;
        }
        let hot = vec![K::nth(0); HITS_BETWEEN_CLOCKS];

        Ok(trial(async move |(traffic, threads)| {
            let keys = match traffic {
                Traffic::Zipf => zipf.chunks(DRAWS).take(threads).collect(),
                Traffic::Hot => vec![&hot[..]; threads],
            };
            let figures = read_on_threads(&*cache, &keys)?;
            ensure!(setup.database.loads() == KEYS, "some reads were loads");
            Ok(figures)
        }))
    }
}

/// Gives each list of keys a thread; returns the nanoseconds and the allocations of a hit.
pub fn read_on_threads<K: Key, V>(cache: &impl Contender<K, V>, keys: &[&[K]]) -> Result<Vec<f64>> {
    let (runtime, start) = (Handle::current(), Barrier::new(keys.len()));
    let read = |keys| {
        let mut timed = Ok((0, Duration::ZERO));
        start.wait();
        let allocations = allocation_counter::measure(|| {
            timed = runtime.block_on(read_for_a_round(cache, keys));
        });
        timed.map(|(hits, time)| (hits as f64, time, allocations.count_total as f64))
    };
    thread::scope(|scope| {
        let threads: Vec<_> = keys.iter().map(|keys| scope.spawn(|| read(keys))).collect();
        let (mut hits, mut nanoseconds, mut allocations) = (0.0, 0.0, 0.0);
        for thread in threads {
            let (its_hits, its_time, its_allocations) = thread.join().expect("no read panics")?;
            hits += its_hits;
            nanoseconds += its_time.as_nanos() as f64;
            allocations += its_allocations;
        }
        Ok(vec![nanoseconds / hits, allocations / hits])
    })
}

async fn read_for_a_round<K: Key, V>(cache: &impl Contender<K, V>, keys: &[K]) -> Result<(usize, Duration)> {
    let (began, mut hits) = (Instant::now(), 0);
    let chunks = keys.chunks(HITS_BETWEEN_CLOCKS).cycle();
    for chunk in chunks.take_while(|_| began.elapsed() < ROUND) {
        for key in chunk {
            black_box(cache.get(key).await?);
        }
        hits += chunk.len();
    }
    Ok((hits, began.elapsed()))
}
