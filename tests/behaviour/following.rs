//! A process keeps following the change log.

use cofferdam::{Cache, RedisState};
use serde::{Deserialize, Serialize};
use support::relay::{Direction, Flow};
use support::*;
use tokio::time::sleep;

one_server!(
    a_follower_that_panics_is_started_again,
    a_distant_redis_is_not_taken_for_a_lost_one
);

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "u64")]
struct Touchy(u64);

impl From<u64> for Touchy {
    fn from(id: u64) -> Self {
        assert_ne!(id, 13, "decoding the key panics, as the test asked");
        Self(id)
    }
}

async fn a_follower_that_panics_is_started_again(world: World) {
    let (writer, query) = (world.cache().await, world.db.loader());
    let reader = world.builder("rows").await.loader(move |Touchy(id)| query(id));
    let reader: Cache<Touchy, String> = reader.build().await.unwrap();
    // The first write shares its record with the key that panics, and the second comes after the restart.
    for (value, ids) in [("first", &[13, 1][..]), ("second", &[1])] {
        reader.get(&Touchy(1)).await.unwrap();
        world.db.write(1, value);
        writer.invalidate_many(ids.to_vec()).await.unwrap();
        let has_it = async || {
            let found = reader.lookup(&Touchy(1)).await.unwrap();
            !found.stale && found.value.is_some_and(|row| *row == value)
        };
        until("the reader has the new row", has_it).await;
    }
    assert_eq!(reader.health().task_restarts, 1);
}

async fn a_distant_redis_is_not_taken_for_a_lost_one(mut world: World) {
    let _quiet = world.quiet().await;
    let (cache, relay) = world.relayed().await;
    relay.set(Direction::Replies, Flow::Delay(200 * MILLISECOND));
    let mut cut_off = 0;
    for _ in 0..100 {
        sleep(40 * MILLISECOND).await;
        cut_off += u32::from(cache.health().redis == RedisState::CutOff);
    }
    // The sudden delay, or a stall of the machine, may cost a moment.
    assert!(cut_off <= 10, "cut off in {cut_off} of 100 looks");
}
