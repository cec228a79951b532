//! A real `redis-server` on loopback, which never outlives the process that started it.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::Command;

use redis::FromRedisValue;
use tempfile::TempDir;

use crate::process::Process;

pub struct Server {
    port: u16,
    process: Option<Process>,
    directory: TempDir,
    arguments: Vec<String>,
}

impl Server {
    /// The program that `REDIS_SERVER` names, or else `redis-server`.
    pub fn program() -> std::ffi::OsString {
        std::env::var_os("REDIS_SERVER").unwrap_or("redis-server".into())
    }

    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// With more `arguments`, in which `{port}` stands for its port.
    pub fn start_with(arguments: &[&str]) -> Self {
        let arguments: Vec<_> = arguments.iter().map(|argument| argument.to_string()).collect();
        let directory = tempfile::tempdir().expect("a directory for Redis");
        let (process, port) =
            Process::on_a_free_port("Redis", |port| launch(port, directory.path(), &arguments));
        Self {
            port,
            process: Some(process),
            directory,
            arguments,
        }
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
        let process = launch(self.port, self.directory.path(), &self.arguments);
        self.process = Some(process.unwrap_or_else(|log| panic!("Redis did not restart:\n{log}")));
    }

    fn signal(&self, name: &str) {
        let greeting = &self.process.as_ref().expect("a running server").greeting;
        let pid: String = greeting.chars().take_while(char::is_ascii_digit).collect();
        let kill = format!("kill -{name} {pid}");
        let status = Command::new("sh").args(["-c", &kill]).status();
        assert!(status.is_ok_and(|status| status.success()), "{kill} failed");
    }
}

fn launch(port: u16, directory: &Path, arguments: &[String]) -> Result<Process, String> {
    let mut command = Process::command("KILL");
    command
        .arg(Server::program())
        .args(["--bind", "127.0.0.1", "--port", &port.to_string()])
        .args(["--save", "", "--dir"])
        .arg(directory)
        .args(
            arguments
                .iter()
                .map(|argument| argument.replace("{port}", &port.to_string())),
        );
    Process::start(&mut command, "Ready to accept connections")
}
