//! A TCP forwarder on loopback, for making the network misbehave.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::deployment::{Deployment, Host, Kind};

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
    /// Rises each time that the open connections are to be closed on their clients' side.
    resets: u32,
    waits_for_server: bool,
}

pub struct Relay {
    url: String,
    state: watch::Sender<State>,
    listeners: JoinSet<()>,
    host: Option<Host>,
}

impl Relay {
    /// In front of one socket.
    pub async fn start(server: SocketAddr) -> Self {
        Self::between((Ipv4Addr::LOCALHOST, 0), server).await
    }

    /// As `start`, listening at a given address.
    pub async fn between(front: (Ipv4Addr, u16), server: impl Into<SocketAddr>) -> Self {
        let listener = TcpListener::bind(front).await.expect("a free port");
        let mut relay = Self::new(format!("redis://{}", listener.local_addr().expect("bound above")));
        relay
            .listeners
            .spawn(serve(listener, server.into(), None, relay.state.clone()));
        relay
    }

    /// In front of a whole deployment: the same ports on another host, to which discovery leads back.
    pub async fn before(deployment: &Deployment) -> Self {
        let (real, host) = (deployment.host.address, Host::reserve());
        let alias = Alias {
            real: real.to_string(),
            shown: host.address.to_string(),
        };
        let mut relay = Self::new(deployment.url.replace(&alias.real, &alias.shown));
        let servers = deployment.kind.servers().map(|server| 27000 + server);
        let ports: Vec<u16> = match deployment.kind {
            Kind::Single | Kind::Cluster => servers.collect(),
            Kind::Sentinel => servers.chain(27101..=27103).collect(),
            Kind::Proxy => vec![27401],
        };
        for port in ports {
            let listener = TcpListener::bind((host.address, port))
                .await
                .expect("the host is reserved");
            relay.listeners.spawn(serve(
                listener,
                (real, port).into(),
                Some(alias.clone()),
                relay.state.clone(),
            ));
        }
        relay.host = Some(host);
        relay
    }

    fn new(url: String) -> Self {
        Self {
            url,
            state: watch::Sender::default(),
            listeners: JoinSet::new(),
            host: None,
        }
    }

    pub fn url(&self) -> String {
        self.url.clone()
    }

    pub fn set(&self, direction: Direction, flow: Flow) {
        self.state
            .send_modify(|state| state.flows[direction as usize] = flow);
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

    /// Keeps each new connection until the server listens. A client that is accepted can't tell that it must retry.
    pub fn wait_for_server(&self) {
        self.state.send_modify(|state| state.waits_for_server = true);
    }

    /// Closes the connections that are open now, but only for their clients. The server hears nothing more.
    pub fn reset_clients(&self) {
        self.state.send_modify(|state| state.resets += 1);
    }

    /// Delivers what was held, and lets everything pass again.
    pub fn heal(&self) {
        self.state.send_modify(|state| {
            *state = State {
                era: state.era,
                resets: state.resets,
                ..State::default()
            }
        });
    }
}

/// The servers' address, and the one that replies show instead. Both have the same length.
#[derive(Clone)]
struct Alias {
    real: String,
    shown: String,
}

impl Alias {
    /// Whether the packet may end in the middle of the address. A whole reply never does.
    fn is_split_by(&self, packet: &[u8]) -> bool {
        (1..self.real.len()).any(|length| packet.ends_with(&self.real.as_bytes()[..length]))
    }

    fn apply(&self, packet: &mut [u8]) {
        for start in 0..packet.len() {
            if packet[start..].starts_with(self.real.as_bytes()) {
                packet[start..][..self.shown.len()].copy_from_slice(self.shown.as_bytes());
            }
        }
    }
}

async fn serve(listener: TcpListener, server: SocketAddr, alias: Option<Alias>, state: watch::Sender<State>) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        connections.spawn(connect(client, server, alias.clone(), state.clone()));
    }
}

async fn connect(
    mut client: TcpStream,
    server: SocketAddr,
    alias: Option<Alias>,
    state: watch::Sender<State>,
) -> io::Result<()> {
    let mut server = loop {
        match TcpStream::connect(server).await {
            Err(_) if state.borrow().waits_for_server => tokio::time::sleep(Duration::from_millis(10)).await,
            connected => break connected?,
        }
    };
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (from_client, to_client) = client.split();
    let (from_server, to_server) = server.split();
    let (mut changes, resets) = (state.subscribe(), state.borrow().resets);
    tokio::select! {
        biased;
        _ = changes.wait_for(|state| state.cut || state.resets > resets) => {}
        end = forward(from_client, to_server, Direction::Requests, None, &state) => return end,
        end = forward(from_server, to_client, Direction::Replies, alias, &state) => return end,
    }
    drop(client);
    let _ = changes
        .wait_for(|state| state.cut || state.resets == resets)
        .await;
    Ok(())
}

async fn forward(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    direction: Direction,
    alias: Option<Alias>,
    state: &watch::Sender<State>,
) -> io::Result<()> {
    let era = state.borrow().era;
    let flow = |state: &State| {
        if state.era == era && !state.cut {
            state.flows[direction as usize]
        } else {
            Flow::Discard
        }
    };
    let mut changes = state.subscribe();
    let mut buffer = Vec::with_capacity(64 * 1024);
    while from.read_buf(&mut buffer).await? > 0 {
        match &alias {
            Some(alias) if alias.is_split_by(&buffer) => continue,
            Some(alias) => alias.apply(&mut buffer),
            None => {}
        }
        let packet = &buffer.split_off(0);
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
