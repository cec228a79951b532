//! A process whose way to the servers is broken.

use cofferdam::{Error, Locks};
use futures_util::future::join_all;
use tokio::time::sleep;

use crate::site::{LEASE, Site, is_lost};
use support::relay::{Direction, Flow, Relay};
use support::{MILLISECOND, until};

on!([one_server, redlock, zookeeper]:
    a_holder_is_told_before_another_is_granted_and_then_starts_afresh,
    no_answer_is_not_taken_for_held_and_lock_tries_again,
    an_acquire_whose_reply_is_lost_is_undone,
    an_acquire_that_arrives_after_its_caller_left_is_undone,
    waiters_leave_no_pile_of_tasks_in_an_outage,
    a_broken_connection_does_not_cost_the_lock,
);

fn set(relays: &[Relay], direction: Direction, flow: Flow) {
    relays.iter().for_each(|relay| relay.set(direction, flow));
}

async fn a_holder_is_told_before_another_is_granted_and_then_starts_afresh(site: Site) {
    let ((a, relays), b) = (site.relayed().await, site.locks().await);
    let first = site.lock(&a).await;
    set(&relays, Direction::Requests, Flow::Discard);
    let second = site.lock(&b).await;
    assert!(is_lost(&first) && first.token() < second.token());
    assert!(matches!(first.release().await, Err(Error::LockLost)));

    // Its late release reaches the servers, and frees nothing.
    relays.iter().for_each(Relay::heal);
    until("it is back", async || {
        matches!(a.try_lock(&site.name).await, Ok(None))
    })
    .await;
    assert!(matches!(a.lock(&site.name, LEASE / 2).await, Err(Error::Held)));
    second.release().await.unwrap();

    let third = site.lock(&a).await;
    assert!(matches!(
        b.lock(&site.name, LEASE * 3 / 2).await,
        Err(Error::Held)
    ));
    third.release().await.unwrap();
}

async fn no_answer_is_not_taken_for_held_and_lock_tries_again(site: Site) {
    let (locks, relays) = site.relayed().await;
    relays.iter().for_each(Relay::cut);
    let cannot_tell = |error| matches!(error, Error::Redis(_) | Error::ZooKeeper(_));
    assert!(cannot_tell(locks.try_lock(&site.name).await.unwrap_err()));
    assert!(cannot_tell(locks.lock(&site.name, LEASE / 2).await.unwrap_err()));

    let (guard, ()) = tokio::join!(site.lock(&locks), async {
        sleep(200 * MILLISECOND).await;
        relays.iter().for_each(Relay::heal);
    });
    guard.release().await.unwrap();
}

async fn an_acquire_whose_reply_is_lost_is_undone(site: Site) {
    let (locks, relays) = site.relayed().await;
    set(&relays, Direction::Replies, Flow::Hold);
    let (outcome, ()) = tokio::join!(locks.try_lock(&site.name), async {
        until("the servers grant it", async || site.claims().await > 0).await;
        break_connections(&relays).await;
    });
    drop(outcome);
    site.until_free().await;
    site.lock(&locks).await.release().await.unwrap();
}

async fn an_acquire_that_arrives_after_its_caller_left_is_undone(site: Site) {
    let (locks, relays) = site.relayed().await;
    set(&relays, Direction::Requests, Flow::Hold);
    assert!(locks.lock(&site.name, 100 * MILLISECOND).await.is_err());
    relays.iter().for_each(Relay::heal);
    round_trip(&site, &locks).await;
    site.until_released().await;
}

async fn waiters_leave_no_pile_of_tasks_in_an_outage(site: Site) {
    let (locks, relays) = site.relayed().await;
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let before = tasks();
    relays.iter().for_each(Relay::cut);
    let outcomes =
        join_all((0..50).map(async |id| locks.lock(&format!("{}-{id}", site.name), LEASE).await)).await;
    assert!(outcomes.iter().all(Result::is_err));
    assert!(tasks() < before + 5 * 50, "{} tasks", tasks());
}

async fn a_broken_connection_does_not_cost_the_lock(site: Site) {
    let ((a, relays), b) = (site.relayed().await, site.locks().await);
    let guard = site.lock(&a).await;
    break_connections(&relays).await;
    assert!(matches!(
        b.lock(&site.name, LEASE * 3 / 2).await,
        Err(Error::Held)
    ));
    assert!(!is_lost(&guard));
    guard.release().await.unwrap();
}

async fn break_connections(relays: &[Relay]) {
    relays.iter().for_each(Relay::cut);
    sleep(20 * MILLISECOND).await;
    relays.iter().for_each(Relay::heal);
}

/// Ends after the servers have seen what was sent before it.
async fn round_trip(site: &Site, locks: &Locks) {
    let name = format!("{}-other", site.name);
    until("it is answered", async || locks.try_lock(&name).await.is_ok()).await;
}
