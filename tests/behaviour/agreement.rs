//! A key's value does not depend on the process, the layer or the method that answered, nor on the build
//! that wrote it.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use cofferdam::{Cache, Error, GateState, Source, Value};
use serde::{Deserialize, Deserializer, Serialize};

use crate::values::constant;
use support::*;

one_server!(
    every_process_gives_the_value_that_decodes,
    so_does_one_that_is_cut_off,
    a_value_that_never_decodes_is_served_from_l1,
    an_entry_with_other_fields_is_a_miss,
    an_entry_with_the_same_fields_is_a_hit,
    a_lifetime_is_chosen_once,
);
everywhere!(a_key_that_came_back_in_another_spelling_is_not_absent);
without_redis!(
    a_key_is_not_absent_for_sharing_a_batch_with_its_twin,
    get_and_get_many_agree_on_a_row_that_the_gate_does_not_know,
);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Account {
    #[serde(skip)]
    roles: Vec<String>,
}

async fn every_process_gives_the_value_that_decodes(world: World) {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(rename_all(serialize = "camelCase"))]
    struct Renamed {
        #[serde(default)]
        user_roles: Vec<u8>,
    }
    let loaded = (
        Account {
            roles: vec!["admin".into()],
        },
        Renamed { user_roles: vec![1] },
        Some(None::<u8>),
    );
    let decoded = (Account { roles: vec![] }, Renamed { user_roles: vec![] }, None);
    let (a, b) = (
        constant(&world, loaded.clone()).await,
        constant(&world, loaded).await,
    );
    for (cache, source) in [(&a, Source::Loader), (&a, Source::L1), (&b, Source::L2)] {
        let found = cache.lookup(&1).await.unwrap();
        assert_eq!((found.value.as_deref(), found.source), (Some(&decoded), source));
    }
}

async fn so_does_one_that_is_cut_off(mut world: World) {
    let cache = constant(
        &world,
        Account {
            roles: vec!["admin".into()],
        },
    )
    .await;
    world.kill();
    assert!(cache.get(&1).await.unwrap().unwrap().roles.is_empty());
}

async fn a_value_that_never_decodes_is_served_from_l1(world: World) {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Secret {
        #[serde(skip_serializing)]
        hash: u8,
    }
    #[derive(Clone, Debug, PartialEq, Serialize)]
    struct Explosive;
    impl<'de> Deserialize<'de> for Explosive {
        fn deserialize<D: Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
            panic!("decoding panics, as the test asked")
        }
    }
    async fn check<V: Value + Clone + PartialEq>(world: &World, value: V) {
        let cache = constant(world, value.clone()).await;
        for source in [Source::Loader, Source::L1] {
            let found = cache.lookup(&1).await.unwrap();
            assert!(found.value.as_deref() == Some(&value) && found.source == source);
        }
        assert!(cache.stats().unstorable == 1 && !world.stores(1));
    }
    check(&world, Secret { hash: 7 }).await;
    check(&world, Explosive).await;
}

