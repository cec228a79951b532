//! What the servers themselves say, asked without the library.

use std::{collections::HashMap, ops::Deref};

use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::sleep,
};

use support::{
    MILLISECOND,
    deployment::{Deployment, Kind},
    until,
};

use crate::fleet::{CACHED, Fleet, LOG, key_of};

pub const SENTINELS: [u16; 3] = [27101, 27102, 27103];

/// A deployment that is ready to fail over. Servers go by their numbers, as in `redis-1`.
pub struct Servers {
    deployment: Deployment,
    _turn: SemaphorePermit<'static>,
}

/// Each test keeps up a load, and a machine that runs more of them at once can't.
static TURNS: Semaphore = Semaphore::const_new(4);

impl Deref for Servers {
    type Target = Deployment;

    fn deref(&self) -> &Deployment {
        &self.deployment
    }
}

/// With the fleet's rows on the replicas too.
pub async fn start(kind: Kind) -> (Servers, Fleet) {
    let _turn = TURNS.acquire().await.unwrap();
    let servers = Servers {
        deployment: Deployment::start(kind),
        _turn,
    };
    poll("the servers know of each other", || servers.are_acquainted()).await;
    let fleet = Fleet::start(&servers.url).await;
    servers.until_replicated().await;
    (servers, fleet)
}

/// As `until`, at a pace that suits questions which each open a connection.
pub async fn poll(what: &str, reached: impl Fn() -> bool) {
    until(what, async || {
        sleep(20 * MILLISECOND).await;
        reached()
    })
    .await;
}

/// Whether a proxy reaches every shard.
pub fn serves_every_shard(url: &str) -> bool {
    let read = || {
        let client = redis::Client::open(url.replace("+proxy", ""))?;
        let info = client.get_connection_info().clone();
        let info = info.set_redis_settings(redis::RedisConnectionInfo::default().set_skip_set_lib_name());
        let mut connection = redis::Client::open(info)?.get_connection_with_timeout(100 * MILLISECOND)?;
        connection.set_read_timeout(Some(500 * MILLISECOND))?;
        CACHED
            .into_iter()
            .try_for_each(|id| redis::cmd("GET").arg(key_of(id)).exec(&mut connection))
    };
    read().is_ok()
}

impl Servers {
    /// Those that the deployment starts with.
    pub fn masters(&self) -> Vec<u16> {
        self.kind
            .servers()
            .take([1, 1, 3, 2][self.kind as usize])
            .collect()
    }

    pub fn replicas_of(&self, master: u16) -> Vec<u16> {
        self.kind
            .servers()
            .skip(master.into())
            .skip(self.masters().len() - 1)
            .step_by(self.masters().len())
            .collect()
    }

    pub fn strike(&self, action: &str, server: u16) {
        self.control(action, &format!("redis-{server}"));
    }

    pub fn run(&self, server: u16, words: &[&str]) {
        self.command::<redis::Value>(server, words);
    }

    /// Unlike GET, KEYS is not redirected.
    pub fn keys(&self, server: u16, pattern: &str) -> Vec<String> {
        self.command(server, &["KEYS", pattern])
    }

    pub fn rows_on(&self, server: u16) -> Vec<u64> {
        let keys = self.keys(server, "*");
        CACHED.filter(|id| keys.contains(&key_of(*id))).collect()
    }

    /// A master with the log and the budget, or with neither.
    pub fn master(&self, with_log: bool) -> u16 {
        self.masters()
            .into_iter()
            .find(|master| self.keys(*master, LOG).is_empty() != with_log)
            .unwrap()
    }

    /// Until a replica of `master` has taken over, and whatever clients ask says so.
    pub async fn until_replaced(&self, master: u16) {
        let replicas = self.replicas_of(master);
        // A sentinel closes the connections of the replica that it promotes.
        let is_master = |server: u16| {
            self.ask::<String>(27000 + server, &["INFO", "replication"])
                .is_ok_and(|info| info.contains("role:master"))
        };
        let is_announced = |heir: u16| match self.kind {
            Kind::Proxy => serves_every_shard(&self.url),
            Kind::Cluster => self.kind.servers().filter(|node| *node != master).all(|node| {
                let nodes: String = self.command(node, &["CLUSTER", "NODES"]);
                nodes
                    .lines()
                    .any(|line| line.contains(&format!(":2700{heir}@")) && line.contains("master"))
            }),
            _ => SENTINELS[1..].iter().any(|port| {
                let address =
                    self.ask::<(String, u16)>(*port, &["SENTINEL", "GET-MASTER-ADDR-BY-NAME", "cache"]);
                address.is_ok_and(|(_, port)| port == 27000 + heir)
            }),
        };
        poll("a replica takes over", || {
            replicas
                .iter()
                .any(|heir| is_master(*heir) && is_announced(*heir))
        })
        .await;
    }

    pub async fn fail_over(&self, action: &str, master: u16) {
        self.strike(action, master);
        self.until_replaced(master).await;
    }

    pub async fn until_replicated(&self) {
        for master in self.masters() {
            for replica in self.replicas_of(master) {
                poll("a replica has the rows", || {
                    self.rows_on(replica) == self.rows_on(master)
                })
                .await;
            }
        }
    }

    fn are_acquainted(&self) -> bool {
        if self.kind == Kind::Cluster {
            let replicas = |node| {
                self.command::<String>(node, &["CLUSTER", "NODES"])
                    .matches("slave")
                    .count()
            };
            return self.kind.servers().all(|node| replicas(node) == 3);
        }
        let replicas = self.replicas_of(1).len().to_string();
        SENTINELS.iter().all(|port| {
            let services: Vec<HashMap<String, String>> = self.ask(*port, &["SENTINEL", "MASTERS"]).unwrap();
            services
                .iter()
                .all(|known| known["num-other-sentinels"] == "2" && known["num-slaves"] == replicas)
        })
    }
}
