//! A cache whose loads take a lock.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use cofferdam::{Cache, Error, Locks, Redis};
use tokio::time::sleep;

use crate::site::{LEASE, PATIENCE, Site};
use support::database::Database;
use support::relay::{Direction, Flow};
use support::server::Server;
use support::{MILLISECOND, Outcome, Rows, SECOND, Settings, get, patiently, read, row, spawn_get, until};

on!([redlock, zookeeper]: loads_of_a_key_do_not_overlap_through_a_redis_outage);
on!([one_server, redlock, zookeeper]:
    a_load_whose_lock_is_lost_is_dropped_before_the_next_begins,
    every_way_a_load_ends_releases_its_lock,
    batches_that_share_keys_neither_overlap_nor_deadlock,
    warming_waits_for_a_lock_and_then_loads,
    nothing_is_loaded_while_the_locks_cannot_tell,
);

/// A database that notices two queries of one row at the same time.
#[derive(Clone, Default)]
pub struct Slow {
    pub db: Database,
    rows: Arc<[tokio::sync::Mutex<()>; 32]>,
    overlaps: Arc<AtomicUsize>,
}

impl Slow {
    pub fn overlaps(&self) -> usize {
        self.overlaps.load(SeqCst)
    }

    pub async fn cache(&self, site: &Site, redis: Option<&Redis>, batches: bool) -> Rows {
        let settings = self.settings(site, &site.locks().await, batches);
        redis
            .into_iter()
            .fold(settings, Settings::redis)
            .build()
            .await
            .unwrap()
    }

    fn settings(&self, site: &Site, locks: &Locks, batches: bool) -> Settings {
        self.db.fill(0..30);
        let slow = self.clone();
        let query = move |ids: Vec<u64>| {
            let slow = slow.clone();
            async move {
                let rows = Vec::from_iter(ids.iter().flat_map(|id| slow.rows[*id as usize].try_lock()));
                slow.overlaps.fetch_add(ids.len() - rows.len(), SeqCst);
                slow.db.batch_loader()(ids).await
            }
        };
        let settings = Cache::builder(&site.name).locks(locks).timeout(PATIENCE);
        if batches {
            return settings.batch_loader(query);
        }
        settings.loader(move |id| {
            let rows = query(vec![id]);
            async move { rows.await.map(|mut rows| rows.remove(&id)) }
        })
    }
}

async fn loads_of_a_key_do_not_overlap_through_a_redis_outage(site: Site) {
    let (mut server, slow) = (Server::start(), Slow::default());
    let cache = async |batches| {
        slow.cache(&site, Some(&Redis::connect(server.url()).await.unwrap()), batches)
            .await
    };
    let caches = [cache(false).await, cache(false).await, cache(true).await];
    let mut load = slow.db.hold();
    let mut callers = vec![spawn_get(&caches[0], 1)];
    load.reached().await;
    server.kill();
    callers.extend(caches[1..].iter().map(|cache| spawn_get(cache, 1)));
    assert_eq!(read(&caches[2], 2).await, row(2));
    sleep(LEASE * 3 / 2).await;
    load.release();
    for caller in callers {
        assert_eq!(caller.await.unwrap().unwrap(), Some(row(1)));
    }
    assert_eq!(slow.overlaps(), 0);
}

async fn a_load_whose_lock_is_lost_is_dropped_before_the_next_begins(site: Site) {
    let (slow, (locks, relays)) = (Slow::default(), site.relayed().await);
    let a = slow.settings(&site, &locks, true).build().await.unwrap();
    let (b, mut load) = (slow.cache(&site, None, false).await, slow.db.hold());
    let first = spawn_get(&a, 1);
    load.reached().await;
    relays
        .iter()
        .for_each(|relay| relay.set(Direction::Requests, Flow::Discard));
    assert_eq!(read(&b, 1).await, row(1));
    assert!(load.is_abandoned() && slow.overlaps() == 0);
    assert!(matches!(first.await.unwrap(), Err(Error::LockLost)));
}

async fn every_way_a_load_ends_releases_its_lock(site: Site) {
    let (slow, locks) = (Slow::default(), site.locks().await);
    let cache = slow
        .settings(&site, &locks, false)
        .load_timeout(SECOND)
        .build()
        .await
        .unwrap();
    let endings = [Outcome::Answer, Outcome::Answer, Outcome::Fail, Outcome::Panic].map(Some);
    for (id, ending) in [1, 31, 2, 3, 4]
        .into_iter()
        .zip(endings.into_iter().chain([None]))
    {
        let (mut load, name) = (slow.db.hold(), format!("cofferdam:{}:{{}}{id}", site.name));
        let caller = spawn_get(&cache, id);
        load.reached().await;
        assert!(locks.try_lock(&name).await.unwrap().is_none());
        if let Some(outcome) = ending {
            load.end(outcome);
        }
        assert_eq!(
            caller.await.unwrap().is_ok(),
            matches!(ending, Some(Outcome::Answer))
        );
        until("it is released", async || {
            locks.try_lock(&name).await.unwrap().is_some()
        })
        .await;
    }
}

async fn batches_that_share_keys_neither_overlap_nor_deadlock(site: Site) {
    let slow = Slow::default();
    slow.db.set_latency(200 * MILLISECOND);
    let (a, b) = (
        slow.cache(&site, None, true).await,
        slow.cache(&site, None, true).await,
    );
    let (up, down) = tokio::join!(a.get_many(0..30), b.get_many((0..30).rev()));
    assert_eq!(
        (up.unwrap().len(), down.unwrap().len(), slow.overlaps()),
        (30, 30, 0)
    );
}

async fn warming_waits_for_a_lock_and_then_loads(site: Site) {
    let slow = Slow::default();
    let (a, b) = (
        slow.cache(&site, None, false).await,
        slow.cache(&site, None, false).await,
    );
    let mut load = slow.db.hold();
    let _caller = spawn_get(&a, 1);
    load.reached().await;
    let (warmed, ()) = tokio::join!(patiently("it is warm", b.warm([1]).into_future()), async {
        sleep(300 * MILLISECOND).await;
        load.release();
    });
    assert_eq!((warmed.unwrap().loaded, slow.overlaps()), (1, 0));
}

async fn nothing_is_loaded_while_the_locks_cannot_tell(site: Site) {
    let (slow, (locks, relays)) = (Slow::default(), site.relayed().await);
    let cache = slow
        .settings(&site, &locks, false)
        .timeout(SECOND)
        .build()
        .await
        .unwrap();
    relays.iter().for_each(|relay| relay.cut());
    assert!(get(&cache, 1).await.is_err());
    assert_eq!(slow.db.queries(), 0);
    relays.iter().for_each(|relay| relay.heal());
    until("it loads again", async || get(&cache, 1).await.is_ok()).await;
}
