//! The whole proxy chain, with each HAProxy and its keepalived on a host of its own.

use std::{
    env,
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Child, Command, Stdio},
};

use crate::{
    fleet::Fleet,
    load::survives,
    servers::{poll, serves_every_shard},
};

const INSIDE: &str = "INSIDE_TEST_NAMESPACES";
const SERVERS: &str = "192.0.2.1";
const ADDRESS: &str = "192.0.2.100";

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn keepalived_moves_the_address() {
    if env::var_os(INSIDE).is_none() {
        return run_again_in_namespaces();
    }
    let bridge = format!(
        "PATH=$PATH:/usr/sbin; ip link set lo up && ip link add lan type bridge && \
         ip address add {SERVERS}/24 dev lan && ip link set lan address 02:00:00:00:00:01 up"
    );
    assert!(
        Command::new("sh")
            .args(["-c", &bridge])
            .status()
            .unwrap()
            .success()
    );
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut servers = spawn(Command::new(root.join("scripts/deployment")).arg("proxy"));
    let balancer = |number| {
        spawn(
            Command::new("unshare")
                .arg("-n")
                .arg(root.join("tests/failover/balancer"))
                .args([number, ADDRESS]),
        )
    };
    let url = format!("redis+proxy://{ADDRESS}:6379");
    let mut active = balancer("2");
    poll("the first has the address", || serves_every_shard(&url)).await;
    let mut standby = balancer("3");

    let fleet = Fleet::start(&url).await;
    survives("HAProxy killed", &fleet, async {
        writeln!(active.stdin.as_ref().unwrap(), "kill").unwrap();
        await_line(&mut active);
        poll("the second has the address", || serves_every_shard(&url)).await;
    })
    .await;
    for script in [&mut active, &mut standby, &mut servers] {
        script.wait().unwrap();
    }
}

/// As the first process of its own namespace, the test takes every other with it when it ends.
fn run_again_in_namespaces() {
    let directory = tempfile::tempdir().unwrap();
    let output = Command::new("unshare")
        .args(["-Urn", "--pid", "--kill-child"])
        .arg(env::current_exe().unwrap())
        .args(["keepalived_moves_the_address", "--nocapture"])
        .env(INSIDE, "1")
        .env("TMPDIR", directory.path())
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success(),
        "{printed}{}",
        String::from_utf8_lossy(&output.stderr)
    );
    println!(
        "{}",
        printed
            .lines()
            .find(|line| line.contains("queries"))
            .expect("the test ran")
    );
}

/// A script prints a line when it is ready, and stops when its input closes.
fn spawn(script: &mut Command) -> Child {
    let mut script = script
        .env("HOST", SERVERS)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    await_line(&mut script);
    script
}

fn await_line(script: &mut Child) {
    BufReader::new(script.stdout.as_mut().unwrap())
        .lines()
        .next()
        .expect("the script is running")
        .unwrap();
}
