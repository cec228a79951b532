//! `cofferdam replay`.

use std::io::{Seek, Write};

use serde_json::Value;
use tokio::process::Child;

use support::server::Server;

use crate::command::*;

/// Starts `cofferdam replay` with `input` on its standard input.
fn start(arguments: &[&str], input: impl AsRef<[u8]>) -> Child {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input.as_ref()).unwrap();
    stdin.rewind().unwrap();
    cofferdam("replay").args(arguments).stdin(stdin).spawn().unwrap()
}

/// The requests, L1 hits, L2 hits and database queries of a replay that succeeds.
async fn counts(arguments: &[&str], input: impl AsRef<[u8]>) -> [u64; 4] {
    let report = report(start(&[arguments, &["--json"]].concat(), input)).await;
    ["requests", "l1_hits", "l2_hits", "database_queries"].map(|name| report[name].as_u64().unwrap())
}

async fn assert_refused(arguments: &[&str], input: impl AsRef<[u8]>, cause: &str) -> String {
    refusal(start(arguments, input), cause).await
}

fn be32(keys: impl IntoIterator<Item = u32>) -> Vec<u8> {
    keys.into_iter().flat_map(u32::to_be_bytes).collect()
}

/// Starts a long replay, and returns once it is storing rows.
async fn start_storing(server: &Server) -> Child {
    let url = server.url();
    let arguments = ["-", "--format=be32", "--instances=2", "--redis", &url];
    let replay = start(&arguments, be32(0..40_000));
    until_storing(server).await;
    replay
}

#[tokio::test]
async fn each_key_of_a_file_costs_one_query() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "a\nb\na\n/a page/é\na\n").unwrap();
    assert_eq!(counts(&[file.path().to_str().unwrap()], "").await, [5, 2, 0, 3]);
}

#[tokio::test]
async fn reads_big_endian_keys() {
    let trace = be32([0, u32::MAX, 10, 0, 10]);
    assert_eq!(counts(&["-", "--format=be32"], trace).await, [5, 2, 0, 3]);
}

#[tokio::test]
async fn the_way_a_text_was_saved_changes_nothing() {
    let utf16 = "\u{feff}a\r\nb\r\na".encode_utf16().flat_map(u16::to_le_bytes);
    for trace in [
        &b"a\nb\na"[..],
        b"a\r\nb\r\na",
        b"\xef\xbb\xbfa\nb\na\n",
        b"\n a\t\n\r\n  \nb\na\n\n",
        b"\xe9\n\xe8\n\xe9\n",
        &utf16.collect::<Vec<_>>(),
    ] {
        assert_eq!(counts(&["-"], trace).await, [3, 1, 0, 2], "{trace:?}");
    }
}

#[tokio::test]
async fn without_redis_nothing_is_shared() {
    let trace = "a\n".repeat(6);
    assert_eq!(counts(&["-", "--instances=3"], &trace).await, [6, 3, 0, 3]);
    assert_eq!(counts(&["-", "--capacity=0"], &trace).await, [6, 0, 0, 6]);
}

#[tokio::test]
async fn prints_a_table_by_default() {
    let output = finish(start(&["-"], "a\na\na\na\n")).await;
    let table = String::from_utf8(output.stdout).unwrap();
    let words = table.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.contains("L1 hits 3 75.00%"), "{table}");
    assert!(words.contains("Database queries 1 25.00%"), "{table}");
}

#[tokio::test]
async fn a_bad_trace_is_refused_with_its_cause() {
    let binary = ["-", "--format=be32"];
    assert_refused(&["no-such.trace"], "", "no-such.trace: No such file").await;
    assert_refused(&["-"], "", "standard input: the trace is empty").await;
    assert_refused(&["-"], "\u{feff}\r\n \n", "empty").await;
    assert_refused(&binary, "", "empty").await;
    assert_refused(&binary, [0; 11], "cut off: key 3 has only 3 of").await;
    assert_refused(&binary, b"\xfd7zXZ\0\0\x04", "xz -dc").await;
    assert_refused(&["-"], b"\x1f\x8b\x08\0", "gzip -dc").await;
    assert_refused(&binary, "1\n2\n", "--format lines").await;
    assert_refused(&["-"], be32(0..9), "--format be32").await;
    assert_refused(&["-"], "a\rb\r", "lone CR").await;
    assert_refused(&["-"], format!("a\n{}", "b".repeat(9000)), "line 2 is longer").await;
}

#[tokio::test]
async fn a_bad_option_is_named_and_a_password_is_not() {
    assert_refused(&["-", "--instances=0"], "a", "--instances").await;
    let server = Server::start();
    let url = server.url().replace("//", "//nobody:hunter2@");
    let message = assert_refused(&["-", "--redis", &url], "a", "--redis").await;
    assert!(!message.contains("hunter2"), "{message}");
}

#[tokio::test]
async fn replays_share_a_redis_and_leave_it_as_it_was() {
    let server = redis_in_use();
    let url = server.url();
    let arguments = ["-", "--format=be32", "--instances=4", "--redis", &url];
    // Each key is read twice by each instance.
    let trace = be32((0..100).flat_map(|key| [key; 8]));
    let (first, second) = tokio::join!(counts(&arguments, &trace), counts(&arguments, &trace));
    assert_eq!([first, second], [[800, 400, 300, 100]; 2]);
    assert_eq!(keys(&server), USERS_KEYS);
}

#[tokio::test]
async fn a_replay_that_is_stopped_removes_its_keys() {
    let server = redis_in_use();
    for signal in SIGNALS {
        stop(start_storing(&server).await, signal).await;
        assert_eq!(keys(&server), USERS_KEYS);
    }
}

#[tokio::test]
async fn a_replay_that_loses_redis_names_the_keys_it_left() {
    let mut server = Server::start();
    let replay = start_storing(&server).await;
    server.kill();
    let message = refusal(replay, "can't remove the keys cofferdam:*harness_").await;
    assert!(message.contains("Redis was lost"), "{message}");
}

#[tokio::test]
async fn the_page_plots_every_query() {
    let page = tempfile::NamedTempFile::new().unwrap();
    let arguments = [
        "-",
        "--format=be32",
        "--json",
        "--html",
        page.path().to_str().unwrap(),
    ];
    let report = report(start(&arguments, be32((0..3000).map(|key| key / 2)))).await;
    assert!(read_page(page.path(), 1).contains("<td>1,500</td>"));

    // Each point stands in the middle of its step.
    let (mut end, mut queries) = (0.0, 0.0);
    for point in report["timeline"].as_array().unwrap() {
        let [middle, rate] =
            ["seconds", "queries_per_second"].map(|name| Value::as_f64(&point[name]).unwrap());
        let length = 2.0 * (middle - end);
        (end, queries) = (end + length, queries + rate * length);
    }
    assert_eq!(queries.round(), 1500.0);
}
