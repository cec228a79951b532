//! A failed load is made known, and keeps its meaning through wrappers and other caches.

use std::io;
use std::sync::{Arc, OnceLock};

use anyhow::Context;
use cofferdam::{BoxError, Cache, Error};
use parking_lot::Mutex;
use tokio::sync::Barrier;
use tokio::time::sleep;

use support::*;

without_redis!(
    a_failure_that_a_stale_value_hides_is_made_known,
    the_loaders_own_error_is_found_through_any_wrapper,
    each_cause_is_printed_once,
    an_inner_caches_refusal_or_timeout_is_the_outer_ones,
    warming_does_not_repeat_a_load_that_was_refused_inside,
);
everywhere!(
    loads_that_wait_for_each_other_fail_at_once,
    loads_that_share_an_inner_one_are_no_cycle,
    a_wait_that_was_given_up_closes_no_cycle
);

async fn a_failure_that_a_stale_value_hides_is_made_known(world: World) {
    world.db.fill([1]);
    let reports = Arc::new(Mutex::new(Vec::new()));
    let reported = reports.clone();
    let report = move |error: &Error| {
        reported.lock().push(format!("{error:#}"));
        panic!("the report panics, as the test asked");
    };
    let cache = world
        .cache_with(|settings| settings.ttl(SECOND).stale_for(60 * SECOND).on_load_error(report))
        .await;
    read(&cache, 1).await;
    sleep(2 * SECOND).await;
    world.db.hold().end(Outcome::Fail);
    assert_eq!(read(&cache, 1).await, row(1));

    until("it is known", async || !cache.health().is_healthy()).await;
    assert!(
        cache
            .health()
            .load_error
            .unwrap()
            .downcast_ref::<io::Error>()
            .is_some()
    );
    assert_eq!(
        *reports.lock(),
        ["loading from the database failed: the database is down"]
    );
    read(&cache, 2).await;
    assert!(cache.health().is_healthy() && cache.health().load_error.is_none());
}

#[derive(Debug, PartialEq)]
struct Banned;

impl std::fmt::Display for Banned {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("banned")
    }
}

impl std::error::Error for Banned {}

/// What a cache gives when its load fails with this.
async fn passed_on(error: impl Into<BoxError> + Send + 'static) -> Error {
    let cache: Rows = Cache::builder("outer").build().await.unwrap();
    cache.get_with(&1, async { Err(error) }).await.unwrap_err()
}

async fn the_loaders_own_error_is_found_through_any_wrapper(_: World) {
    let errors = [
        passed_on(Banned).await,
        passed_on(BoxError::from(Banned)).await,
        passed_on(io::Error::other(Banned)).await,
        passed_on(anyhow::Error::new(Banned)).await,
        passed_on(anyhow::Error::new(Banned).context("in the query")).await,
        passed_on(None::<()>.context(Banned).unwrap_err()).await,
    ];
    for error in errors {
        let nested = passed_on(error.clone()).await;
        let nested_twice = passed_on(anyhow::Error::new(nested.clone()).context("in the join")).await;
        for error in [error, nested, nested_twice] {
            assert_eq!(error.downcast_ref(), Some(&Banned), "{error:?}");
            assert!(error.downcast_ref::<std::fmt::Error>().is_none());
        }
    }
}

async fn each_cause_is_printed_once(_: World) {
    let typed = passed_on(passed_on(Banned).await).await;
    let wrapped = passed_on(anyhow::Error::new(Banned).context("in the query")).await;
    for (error, causes) in [(typed, "banned"), (wrapped, "in the query: banned")] {
        let text = format!("loading from the database failed: {causes}");
        assert_eq!(
            [format!("{error:#}"), format!("{:#}", anyhow::Error::new(error))],
            [&*text; 2]
        );
    }
}

const REFUSAL: Error = Error::Overloaded { retry_after: LEASE };

async fn an_inner_caches_refusal_or_timeout_is_the_outer_ones(_: World) {
    assert!(matches!(
        passed_on(REFUSAL).await,
        Error::Overloaded { retry_after: LEASE }
    ));
    assert!(matches!(
        passed_on(anyhow::Error::new(Error::Timeout)).await,
        Error::Timeout
    ));
    #[cfg(feature = "http")]
    for (inner, status, retry_after) in [(REFUSAL, 503, Some("2")), (Error::Timeout, 504, None)] {
        let outer = passed_on(anyhow::Error::new(inner).context("in the join")).await;
        let response = axum::response::IntoResponse::into_response(outer);
        let header = response
            .headers()
            .get("retry-after")
            .map(|value| value.to_str().unwrap());
        assert_eq!((response.status().as_u16(), header), (status, retry_after));
    }
}

