//! What is particular to ZooKeeper.

use cofferdam::{Error, Locks};
use futures_util::{StreamExt, future::join_all, stream};
use zookeeper_client::{Acls, Client, CreateMode};

use crate::site::{Backend, LEASE, PATIENCE, Site, connect, is_lost};
use support::relay::{Direction, Flow};
use support::zookeeper::{Ensemble, SERVERS};
use support::{SECOND, patiently, until};

on!([zookeeper]:
    the_node_is_here_and_its_holder_is_told_if_it_goes,
    each_process_queues_once_and_waiters_that_give_up_leave,
    a_refused_try_does_not_stand_in_the_way_of_the_next,
    names_that_are_no_longer_used_leave_no_nodes,
    a_bad_address_or_a_missing_chroot_is_an_error,
);

async fn the_node_is_here_and_its_holder_is_told_if_it_goes(site: Site) {
    let (locks, client) = (
        site.locks().await,
        Client::connect(&site.address()).await.unwrap(),
    );
    let guard = locks.lock("pinned/é 1", PATIENCE).await.unwrap();
    let parent = "/cofferdam-locks/pinned%2F%C3%A9%201";
    let node = site.children(parent).await.unwrap().remove(0);
    let parts = Vec::from_iter(node.split('-'));
    assert!(
        matches!(parts[..], ["v1", contender, "0000000000"] if contender.len() == 16),
        "{node}"
    );

    let path = format!("{parent}/{node}");
    client.sync("/").await.unwrap();
    let stat = client.check_stat(&path).await.unwrap().unwrap();
    assert!(stat.ephemeral_owner != 0 && stat.czxid as u64 == guard.token());
    client.delete(&path, None).await.unwrap();
    patiently("the holder is told", guard.lost()).await;
}

async fn each_process_queues_once_and_waiters_that_give_up_leave(site: Site) {
    let (a, b, c) = (site.locks().await, site.locks().await, site.locks().await);
    let guard = site.lock(&a).await;
    let waiters = join_all([&a, &b, &c].repeat(10).into_iter().map(|locks| site.lock(locks)));
    let watch = async {
        until("they queue", async || site.claims().await >= 3).await;
        tokio::time::sleep(SECOND / 4).await;
        assert_eq!(site.claims().await, 3);
    };
    tokio::select! {
        _ = waiters => panic!("it is held"),
        () = watch => {}
    }
    assert!(matches!(b.lock(&site.name, LEASE / 2).await, Err(Error::Held)));
    until("only the holder is left", async || site.claims().await == 1).await;
    guard.release().await.unwrap();
}

async fn a_refused_try_does_not_stand_in_the_way_of_the_next(site: Site) {
    let (a, (b, relays)) = (site.locks().await, site.relayed().await);
    let _guard = site.lock(&a).await;
    relays
        .iter()
        .for_each(|relay| relay.set(Direction::Replies, Flow::Delay(SECOND / 10)));
    assert!(site.is_refused(&b).await);
    assert_eq!(site.claims().await, 1);
}

async fn names_that_are_no_longer_used_leave_no_nodes(site: Site) {
    let (client, chroot) = (
        Client::connect(&site.address()).await.unwrap(),
        format!("/{}", site.name),
    );
    client
        .create(
            &chroot,
            &[],
            &CreateMode::Persistent.with_acls(Acls::anyone_all()),
        )
        .await
        .unwrap();
    let locks = Locks::zookeeper(&(site.address() + &chroot)).await.unwrap();
    let cycle = async |id| {
        locks
            .lock(&format!("rows/{id}"), PATIENCE)
            .await
            .unwrap()
            .release()
            .await
            .unwrap()
    };
    stream::iter(0..10_000).for_each_concurrent(32, cycle).await;
    assert_eq!(
        site.children(&format!("{chroot}/cofferdam-locks")).await,
        Some(Vec::new())
    );
}

async fn a_bad_address_or_a_missing_chroot_is_an_error(site: Site) {
    for address in ["", "127.0.0.1:port"] {
        assert!(
            matches!(Locks::zookeeper(address).await, Err(Error::Setting { .. })),
            "{address}"
        );
    }
    let locks = Locks::zookeeper(&(site.address() + "/missing")).await.unwrap();
    assert!(matches!(
        locks.lock("job", PATIENCE).await,
        Err(Error::Setting { .. })
    ));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_holder_whose_server_is_cut_off_from_the_leader_is_told_in_time() {
    let (ensemble, relays) = Ensemble::with_relayed(&[1]).await;
    let a = connect(&ensemble.address(1).to_string()).await;
    let b = connect(&ensemble.address(ensemble.leader()).to_string()).await;
    let site = Site::on(Backend::ZooKeeper(ensemble.into()));
    let first = site.lock(&a).await;
    for direction in [Direction::Requests, Direction::Replies] {
        relays.iter().for_each(|relay| relay.set(direction, Flow::Hold));
    }
    let _second = site.lock(&b).await;
    assert!(is_lost(&first));
}

/// The leader has seen no link fail, so for a while it goes on answering reads and `sync`.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_holder_on_a_leader_that_was_deposed_is_told_in_time() {
    let (ensemble, relays) = Ensemble::with_relayed(&SERVERS).await;
    let leader = ensemble.leader();
    let a = connect(&ensemble.address(leader).to_string())
        .await
        .lease(2 * LEASE)
        .unwrap();
    let b = connect(&ensemble.address(1).to_string()).await;
    let first = a.lock("job", PATIENCE).await.unwrap();

    // It is stopped during the election, or the followers would choose it again.
    ensemble.signal("STOP", leader);
    relays.iter().for_each(|relay| relay.reset_clients());
    let is_replaced = async || {
        SERVERS
            .iter()
            .any(|server| *server != leader && ensemble.is_leader(*server))
    };
    until("the followers have a new leader", is_replaced).await;
    ensemble.signal("CONT", leader);

    let _second = b.lock("job", PATIENCE).await.unwrap();
    assert!(is_lost(&first));
}
