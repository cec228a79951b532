//! Each change of state is one event. A test has one thread, and reads what was logged on it.

use std::{cell::RefCell, io};

use cofferdam::{Budget, Cache, GateState, Redis, http::CacheLayer};
use support::{database::Database, deployment::Kind, relay::Relay, server::Server, *};
use tokio::time::sleep;

const CUT_OFF: &str = "cut off from Redis";
const BACK: &str = "Redis is back";
const GAP: &str = "part of a change log was lost";
const BUILT: &str = "the gate is built";
const DOUBTED: &str = "the gate is in doubt";
const TRUSTED: &str = "the gate is trusted again";
const OVERLOADED: &str = "overloaded: misses outrun";
const RELIEVED: &str = "the overload is over";

thread_local!(static LOGGED: RefCell<String> = RefCell::default());

struct Log;

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOGGED.with_borrow_mut(|logged| logged.push_str(&String::from_utf8_lossy(bytes)));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Log {
    fn capture() -> Self {
        // Global, since tracing caches each call site's interest for all threads.
        let _ = tracing_subscriber::fmt()
            .with_max_level(tracing::Level::DEBUG)
            .with_writer(|| Log)
            .try_init();
        LOGGED.take();
        Self
    }

    fn text(&self) -> String {
        LOGGED.with_borrow(String::clone)
    }

    async fn until(&self, event: &str) {
        until(event, async || self.text().contains(event)).await;
    }

    /// These events, in this order, are all that there is above the debug level.
    #[track_caller]
    fn assert_is(&self, events: &[&str]) {
        let text = self.text();
        let lines: Vec<_> = text.lines().filter(|line| !line.contains("DEBUG")).collect();
        let agree = lines.iter().zip(events).all(|(line, event)| line.contains(event));
        assert!(
            agree && lines.len() == events.len(),
            "wanted {events:?}, got {lines:#?}"
        );
    }
}

#[tokio::test]
async fn an_outage_is_told_once_for_all_the_caches_and_layers_on_one_redis() {
    let (log, server) = (Log::capture(), Server::start());
    let relay = Relay::start(server.address()).await;
    let redis = Redis::connect(relay.url()).await.unwrap();
    let layer = CacheLayer::builder("pages").redis(&redis).build().await.unwrap();
    let mut caches: Vec<Rows> = Vec::new();
    for name in ["a", "b", "c"] {
        caches.push(Cache::builder(name).redis(&redis).build().await.unwrap());
    }
    relay.cut();
    for cache in &caches {
        until_cut_off(cache).await;
    }
    until("the layer knows", async || layer.health().redis_error.is_some()).await;
    server.flush();
    relay.heal();
    log.until(BACK).await;
    assert!(caches.iter().all(|cache| cache.stats().log_gaps == 1));
    log.assert_is(&[CUT_OFF, GAP, BACK]);
}

#[tokio::test]
async fn a_flapping_link_is_no_flood() {
    let (log, world) = (Log::capture(), World::one_server().await);
    let (cache, relay) = world.relayed().await;
    let flap = async || {
        relay.cut();
        until_cut_off(&cache).await;
        relay.heal();
        until_connected(&cache).await;
    };
    flap().await;
    log.until(BACK).await;
    for pause in [0, 0, 0, 2, 0] {
        flap().await;
        sleep(pause * SECOND).await;
    }
    log.assert_is(&[CUT_OFF, BACK, CUT_OFF]);
}

#[tokio::test]
async fn a_password_that_changed_is_named_though_the_outage_was_told_already() {
    let (log, server) = (Log::capture(), Server::start());
    server.command::<()>(&["ACL", "SETUSER", "app", "on", ">hunter2", "~*", "+@all"]);
    let relay = Relay::start(server.address()).await;
    let redis = Redis::connect(relay.url().replace("://", "://app:hunter2@"))
        .await
        .unwrap();
    let cache: Rows = Cache::builder("rows").redis(&redis).build().await.unwrap();
    relay.cut();
    until_cut_off(&cache).await;
    server.command::<()>(&["ACL", "SETUSER", "app", "resetpass", ">another"]);
    relay.heal();
    log.until("authentication failed").await;
    sleep(SECOND).await;
    log.assert_is(&[CUT_OFF, "authentication failed"]);
    assert!(!log.text().contains("hunter2"));
}

#[tokio::test]
async fn a_log_that_is_evicted_again_and_again_is_told_once() {
    let (log, world) = (Log::capture(), World::one_server().await);
    let cache = world.cache().await;
    for gaps in 1..=5 {
        world.evict_named("log");
        until("the gap is seen", async || cache.stats().log_gaps >= gaps).await;
    }
    log.assert_is(&[GAP]);
}

