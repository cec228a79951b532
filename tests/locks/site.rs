//! The servers that one test's locks live on, and what they say when asked without the library.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use cofferdam::{LockGuard, Locks, Redis};
use futures_util::{FutureExt, future::join_all};
use zookeeper_client::Client;

use support::zookeeper::{Ensemble, SERVERS};
use support::{SECOND, deployment::Kind, relay::Relay, server::Server, servers::Servers, until};

pub const LEASE: Duration = Duration::from_secs(2);
/// For a wait that is expected to end with the lock.
pub const PATIENCE: Duration = Duration::from_secs(20);

pub struct Site {
    pub backend: Backend,
    /// A name that no other test uses.
    pub name: String,
}

pub enum Backend {
    Redis(Servers),
    Redlock(Vec<Server>),
    ZooKeeper(Arc<Ensemble>),
}

impl Site {
    pub async fn one_server() -> Self {
        Self::on(Backend::Redis(Servers::start(Kind::Single)))
    }

    pub async fn sentinel() -> Self {
        Self::on(Backend::Redis(Servers::start(Kind::Sentinel)))
    }

    pub async fn cluster() -> Self {
        Self::on(Backend::Redis(Servers::start(Kind::Cluster)))
    }

    pub async fn proxy() -> Self {
        Self::on(Backend::Redis(Servers::start(Kind::Proxy)))
    }

    /// Five servers that have been up for long enough to count.
    pub async fn redlock() -> Self {
        let servers = Vec::from_iter((0..5).map(|_| Server::start()));
        tokio::time::sleep(LEASE + SECOND).await;
        Self::on(Backend::Redlock(servers))
    }

    /// An ensemble that tests share, and so must not harm.
    pub async fn zookeeper() -> Self {
        static SHARED: LazyLock<Arc<Ensemble>> = LazyLock::new(|| Ensemble::start().into());
        Self::on(Backend::ZooKeeper(SHARED.clone()))
    }

    pub async fn own_zookeeper() -> Self {
        Self::on(Backend::ZooKeeper(Ensemble::start().into()))
    }

    pub fn on(backend: Backend) -> Self {
        Self {
            backend,
            name: format!("job{}", fastrand::u64(..)),
        }
    }

    pub fn redis(&self) -> &Servers {
        let Backend::Redis(servers) = &self.backend else {
            panic!("this test needs `Locks::redis`")
        };
        servers
    }

    pub fn five(&mut self) -> &mut [Server] {
        let Backend::Redlock(servers) = &mut self.backend else {
            panic!("this test needs Redlock")
        };
        servers
    }

    pub fn address(&self) -> String {
        match &self.backend {
            Backend::Redis(servers) => servers.deployment.url.clone(),
            Backend::Redlock(servers) => Vec::from_iter(servers.iter().map(Server::url)).join(" "),
            Backend::ZooKeeper(ensemble) => ensemble.addresses(),
        }
    }

    /// With connections of its own, as another process would have.
    pub async fn locks(&self) -> Locks {
        connect(&self.address()).await
    }

    /// As `locks`, with a relay for each server of a Redlock or an ensemble.
    pub async fn relayed(&self) -> (Locks, Vec<Relay>) {
        let relays = match &self.backend {
            Backend::Redis(servers) => vec![Relay::before(&servers.deployment).await],
            Backend::Redlock(servers) => {
                join_all(servers.iter().map(|server| Relay::start(server.address()))).await
            }
            Backend::ZooKeeper(ensemble) => {
                join_all(SERVERS.map(|id| Relay::start(ensemble.address(id)))).await
            }
        };
        let urls = Vec::from_iter(relays.iter().map(Relay::url));
        let address = match self.backend {
            Backend::ZooKeeper(_) => urls.join(",").replace("redis://", ""),
            _ => urls.join(" "),
        };
        (connect(&address).await, relays)
    }

