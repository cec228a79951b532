//! What is particular to Redlock.

use cofferdam::{Error, Locks, Redis};
use futures_util::future::join_all;

use crate::site::{LEASE, Site, is_lost};
use support::relay::{Direction, Flow, Relay};
use support::until;

on!([redlock]:
    a_silent_minority_is_not_waited_for,
    without_a_majority_it_cannot_tell_and_undoes_its_part,
    a_refused_contender_undoes_its_part,
    a_server_that_restarted_empty_lets_no_second_holder_in,
    tokens_rise_when_majorities_differ,
    a_holder_outlasts_each_server_in_turn_and_their_scripts,
    the_same_server_twice_is_an_error,
    a_server_that_evicts_does_not_count,
);

async fn a_silent_minority_is_not_waited_for(site: Site) {
    let (locks, relays) = site.relayed().await;
    relays[..2]
        .iter()
        .for_each(|relay| relay.set(Direction::Requests, Flow::Hold));
    locks
        .try_lock(&site.name)
        .await
        .unwrap()
        .expect("it is free")
        .release()
        .await
        .unwrap();
    // Had it waited until it gave up those connections, what they held would never arrive.
    relays.iter().for_each(Relay::heal);
    until("all five have heard of it", async || site.stored().len() == 5).await;
    site.until_released().await;
}

async fn without_a_majority_it_cannot_tell_and_undoes_its_part(site: Site) {
    let (locks, relays) = site.relayed().await;
    relays[..3].iter().for_each(Relay::cut);
    assert!(matches!(locks.try_lock(&site.name).await, Err(Error::Redis(_))));
    until("two have heard of it", async || site.stored().len() == 2).await;
    site.until_released().await;
}

async fn a_refused_contender_undoes_its_part(site: Site) {
    let ((a, relays), b) = (site.relayed().await, site.locks().await);
    relays[..2].iter().for_each(Relay::cut);
    let _guard = site.lock(&a).await;
    assert!(site.is_refused(&b).await);
    until("only the holder has any", async || {
        site.stored().len() == 5 && site.claims().await == 3
    })
    .await;
}

async fn a_server_that_restarted_empty_lets_no_second_holder_in(mut site: Site) {
    let ((a, relays), b) = (site.relayed().await, site.locks().await);
    relays[..2].iter().for_each(Relay::cut);
    let first = site.lock(&a).await;
    relays[2].cut();
    site.five()[2].restart();
    let second = site.lock(&b).await;
    assert!(is_lost(&first) && first.token() < second.token());
}

async fn tokens_rise_when_majorities_differ(mut site: Site) {
    // What a server whose clock is years ahead would have left.
    let ahead = 1_u64 << 52;
    let lock = [&[1][..], &[0; 16], &ahead.to_be_bytes(), &[0; 32]].concat();
    redis::cmd("SET")
        .arg(site.key())
        .arg(lock)
        .exec(&mut site.five()[0].connection())
        .unwrap();
    let mut last = ahead;
    for away in [[3, 4], [0, 1], [2, 3]] {
        let (locks, relays) = site.relayed().await;
        away.iter().for_each(|server| relays[*server].cut());
        let guard = site.lock(&locks).await;
        assert!(std::mem::replace(&mut last, guard.token()) < guard.token());
        guard.release().await.unwrap();
    }
}

async fn a_holder_outlasts_each_server_in_turn_and_their_scripts(mut site: Site) {
    let locks = site.locks().await;
    let guard = site.lock(&locks).await;
    for server in 0..5 {
        site.five()[server].restart();
        until("it holds that server again", async || site.claims().await == 5).await;
    }
    site.five()
        .iter()
        .for_each(|server| server.command(&["SCRIPT", "FLUSH"]));
    tokio::time::sleep(LEASE).await;
    guard.release().await.unwrap();
}

async fn the_same_server_twice_is_an_error(mut site: Site) {
    let redlock = async |urls: &[&str]| {
        Locks::redlock(join_all(urls.iter().map(async |url| Redis::connect_lazy(url).unwrap())).await)
    };
    let alias = Relay::start(site.five()[0].address()).await;
    let [a, b, c] = &[0, 1, 2].map(|server| site.five()[server].url());
    let proxied = c.replace("redis", "redis+proxy");
    for urls in [
        &[a, b, a][..],
        &[a, b, &format!("{a}/1")],
        &[a, b],
        &[],
        &[a, b, &proxied],
    ] {
        let urls = Vec::from_iter(urls.iter().map(|url| url.as_str()));
        assert!(
            matches!(redlock(&urls).await, Err(Error::Setting { .. })),
            "{urls:?}"
        );
    }
    let locks = redlock(&[a, b, &alias.url()])
        .await
        .unwrap()
        .lease(LEASE)
        .unwrap();
    // On a busy machine, the two names may not both have answered by the first try.
    until("it is found out", async || {
        matches!(locks.try_lock("job").await, Err(Error::Setting { .. }))
    })
    .await;
    assert!(matches!(
        locks.lock("other", LEASE).await,
        Err(Error::Setting { .. })
    ));
}

async fn a_server_that_evicts_does_not_count(mut site: Site) {
    for setting in [["maxmemory-policy", "volatile-lru"], ["maxmemory", "1gb"]] {
        site.five()
            .iter()
            .for_each(|server| server.command(&["CONFIG", "SET", setting[0], setting[1]]));
    }
    let servers = site
        .five()
        .iter()
        .map(|server| Redis::connect_lazy(server.url()).unwrap());
    let locks = Locks::redlock(servers.collect()).unwrap().lease(LEASE).unwrap();
    let error = locks.try_lock(&site.name).await.unwrap_err();
    assert!(error.to_string().contains("noeviction"), "{error}");

    // With no limit on their memory, they never do.
    site.five()[..3]
        .iter()
        .for_each(|server| server.command(&["CONFIG", "SET", "maxmemory", "0"]));
    site.lock(&locks).await.release().await.unwrap();
}