#[tokio::test]
async fn a_lost_shard_is_told_and_is_not_over_because_other_shards_answer() {
    let (log, world) = (Log::capture(), World::on(Kind::Cluster).await);
    let (redis, servers) = (Redis::connect(world.url()).await.unwrap(), world.servers());
    let build = async |name: &str| -> Rows { Cache::builder(name).redis(&redis).build().await.unwrap() };
    let _spared = build("spared").await;
    let logs = servers.on_masters::<Vec<String>>(&["KEYS", "cofferdam:*log"]);
    let (master, _) = servers
        .masters()
        .zip(logs)
        .find(|(_, logs)| logs.is_empty())
        .unwrap();
    servers.deployment.control("kill", &format!("redis-{master}"));
    log.until("a Redis master is away").await;

    let mut caches = Vec::new();
    while !caches
        .iter()
        .any(|cache: &Rows| cache.health().redis_error.is_some())
    {
        caches.push(build(&caches.len().to_string()).await);
    }
    // A stall makes a pause in that cache's failures, which must not pass for their end.
    std::thread::sleep(SECOND * 3 / 2);
    sleep(SECOND).await;
    log.assert_is(&["a Redis master is away", CUT_OFF]);
}

#[tokio::test]
async fn overflows_of_invalidations_are_told_once_and_without_their_keys() {
    let (log, mut world) = (Log::capture(), World::one_server().await);
    let cache: Cache<String, u8> = world.builder("rows").await.build().await.unwrap();
    world.kill();
    log.until(CUT_OFF).await;
    for _ in 0..2 {
        cache
            .invalidate_many((0..9_000).map(|id| format!("SECRET{id:8000}")))
            .await
            .unwrap_err();
    }
    log.assert_is(&[CUT_OFF, "the whole cache is cleared"]);
    assert!(!log.text().contains("SECRET"));
}

