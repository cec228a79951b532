//! Separate processes count under one lock, in a store that checks tokens, while things break.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, Command};
use tokio::sync::mpsc;

use crate::site::{PATIENCE, Site, connect};
use support::patiently;
use support::zookeeper::signal;

/// Makes this program a worker, and says where the lock is.
const WORKER: &str = "COFFERDAM_TEST_WORKER";

on!([redlock, own_zookeeper]: no_update_is_lost);

/// This is also the test that a worker is started as.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_update_is_lost_on_one_server() {
    match std::env::var(WORKER) {
        Ok(address) => work(&address).await,
        Err(_) => no_update_is_lost(Site::one_server().await).await,
    }
}

/// Reads the count from the store, which is its parent, and writes it back one higher. It ignores `lost`.
async fn work(address: &str) {
    let (locks, mut replies) = (connect(address).await, BufReader::new(tokio::io::stdin()).lines());
    while let Ok(guard) = locks.lock("counter", 2 * PATIENCE).await {
        println!("\n@ {}", guard.token());
        let Ok(Some(count)) = replies.next_line().await else {
            return;
        };
        println!("@ {} {}", guard.token(), count.parse::<u64>().unwrap() + 1);
        let Ok(Some(_)) = replies.next_line().await else {
            return;
        };
    }
}

async fn no_update_is_lost(mut site: Site) {
    let (mut store, leader) = (Store::with_workers(5, &site.address()), site.leader());
    store.count_on().await;
    store.kill_holder().await;
    store.freeze_holder().await;

    site.strike_minority("STOP", leader);
    store.count_on().await;
    store.freeze_holder().await;
    site.strike_minority("CONT", leader);
    store.count_on().await;

    site.strike_minority("KILL", leader);
    store.count_on().await;
    store.kill_holder().await;
    store.freeze_holder().await;

    assert_eq!(store.count, store.accepted, "an update was lost");
    assert_eq!(store.refused, 3, "only a frozen holder is overtaken");
}

struct Store {
    workers: Vec<(Child, ChildStdin)>,
    /// From each worker: its token, and a count if it writes.
    requests: mpsc::UnboundedReceiver<(usize, Vec<u64>)>,
    highest: u64,
    count: u64,
    accepted: u64,
    refused: u64,
}

impl Store {
    fn with_workers(number: usize, address: &str) -> Self {
        let (sender, requests) = mpsc::unbounded_channel();
        let start = |worker| {
            let mut command = Command::new(std::env::current_exe().unwrap());
            command.args([
                "--exact",
                "counting::no_update_is_lost_on_one_server",
                "--nocapture",
            ]);
            command
                .env(WORKER, address)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .kill_on_drop(true);
            let mut child = command.spawn().unwrap();
            let (mut lines, sender) = (
                BufReader::new(child.stdout.take().unwrap()).lines(),
                sender.clone(),
            );
            tokio::spawn(async move {
                while let Ok(Some(line)) = lines.next_line().await {
                    if let Some(numbers) = line.strip_prefix("@ ") {
                        let _ =
                            sender.send((worker, numbers.split(' ').map(|n| n.parse().unwrap()).collect()));
                    }
                }
            });
            let stdin = child.stdin.take().unwrap();
            (child, stdin)
        };
        let workers = (0..number).map(start).collect();
        Self {
            workers,
            requests,
            highest: 0,
            count: 0,
            accepted: 0,
            refused: 0,
        }
    }

    /// Serves writes until a new holder asks to read, and leaves that one waiting.
    async fn next_holder(&mut self) -> usize {
        loop {
            let (worker, request) = patiently("a worker has the lock", self.requests.recv())
                .await
                .unwrap();
            match request[..] {
                [token] => {
                    assert!(token > self.highest, "a token did not rise");
                    self.highest = token;
                    return worker;
                }
                [token, count] if token == self.highest => {
                    (self.count, self.accepted) = (count, self.accepted + 1)
                }
                _ => self.refused += 1,
            }
            self.reply(worker, self.count).await;
        }
    }

    async fn reply(&mut self, worker: usize, count: u64) {
        self.workers[worker]
            .1
            .write_all(format!("{count}\n").as_bytes())
            .await
            .unwrap();
    }

    async fn serve_one(&mut self) {
        let holder = self.next_holder().await;
        self.reply(holder, self.count).await;
    }

    async fn count_on(&mut self) {
        for _ in 0..15 {
            self.serve_one().await;
        }
    }

    async fn kill_holder(&mut self) {
        let holder = self.next_holder().await;
        self.workers[holder].0.kill().await.unwrap();
        self.count_on().await;
    }

    /// It wakes with an old count, after others have counted on.
    async fn freeze_holder(&mut self) {
        let holder = self.next_holder().await;
        let (pid, refused) = (self.workers[holder].0.id().unwrap().to_string(), self.refused);
        signal("STOP", &pid);
        let old = self.count;
        self.count_on().await;
        self.reply(holder, old).await;
        signal("CONT", &pid);
        while self.refused == refused {
            self.serve_one().await;
        }
    }
}
