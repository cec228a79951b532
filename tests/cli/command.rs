//! Running the command, and looking at what it leaves.

use std::{
    path::Path,
    process::{Output, Stdio},
    time::Duration,
};

use serde_json::Value;
use tokio::{
    process::{Child, Command},
    time::{sleep, timeout},
};

use support::server::Server;

const PATIENCE: Duration = Duration::from_secs(120);
/// With the exit code that each leads to.
pub const SIGNALS: [(&str, i32); 2] = [("-INT", 130), ("-TERM", 143)];
pub const USERS_KEYS: [&str; 2] = ["cofferdam:users:{}1", "session:1"];

pub fn cofferdam(subcommand: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cofferdam"));
    command
        .arg(subcommand)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true);
    command
}

/// A short, light `bench` in which no request times out, but for the flags among `words`.
pub fn bench(words: &str) -> Command {
    let light = [
        "--duration=200ms",
        "--rate=300",
        "--rows=1000",
        "--instances=2",
        "--query-cost=2ms",
        "--timeout=1m",
    ];
    let is_unset = |flag: &&str| !words.contains(&flag[..=flag.find('=').unwrap()]);
    let mut command = cofferdam("bench");
    command
        .args(light.into_iter().filter(is_unset))
        .args(words.split_whitespace());
    command
}

pub async fn finish(run: Child) -> Output {
    timeout(PATIENCE, run.wait_with_output())
        .await
        .expect("the command hangs")
        .unwrap()
}

/// What a run that succeeds prints.
pub async fn printed(run: Child) -> String {
    let output = finish(run).await;
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

pub async fn report(run: Child) -> Value {
    serde_json::from_str(&printed(run).await).unwrap()
}

/// The message of a run that fails for this cause.
pub async fn refusal(run: Child, cause: &str) -> String {
    let output = finish(run).await;
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(message.contains(cause), "{cause:?} is not in {message:?}");
    assert!(!output.status.success() && output.stdout.is_empty());
    message
}

pub async fn signal(id: u32, name: &str) {
    Command::new("kill")
        .args([name, &id.to_string()])
        .status()
        .await
        .unwrap();
}

pub async fn stop(run: Child, (name, code): (&str, i32)) {
    signal(run.id().unwrap(), name).await;
    let output = finish(run).await;
    assert_eq!(output.status.code(), Some(code), "{output:?}");
}

/// A page that has this many plots, and needs no other file.
pub fn read_page(path: &Path, plots: usize) -> String {
    let page = std::fs::read_to_string(path).unwrap();
    for once in ["<svg", "Database queries a second", "p99 of "] {
        assert_eq!(page.matches(once).count(), plots, "{once}");
    }
    for never in ["src=", "href=", "url(", "<script", "NaN"] {
        assert!(!page.contains(never), "{never}");
    }
    page
}

pub fn redis_in_use() -> Server {
    let server = Server::start();
    for key in USERS_KEYS {
        server.command::<()>(&["SET", key, "theirs"]);
    }
    server
}

pub fn keys(server: &Server) -> Vec<String> {
    let mut keys: Vec<String> = server.command(&["KEYS", "*"]);
    keys.sort();
    keys
}

pub async fn until_storing(server: &Server) {
    until_keys(server, |keys| keys.len() >= 50).await;
}

pub async fn until_keys(server: &Server, reached: impl Fn(&[String]) -> bool) {
    let poll = async {
        while !reached(&keys(server)) {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(PATIENCE, poll).await.expect("the keys never arrive");
}
