//! What one test runs in: a database, and a Redis deployment or none.

use std::collections::HashMap;
use std::time::Duration;

use cofferdam::{Builder, Cache, Key, Redis, Value};
use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::database::Database;
use crate::deployment::Kind;
use crate::relay::Relay;
use crate::servers::Servers;

pub type Rows = Cache<u64, String>;
pub type Settings = Builder<u64, String>;

/// Shared by all tests, except one that measures a rate.
static MACHINE: RwLock<()> = RwLock::const_new(());

pub struct World {
    pub db: Database,
    servers: Option<Servers>,
    share: Option<RwLockReadGuard<'static, ()>>,
}

impl World {
    pub async fn without_redis() -> Self {
        Self {
            db: Database::default(),
            servers: None,
            share: Some(MACHINE.read().await),
        }
    }

    pub async fn one_server() -> Self {
        Self::on(Kind::Single).await
    }

    pub async fn on(kind: Kind) -> Self {
        let mut world = Self::without_redis().await;
        world.servers = Some(Servers::start(kind));
        world
    }

    /// Keeps other tests off the machine.
    pub async fn quiet(&mut self) -> RwLockWriteGuard<'static, ()> {
        self.share = None;
        MACHINE.write().await
    }

    pub fn has_redis(&self) -> bool {
        self.servers.is_some()
    }

    /// Into how many parts a batch may be split. Cluster shards don't wait for each other.
    pub fn lanes(&self) -> usize {
        let cluster = self
            .servers
            .as_ref()
            .filter(|servers| servers.deployment.kind == Kind::Cluster);
        cluster.map_or(1, |servers| servers.masters().len())
    }

    /// A builder with its own connections, as another process would have.
    pub async fn builder<K: Key, V: Value>(&self, name: &str) -> Builder<K, V> {
        match &self.servers {
            Some(_) => Cache::builder(name).redis(&connect(&self.url()).await),
            None => Cache::builder(name),
        }
    }

    /// A cache of the database, with default settings.
    pub async fn cache(&self) -> Rows {
        self.cache_with(|settings| settings).await
    }

    pub async fn cache_with(&self, adjust: impl FnOnce(Settings) -> Settings) -> Rows {
        let settings = self.builder("rows").await.loader(self.db.loader());
        adjust(settings).build().await.unwrap()
    }

    /// As `cache_with`, but with a batch loader.
    pub async fn batching(&self, adjust: impl FnOnce(Settings) -> Settings) -> Rows {
        let settings = self.builder("rows").await;
        let settings = settings.batch_loader(self.db.batch_loader());
        adjust(settings).build().await.unwrap()
    }

    /// Caches that share their work. Without Redis, that takes clones of one.
    pub async fn fleet(&self, size: usize, adjust: impl Fn(Settings) -> Settings) -> Vec<Rows> {
        let mut fleet = vec![self.cache_with(&adjust).await];
        while fleet.len() < size {
            fleet.push(match self.servers {
                Some(_) => self.cache_with(&adjust).await,
                None => fleet[0].clone(),
            });
        }
        fleet
    }

    /// A fleet of two, with default settings.
    pub async fn pair(&self) -> [Rows; 2] {
        let fleet = self.fleet(2, |settings| settings).await;
        [fleet[0].clone(), fleet[1].clone()]
    }

    /// Adds a gate over the database's ids.
    pub fn gated(&self, settings: Settings) -> Settings {
        let db = self.db.clone();
        settings.known_keys(move |keys| {
            let ids = db.ids();
            async move { keys.extend(ids).await }
        })
    }

    /// A cache whose traffic passes through a relay.
    pub async fn relayed(&self) -> (Rows, Relay) {
        self.relayed_with(|settings| settings).await
    }

    pub async fn relayed_with(&self, adjust: impl FnOnce(Settings) -> Settings) -> (Rows, Relay) {
        let relay = Relay::before(&self.servers().deployment).await;
        let redis = connect(&relay.url()).await;
        let cache = self.cache_with(|settings| adjust(settings.redis(&redis))).await;
        (cache, relay)
    }

    /// What a program would connect to.
    pub fn url(&self) -> String {
        self.servers().deployment.url.clone()
    }

    /// A cache that is built without waiting for Redis.
    pub async fn lazy(&self, adjust: impl FnOnce(Settings) -> Settings) -> Rows {
        let redis = Redis::connect_lazy(self.url()).unwrap();
        adjust(Cache::builder("rows").redis(&redis).loader(self.db.loader()))
            .build()
            .await
            .unwrap()
    }

    /// Stops every data server, with its sockets open.
    pub fn freeze(&self) {
        self.servers().freeze();
    }

    pub fn thaw(&self) {
        self.servers().thaw();
    }

    pub fn kill(&mut self) {
        self.servers().kill();
    }

    /// Starts every data server again, empty.
    pub fn restart(&mut self) {
        self.servers().restart();
    }

    pub fn flush(&self) {
        self.servers().flush();
    }

    pub fn forget_scripts(&self) {
        self.servers().on_masters::<()>(&["SCRIPT", "FLUSH"]);
    }

    /// Changes a setting of every master.
    pub fn configure(&self, name: &str, value: &str) {
        self.servers().on_masters::<()>(&["CONFIG", "SET", name, value]);
    }

    /// Removes the row or lease of this id, as an eviction would.
    pub fn evict(&self, id: u64) {
        assert!(
            self.servers().on_key(&["DEL", &redis_key(id)]),
            "nothing is stored for {id}"
        );
    }

    /// Removes the keys whose name ends in this, such as `log`.
    pub fn evict_named(&self, ending: &str) {
        let keys = self
            .servers()
            .on_masters::<Vec<String>>(&["KEYS", &format!("cofferdam:*{ending}")])
            .concat();
        assert!(!keys.is_empty(), "no key ends in {ending}");
        for key in keys {
            self.servers().on_key(&["DEL", &key]);
        }
    }

    /// How often the masters have run this command, also from scripts.
    pub fn calls(&self, command: &str) -> u64 {
        self.statistic("commandstats", &format!("cmdstat_{command}:calls="))
    }

    /// The connections to the masters, apart from those that ask.
    pub fn connections(&self) -> u64 {
        self.statistic("clients", "connected_clients:") - self.servers().masters().len() as u64
    }

    fn statistic(&self, section: &str, prefix: &str) -> u64 {
        let infos = self.servers().on_masters::<String>(&["INFO", section]).concat();
        let figures = infos
            .lines()
            .filter_map(|line| line.strip_prefix(prefix)?.split(',').next());
        figures.map(|figure| figure.parse::<u64>().unwrap()).sum()
    }

    /// The time left to each row and lease in Redis. Fails if one would never expire.
    pub fn lifetimes(&self) -> HashMap<String, Duration> {
        self.servers()
            .masters()
            .flat_map(|master| self.lifetimes_on(master))
            .collect()
    }

    fn lifetimes_on(&self, master: u16) -> Vec<(String, Duration)> {
        let mut connection = self.servers().connect(master).unwrap();
        let keys: Vec<String> = redis::cmd("KEYS")
            .arg("cofferdam:*:{}*")
            .query(&mut connection)
            .unwrap();
        let lifetime = |key: String| match redis::cmd("PTTL").arg(&key).query(&mut connection) {
            Ok(-2) => None,
            Ok(-1) => panic!("{key} never expires"),
            left => Some((key, Duration::from_millis(i64::unsigned_abs(left.unwrap())))),
        };
        keys.into_iter().filter_map(lifetime).collect()
    }

    /// Whether Redis has a row or a lease for this id.
    pub fn stores(&self, id: u64) -> bool {
        self.servers().on_key(&["EXISTS", &redis_key(id)])
    }

    pub fn overwrite(&self, id: u64, text: &str) {
        assert!(self.servers().on_key(&["SET", &redis_key(id), text]));
    }

    /// Whether Redis has let any key run out, as a lease does that nobody gave back.
    pub fn let_a_key_expire(&self) -> bool {
        self.statistic("stats", "expired_keys:") > 0
    }

    pub fn servers(&self) -> &Servers {
        self.servers.as_ref().expect("this test needs Redis")
    }
}

fn redis_key(id: u64) -> String {
    format!("cofferdam:rows:{{}}{id}")
}

async fn connect(url: &str) -> Redis {
    Redis::connect(url).await.unwrap()
}
