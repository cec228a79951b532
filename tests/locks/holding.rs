//! What every kind of lock does while its servers are well.

use std::time::Duration;

use cofferdam::Error;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::site::{LEASE, PATIENCE, Site, is_lost};
use support::{MILLISECOND, until};

on!([one_server, sentinel, cluster, proxy, redlock, zookeeper]: a_lock_has_one_holder_for_many_leases);
on!([one_server, redlock, zookeeper]:
    contenders_take_turns_with_rising_tokens,
    cancelling_at_any_point_leaves_nothing_held,
    any_text_is_a_name_and_bad_input_is_an_error,
);

async fn a_lock_has_one_holder_for_many_leases(site: Site) {
    let (a, b) = (site.locks().await, site.locks().await);
    let first = site.lock(&a).await;
    assert!(site.is_refused(&a).await && site.is_refused(&b).await);
    assert!(matches!(
        a.lock(&site.name, 10 * MILLISECOND).await,
        Err(Error::Held)
    ));
    assert!(matches!(b.lock(&site.name, 4 * LEASE).await, Err(Error::Held)));
    assert!(!is_lost(&first));

    let token = first.token();
    first.release().await.unwrap();
    let second = site.lock(&b).await;
    assert!(token < second.token() && i64::try_from(second.token()).is_ok());
    drop(second);
    site.until_released().await;
}

async fn contenders_take_turns_with_rising_tokens(site: Site) {
    let processes = join_all((0..4).map(|_| site.locks())).await;
    let (section, tokens) = (tokio::sync::Mutex::new(()), Mutex::new(Vec::new()));
    let contend = async |locks| {
        for _ in 0..10 {
            let guard = site.lock(locks).await;
            let _alone = section.try_lock().expect("nobody else is inside");
            tokens.lock().push(guard.token());
            sleep(MILLISECOND).await;
        }
    };
    join_all(processes.iter().cycle().take(16).map(contend)).await;
    assert!(tokens.lock().is_sorted_by(|earlier, later| earlier < later));
}

async fn cancelling_at_any_point_leaves_nothing_held(site: Site) {
    let locks = site.locks().await;
    for round in 0..1_000 {
        let mut cycle = std::pin::pin!(async { site.lock(&locks).await.release().await });
        let mut polls = 0..round % 8;
        let some_steps = std::future::poll_fn(|context| match polls.next() {
            Some(_) => cycle.as_mut().poll(context).map(drop),
            None => ().into(),
        });
        timeout(PATIENCE, some_steps).await.unwrap();
    }
    // Last of all, one that has been sent and whose answer nobody reads.
    site.lock(&locks).await.release().await.unwrap();
    site.until_released().await;
    let mut unheard = Box::pin(site.lock(&locks));
    assert!(futures_util::FutureExt::now_or_never(&mut unheard).is_none());
    until("the servers grant it", async || site.claims().await > 0).await;
    drop(unheard);
    site.until_released().await;
}

async fn any_text_is_a_name_and_bad_input_is_an_error(site: Site) {
    let (locks, long) = (site.locks().await, "é".repeat(5 * 1024));
    let mut guards = Vec::new();
    for name in [
        "a",
        "a/b",
        "a%2Fb",
        "/",
        ".",
        "..",
        "{a}",
        "\0 \n",
        "zookeeper",
        "🔒",
        &long,
    ] {
        guards.push(locks.lock(name, Duration::MAX).await.unwrap());
    }
    for guard in guards {
        guard.release().await.unwrap();
    }
    for name in ["", &(long + "x")] {
        assert!(matches!(locks.try_lock(name).await, Err(Error::Key(_))));
    }
    for lease in [Duration::ZERO, Duration::MAX] {
        assert!(matches!(locks.clone().lease(lease), Err(Error::Setting { .. })));
    }
}
