//! A program that never outlives the process that started it.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

/// Runs its arguments until its standard input closes, which happens however we die. Then it sends
/// the signal `$0`.
const SUPERVISOR: &str = r#"
    "$@" 2>&1 &
    trap '' HUP INT TERM
    exec >&- 2>&-
    read -r _
    kill -"$0" $!
    wait
"#;

pub struct Process {
    supervisor: Child,
    /// The line in which it said that it was ready.
    pub greeting: String,
}

impl Process {
    /// Give it the program and its arguments, then pass it to `start`. `signal` will end the program.
    pub fn command(signal: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", SUPERVISOR, signal]);
        command
    }

    /// Waits for a line with `ready` in it, or fails with the program's log. Only that log can tell that
    /// a port is ours: a stranger who took it first would answer too.
    pub fn start(command: &mut Command, ready: &str) -> Result<Self, String> {
        let mut supervisor = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("a shell");
        let output = BufReader::new(supervisor.stdout.take().expect("piped above"));
        let mut process = Self {
            supervisor,
            greeting: String::new(),
        };
        let (mut lines, mut log) = (output.lines().map_while(Result::ok), Vec::new());
        while let Some(line) = lines.next() {
            if line.contains(ready) {
                // Some programs fail when nobody reads their log.
                std::thread::spawn(move || lines.count());
                process.greeting = line;
                return Ok(process);
            }
            log.push(line);
        }
        Err(log.join("\n"))
    }

    /// Tries ports until the program starts on one.
    pub fn on_a_free_port(name: &str, start: impl Fn(u16) -> Result<Self, String>) -> (Self, u16) {
        let mut last_log = String::new();
        for port in std::iter::repeat_with(next_port).take(50) {
            match start(port) {
                Ok(process) => return (process, port),
                Err(log) => last_log = log,
            }
        }
        panic!("{name} did not start (`scripts/test` installs it):\n{last_log}");
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // `wait` closes the supervisor's standard input first.
        let _ = self.supervisor.wait();
    }
}

/// Ports lie below the ephemeral range and are not reused, so a killed server keeps its own.
fn next_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let offset = std::process::id() % 100 * 200 + TAKEN.fetch_add(1, Ordering::Relaxed);
    (12_000 + offset % 20_000) as u16
}