    pub async fn lock(&self, locks: &Locks) -> LockGuard {
        locks.lock(&self.name, PATIENCE).await.unwrap()
    }

    pub async fn is_refused(&self, locks: &Locks) -> bool {
        locks.try_lock(&self.name).await.unwrap().is_none()
    }

    pub fn key(&self) -> String {
        format!("cofferdam:{{}}lock:{}", self.name)
    }

    /// The lock's bytes on each Redis that has it.
    pub fn stored(&self) -> Vec<Vec<u8>> {
        let get = |mut server: redis::Connection| {
            redis::cmd("GET")
                .arg(self.key())
                .query(&mut server)
                .unwrap_or(None)
        };
        match &self.backend {
            Backend::Redis(servers) => servers
                .masters()
                .filter_map(|id| get(servers.connect(id).unwrap()))
                .collect(),
            Backend::Redlock(servers) => servers.iter().map(Server::connection).filter_map(get).collect(),
            Backend::ZooKeeper(_) => Vec::new(),
        }
    }

    /// The children of a node, or `None` if there is no such node.
    pub async fn children(&self, path: &str) -> Option<Vec<String>> {
        let client = Client::connect(&self.address()).await.unwrap();
        client.sync("/").await.unwrap();
        match client.list_children(path).await {
            Err(zookeeper_client::Error::NoNode) => None,
            children => Some(children.unwrap()),
        }
    }

    /// The lock's nodes, or the servers that name a holder. One whose lease ran out is still named.
    pub async fn claims(&self) -> usize {
        match self.backend {
            Backend::ZooKeeper(_) => self
                .children(&format!("/cofferdam-locks/{}", self.name))
                .await
                .map_or(0, |nodes| nodes.len()),
            _ => self.stored().iter().filter(|bytes| bytes[1..9] != [0; 8]).count(),
        }
    }

    pub async fn until_released(&self) {
        until("the lock is released", async || self.claims().await == 0).await;
    }

    /// A minority of a Redlock's servers may have missed the release.
    pub async fn until_free(&self) {
        let minority = if matches!(self.backend, Backend::Redlock(_)) {
            2
        } else {
            0
        };
        until("the lock is free", async || self.claims().await <= minority).await;
    }

    /// Sends `KILL`, `STOP` or `CONT` to the largest minority of the servers. One Redis has none.
    pub fn strike_minority(&mut self, signal: &str, zookeeper: u16) {
        match &mut self.backend {
            Backend::Redis(_) => {}
            Backend::Redlock(servers) => servers[..2].iter_mut().for_each(|server| match signal {
                "KILL" => server.kill(),
                "STOP" => server.freeze(),
                _ => server.thaw(),
            }),
            Backend::ZooKeeper(ensemble) => ensemble.signal(signal, zookeeper),
        }
    }

    /// The number of ZooKeeper's leader, or 0.
    pub fn leader(&self) -> u16 {
        if let Backend::ZooKeeper(ensemble) = &self.backend {
            ensemble.leader()
        } else {
            0
        }
    }
}

/// To a Redis URL, several with spaces between them, or an ensemble.
pub async fn connect(address: &str) -> Locks {
    let locks = if address.starts_with("redis") {
        let servers = join_all(
            address
                .split(' ')
                .map(async |url| Redis::connect(url).await.unwrap()),
        )
        .await;
        if let [redis] = &servers[..] {
            Locks::redis(redis)
        } else {
            Locks::redlock(servers).unwrap()
        }
    } else {
        Locks::zookeeper(address).await.unwrap()
    };
    let locks = locks.lease(LEASE).unwrap();
    // From here on it is connected, and the servers know its scripts.
    let _ = locks
        .lock(&format!("first{}", fastrand::u64(..)), PATIENCE)
        .await
        .unwrap()
        .release()
        .await;
    locks
}

pub fn is_lost(guard: &LockGuard) -> bool {
    tokio::task::unconstrained(guard.lost()).now_or_never().is_some()
}
