//! What is particular to locks on one Redis deployment.

use cofferdam::{Error, Locks, Redis};
use futures_util::future::join_all;

use crate::site::{LEASE, PATIENCE, Site, is_lost};
use support::relay::{Direction, Flow};
use support::{SECOND, patiently, server::Server, until};

on!([one_server, sentinel, cluster, proxy]: a_lock_outlasts_its_scripts_and_tokens_outlast_its_key);
on!([one_server]:
    tokens_rise_after_an_empty_restart,
    a_demoted_master_grants_nothing_and_its_holder_is_told,
    an_acquire_that_its_release_overtook_is_refused,
    a_server_that_is_full_still_locks,
    the_stored_bytes_are_these_and_they_expire,
    a_lock_in_a_later_format_is_an_error,
    the_server_sees_one_contender_from_a_process,
    a_busy_process_does_not_starve_another,
);

async fn a_lock_outlasts_its_scripts_and_tokens_outlast_its_key(site: Site) {
    let (a, b) = (site.locks().await, site.locks().await);
    let first = site.lock(&a).await;
    site.redis().on_masters::<()>(&["SCRIPT", "FLUSH"]);
    assert!(matches!(
        b.lock(&site.name, LEASE * 3 / 2).await,
        Err(Error::Held)
    ));
    assert!(!is_lost(&first));

    site.redis().flush();
    let second = site.lock(&b).await;
    assert!(first.token() < second.token());
    patiently("the first holder is told", first.lost()).await;
    site.redis().on_masters::<()>(&["SCRIPT", "FLUSH"]);
    second.release().await.unwrap();
    assert_eq!(site.claims().await, 0);
}

async fn tokens_rise_after_an_empty_restart(site: Site) {
    let locks = site.locks().await;
    let before = site.lock(&locks).await.token();
    site.redis().restart();
    assert!(before < site.lock(&locks).await.token());
}

async fn a_demoted_master_grants_nothing_and_its_holder_is_told(site: Site) {
    let (a, b, mut heir) = (site.locks().await, site.locks().await, Server::start());
    let guard = site.lock(&a).await;
    // With its master away, it keeps its keys.
    heir.kill();
    site.redis()
        .on_masters::<()>(&["REPLICAOF", "127.0.0.1", &heir.address().port().to_string()]);
    assert!(matches!(b.try_lock(&site.name).await, Err(Error::Redis(_))));
    patiently("the holder is told", guard.lost()).await;
    site.redis().on_masters::<()>(&["REPLICAOF", "NO", "ONE"]);
    assert!(guard.token() < site.lock(&b).await.token());
}

async fn an_acquire_that_its_release_overtook_is_refused(site: Site) {
    let (locks, relays) = site.relayed().await;
    // Only an acquire has nine words. Its release gets through on the next connection.
    relays[0].set(Direction::Requests, Flow::HoldAt(&["*9\r\n"]));
    assert!(locks.try_lock(&site.name).await.is_err());
    until("the release arrives", async || !site.stored().is_empty()).await;

    let scripts = || {
        let statistics = site
            .redis()
            .on_masters::<String>(&["INFO", "commandstats"])
            .concat();
        statistics
            .lines()
            .find(|line| line.starts_with("cmdstat_evalsha"))
            .map(String::from)
    };
    let before = scripts();
    relays[0].heal();
    until("the acquire arrives", async || scripts() != before).await;
    assert_eq!(site.claims().await, 0);
}

async fn a_server_that_is_full_still_locks(site: Site) {
    let locks = site.locks().await;
    site.redis()
        .on_masters::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    site.lock(&locks).await.release().await.unwrap();
}

async fn the_stored_bytes_are_these_and_they_expire(site: Site) {
    let number = |bytes: &[u8]| u64::from_be_bytes(bytes.try_into().unwrap());
    let left = || site.redis().on_masters::<i64>(&["PTTL", &site.key()])[0];
    let locks = Locks::redis(&Redis::connect(site.address()).await.unwrap());
    let guard = site.lock(&locks).await;
    let (held, token) = (site.stored().remove(0), guard.token());
    assert_eq!(
        (held[0], number(&held[17..25]), &held[25..]),
        (1, token, &[0; 32][..])
    );
    // The first token is the server's time, and the lease is 5 s unless it is set.
    assert!((5_000_000..10_000_000).contains(&(number(&held[9..17]) - token)));
    assert!((1..=65_000).contains(&left()));

    guard.release().await.unwrap();
    assert_eq!(
        site.stored(),
        [[&[1][..], &[0; 16], &token.to_be_bytes(), &held[1..9], &[0; 24]].concat()]
    );
    assert!((1..=65_000).contains(&left()));
    assert_eq!(
        site.redis().on_masters::<Vec<String>>(&["KEYS", "*"]),
        [[site.key()]]
    );
}

async fn a_lock_in_a_later_format_is_an_error(site: Site) {
    site.redis().on_key(&["SET", &site.key(), "\x02"]);
    let error = site.locks().await.try_lock(&site.name).await.unwrap_err();
    assert!(matches!(error, Error::Redis(_)), "{error}");
    assert_eq!(site.stored(), [[2]]);
}

async fn the_server_sees_one_contender_from_a_process(site: Site) {
    let locks = site.locks().await;
    let guard = site.lock(&locks).await;
    let waiters = join_all((0..50).map(|_| locks.lock(&site.name, SECOND / 2))).await;
    assert!(waiters.iter().all(|outcome| matches!(outcome, Err(Error::Held))));
    assert_eq!(site.stored()[0][25..], [0; 32], "a waiter has left its mark");
    guard.release().await.unwrap();
}

async fn a_busy_process_does_not_starve_another(site: Site) {
    let (busy, other) = (site.locks().await, site.locks().await);
    let guard = site.lock(&busy).await;
    let (_guard, ()) = tokio::join!(other.lock(&site.name, PATIENCE), async {
        // From the first refusal to the last, by the server's clock.
        let time = |bytes: &[u8]| u64::from_be_bytes(bytes.try_into().unwrap());
        let has_waited = |lock: &[u8]| time(&lock[49..57]) > time(&lock[41..49]) + 500_000;
        until("the other has waited", async || has_waited(&site.stored()[0])).await;
        guard.release().await.unwrap();
        assert!(site.is_refused(&busy).await);
    });
}