#[tokio::test(start_paused = true)]
async fn a_gate_in_doubt_is_told_once_however_often_it_is_cleared() {
    let (log, world) = (Log::capture(), World::without_redis().await);
    let cache = world
        .cache_with(|settings| world.gated(settings).rebuild_every(5 * SECOND))
        .await;
    // Off the beat, so that the gate is doubted and rebuilt before anything looks at it.
    sleep(22_100 * MILLISECOND).await;
    log.assert_is(&[BUILT]);
    cache.clear().await.unwrap();
    sleep(5 * SECOND).await;
    log.assert_is(&[BUILT, DOUBTED, TRUSTED]);
    for _ in 0..100 {
        cache.clear().await.unwrap();
        sleep(3 * SECOND).await;
    }
    log.assert_is(&[BUILT, DOUBTED, TRUSTED, DOUBTED]);
    sleep(61 * SECOND).await;
    cache.close().await.unwrap();
    log.assert_is(&[BUILT, DOUBTED, TRUSTED, DOUBTED, TRUSTED]);
    assert!(log.text().lines().all(|line| line.contains(r#"cache="rows""#)));
}

#[tokio::test(start_paused = true)]
async fn an_unannounced_row_is_blamed_without_its_key() {
    let (log, world) = (Log::capture(), World::without_redis().await);
    let cache = world.cache_with(|settings| world.gated(settings)).await;
    log.until(BUILT).await;
    world.db.write(987_654_321, "SECRET");
    assert_eq!(read(&cache, 987_654_321).await, "absent");
    log.until(TRUSTED).await;
    log.assert_is(&[BUILT, "some writer does not call `invalidate`", DOUBTED, TRUSTED]);
    assert!(!log.text().contains("987654321") && !log.text().contains("SECRET"));
}

#[tokio::test(start_paused = true)]
async fn a_scan_that_keeps_failing_is_told_once_and_without_its_error() {
    let (log, world, scans) = (Log::capture(), World::without_redis().await, Database::default());
    let scan = move |_| {
        let fails = scans.next_call() <= 10;
        async move { if fails { Err("SECRET".into()) } else { Ok(()) } }
    };
    let cache = world.cache_with(|settings| settings.known_keys(scan)).await;
    sleep(600 * SECOND).await;
    assert_eq!(
        (cache.stats().gate_scans, cache.health().gate),
        (11, GateState::Trusted)
    );
    log.assert_is(&["the scan of `known_keys` failed", BUILT, "works again"]);
    assert!(!log.text().contains("SECRET"));
}

const FAILING: &str = "loads are failing";
const WORKING: &str = "loads work again";

#[tokio::test(start_paused = true)]
async fn failing_loads_are_told_once_and_without_their_error() {
    let log = Log::capture();
    let query = async |id: u64| {
        if id % 2 == 1 {
            Err("SECRET")
        } else {
            Ok(Some(row(id)))
        }
    };
    let cache: Rows = Cache::builder("rows").loader(query).build().await.unwrap();
    flood(std::slice::from_ref(&cache), 0..1_000).await;
    log.assert_is(&[FAILING]);
    sleep(2 * SECOND).await;
    read(&cache, 1_000).await;
    log.assert_is(&["an error from the loader", WORKING]);
    assert!(!log.text().contains("SECRET"));
}

#[tokio::test(start_paused = true)]
async fn a_handlers_failure_is_told_though_a_stale_page_hides_it() {
    let (log, world) = (Log::capture(), World::without_redis().await);
    let (report, mut reports) = tokio::sync::mpsc::unbounded_channel();
    let report = move |error: &cofferdam::Error| report.send(format!("{error:#}")).unwrap();
    let site = world
        .site(
            |settings| settings.stale_for(3600 * SECOND).on_load_error(report),
            |_, _| (),
        )
        .await;
    site.get("/", &[]).await;
    world.db.hold().end(Outcome::Fail);
    sleep(61 * SECOND).await;
    assert_eq!(site.get("/", &[]).await.status, 200);
    log.until(FAILING).await;
    assert!(reports.recv().await.unwrap().contains("the handler answered 500"));
    assert!(!site.layer.health().is_healthy() && site.layer.stats().load_failures == 1);

    sleep(2 * SECOND).await;
    site.get("/", &[]).await;
    log.until(WORKING).await;
    assert!(site.layer.health().is_healthy());
}

#[tokio::test]
async fn a_type_that_does_not_suit_redis_is_named_once() {
    #[derive(serde::Serialize, serde::Deserialize)]
    struct Login {
        #[serde(skip_serializing)]
        _password: String,
    }
    let (log, world) = (Log::capture(), World::one_server().await);
    let login = async |_: u64| {
        anyhow::Ok(Some(Login {
            _password: "SECRET".into(),
        }))
    };
    let logins = world.builder("logins").await.loader(login).build().await.unwrap();
    let nested = async |_: u64| anyhow::Ok(Some(Some(None::<u8>)));
    let options = world
        .builder("options")
        .await
        .loader(nested)
        .build()
        .await
        .unwrap();
    logins.get_many(0..10).await.unwrap();
    options.get_many(0..10).await.unwrap();
    log.assert_is(&["Login", "reads back from Redis as another"]);
    assert!(!log.text().contains("SECRET"));
}

#[tokio::test(start_paused = true)]
async fn an_extension_that_keeps_pages_out_is_named_once() {
    #[derive(Clone)]
    struct Session;
    let (log, world) = (Log::capture(), World::without_redis().await);
    let script = |request: &axum::http::request::Parts, _| {
        (request.uri.path() == "/public").then_some([("cache-control", "public")])
    };
    let mut site = world
        .site(
            |settings| settings,
            move |request, call| (script(request, call), ()),
        )
        .await;
    site.app = site.app.layer(axum::Extension(Session));
    site.get("/public", &[]).await;
    log.assert_is(&[]);
    for target in ["/a", "/b", "/a"] {
        site.get(target, &[]).await;
    }
    log.assert_is(&["::Session"]);
    assert!(log.text().contains("harmless_extension") && log.text().contains("identity"));
}

#[tokio::test(start_paused = true)]
async fn a_write_that_could_not_invalidate_is_told() {
    let (log, world) = (Log::capture(), World::without_redis().await);
    let cache = world.cache().await;
    cache.close().await.unwrap();
    for id in 0..3 {
        cache.invalidate_after([id], async {}).await;
    }
    log.assert_is(&["could not be followed by its invalidation"]);
}

/// Offers each cache 100 misses a second.
async fn flood(caches: &[Rows], ids: std::ops::Range<u64>) {
    for id in ids {
        caches.iter().for_each(|cache| drop(spawn_get(cache, id)));
        sleep(10 * MILLISECOND).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_overload_is_told_once_for_its_budget_and_so_is_its_end_with_no_caller_left() {
    let (log, world) = (Log::capture(), World::without_redis().await);
    let budget = Budget::builder("postgres").rate_limit(10).build().unwrap();
    let cache = async || world.cache_with(|settings| settings.budget(&budget)).await;
    let caches = [cache().await, cache().await];
    flood(&caches, 0..1_000).await;
    log.assert_is(&[OVERLOADED]);
    sleep(5 * SECOND).await;
    log.assert_is(&[OVERLOADED, RELIEVED]);
    for wave in 1..10 {
        flood(&caches, wave * 1_000..wave * 1_000 + 300).await;
        sleep(5 * SECOND).await;
    }
    sleep(60 * SECOND).await;
    log.assert_is(&[OVERLOADED, RELIEVED, OVERLOADED, RELIEVED]);
    assert_eq!(log.text().matches(r#"budget="postgres""#).count(), 4);
}

#[tokio::test(start_paused = true)]
async fn refusals_are_told_also_when_a_short_timeout_keeps_the_queue_from_growing() {
    let (log, world) = (Log::capture(), World::without_redis().await);
    let caches = [world
        .cache_with(|settings| settings.rate_limit(10).timeout(SECOND / 2))
        .await];
    flood(&caches, 0..1_000).await;
    sleep(5 * SECOND).await;
    log.assert_is(&[OVERLOADED, RELIEVED]);
}
