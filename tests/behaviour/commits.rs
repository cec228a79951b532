//! `invalidate_after` invalidates whatever becomes of the commit, or of its caller.

use support::*;

everywhere!(
    a_caller_that_leaves_during_the_commit_still_invalidates,
    a_commit_that_fails_or_panics_invalidates_too,
    closing_waits_for_a_commit,
);

/// Two processes that have cached the row as `"old"`.
async fn cached(world: &World) -> [Rows; 2] {
    world.db.write(1, "old");
    let pair = world.pair().await;
    for cache in &pair {
        read(cache, 1).await;
    }
    pair
}

/// A commit that takes effect once its query, which a test can hold, has ended.
fn commit(world: &World) -> impl Future<Output = ()> + use<> {
    let db = world.db.clone();
    async move {
        db.loader()(0).await.unwrap();
        db.write(1, "new");
    }
}

async fn a_caller_that_leaves_during_the_commit_still_invalidates(world: World) {
    let [a, b] = cached(&world).await;
    let mut hold = world.db.hold();
    tokio::select! {
        () = a.invalidate_after([1], commit(&world)) => panic!("it is held"),
        () = hold.reached() => {}
    }
    assert_eq!(read(&a, 1).await, "old");
    drop(a);
    hold.release();
    until("the other process has the new row", async || {
        read(&b, 1).await == "new"
    })
    .await;
}

async fn a_commit_that_fails_or_panics_invalidates_too(world: World) {
    let [cache, _] = cached(&world).await;
    world.db.write(1, "failed");
    assert_eq!(
        cache
            .invalidate_after([1], async { Err::<(), _>("no reply") })
            .await,
        Err("no reply")
    );
    assert_eq!(read(&cache, 1).await, "failed");

    world.db.write(1, "panicked");
    let panicking = cache.invalidate_after([1], async { panic!("the commit panics, as the test asked") });
    assert!(tokio::spawn(panicking).await.unwrap_err().is_panic());
    assert_eq!(read(&cache, 1).await, "panicked");
}

async fn closing_waits_for_a_commit(world: World) {
    let [a, b] = cached(&world).await;
    let mut hold = world.db.hold();
    drop(a.invalidate_after([1], commit(&world)));
    hold.reached().await;
    let release = async {
        // Were it not to wait, it would be closed by then.
        let _ = tokio::time::timeout(SECOND / 2, until("it closes", async || a.get(&1).await.is_err())).await;
        hold.release();
    };
    tokio::join!(a.close(), release).0.unwrap();
    assert_eq!(a.stats().invalidations, 1);
    if world.has_redis() {
        until("the other process has the new row", async || {
            read(&b, 1).await == "new"
        })
        .await;
    }
}
