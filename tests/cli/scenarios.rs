//! What `cofferdam bench` measures: counts and their relations, never speed.

use std::time::Duration;

use serde_json::Value;
use tokio::{io::AsyncReadExt, time::sleep};

use crate::command::*;

async fn measure(words: &str) -> Value {
    let report = report(bench(words).arg("--json").spawn().unwrap()).await;
    for comparison in report["comparisons"].as_array().unwrap() {
        let columns = comparison["columns"].as_array().unwrap();
        for (column, kind) in columns
            .iter()
            .flat_map(|column| [(column, "ordinary"), (column, "attack")])
        {
            let count = |outcome: &str| column[kind][outcome].as_u64().unwrap();
            assert_eq!(
                column[kind]["sent"], columns[0][kind]["sent"],
                "all get the same requests"
            );
            assert_eq!(
                count("succeeded") + count("refused") + count("wrong"),
                count("sent"),
                "{column}"
            );
            assert!(count("wrong") == 0 || comparison["attack"] == "race", "{column}");
            assert!(
                count("refused") == 0 || column["defence"] == "rate_limit",
                "{column}"
            );
        }
    }
    report
}

/// Gives the figure at a path in the column of a defence.
fn figures<'a>(report: &'a Value, attack: &str) -> impl Fn(&str, &str) -> u64 + use<'a> {
    let comparison = report["comparisons"]
        .as_array()
        .unwrap()
        .iter()
        .find(|each| each["attack"] == attack);
    let columns = comparison.unwrap()["columns"].as_array().unwrap();
    move |defence, path| {
        let column = columns
            .iter()
            .find(|column| column["defence"] == defence)
            .unwrap();
        column.pointer(&format!("/{path}")).unwrap().as_u64().unwrap()
    }
}

#[tokio::test]
async fn the_gate_stops_absent_ids_where_the_rate_limit_refuses_ordinary_requests_too() {
    let report = measure("penetration --rate=1000 --duration=400ms --rate-limit=20 --query-cost=0s").await;
    let random = figures(&report, "random_absent_ids");
    assert_eq!(
        [random("none", "ordinary/sent"), random("none", "attack/sent")],
        [400, 480]
    );
    assert_eq!(
        [
            random("none", "attack_queries"),
            random("null_markers", "attack_queries")
        ],
        [480; 2]
    );
    assert!(random("gate", "attack_queries") < 10 && random("all", "attack_queries") < 10);
    assert_eq!(
        random("rate_limit", "attack_queries") + random("rate_limit", "attack/refused"),
        480
    );
    assert!(random("rate_limit", "rare/refused") > 0);
    assert_eq!(
        random("rate_limit", "ordinary/refused"),
        random("rate_limit", "rare/refused")
    );
    assert_eq!(
        figures(&report, "repeated_absent_ids")("none", "attack_queries"),
        480
    );
}

#[tokio::test]
async fn a_hot_key_is_reloaded_by_a_crowd_unless_its_readers_share_a_load() {
    let report = measure("breakdown --query-cost=20ms").await;
    let hot = figures(&report, "hot_key");
    for defence in ["single_flight", "lease", "all"] {
        assert!(
            hot(defence, "attack_queries") * 3 < hot("none", "attack_queries"),
            "{report}"
        );
    }
    assert!(hot("none", "most_waiting") > 0);
}

#[tokio::test]
async fn a_cold_start_reads_each_row_once_with_a_lease_and_warming_is_counted() {
    let report = measure("avalanche --query-cost=20ms").await;
    let (cold, popular_rows) = (figures(&report, "cold_start"), 300 / 4);
    for defence in ["lease", "all", "all_and_warm"] {
        assert!(
            cold(defence, "ids_queried") <= popular_rows + cold(defence, "rare/sent"),
            "{report}"
        );
    }
    assert!(cold("none", "queries") > cold("lease", "queries"));
    assert!(cold("all_and_warm", "ids_queried") > popular_rows);
    let expiry = figures(&report, "mass_expiry");
    assert!(expiry("none", "queries") > expiry("none", "rare/sent"));
}

#[tokio::test]
async fn an_outage_reaches_the_database_unless_there_is_an_l1_and_spares_the_server() {
    let server = redis_in_use();
    let mut bystander = server.connection();
    let report = measure(&format!("outage --duration=1s --redis={}", server.url())).await;
    let outage = figures(&report, "outage");
    assert!(outage("none", "queries") > outage("none", "rare/sent"));
    assert!(outage("l1", "queries") <= outage("l1", "rare/sent"));
    assert!(outage("all", "queries") < outage("none", "queries"));
    redis::cmd("PING").exec(&mut bystander).unwrap();
    assert_eq!(keys(&server), USERS_KEYS);
}

#[tokio::test]
async fn writes_leave_wrong_answers_in_cache_aside_and_none_after_sync() {
    let report = measure("race --duration=1500ms --rate=600 --query-cost=30ms --pool=30").await;
    let race = figures(&report, "race");
    assert!(race("none", "attack/wrong") > 0);
    assert_eq!(race("all_and_sync", "attack/wrong"), 0);
    assert!(race("all_and_sync", "writes/succeeded") > 10);
}

#[tokio::test]
async fn a_full_pool_costs_ordinary_requests_and_a_stalled_harness_says_so() {
    let words = "breakdown --redis=none --duration=400ms --timeout=500ms --query-cost=20ms --pool=1 --json";
    let mut run = bench(words).spawn().unwrap();
    let id = run.id().unwrap();
    let mut output = run.stdout.take().unwrap();
    let mut text = String::new();
    let stall = async {
        loop {
            for name in ["-STOP", "-CONT"] {
                signal(id, name).await;
                sleep(Duration::from_millis(100)).await;
            }
        }
    };
    tokio::select! {
        read = output.read_to_string(&mut text) => assert!(read.unwrap() > 0, "it printed no report"),
        () = stall => {}
    }
    let report: Value = serde_json::from_str(&text).unwrap();
    assert!(
        report["notices"].to_string().contains("could not offer the rate"),
        "{}",
        report["notices"]
    );
    assert!(figures(&report, "hot_key")("none", "ordinary/timed_out") > 0);
}
