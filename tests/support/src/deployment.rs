//! A deployment from `examples/deployments`, started by `scripts/deployment` on an address of its own.

use std::io::{BufRead, BufReader, Lines, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::process::{Child, ChildStdout, Command, Stdio};

use parking_lot::Mutex;
use redis::FromRedisValue;
use tempfile::NamedTempFile;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Single,
    Sentinel,
    Cluster,
    Proxy,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Single, Self::Sentinel, Self::Cluster, Self::Proxy];

    /// The processes `redis-1` and up, which hold data. The masters come first.
    pub fn servers(self) -> std::ops::RangeInclusive<u16> {
        1..=[1, 3, 6, 4][self as usize]
    }
}

/// A loopback address that no other test has. All have the same length.
pub struct Host {
    pub address: Ipv4Addr,
    _reservation: TcpListener,
}

impl Host {
    pub fn reserve() -> Self {
        let reserve = |_| {
            let octet = || fastrand::u8(100..=254);
            let address = Ipv4Addr::new(127, octet(), octet(), octet());
            Some(Self {
                address,
                _reservation: TcpListener::bind((address, 27000)).ok()?,
            })
        };
        (0..100)
            .find_map(reserve)
            .expect("all of 127.0.0.0/8 is loopback, as on Linux")
    }
}

/// It stops when this is dropped, or however this process dies.
pub struct Deployment {
    pub kind: Kind,
    pub url: String,
    script: Mutex<(Child, Lines<BufReader<ChildStdout>>)>,
    pub host: Host,
    _settings: NamedTempFile,
}

impl Deployment {
    pub fn start(kind: Kind) -> Self {
        Self::start_with(kind, "")
    }

    /// With more `settings` for each server that holds data.
    pub fn start_with(kind: Kind, settings: &str) -> Self {
        let (host, mut file) = (Host::reserve(), NamedTempFile::new().unwrap());
        file.write_all(settings.as_bytes()).unwrap();
        let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
        let script = root
            .ancestors()
            .map(|root| root.join("scripts/deployment"))
            .find(|path| path.exists());
        let mut script = Command::new(script.expect("this is a checkout"))
            .arg(format!("{kind:?}").to_lowercase())
            .env("HOST", host.address.to_string())
            .env("REDIS_CONFIG", file.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut replies = BufReader::new(script.stdout.take().unwrap()).lines();
        let url = replies
            .next()
            .unwrap_or_else(|| panic!("the {kind:?} deployment did not start"))
            .unwrap();
        Self {
            kind,
            url,
            script: Mutex::new((script, replies)),
            host,
            _settings: file,
        }
    }

    /// Does `kill`, `freeze`, `thaw`, `start` or `restart` to a process, such as `redis-1` or `twemproxy-2`.
    pub fn control(&self, action: &str, process: &str) {
        let (script, replies) = &mut *self.script.lock();
        writeln!(script.stdin.as_ref().unwrap(), "{action} {process}").unwrap();
        assert_eq!(replies.next().unwrap().unwrap(), "done", "{action} {process}");
    }

    /// Runs one command on `redis-<server>`, on a connection of its own.
    pub fn command<T: FromRedisValue>(&self, server: u16, words: &[&str]) -> T {
        self.ask(27000 + server, words)
            .unwrap_or_else(|error| panic!("{words:?} failed: {error}"))
    }

    /// Sentinels listen from port 27101 up. A frozen server gives an error after two seconds.
    pub fn ask<T: FromRedisValue>(&self, port: u16, words: &[&str]) -> redis::RedisResult<T> {
        let patience = std::time::Duration::from_secs(2);
        let client = redis::Client::open((self.host.address.to_string(), port))?;
        let mut connection = client.get_connection_with_timeout(patience)?;
        connection.set_read_timeout(Some(patience))?;
        redis::cmd(words[0]).arg(&words[1..]).query(&mut connection)
    }
}

impl Drop for Deployment {
    fn drop(&mut self) {
        // `wait` closes the script's standard input first.
        let _ = self.script.get_mut().0.wait();
    }
}
