//! A TCP forwarder on loopback, for making the network misbehave.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

#[derive(Clone, Copy)]
pub enum Direction {
    Requests,
    Replies,
}

/// What happens to the bytes that go one way.
#[derive(Clone, Copy, Default)]
pub enum Flow {
    #[default]
    Pass,
    Hold,
    /// Holds a connection from the first packet that has all these words. Others go on.
    HoldAt(&'static [&'static str]),
    Delay(Duration),
    Discard,
}

impl Flow {
    fn holds(self, packet: &[u8]) -> bool {
        let has = |word: &&str| packet.windows(word.len()).any(|part| part == word.as_bytes());
        match self {
            Self::Hold => true,
            Self::HoldAt(words) => words.iter().all(has),
            Self::Pass | Self::Delay(_) | Self::Discard => false,
        }
    }
}

#[derive(Default)]
struct State {
    flows: [Flow; 2],
    holding: bool,
    cut: bool,
    /// Connections made in an earlier era carry nothing.
    era: u32,
}

pub struct Relay {
    address: SocketAddr,
    state: watch::Sender<State>,
    task: JoinHandle<()>,
}

impl Relay {
    pub async fn start(server: SocketAddr) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.expect("a free port");
        let address = listener.local_addr().expect("bound above");
        let state = watch::Sender::default();
        let task = tokio::spawn(serve(listener, server, state.clone()));
        Self { address, state, task }
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address)
    }

    pub fn set(&self, direction: Direction, flow: Flow) {
        self.state.send_modify(|state| state.flows[direction as usize] = flow);
    }

    /// Whether a packet has been held since the last `heal`.
    pub fn is_holding(&self) -> bool {
        self.state.borrow().holding
    }

    /// Closes every connection, and each new one until `heal`.
    pub fn cut(&self) {
        self.state.send_modify(|state| state.cut = true);
    }

    /// Silences the connections that are open now, for good. New ones work.
    pub fn strand(&self) {
        self.state.send_modify(|state| state.era += 1);
    }

    /// Delivers what was held, and lets everything pass again.
    pub fn heal(&self) {
        self.state.send_modify(|state| *state = State { era: state.era, ..State::default() });
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn serve(listener: TcpListener, server: SocketAddr, state: watch::Sender<State>) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        connections.spawn(connect(client, server, state.clone()));
    }
}

async fn connect(mut client: TcpStream, server: SocketAddr, state: watch::Sender<State>) -> io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (from_client, to_client) = client.split();
    let (from_server, to_server) = server.split();
    let mut changes = state.subscribe();
    tokio::select! {
        biased;
        _ = changes.wait_for(|state| state.cut) => Ok(()),
        end = forward(from_client, to_server, Direction::Requests, &state) => end,
        end = forward(from_server, to_client, Direction::Replies, &state) => end,
    }
}

async fn forward(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    direction: Direction,
    state: &watch::Sender<State>,
) -> io::Result<()> {
    let era = state.borrow().era;
    let flow = |state: &State| if state.era == era { state.flows[direction as usize] } else { Flow::Discard };
    let mut changes = state.subscribe();
    let mut buffer = vec![0; 64 * 1024];
    while let length @ 1.. = from.read(&mut buffer).await? {
        let packet = &buffer[..length];
        if flow(&state.borrow()).holds(packet) {
            state.send_modify(|state| state.holding = true);
            let _ = changes.wait_for(|state| !flow(state).holds(packet)).await;
        }
        let current = flow(&state.borrow());
        match current {
            Flow::Discard => continue,
            Flow::Delay(delay) => tokio::time::sleep(delay).await,
            Flow::Pass | Flow::Hold | Flow::HoldAt(_) => {}
        }
        to.write_all(packet).await?;
    }
    Ok(())
}