/// Two builds' types. The second has one more field, which serde fills in when it is missing.
macro_rules! builds {
    ($($module:ident { $($extra:tt)* })*) => {
        $(mod $module {
            #[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
            pub struct User { id: u8, $($extra)* }

            #[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
            pub struct Flattened { #[serde(flatten)] user: User }

            #[derive(Clone, serde::Serialize, serde::Deserialize)]
            #[serde(tag = "kind")]
            pub enum Tagged { Person(User) }

            #[derive(Clone, serde::Serialize, serde::Deserialize)]
            #[serde(untagged)]
            pub enum Untagged { Person(User) }
        })*
    };
}

builds! {
    old {}
    new { banned_at: Option<u64> }
}

/// Where one build finds the row that another has just written, under an id of its own.
async fn source_after<A: Value + Clone, B: Value + Clone>(world: &World, written: A, wanted: B) -> Source {
    let id = fastrand::u64(..);
    constant(world, written).await.get(&id).await.unwrap();
    constant(world, wanted).await.lookup(&id).await.unwrap().source
}

async fn assert_strangers<A: Value + Clone, B: Value + Clone>(world: &World, old: A, new: B) {
    let sources = [
        source_after(world, old.clone(), new.clone()).await,
        source_after(world, new, old).await,
    ];
    assert_eq!(sources, [Source::Loader; 2], "{}", std::any::type_name::<B>());
}

async fn an_entry_with_other_fields_is_a_miss(world: World) {
    #[derive(Clone, Default, Serialize, Deserialize)]
    struct Skipping {
        id: u8,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        banned_at: Option<u64>,
    }
    #[derive(Clone, Default, Serialize, Deserialize)]
    struct Renamed {
        id: u8,
        locked_at: Option<u64>,
    }
    let (old, new) = (old::User::default, new::User::default);
    assert_strangers(&world, old(), new()).await;
    assert_strangers(&world, old(), Skipping::default()).await;
    assert_strangers(&world, new(), Renamed::default()).await;
    assert_strangers(
        &world,
        HashMap::from([(1, [Some(old())])]),
        HashMap::from([(1, [Some(new())])]),
    )
    .await;
    assert_strangers(&world, old::Flattened::default(), new::Flattened::default()).await;
    assert_strangers(&world, old::Tagged::Person(old()), new::Tagged::Person(new())).await;
    assert_strangers(&world, old::Untagged::Person(old()), new::Untagged::Person(new())).await;
    assert_strangers(&world, 0.1_f32, 0.1_f64).await;
}

async fn an_entry_with_the_same_fields_is_a_hit(world: World) {
    #[derive(Clone, Default, Serialize, Deserialize)]
    struct ReorderedAndWidened {
        banned_at: Option<u64>,
        id: u64,
    }
    assert_eq!(
        source_after(&world, new::User::default(), ReorderedAndWidened::default()).await,
        Source::L2
    );
    let table: HashMap<_, _> = (0..100)
        .map(|id| (id.to_string(), (id % 2 == 0).then_some(id)))
        .collect();
    assert_eq!(source_after(&world, table.clone(), table).await, Source::L2);
}

async fn a_lifetime_is_chosen_once(world: World) {
    world.db.fill([1]);
    // As a countdown does, it gives less when it is asked again.
    let asked = Arc::new(AtomicUsize::new(0));
    let countdown = |settings: Settings| {
        let asked = asked.clone();
        settings.ttl_with(move |_| {
            if asked.fetch_add(1, SeqCst) == 0 {
                60 * SECOND
            } else {
                Duration::ZERO
            }
        })
    };
    let fleet = world.fleet(2, countdown).await;
    assert_eq!(
        [source(&fleet[0], 1).await, source(&fleet[1], 1).await],
        [Source::Loader, Source::L2]
    );
    assert_eq!((asked.load(SeqCst), world.db.queries()), (1, 1));
}

/// Over a table with the rows "alice" and "bob", whose database ignores case and trailing spaces.
async fn ignoring_case(world: &World) -> Cache<String, u8> {
    let select = async |names: Vec<String>| {
        let names = names.iter().map(|name| name.trim_end().to_lowercase());
        io::Result::Ok(
            names
                .filter(|name| name == "alice" || name == "bob")
                .map(|name| (name, 1))
                .collect(),
        )
    };
    world
        .builder("rows")
        .await
        .batch_loader(select)
        .build()
        .await
        .unwrap()
}

fn assert_misspelt<T: std::fmt::Debug>(answer: Result<T, Error>) {
    assert!(
        matches!(&answer, Err(Error::Key(cause)) if cause.contains("not asked for")),
        "{answer:?}"
    );
}

async fn a_key_that_came_back_in_another_spelling_is_not_absent(world: World) {
    let cache = ignoring_case(&world).await;
    assert_misspelt(cache.get("Alice").await);
    assert_misspelt(cache.health().load_error.map_or(Ok(()), Err));
    assert_misspelt(cache.get_many(["bob".into(), "Alice".into()]).await);
    assert!(cache.get("bob").await.unwrap().is_some() && cache.get("carol").await.unwrap().is_none());
}

async fn a_key_is_not_absent_for_sharing_a_batch_with_its_twin(world: World) {
    let cache = ignoring_case(&world).await;
    assert_misspelt(cache.get_many(["alice".into(), "Alice ".into()]).await);
    assert_misspelt(cache.get("Alice ").await);

    // Where case does matter, the twin is absent after all.
    let select = async |names: Vec<String>| {
        io::Result::Ok(
            names
                .into_iter()
                .filter(|name| name == "alice")
                .map(|name| (name, 1))
                .collect(),
        )
    };
    let exact: Cache<String, u8> = Cache::builder("exact")
        .batch_loader(select)
        .build()
        .await
        .unwrap();
    assert_eq!(
        exact
            .get_many(["alice", "Alicé", "carol"].map(String::from))
            .await
            .unwrap()
            .len(),
        1
    );
    assert_eq!(exact.stats().loads, 2);
}

async fn get_and_get_many_agree_on_a_row_that_the_gate_does_not_know(world: World) {
    world.db.fill([1]);
    let cache = world
        .cache_with(|settings| world.gated(settings).rebuild_every(SECOND))
        .await;
    cache.ready().await.unwrap();
    read(&cache, 1).await;
    world.db.delete(1);
    until("the gate is rebuilt", async || cache.stats().gate_scans > 2).await;
    assert_eq!(cache.health().gate, GateState::Trusted);
    assert_eq!((count(&cache, 0..3).await, read(&cache, 1).await), (1, row(1)));
}
