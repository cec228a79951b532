//! Any serde type can be a key, and distinct keys never meet.

use std::fmt::Debug;
use std::io;

use cofferdam::{Cache, Error, Key, MAX_KEY_BYTES, Source};
use futures_util::stream;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use support::*;

everywhere!(
    integers_are_keys,
    any_text_is_a_key,
    uuids_are_keys,
    tuples_are_keys,
    a_users_own_types_are_keys,
    a_string_is_looked_up_by_str,
    a_key_has_a_largest_size,
);

/// A cache that answers each key with its description.
async fn mirror<K: Key + Debug>(world: &World) -> cofferdam::Builder<K, String> {
    let describe = |key: K| async move { io::Result::Ok(Some(format!("{key:?}"))) };
    world.builder("mirror").await.loader(describe)
}

/// Takes each key through the gate, both layers and the change log.
async fn exercise<K: Key + Debug>(world: World, keys: &[K]) {
    let known = keys.to_vec();
    let gated = mirror(&world).await.known_keys(move |keys| {
        let known = stream::iter(known.clone().into_iter().map(io::Result::Ok));
        async move { keys.extend(known).await }
    });
    let a = gated.build().await.unwrap();
    a.ready().await.unwrap();
    let (b, shared) = match world.has_redis() {
        true => (mirror(&world).await.build().await.unwrap(), Source::L2),
        false => (a.clone(), Source::L1),
    };
    let expect = async |cache: &Cache<K, String>, source| {
        for key in keys {
            let found = cache.lookup(key).await.unwrap();
            assert_eq!(found.value.as_deref(), Some(&format!("{key:?}")));
            assert_eq!(found.source, source, "{key:?}");
        }
    };
    expect(&a, Source::Loader).await;
    expect(&b, shared).await;
    b.invalidate_many(keys.to_vec()).await.unwrap();
    b.sync().await.unwrap();
    expect(&a, Source::Loader).await;
}

async fn integers_are_keys(world: World) {
    exercise(world, &[i128::MIN, -1, 0, 1, 1 << 53, (1 << 53) + 1]).await;
}

async fn any_text_is_a_key(world: World) {
    let keys = [
        "",
        " ",
        "a",
        "A",
        "\"a\"",
        "{a}",
        "{}",
        "}{",
        "a\r\nb",
        "a\\r\\nb",
        "\0",
        "*",
        "日本語",
    ];
    exercise(world, &keys.map(String::from)).await;
}

async fn uuids_are_keys(world: World) {
    exercise(world, &[Uuid::nil(), Uuid::from_u128(1), Uuid::max()]).await;
}

async fn tuples_are_keys(world: World) {
    let keys = [("a:b", "c"), ("a", "b:c"), ("a\",\"b", ""), ("", "a")];
    exercise(world, &keys.map(|(a, b)| (a.to_owned(), b.to_owned()))).await;
}

async fn a_users_own_types_are_keys(world: World) {
    #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
    struct Page {
        tenant: u32,
        number: Option<u32>,
    }
    let keys = [(1, None), (1, Some(0)), (1, Some(23)), (12, Some(3))];
    exercise(world, &keys.map(|(tenant, number)| Page { tenant, number })).await;
}

async fn a_string_is_looked_up_by_str(world: World) {
    let cache = mirror::<String>(&world).await.build().await.unwrap();
    cache.get(&"ada".to_owned()).await.unwrap();
    assert_eq!(cache.lookup("ada").await.unwrap().source, Source::L1);
    cache.invalidate("ada").await.unwrap();
    assert_eq!(cache.lookup("ada").await.unwrap().source, Source::Loader);
}

async fn a_key_has_a_largest_size(world: World) {
    let cache = mirror::<String>(&world).await.build().await.unwrap();
    let largest = "k".repeat(MAX_KEY_BYTES - r#""""#.len());
    assert!(cache.get(&largest).await.unwrap().is_some());
    let too_long = largest + "k";
    assert!(matches!(cache.get(&too_long).await, Err(Error::Key(_))));
}
