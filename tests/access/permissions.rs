use std::ops::Range;

use cofferdam::{BoxError, Cache, Locks, Redis, Source};

use support::deployment::{Deployment, Kind};

use crate::{assert_refused, builder, until, until_from, with_login};

fn set_user(deployment: &Deployment, rules: &str) {
    let command = format!("ACL SETUSER app reset on >secret {rules}");
    for server in deployment.kind.servers() {
        deployment.command::<()>(server, &command.split_whitespace().collect::<Vec<_>>());
    }
}

/// Gives the URL of a user who may do nothing, and the rules that its error asks for.
async fn ask_for_rules(deployment: &Deployment) -> (String, String) {
    set_user(deployment, "");
    let url = with_login(&deployment.url, "app:secret");
    let error = assert_refused(&url, &["lacks a permission"]).await;
    (url, error.split('`').nth(1).unwrap().into())
}

async fn gated(url: &str, ids: Range<u64>) -> Cache<u64, u64> {
    let cache = builder(&Redis::connect(url).await.unwrap()).known_keys(move |keys| {
        let ids = futures_util::stream::iter(ids.clone().map(Ok::<_, BoxError>));
        async move { keys.extend(ids).await }
    });
    cache.build().await.unwrap()
}

async fn the_named_permissions_are_enough(kind: Kind) {
    let deployment = Deployment::start(kind);
    let (url, rules) = ask_for_rules(&deployment).await;
    set_user(&deployment, &rules);
    kind.servers()
        .for_each(|server| deployment.command(server, &["ACL", "LOG", "RESET"]));

    let first = gated(&url, 0..100).await;
    first.ready().await.unwrap();
    // Its own scan would let row 1,000 through, so only the shared gate rejects it.
    let second = gated(&url, 0..2_000).await;
    second.ready().await.unwrap();
    until_from(Source::Gate, &second, 1_000).await;
    until("the budget is shared", async || {
        first.health().fleet_size == Some(2)
    })
    .await;
    assert_eq!(first.get_many(0..50).await.unwrap().len(), 50);
    until_from(Source::L2, &second, 1).await;
    first.invalidate(&1).await.unwrap();
    first.sync().await.unwrap();
    assert_eq!(second.lookup(&1).await.unwrap().source, Source::Loader);
    first.clear().await.unwrap();
    first.sync().await.unwrap();
    assert_eq!(second.lookup(&2).await.unwrap().source, Source::Loader);
    let locks = Locks::redis(&Redis::connect(&url).await.unwrap());
    locks
        .try_lock("job")
        .await
        .unwrap()
        .unwrap()
        .release()
        .await
        .unwrap();
    first.close().await.unwrap();
    second.close().await.unwrap();

    for server in kind.servers() {
        assert_eq!(
            deployment.command::<Vec<redis::Value>>(server, &["ACL", "LOG"]),
            []
        );
    }
}

#[tokio::test]
async fn the_named_permissions_are_enough_on_one_server() {
    the_named_permissions_are_enough(Kind::Single).await;
}

#[tokio::test]
async fn the_named_permissions_are_enough_on_a_cluster() {
    the_named_permissions_are_enough(Kind::Cluster).await;
}

#[tokio::test]
async fn a_missing_permission_is_found_on_connecting() {
    let deployment = Deployment::start(Kind::Single);
    let (url, rules) = ask_for_rules(&deployment).await;
    for missing in [
        "-@write",
        "-eval",
        "-evalsha",
        "-time",
        "-mget",
        "-xread",
        "resetkeys ~other:*",
    ] {
        set_user(&deployment, &format!("{rules} {missing}"));
        assert_refused(&url, &["lacks a permission"]).await;
    }
}

#[tokio::test]
async fn the_named_permissions_are_the_documented_ones_and_allow_no_harm() {
    let deployment = Deployment::start(Kind::Single);
    let (url, rules) = ask_for_rules(&deployment).await;
    let documented = include_str!("../../docs/deployments.md")
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    assert!(
        documented.contains(&format!("ACL SETUSER cofferdam on >password {rules} ```")),
        "{rules}"
    );

    set_user(&deployment, &rules);
    crate::assert_works(&format!("{url}/3")).await;
    let mut connection = redis::Client::open(url).unwrap().get_connection().unwrap();
    #[rustfmt::skip]
    let harmful = [
        "FLUSHALL", "FLUSHDB", "KEYS *", "SCAN 0", "RANDOMKEY", "SWAPDB 0 1", "CLIENT KILL ID 1", "CLIENT LIST",
        "CLIENT PAUSE 1", "SCRIPT FLUSH", "FUNCTION FLUSH", "CONFIG GET *", "GET another:key",
    ];
    for line in harmful {
        let words = Vec::from_iter(line.split(' '));
        let reply = redis::cmd(words[0]).arg(&words[1..]).exec(&mut connection);
        assert_eq!(
            reply
                .err()
                .and_then(|error| error.code().map(String::from))
                .as_deref(),
            Some("NOPERM"),
            "{line}"
        );
    }
}
