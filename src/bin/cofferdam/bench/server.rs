//! The Redis of a run: the user's, or a `redis-server` of the harness's own.

use std::{
    io::ErrorKind,
    net::{Ipv4Addr, TcpListener},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use cofferdam::Redis;
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

const START_TIMEOUT: Duration = Duration::from_secs(20);
/// Another program may take a free port first.
const PORT_TRIES: u32 = 3;

pub struct Server {
    /// It may hold a password.
    pub url: String,
    pub redis: Redis,
    own: Option<(Child, TempDir)>,
}

impl Server {
    pub async fn connect(url: &str) -> Result<Self> {
        let redis = Redis::connect(url).await.context("can't use --redis")?;
        Ok(Self {
            url: url.trim().into(),
            redis,
            own: None,
        })
    }

    /// On loopback, until it is dropped. `None` if no `redis-server` is installed.
    pub async fn start() -> Result<Option<Self>> {
        let mut started = Self::try_a_port().await;
        for _ in 1..PORT_TRIES {
            if started.is_err() {
                started = Self::try_a_port().await;
            }
        }
        started.context("can't start a redis-server; give --redis a URL, or `none`")
    }

    pub fn is_own(&self) -> bool {
        self.own.is_some()
    }

    async fn try_a_port() -> Result<Option<Self>> {
        let folder = tempfile::tempdir()?;
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let spawned = Command::new("redis-server")
            .args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""])
            .current_dir(&folder)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn();
        let mut child = match spawned {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            spawned => spawned?,
        };
        tokio::time::timeout(START_TIMEOUT, until_ready(&mut child)).await??;
        let url = format!("redis://127.0.0.1:{port}");
        Ok(Some(Self {
            redis: Redis::connect(&url).await?,
            url,
            own: Some((child, folder)),
        }))
    }
}

/// Only its log can tell that the port is its own: a stranger there would answer too.
async fn until_ready(server: &mut Child) -> Result<()> {
    let mut log = BufReader::new(server.stdout.as_mut().context("it has no log")?).lines();
    let mut last = String::new();
    while let Some(line) = log.next_line().await? {
        if line.contains("Ready to accept connections") {
            return Ok(());
        }
        last = line;
    }
    bail!("it ended with {last:?}")
}
