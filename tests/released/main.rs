//! What a release has stored in Redis is opened by today's code.

mod fixture;

use std::collections::HashMap;

use cofferdam::{Cache, Key, Locks, Redis, Source, Value};
use serde::{Deserialize, Serialize};

use support::*;

const HOUR: std::time::Duration = std::time::Duration::from_secs(3600);

/// A Redis in which 0.1 has just stopped. Every lifetime there was an hour.
async fn after_0_1() -> World {
    let world = World::one_server().await;
    fixture::restore(&world, include_str!("0.1.txt"), 1_799_077_678_903_797);
    world
}

/// A cache in whose database no row exists.
async fn open<K: Key, V: Value>(world: &World, name: &str, version: u32) -> Cache<K, V> {
    let settings = world
        .builder(name)
        .await
        .ttl(HOUR)
        .null_ttl(HOUR)
        .version(version);
    settings.loader(async |_| anyhow::Ok(None)).build().await.unwrap()
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct User {
    name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    nickname: Option<String>,
    scores: HashMap<String, f64>,
}

/// 0.1 read user 1, the absent user 2, and user 3, whom it then invalidated. It also read one list.
#[tokio::test]
async fn rows_and_absences_are_hits() {
    let world = after_0_1().await;
    let users = open::<u64, User>(&world, "users", 0).await;
    let scores = [("chess", 1.5), ("go", 2.0), ("bridge", 0.25)].map(|(game, score)| (game.into(), score));
    let user = User {
        name: "Zoë".into(),
        nickname: None,
        scores: scores.into(),
    };
    for (id, value, source) in [
        (1, Some(&user), Source::L2),
        (2, None, Source::L2),
        (3, None, Source::Loader),
    ] {
        let found = users.lookup(&id).await.unwrap();
        assert_eq!(
            (found.value.as_deref(), found.source, found.stale),
            (value, source, false)
        );
    }
    let lists = open::<(u32, String), Vec<u32>>(&world, "lists", 4).await;
    assert_eq!(*lists.get(&(7, "a{b}".into())).await.unwrap().unwrap(), [1, 300]);
}

#[tokio::test]
async fn a_row_can_be_invalidated_or_cleared() {
    for clears in [false, true] {
        let world = after_0_1().await;
        let writer = open::<u64, User>(&world, "users", 0).await;
        if clears {
            writer.clear().await
        } else {
            writer.invalidate(&1).await
        }
        .unwrap();
        assert_eq!(
            open::<u64, User>(&world, "users", 0).await.get(&1).await.unwrap(),
            None
        );
    }
}

#[tokio::test]
async fn a_row_with_other_fields_is_a_miss() {
    #[derive(Serialize, Deserialize)]
    struct Grown {
        name: String,
        scores: HashMap<String, f64>,
        banned_at: Option<u64>,
    }
    let world = after_0_1().await;
    assert_eq!(
        open::<u64, Grown>(&world, "users", 0)
            .await
            .lookup(&1)
            .await
            .unwrap()
            .source,
        Source::Loader
    );
}

/// 0.1 read row 1, cleared the cache, and read row 2. Both rows are still in Redis.
#[tokio::test]
async fn a_clear_holds() {
    let world = after_0_1().await;
    let cache = open(&world, "cleared", 0).await;
    assert_eq!(
        [read(&cache, 1).await, read(&cache, 2).await],
        ["absent", "from 0.1"]
    );
}

/// 0.1 served each of these pages to "a robot", and then invalidated `/invalidated`. `/public` varies on
/// the language, `/refused` was a 403, and `/attachment` had a header that 0.1 failed to store.
#[tokio::test]
async fn pages_are_hits_unless_they_were_wrong() {
    let world = after_0_1().await;
    let site = world.site(|settings| settings.ttl(HOUR), |_, _| "new").await;
    for (path, language, page) in [
        ("/plain", "en-GB,en;q=0.9", "from 0.1"),
        ("/public", "en-GB,en;q=0.9", "en-GB,en;q=0.9"),
        ("/public", "de", "de"),
        ("/public", "fr", "new"),
        ("/invalidated", "en", "new"),
        ("/refused", "en", "new"),
        ("/attachment", "en", "new"),
    ] {
        let headers = [
            ("user-agent", "a browser"),
            ("accept", "*/*"),
            ("accept-language", language),
        ];
        assert_eq!(site.get(path, &headers).await.text(), page, "{path}");
    }
    assert_eq!(
        site.get("/plain", &[("if-none-match", "\"1\"")]).await.status,
        304
    );
    site.layer.invalidate("/plain").await.unwrap();
    assert_eq!(site.get("/plain", &[]).await.text(), "new");
}

/// 0.1 held one lock, and had released the other.
#[tokio::test]
async fn locks_are_honoured_and_their_tokens_rise() {
    let world = after_0_1().await;
    let stored =
        world
            .servers()
            .on_masters::<Vec<u8>>(&["GETRANGE", "cofferdam:{}lock:released", "17", "24"]);
    let last_token = u64::from_be_bytes(stored[0][..].try_into().unwrap());
    let locks = Locks::redis(&Redis::connect(world.url()).await.unwrap());
    assert!(locks.try_lock("held").await.unwrap().is_none());
    assert!(locks.try_lock("released").await.unwrap().unwrap().token() > last_token);
}
