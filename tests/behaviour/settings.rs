//! A bad setting fails `build`, with its name.

use std::time::Duration;

use cofferdam::{Budget, Cache, Error, Redis};

use support::Settings;
use support::database::Database;

#[track_caller]
fn assert_names<T>(outcome: Result<T, Error>, setting: &str) {
    let Err(error) = outcome else {
        panic!("a bad {setting} was accepted");
    };
    assert!(
        matches!(&error, Error::Setting { name, .. } if *name == setting),
        "{setting}: {error:?}"
    );
    assert!(error.to_string().contains(setting), "{error}");
}

fn rows() -> Settings {
    Cache::builder("rows").loader(Database::default().loader())
}

#[tokio::test]
async fn a_setting_out_of_range_is_named() {
    let cases = [
        ("ttl", rows().ttl(Duration::ZERO)),
        ("timeout", rows().timeout(Duration::ZERO)),
        ("load_timeout", rows().load_timeout(Duration::ZERO)),
        ("rate_limit", rows().rate_limit(0)),
        ("max_concurrent_loads", rows().max_concurrent_loads(0)),
        ("max_batch", rows().max_batch(0)),
        ("max_gate_bytes", rows().max_gate_bytes(0)),
    ];
    for (name, settings) in cases {
        assert_names(settings.build().await, name);
    }
}

#[tokio::test]
async fn jitter_is_a_share() {
    for jitter in [-0.1, 2.0, f64::NAN, f64::INFINITY] {
        assert_names(rows().jitter(jitter).build().await, "jitter");
    }
}

#[tokio::test]
async fn the_gates_error_rate_lies_between_zero_and_one() {
    for rate in [-0.1, 0.0, 1.0, f64::NAN] {
        let settings = rows().false_positive_rate(rate);
        assert_names(settings.build().await, "false_positive_rate");
    }
}

#[tokio::test]
async fn a_cache_has_one_kind_of_loader() {
    let settings = rows().batch_loader(Database::default().batch_loader());
    assert_names(settings.build().await, "batch_loader");
}

#[tokio::test]
async fn a_name_cannot_reach_into_other_keys() {
    for name in ["", "a{b}"] {
        assert_names(Cache::<u64, u64>::builder(name).build().await, "name");
    }
}

#[test]
fn a_budgets_bad_setting_is_named() {
    let budget = || Budget::builder("db");
    assert_names(budget().rate_limit(0).build(), "rate_limit");
    assert_names(budget().max_concurrent_loads(0).build(), "max_concurrent_loads");
    assert_names(budget().fleet_size(0).build(), "fleet_size");
}

#[tokio::test]
async fn a_malformed_url_is_an_error() {
    for url in ["", "not a url"] {
        assert!(Redis::connect(url).await.is_err(), "{url:?}");
    }
}

#[tokio::test]
async fn the_largest_settings_work() {
    let settings = rows()
        .timeout(Duration::MAX)
        .load_timeout(Duration::MAX)
        .rate_limit(u32::MAX)
        .max_concurrent_loads(usize::MAX)
        .max_batch(usize::MAX)
        .local_capacity(u64::MAX);
    match settings.build().await {
        Ok(cache) => assert_eq!(cache.get(&1).await.unwrap(), None),
        Err(error) => assert!(matches!(error, Error::Setting { .. }), "{error}"),
    }
}
