//! The `metrics` feature, as Prometheus would scrape it. Each test has one thread, and a recorder on it.

use metrics::set_default_local_recorder as install;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use support::*;
use tokio::time::sleep;

fn recorder() -> PrometheusRecorder {
    PrometheusBuilder::new().build_recorder()
}

/// The value of the series that begins with `cofferdam_` and this.
fn value(recorder: &PrometheusRecorder, series: &str) -> Option<f64> {
    let text = recorder.handle().render();
    let line = text
        .lines()
        .find(|line| line.starts_with(&format!("cofferdam_{series}")))?;
    line.rsplit(' ').next()?.parse().ok()
}

fn answers_from(recorder: &PrometheusRecorder, cache: &str, source: &str) -> Option<f64> {
    value(
        recorder,
        &format!(r#"answers_total{{cache="{cache}",source="{source}"}}"#),
    )
}

async fn until_value(recorder: &PrometheusRecorder, series: &str, wanted: f64) {
    until(series, async || value(recorder, series) == Some(wanted)).await;
}

#[tokio::test]
async fn caches_of_one_name_add_up_their_answers_by_source() {
    let (recorder, world) = (recorder(), World::one_server().await);
    let _installed = install(&recorder);
    world.db.fill([1]);
    let fleet = world
        .fleet(2, |settings| world.gated(settings).false_positive_rate(1e-9))
        .await;
    for cache in &fleet {
        until("its gate is trusted", async || cache.health().is_healthy()).await;
        for id in [1, 1, 1, 1, 7, 8] {
            read(cache, id).await;
        }
    }
    for cache in &fleet {
        cache.close().await.unwrap();
    }
    let counts = ["l1", "gate", "l2", "loader"].map(|source| answers_from(&recorder, "rows", source));
    assert_eq!(counts, [6.0, 4.0, 1.0, 1.0].map(Some));
}

#[tokio::test(start_paused = true)]
async fn loads_are_counted_and_timed_and_so_are_their_failures() {
    let (recorder, world) = (recorder(), World::without_redis().await);
    let _installed = install(&recorder);
    let cache = world.cache_with(|settings| settings.timeout(SECOND)).await;
    world.db.set_latency(2 * SECOND);
    get(&cache, 1).await.unwrap_err();
    world.db.set_latency(SECOND / 4);
    world.db.go_down();
    get(&cache, 2).await.unwrap_err();
    sleep(5 * SECOND).await;
    for (series, wanted) in [
        ("loads_total", 2.0),
        ("load_failures_total", 1.0),
        ("timeouts_total", 1.0),
        ("load_duration_seconds_count", 2.0),
        ("load_duration_seconds_sum", 2.25),
    ] {
        assert_eq!(value(&recorder, series), Some(wanted), "{series}");
    }
    assert_eq!(
        [value(&recorder, "redis_state"), value(&recorder, "gate_state")],
        [None, None]
    );
}

#[tokio::test(start_paused = true)]
async fn an_overload_shows_while_it_lasts() {
    let (recorder, world) = (recorder(), World::without_redis().await);
    let _installed = install(&recorder);
    let cache = world.cache_with(|settings| settings.rate_limit(10)).await;
    for id in 0..400 {
        spawn_get(&cache, id);
        sleep(10 * MILLISECOND).await;
    }
    assert_eq!(value(&recorder, "overloaded"), Some(1.0));
    sleep(10 * SECOND).await;
    assert_eq!(value(&recorder, "overloaded"), Some(0.0));
    assert!(cache.stats().refusals > 300);
    assert_eq!(
        value(&recorder, "refusals_total"),
        Some(cache.stats().refusals as f64)
    );
}

#[tokio::test(start_paused = true)]
async fn a_hit_never_reaches_the_recorder_and_a_late_recorder_works() {
    let (recorder, world) = (recorder(), World::without_redis().await);
    let cache = world.cache().await;
    read(&cache, 1).await;
    sleep(SECOND * 3 / 2).await;
    let _installed = install(&recorder);
    read(&cache, 1).await;
    assert_eq!(recorder.handle().render(), "");
    sleep(SECOND).await;
    assert_eq!(answers_from(&recorder, "rows", "l1"), Some(1.0));
    assert!(
        recorder
            .handle()
            .render()
            .contains("# HELP cofferdam_loads_total Loader calls. A batch is one.")
    );
}

#[tokio::test]
async fn an_outage_shows_and_a_closed_cache_raises_no_alert() {
    let (recorder, world) = (recorder(), World::one_server().await);
    let _installed = install(&recorder);
    let (cut_off, in_doubt) = (
        r#"redis_state{cache="rows",state="cut_off"}"#,
        r#"gate_state{cache="rows",state="in_doubt"}"#,
    );
    let (cache, relay) = world.relayed_with(|settings| world.gated(settings)).await;
    cache.ready().await.unwrap();
    relay.cut();
    cache.invalidate_many([1, 2]).await.unwrap_err();
    until("the log lags", async || {
        value(&recorder, "log_lag_seconds") > Some(1.0)
    })
    .await;
    let states = || [cut_off, in_doubt, "pending_invalidations"].map(|series| value(&recorder, series));
    assert_eq!(states(), [1.0, 1.0, 2.0].map(Some));

    relay.heal();
    until_value(&recorder, r#"redis_state{cache="rows",state="connected"}"#, 1.0).await;
    until_value(&recorder, r#"gate_state{cache="rows",state="trusted"}"#, 1.0).await;
    cache.close().await.unwrap();
    assert_eq!(states(), [Some(0.0); 3]);
}

#[tokio::test]
async fn a_layer_is_one_cache_that_agrees_with_its_stats() {
    let (recorder, world) = (recorder(), World::one_server().await);
    let _installed = install(&recorder);
    let site = world.site(|settings| settings, |_, _| "page").await;
    for _ in 0..3 {
        site.get("/secret", &[]).await;
    }
    let stats = site.layer.stats();
    world.freeze();
    site.layer.invalidate("/secret").await.unwrap_err();
    until_value(&recorder, r#"pending_invalidations{cache="pages"}"#, 1.0).await;
    world.thaw();
    until("it is delivered", async || {
        site.layer.health().pending_invalidations == 0
    })
    .await;
    site.layer.close().await.unwrap();

    assert_eq!(answers_from(&recorder, "pages", "l1"), Some(stats.l1_hits as f64));
    for series in [
        "loads_total",
        "load_duration_seconds_count",
        "invalidations_total",
    ] {
        assert_eq!(value(&recorder, series), Some(1.0), "{series}");
    }
    let text = recorder.handle().render();
    assert!(!text.contains("paths") && !text.contains("secret"), "{text}");
}

#[tokio::test]
async fn every_metric_is_described_conventionally_named_and_in_the_manual() {
    let (recorder, world) = (recorder(), World::one_server().await);
    let _installed = install(&recorder);
    let cache = world
        .cache_with(|settings| world.gated(settings).rate_limit(100))
        .await;
    world.db.fill([1]);
    announce(&cache, 1).await;
    read(&cache, 1).await;
    cache.close().await.unwrap();

    let (text, manual) = (recorder.handle().render(), include_str!("../docs/operations.md"));
    let kinds = text
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE cofferdam_")?.split_once(' '));
    assert_eq!(kinds.clone().count(), 30, "{text}");
    for (name, kind) in kinds {
        assert!(text.contains(&format!("# HELP cofferdam_{name} ")), "{name}");
        assert_eq!(name.ends_with("_total"), kind == "counter", "{name}");
        assert!(manual.contains(&format!("`{name}`")), "{name}");
    }
    for used in manual
        .split("cofferdam_")
        .skip(1)
        .filter_map(|rest| rest.split(['{', '[', ' ', '`']).next())
    {
        assert!(
            text.contains(&format!("cofferdam_{used}")),
            "an alert uses {used}"
        );
    }
}