async fn warming_does_not_repeat_a_load_that_was_refused_inside(world: World) {
    let refused = async |_| {
        sleep(SECOND).await;
        Err(REFUSAL)
    };
    let cache = world.cache_with(|settings| settings.loader(refused)).await;
    assert!(
        patiently("warming ends", cache.warm([1]).into_future())
            .await
            .is_err()
    );
    assert_eq!(cache.stats().loads, 1);
}

/// Processes whose loader runs `script` with its own cache. Without Redis, they are clones of one.
async fn nesting<F>(
    world: &World,
    size: usize,
    script: impl Fn(Rows, u64) -> F + Clone + Send + Sync + 'static,
) -> Vec<Rows>
where
    F: Future<Output = Answer> + Send + 'static,
{
    let mut fleet = Vec::new();
    for _ in 0..if world.has_redis() { size } else { 1 } {
        let (itself, script) = (Arc::new(OnceLock::<Rows>::new()), script.clone());
        let handle = itself.clone();
        let loader = move |id| script(handle.get().unwrap().clone(), id);
        let cache = world.cache_with(|settings| settings.loader(loader)).await;
        fleet.push(itself.get_or_init(|| cache).clone());
    }
    fleet.into_iter().cycle().take(size).collect()
}

async fn loads_that_wait_for_each_other_fail_at_once(world: World) {
    for (first, length, processes) in [(0, 2, 1), (10, 3, 1), (20, 2, 2), (30, 3, 3)] {
        // Each key of the ring is being loaded before any loader asks for the next.
        let begun = Arc::new(tokio::sync::watch::Sender::new(0));
        let ring = move |cache: Rows, id: u64| {
            begun.send_modify(|loads| *loads += 1);
            let mut begun = begun.subscribe();
            async move {
                begun.wait_for(|loads| *loads >= length).await.unwrap();
                get(&cache, first + (id - first + 1) % length).await
            }
        };
        let fleet = nesting(&world, processes, ring).await;
        let callers = (first..first + length)
            .zip(fleet.iter().cycle())
            .map(|(id, cache)| spawn_get(cache, id));
        for answer in answers(callers).await {
            let error = answer.unwrap_err();
            assert!(
                matches!(error.downcast_ref(), Some(Error::Cycle)),
                "{length} on {processes}: {error:?}"
            );
        }
    }
}

async fn loads_that_share_an_inner_one_are_no_cycle(world: World) {
    world.db.fill([0]);
    world.db.set_latency(SECOND / 2);
    let db = world.db.clone();
    let chain = move |cache: Rows, id: u64| {
        let query = db.loader();
        async move {
            if id == 0 {
                Ok(query(0).await.unwrap())
            } else {
                get(&cache, id / 2).await
            }
        }
    };
    let fleet = nesting(&world, 3, chain).await;
    for answer in answers(
        (0..12)
            .zip(fleet.iter().cycle())
            .map(|(id, cache)| spawn_get(cache, id)),
    )
    .await
    {
        assert_eq!(answer.unwrap(), Some(row(0)));
    }
    assert_eq!(world.db.queries(), 1);
}

async fn a_wait_that_was_given_up_closes_no_cycle(world: World) {
    let step = Arc::new(Barrier::new(2));
    let script = move |cache: Rows, id: u64| {
        let step = step.clone();
        async move {
            // Both are being loaded before either asks for the other.
            step.wait().await;
            if id == 2 {
                step.wait().await;
                return get(&cache, 1).await;
            }
            tokio::time::timeout(SECOND, cache.get(&2)).await.unwrap_err();
            step.wait().await;
            sleep(SECOND).await;
            Ok(Some(row(1)))
        }
    };
    let fleet = nesting(&world, 2, script).await;
    for answer in answers([spawn_get(&fleet[0], 1), spawn_get(&fleet[1], 2)]).await {
        assert_eq!(answer.unwrap(), Some(row(1)));
    }
}
