//! A real ZooKeeper ensemble of three on loopback, which never outlives the process that started it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use crate::{MILLISECOND, SECOND, deployment::Host, relay::Relay};

/// Runs a server in the directory `$1` until its standard input closes, which happens however we die.
const SUPERVISOR: &str = r#"
    java -Xmx64m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData -cp /usr/share/java/zookeeper.jar \
        org.apache.zookeeper.server.quorum.QuorumPeerMain "$1/zoo.cfg" >/dev/null 2>&1 &
    trap '' HUP INT TERM
    echo $!
    read -r _
    kill -KILL $! 2>/dev/null
    wait
    rm -r "$1"
"#;
/// As by default, a follower takes longer to miss its leader than a session takes to expire.
/// An election that goes wrong costs `initLimit`, which must stay well below a test's patience.
const SETTINGS: &str = "tickTime=200\ninitLimit=25\nsyncLimit=25\nmaxSessionTimeout=60000\nmaxClientCnxns=0
forceSync=no\npreAllocSize=1024\nadmin.enableServer=false\n4lw.commands.whitelist=srvr\n";
const CLIENTS: u16 = 27200;
const FOLLOWERS: u16 = 27210;
const ELECTIONS: u16 = 27220;
pub const SERVERS: [u16; 3] = [1, 2, 3];

pub struct Ensemble {
    /// Each supervisor, and its server's process id.
    processes: Vec<(Child, String)>,
    host: Host,
}

impl Ensemble {
    pub fn start() -> Self {
        Self::start_on(Host::reserve(), "", |_, _| None)
    }

    /// Each of the `followers` reaches its leader through one of the relays. Server 1 is never the first leader.
    /// The servers take 15 s to miss each other.
    pub async fn with_relayed(followers: &[u16]) -> (Self, Vec<Relay>) {
        let (host, mut relays) = (Host::reserve(), Vec::new());
        for server in SERVERS {
            relays.push(
                Relay::between(
                    (host.address, FOLLOWERS + 5 + server),
                    (host.address, FOLLOWERS + server),
                )
                .await,
            );
        }
        relays.iter().for_each(Relay::wait_for_server);
        let detour = |from, to| (followers.contains(&from) && from != to).then_some(FOLLOWERS + 5 + to);
        (Self::start_on(host, "syncLimit=75\n", detour), relays)
    }

    fn start_on(host: Host, settings: &str, detour: impl Fn(u16, u16) -> Option<u16>) -> Self {
        let address = host.address;
        let start = |id: u16| {
            let directory = tempfile::tempdir().unwrap().keep();
            let peers = SERVERS.map(|peer| {
                let port = detour(id, peer).unwrap_or(FOLLOWERS + peer);
                format!("server.{peer}={address}:{port}:{}\n", ELECTIONS + peer)
            });
            let own = format!(
                "dataDir={}\nclientPortAddress={address}\nclientPort={}\n",
                directory.display(),
                CLIENTS + id
            );
            std::fs::write(
                directory.join("zoo.cfg"),
                [SETTINGS, settings, &own, &peers.concat()].concat(),
            )
            .unwrap();
            std::fs::write(directory.join("myid"), id.to_string()).unwrap();
            let mut shell = Command::new("sh");
            shell
                .args(["-c", SUPERVISOR, "sh"])
                .arg(directory)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped());
            let mut supervisor = shell.spawn().unwrap();
            let pid = BufReader::new(supervisor.stdout.take().unwrap())
                .lines()
                .next()
                .unwrap()
                .unwrap();
            (supervisor, pid)
        };
        let ensemble = Self {
            processes: SERVERS.map(start).into(),
            host,
        };
        let deadline = Instant::now() + 90 * SECOND;
        while !SERVERS
            .iter()
            .all(|server| ensemble.status(*server).contains("Mode: "))
        {
            assert!(
                Instant::now() < deadline,
                "ZooKeeper did not start (`scripts/test` installs it)"
            );
            std::thread::sleep(100 * MILLISECOND);
        }
        ensemble
    }

    pub fn address(&self, server: u16) -> SocketAddr {
        (self.host.address, CLIENTS + server).into()
    }

    /// What a program would connect to.
    pub fn addresses(&self) -> String {
        SERVERS.map(|server| self.address(server).to_string()).join(",")
    }

    pub fn leader(&self) -> u16 {
        SERVERS
            .into_iter()
            .find(|server| self.is_leader(*server))
            .expect("a leader")
    }

    pub fn is_leader(&self, server: u16) -> bool {
        self.status(server).contains("Mode: leader")
    }

    /// Sends `KILL`, `STOP` or `CONT`.
    pub fn signal(&self, name: &str, server: u16) {
        signal(name, &self.processes[usize::from(server) - 1].1);
    }

    /// Empty if it does not answer.
    fn status(&self, server: u16) -> String {
        let mut status = String::new();
        let _ = TcpStream::connect(self.address(server)).and_then(|mut stream| {
            stream.set_read_timeout(Some(SECOND))?;
            stream.write_all(b"srvr")?;
            stream.read_to_string(&mut status)
        });
        status
    }
}

impl Drop for Ensemble {
    fn drop(&mut self) {
        // `wait` closes the supervisor's standard input first.
        self.processes
            .iter_mut()
            .for_each(|(supervisor, _)| _ = supervisor.wait());
    }
}

pub fn signal(name: &str, pid: &str) {
    let status = Command::new("sh")
        .args(["-c", &format!("kill -{name} {pid}")])
        .status();
    assert!(status.unwrap().success(), "process {pid} did not take {name}");
}
