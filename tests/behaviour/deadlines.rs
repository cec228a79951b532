//! A flight waits for as long as its latest caller does.

use cofferdam::Error;
use tokio::time::sleep;

use support::*;

one_server!(
    an_idle_budget_admits_a_successor_that_outwaited_its_first_caller,
    warming_waits_for_another_process
);
without_redis!(a_later_caller_keeps_a_flight_in_the_budgets_queue);

async fn an_idle_budget_admits_a_successor_that_outwaited_its_first_caller(world: World) {
    world.db.fill([1]);
    let (holder, successor) = (
        world.cache().await,
        world
            .cache_with(|settings| settings.timeout(SECOND).rate_limit(100))
            .await,
    );
    let mut hold = world.db.hold();
    spawn_get(&holder, 1);
    hold.reached().await;
    assert!(matches!(get(&successor, 1).await, Err(Error::Timeout)));

    hold.end(Outcome::Fail);
    until("the successor loads, for callers to come", async || {
        successor.stats().loads == 1
    })
    .await;
    assert_eq!(
        (read(&successor, 1).await, successor.stats().refusals),
        (row(1), 0)
    );
}

async fn warming_waits_for_another_process(world: World) {
    world.db.fill([1]);
    let brief = |settings: Settings| settings.timeout(SECOND / 10).load_timeout(SECOND / 10);
    let (holder, warming) = (world.cache().await, world.cache_with(brief).await);
    let mut hold = world.db.hold();
    spawn_get(&holder, 1);
    hold.reached().await;
    let release = async {
        sleep(SECOND).await;
        hold.release();
    };
    assert_eq!(tokio::join!(warming.warm([1]), release).0.unwrap().cached, 1);
}

async fn a_later_caller_keeps_a_flight_in_the_budgets_queue(world: World) {
    world.db.fill([1]);
    let cache = world
        .cache_with(|settings| settings.max_concurrent_loads(1))
        .await;
    let mut blocking = world.db.hold();
    spawn_get(&cache, 2);
    blocking.reached().await;
    let mut callers = Vec::new();
    for _ in 0..3 {
        callers.push(spawn_get(&cache, 1));
        sleep(4 * SECOND).await;
    }
    blocking.release();
    let answers = answers(callers).await;
    assert!(
        matches!(answers[..], [Err(Error::Overloaded { .. }), Ok(_), Ok(_)]),
        "{answers:?}"
    );
}
