//! The data servers of a deployment, treated as one. Their masters stay masters: `tests/failover` changes them.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Instant;

use redis::{FromRedisValue, RedisResult};

use crate::deployment::{Deployment, Kind};
use crate::{MILLISECOND, SECOND};

/// In milliseconds, and longer than any test.
const NEVER: &str = "3600000";

pub struct Servers {
    pub deployment: Deployment,
    logs: PathBuf,
}

impl Servers {
    pub fn start(kind: Kind) -> Self {
        let deployment = Deployment::start_with(kind, "maxmemory-policy noeviction");
        let mut servers = Self {
            deployment,
            logs: PathBuf::new(),
        };
        let (_, directory): (String, String) = servers.ask(1, &["CONFIG", "GET", "dir"]).unwrap();
        servers.logs = directory.into();
        servers.forbid_failover();
        servers
    }

    pub fn masters(&self) -> RangeInclusive<u16> {
        1..=[1, 1, 3, 2][self.deployment.kind as usize]
    }

    /// A connection to `redis-<server>` that waits as long as a busy machine takes.
    pub fn connect(&self, server: u16) -> RedisResult<redis::Connection> {
        redis::Client::open((self.deployment.host.address.to_string(), 27000 + server))?.get_connection()
    }

    /// Runs a command on every master.
    pub fn on_masters<T: FromRedisValue>(&self, words: &[&str]) -> Vec<T> {
        let run = |master| {
            self.ask(master, words)
                .unwrap_or_else(|error| panic!("{words:?} failed: {error}"))
        };
        self.masters().map(run).collect()
    }

    /// Runs a command on every master that takes its key. Tells whether any of them said yes.
    pub fn on_key(&self, words: &[&str]) -> bool {
        let run = |master| match self.ask(master, words) {
            Err(error) if error.code() == Some("MOVED") => false,
            reply => reply.unwrap_or_else(|error| panic!("{words:?} failed: {error}")),
        };
        self.masters().map(run).filter(|&yes| yes).count() > 0
    }

    pub fn flush(&self) {
        self.on_masters::<()>(&["FLUSHALL"]);
    }

    /// Stops them, with their sockets open.
    pub fn freeze(&self) {
        self.control("freeze");
    }

    pub fn thaw(&self) {
        self.control("thaw");
    }

    pub fn kill(&self) {
        self.control("kill");
    }

    /// Starts them again, empty, and waits until they take commands.
    pub fn restart(&self) {
        self.kill();
        self.control("start");
        let deadline = Instant::now() + 60 * SECOND;
        for server in self.deployment.kind.servers() {
            while !self.is_up(server) {
                assert!(Instant::now() < deadline, "redis-{server} did not come back");
                std::thread::sleep(10 * MILLISECOND);
            }
        }
        self.forbid_failover();
    }

    /// The lines in which a twemproxy says that it got a command which it does not carry.
    pub fn unsupported_commands(&self) -> Vec<String> {
        if self.deployment.kind != Kind::Proxy {
            return Vec::new();
        }
        let logs =
            [1, 2].map(|proxy| std::fs::read(self.logs.join(format!("twemproxy-{proxy}.log"))).unwrap());
        let logs = logs.concat();
        String::from_utf8_lossy(&logs)
            .lines()
            .filter(|line| line.contains("unsupported"))
            .map(From::from)
            .collect()
    }

    fn is_up(&self, server: u16) -> bool {
        let (question, answer): (&[&str], _) = match self.deployment.kind {
            Kind::Cluster => (&["CLUSTER", "INFO"], "cluster_state:ok"),
            _ => (&["PING"], "PONG"),
        };
        self.ask::<String>(server, question)
            .is_ok_and(|reply| reply.contains(answer))
    }

    fn forbid_failover(&self) {
        let services: &[&str] = match self.deployment.kind {
            Kind::Single => &[],
            Kind::Sentinel => &["cache"],
            Kind::Proxy => &["shard-1", "shard-2"],
            Kind::Cluster => {
                for node in Kind::Cluster.servers() {
                    self.ask::<()>(node, &["CONFIG", "SET", "cluster-node-timeout", NEVER])
                        .unwrap();
                }
                &[]
            }
        };
        for service in services {
            for sentinel in 101..=103 {
                self.ask::<()>(
                    sentinel,
                    &["SENTINEL", "SET", service, "down-after-milliseconds", NEVER],
                )
                .unwrap();
            }
        }
    }

    fn control(&self, action: &str) {
        for server in self.deployment.kind.servers() {
            self.deployment.control(action, &format!("redis-{server}"));
        }
    }

    fn ask<T: FromRedisValue>(&self, server: u16, words: &[&str]) -> RedisResult<T> {
        redis::cmd(words[0])
            .arg(&words[1..])
            .query(&mut self.connect(server)?)
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(
                self.unsupported_commands(),
                [""; 0],
                "twemproxy was sent what it does not carry"
            );
        }
    }
}
