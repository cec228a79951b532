//! When the process that holds a lease dies or is cut off, one other takes over.

use std::io::{self, BufRead, BufReader};
use std::process::{Command, Stdio};

use cofferdam::{Cache, Redis, Source};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use support::*;

with_redis!(
    one_successor_loads_when_a_process_is_killed,
    a_holder_that_was_cut_off_leaves_its_successor_alone,
);

const URL: &str = "COFFERDAM_DOOMED_URL";
const LOADING: &str = "the load has begun";

#[tokio::test]
#[ignore = "this is the process that another test starts and kills"]
async fn doomed_process() {
    let Ok(url) = std::env::var(URL) else { return };
    let redis = Redis::connect(url).await.unwrap();
    let cache: Rows = Cache::builder("rows").redis(&redis).build().await.unwrap();
    let endless = async {
        println!("{LOADING}");
        std::future::pending::<io::Result<_>>().await
    };
    cache.get_with(&1, endless).await.unwrap_err();
}

async fn one_successor_loads_when_a_process_is_killed(world: World) {
    world.db.fill([1]);
    let fleet = world.fleet(3, |settings| settings).await;
    let mut doomed = Command::new(std::env::current_exe().unwrap())
        .args(["takeover::doomed_process", "--exact", "--ignored", "--nocapture"])
        .env(URL, world.url())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(doomed.stdout.take().unwrap()).lines();
    let began = spawn_blocking(move || lines.any(|line| line.unwrap().contains(LOADING))).await;
    let waiters = Vec::from_iter(fleet.iter().map(|cache| spawn_get(cache, 1)));
    sleep(LEASE / 4).await;
    let early = world.db.queries();
    doomed.kill().unwrap();
    doomed.wait().unwrap();
    assert_eq!((began.unwrap(), early), (true, 0));

    let took = within(3 * SECOND, "a successor loads", async || world.db.queries() > 0).await;
    println!("a successor loaded after {took:.2?}");
    for answer in answers(waiters).await {
        assert_eq!(answer.unwrap(), Some(row(1)));
    }
    assert_eq!(world.db.queries(), 1);
}

async fn a_holder_that_was_cut_off_leaves_its_successor_alone(world: World) {
    world.db.write(1, "old");
    let patient = |settings: Settings| settings.timeout(30 * SECOND);
    let ((a, relay), b) = (world.relayed_with(patient).await, world.cache().await);
    let (mut first, mut second) = (world.db.hold(), world.db.hold());
    let holder = spawn_get(&a, 1);
    first.reached().await;
    relay.cut();
    world.db.write(1, "new");
    let successor = spawn_get(&b, 1);
    second.reached().await;
    relay.heal();
    until_connected(&a).await;

    first.release();
    assert_eq!(holder.await.unwrap().unwrap().unwrap(), "old");
    second.release();
    assert_eq!(successor.await.unwrap().unwrap().unwrap(), "new");
    assert_eq!((read(&a, 1).await.as_str(), world.db.queries()), ("new", 2));

    // Its next lease is renewed as usual.
    let mut hold = world.db.hold();
    let holder = spawn_get(&a, 2);
    hold.reached().await;
    sleep(LEASE * 5 / 4).await;
    hold.release();
    holder.await.unwrap().unwrap();
    assert_eq!(source(&b, 2).await, Source::L2);
}
