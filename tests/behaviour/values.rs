//! What can be stored, and what happens to the rest.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;

use cofferdam::{Cache, MAX_VALUE_BYTES, Source, Value};
use serde::{Deserialize, Serialize, Serializer};

use crate::leases::assert_given_back;
use support::*;

with_redis!(
    a_value_comes_back_from_redis_unchanged,
    an_oversized_value_reaches_its_callers,
    an_unencodable_value_reaches_its_callers,
    a_value_of_another_type_is_a_miss,
    foreign_bytes_are_a_miss,
    versions_share_invalidations_but_not_values,
);
without_redis!(the_local_layer_can_be_bounded_by_size);

/// A process in which every row has this value.
pub async fn constant<V: Value + Clone>(world: &World, value: V) -> Cache<u64, V> {
    let loader = move |_| std::future::ready(io::Result::Ok(Some(value.clone())));
    world.builder("rows").await.loader(loader).build().await.unwrap()
}

async fn a_value_comes_back_from_redis_unchanged(world: World) {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Awkward {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        skipped: Option<u8>,
        wide: u128,
        floats: [f64; 2],
        by_pair: HashMap<(u8, u8), String>,
        address: Untagged,
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Untagged {
        Address(IpAddr),
    }
    let value = Awkward {
        skipped: None,
        wide: u128::MAX,
        floats: [0.1 + 0.2, f64::INFINITY],
        by_pair: [((1, 2), "\0\r\n".repeat(5_000))].into(),
        address: Untagged::Address([192, 0, 2, 1].into()),
    };
    for source in [Source::Loader, Source::L2] {
        let found = constant(&world, value.clone()).await.lookup(&1).await.unwrap();
        assert_eq!((found.value.as_deref(), found.source), (Some(&value), source));
    }
}

async fn assert_delivered_but_not_stored<V: Value + Clone + PartialEq>(world: World, value: V) {
    let cache = constant(&world, value.clone()).await;
    assert!(cache.get(&1).await.unwrap().as_deref() == Some(&value));
    assert_eq!(cache.stats().unstorable, 1);
    assert_given_back(&world, 1).await;
}

async fn an_oversized_value_reaches_its_callers(world: World) {
    assert_delivered_but_not_stored(world, "x".repeat(MAX_VALUE_BYTES + 1)).await;
}

async fn an_unencodable_value_reaches_its_callers(world: World) {
    #[derive(Clone, PartialEq, Deserialize)]
    struct Unencodable;
    impl Serialize for Unencodable {
        fn serialize<S: Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
            Err(serde::ser::Error::custom("not today"))
        }
    }
    assert_delivered_but_not_stored(world, Unencodable).await;
}

async fn a_value_of_another_type_is_a_miss(world: World) {
    world.db.fill([1]);
    constant(&world, [1, 2, 3]).await.get(&1).await.unwrap();
    assert_replaced(&world, 1).await;
}

async fn foreign_bytes_are_a_miss(world: World) {
    world.db.fill(0..3);
    for (id, text) in (0..).zip(["x", "{\"json\": true}", &"\x01".repeat(100)]) {
        world.overwrite(id, text);
        assert_replaced(&world, id).await;
    }
}

async fn assert_replaced(world: &World, id: u64) {
    let [a, b] = world.pair().await;
    assert_eq!(read(&a, id).await, row(id));
    assert_eq!(a.stats().undecodable, 1);
    assert_eq!(source(&b, id).await, Source::L2);
}

async fn versions_share_invalidations_but_not_values(world: World) {
    world.db.write(1, "before");
    let old = world.cache_with(|settings| settings.version(1)).await;
    let new = world.cache_with(|settings| settings.version(2)).await;
    assert_eq!(source(&old, 1).await, Source::Loader);
    assert_eq!(source(&new, 1).await, Source::Loader);

    world.db.write(1, "after");
    announce(&old, 1).await;
    assert_eq!(read(&new, 1).await, "after");
}

async fn the_local_layer_can_be_bounded_by_size(world: World) {
    world.db.fill(0..2_000);
    let cache = world
        .cache_with(|settings| settings.local_bytes(10_000, |_, _| 1_000))
        .await;
    for _ in 0..2 {
        count(&cache, 0..2_000).await;
    }
    // Ten fit, but eviction runs a little behind.
    let hits = cache.stats().l1_hits;
    assert!(hits < 500, "{hits} hits");
}
