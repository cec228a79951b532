//! A real PostgreSQL on loopback, which never outlives the process that started it.

use std::fs::read_dir;
use std::os::unix::{fs::MetadataExt, fs::chown, process::CommandExt};
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::process::Process;

const NOBODY: u32 = 65534;
const SETTINGS: [&str; 5] = [
    "listen_addresses=127.0.0.1",
    "unix_socket_directories=",
    "fsync=off",
    "shared_buffers=16MB",
    "shared_preload_libraries=pg_stat_statements",
];

pub struct Postgres {
    port: u16,
    // It ends before its files are removed.
    _process: Process,
    _directory: TempDir,
}

impl Postgres {
    pub fn start() -> Self {
        let directory = tempfile::tempdir().expect("a directory for PostgreSQL");
        // PostgreSQL does not run as root.
        let is_root = directory.path().metadata().unwrap().uid() == 0;
        if is_root {
            chown(&directory, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let prepare = |mut command: Command| {
            command
                .current_dir(&directory)
                .env("PGDATA", directory.path().join("data"))
                .env("LC_ALL", "C");
            if is_root {
                command.uid(NOBODY).gid(NOBODY);
            }
            command
        };

        let made = prepare(Command::new(program("initdb")))
            .args([
                "--username=postgres",
                "--auth=trust",
                "--encoding=UTF8",
                "--no-sync",
            ])
            .output()
            .expect("initdb (`scripts/test` installs it)");
        assert!(
            made.status.success(),
            "initdb failed:\n{}",
            String::from_utf8_lossy(&made.stderr)
        );

        let (process, port) = Process::on_a_free_port("PostgreSQL", |port| {
            // Unlike KILL, QUIT lets it free its shared memory.
            let mut command = prepare(Process::command("QUIT"));
            command.arg(program("postgres")).arg(format!("--port={port}"));
            command.args(SETTINGS.map(|setting| format!("--{setting}")));
            Process::start(&mut command, "ready to accept connections")
        });
        Self {
            port,
            _process: process,
            _directory: directory,
        }
    }

    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", self.port)
    }
}

/// Debian keeps the server's programs off the `PATH`.
fn program(name: &str) -> PathBuf {
    let versions = read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let programs = versions.map(|version| version.path().join("bin").join(name));
    programs
        .filter(|program| program.exists())
        .max()
        .unwrap_or(name.into())
}
