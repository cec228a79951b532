//! A real `redis-server` on loopback, which never outlives the process that started it.

use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use redis::FromRedisValue;
use tempfile::TempDir;

/// Runs its arguments until its standard input closes, which happens however we die.
const SUPERVISOR: &str = r#"
    "$@" 2>&1 &
    trap '' HUP INT TERM
    exec >&- 2>&-
    read -r _
    kill -KILL $!
    wait
"#;

pub struct Server {
    port: u16,
    process: Option<Process>,
    directory: TempDir,
    arguments: Vec<String>,
}

impl Server {
    /// Starts the program that `REDIS_SERVER` names, or else `redis-server`.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// With more `arguments`, in which `{port}` stands for its port.
    pub fn start_with(arguments: &[&str]) -> Self {
        let arguments: Vec<_> = arguments.iter().map(|argument| argument.to_string()).collect();
        let directory = tempfile::tempdir().expect("a directory for Redis");
        let mut last_log = String::new();
        for port in std::iter::repeat_with(next_port).take(50) {
            match Process::start(port, directory.path(), &arguments) {
                Ok(process) => {
                    return Self { port, process: Some(process), directory, arguments };
                }
                Err(log) => last_log = log,
            }
        }
        panic!("Redis did not start (`scripts/test` installs it):\n{last_log}");
    }

    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port).into()
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    /// Runs one command, on a connection of its own.
    pub fn command<T: FromRedisValue>(&self, words: &[&str]) -> T {
        redis::cmd(words[0])
            .arg(&words[1..])
            .query(&mut self.connection())
            .unwrap_or_else(|error| panic!("{words:?} failed: {error}"))
    }

    pub fn connection(&self) -> redis::Connection {
        redis::Client::open(self.url())
            .and_then(|client| client.get_connection())
            .expect("a connection to Redis")
    }

    pub fn flush(&self) {
        self.command(&["FLUSHALL"])
    }

    /// Stops the server with its sockets open.
    pub fn freeze(&self) {
        self.signal("STOP");
    }

    pub fn thaw(&self) {
        self.signal("CONT");
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Starts again on the same port, empty.
    pub fn restart(&mut self) {
        self.kill();
        let process = Process::start(self.port, self.directory.path(), &self.arguments);
        self.process = Some(process.unwrap_or_else(|log| panic!("Redis did not restart:\n{log}")));
    }

    fn signal(&self, name: &str) {
        let pid = &self.process.as_ref().expect("a running server").pid;
        let kill = format!("kill -{name} {pid}");
        let status = Command::new("sh").args(["-c", &kill]).status();
        assert!(status.is_ok_and(|status| status.success()), "{kill} failed");
    }
}

/// Ports lie below the ephemeral range and are not reused, so a killed server keeps its own.
fn next_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let offset = std::process::id() % 100 * 200 + TAKEN.fetch_add(1, Ordering::Relaxed);
    (12_000 + offset % 20_000) as u16
}

struct Process {
    supervisor: Child,
    pid: String,
}

impl Process {
    /// Fails with the server's log. Only that log can tell that the port is ours: a stranger
    /// who took it first would answer a PING too.
    fn start(port: u16, directory: &Path, arguments: &[String]) -> Result<Self, String> {
        let mut supervisor = Command::new("sh")
            .args(["-c", SUPERVISOR, "sh"])
            .arg(std::env::var_os("REDIS_SERVER").unwrap_or("redis-server".into()))
            .args(["--bind", "127.0.0.1", "--port", &port.to_string()])
            .args(["--save", "", "--dir"])
            .arg(directory)
            .args(arguments.iter().map(|argument| argument.replace("{port}", &port.to_string())))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("a shell");
        let output = BufReader::new(supervisor.stdout.take().expect("piped above"));
        let mut process = Self { supervisor, pid: String::new() };
        let mut log = Vec::new();
        for line in output.lines().map_while(Result::ok) {
            if line.contains("Ready to accept connections") {
                process.pid = line.chars().take_while(char::is_ascii_digit).collect();
                return Ok(process);
            }
            log.push(line);
        }
        Err(log.join("\n"))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // `wait` closes the supervisor's standard input first.
        let _ = self.supervisor.wait();
    }
}
