//! The body that every fault under load shares.

use std::{sync::Arc, time::Duration};

use cofferdam::Error;
use parking_lot::Mutex;
use tokio::{
    task::JoinSet,
    time::{Instant, MissedTickBehavior, interval, sleep},
};
use tokio_util::sync::CancellationToken;

use support::{MILLISECOND, SECOND, patiently, until};

use crate::fleet::{CACHED, Fleet, RATE, Rows, TIMEOUT};

/// The budget is checked over every stretch of this length.
const WINDOW: Duration = Duration::from_secs(2);
/// How late a busy machine may wake a caller whose time is up.
const LATENESS: Duration = Duration::from_millis(250);

/// Runs `fault`, which returns once the servers have recovered, while misses outrun the budget.
pub async fn survives(what: &str, fleet: &Fleet, fault: impl Future<Output = ()>) {
    let (stop, slowest) = (CancellationToken::new(), Arc::new(Mutex::new(Duration::ZERO)));
    let readers = fleet
        .caches
        .iter()
        .map(|cache| read(cache.clone(), stop.clone(), slowest.clone()));
    let readers: JoinSet<_> = readers.collect();
    sleep(SECOND).await;

    let rate = |from, time: Duration| {
        let queries = fleet.database.queries_before(from + time) - fleet.database.queries_before(from);
        queries as f64 / time.as_secs_f64()
    };
    let began = Instant::now();
    fault.await;
    let servers = began.elapsed();
    fleet.until_it_uses_redis().await;
    let cache = began.elapsed() - servers;
    sleep(WINDOW).await;
    let presses = async || rate(Instant::now() - WINDOW, WINDOW) >= 0.5 * f64::from(RATE);
    until("the load presses on the budget", presses).await;
    let ended = Instant::now();
    stop.cancel();
    patiently("every get returns", readers.join_all()).await;

    let starts = (0..)
        .map(|step| began - SECOND / 2 + step * 50 * MILLISECOND)
        .take_while(|at| *at < ended);
    let peak = starts.map(|start| rate(start, WINDOW)).fold(0.0, f64::max);
    let (mean, slowest) = (rate(began, ended - began), *slowest.lock());
    println!(
        "{what}: {mean:.0} queries a second (peak {peak:.0}) of {RATE}; slowest get {slowest:.2?} of \
         {TIMEOUT:?}; the servers recovered in {servers:.2?}, and the cache {cache:.2?} later"
    );
    assert!(
        peak <= 1.1 * f64::from(RATE),
        "the database got more than its budget"
    );
    assert!(slowest <= TIMEOUT + LATENESS, "a get outlasted its timeout");
    assert!(cache <= 2 * SECOND, "the cache was slow to use Redis again");
}

/// Asks for cached rows, and for as many new ones as the whole fleet may load.
async fn read(cache: Rows, stop: CancellationToken, slowest: Arc<Mutex<Duration>>) {
    let (mut pace, mut gets) = (interval(SECOND / RATE), JoinSet::new());
    pace.set_missed_tick_behavior(MissedTickBehavior::Skip);
    while stop.run_until_cancelled(pace.tick()).await.is_some() {
        for id in [fastrand::u64(CACHED), fastrand::u64(1_000..)] {
            let (cache, slowest) = (cache.clone(), slowest.clone());
            gets.spawn(async move {
                let asked = Instant::now();
                let answer = cache.get(&id).await;
                let (took, mut slowest) = (asked.elapsed(), slowest.lock());
                *slowest = took.max(*slowest);
                assert!(
                    matches!(answer, Ok(_) | Err(Error::Overloaded { .. } | Error::Timeout)),
                    "{answer:?}"
                );
            });
        }
    }
    gets.join_all().await;
}
