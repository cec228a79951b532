//! What one test runs in: a database, and a Redis deployment or none.

use std::collections::HashMap;
use std::time::Duration;

use cofferdam::{Builder, Cache, Key, Redis, Value};
use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::database::Database;
use super::relay::Relay;
use super::server::Server;

pub type Rows = Cache<u64, String>;
pub type Settings = Builder<u64, String>;

/// Shared by all tests, except one that measures a rate.
static MACHINE: RwLock<()> = RwLock::const_new(());

pub struct World {
    pub db: Database,
    server: Option<Server>,
    share: Option<RwLockReadGuard<'static, ()>>,
}

impl World {
    pub async fn without_redis() -> Self {
        Self { db: Database::default(), server: None, share: Some(MACHINE.read().await) }
    }

    pub async fn one_server() -> Self {
        let mut world = Self::without_redis().await;
        world.server = Some(Server::start());
        world
    }

    /// Keeps other tests off the machine.
    pub async fn quiet(&mut self) -> RwLockWriteGuard<'static, ()> {
        self.share = None;
        MACHINE.write().await
    }

    pub fn has_redis(&self) -> bool {
        self.server.is_some()
    }

    /// A builder with its own connections, as another process would have.
    pub async fn builder<K: Key, V: Value>(&self, name: &str) -> Builder<K, V> {
        match &self.server {
            Some(server) => Cache::builder(name).redis(&connect(&server.url()).await),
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
            fleet.push(match self.server {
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
        let relay = Relay::start(self.server().address()).await;
        let redis = connect(&relay.url()).await;
        let cache = self.cache_with(|settings| adjust(settings.redis(&redis))).await;
        (cache, relay)
    }

    /// What a program would connect to.
    pub fn url(&self) -> String {
        self.server().url()
    }

    /// A cache that is built without waiting for Redis.
    pub async fn lazy(&self, adjust: impl FnOnce(Settings) -> Settings) -> Rows {
        let redis = Redis::connect_lazy(self.url()).unwrap();
        adjust(Cache::builder("rows").redis(&redis).loader(self.db.loader())).build().await.unwrap()
    }

    /// Stops every data server, with its sockets open.
    pub fn freeze(&self) {
        self.server().freeze();
    }

    pub fn thaw(&self) {
        self.server().thaw();
    }

    pub fn kill(&mut self) {
        self.server.iter_mut().for_each(Server::kill);
    }

    /// Starts every data server again, empty.
    pub fn restart(&mut self) {
        self.server.iter_mut().for_each(Server::restart);
    }

    pub fn flush(&self) {
        self.server().flush();
    }

    pub fn forget_scripts(&self) {
        self.server().command(&["SCRIPT", "FLUSH"])
    }

    /// Changes a setting of every data server.
    pub fn configure(&self, name: &str, value: &str) {
        self.server().command(&["CONFIG", "SET", name, value])
    }

    /// Removes the row or lease of this id, as an eviction would.
    pub fn evict(&self, id: u64) {
        assert!(self.server().command::<bool>(&["DEL", &redis_key(id)]), "nothing is stored for {id}");
    }

    /// Removes the keys whose name ends in this, such as `log`.
    pub fn evict_named(&self, ending: &str) {
        let keys: Vec<String> = self.server().command(&["KEYS", &format!("cofferdam:*{ending}")]);
        assert!(!keys.is_empty(), "no key ends in {ending}");
        keys.iter().for_each(|key| self.server().command(&["DEL", key]));
    }

    /// How often the data servers have run this command, also from scripts.
    pub fn calls(&self, command: &str) -> u64 {
        self.statistic("commandstats", &format!("cmdstat_{command}:calls="))
    }

    /// The connections to the data servers, apart from the one that asks.
    pub fn connections(&self) -> u64 {
        self.statistic("clients", "connected_clients:") - 1
    }

    fn statistic(&self, section: &str, prefix: &str) -> u64 {
        let info: String = self.server().command(&["INFO", section]);
        let figure = info.lines().find_map(|line| line.strip_prefix(prefix)?.split(',').next());
        figure.map_or(0, |figure| figure.parse().unwrap())
    }

    /// The time left to each row and lease in Redis. Fails if one would never expire.
    pub fn lifetimes(&self) -> HashMap<String, Duration> {
        let keys: Vec<String> = self.server().command(&["KEYS", "cofferdam:*:{}*"]);
        let mut connection = self.server().connection();
        let lifetime = |key: String| match redis::cmd("PTTL").arg(&key).query(&mut connection) {
            Ok(-2) => None,
            Ok(-1) => panic!("{key} never expires"),
            left => Some((key, Duration::from_millis(i64::unsigned_abs(left.unwrap())))),
        };
        keys.into_iter().filter_map(lifetime).collect()
    }

    /// Whether Redis has a row or a lease for this id.
    pub fn stores(&self, id: u64) -> bool {
        self.server().command(&["EXISTS", &redis_key(id)])
    }

    pub fn overwrite(&self, id: u64, text: &str) {
        self.server().command(&["SET", &redis_key(id), text])
    }

    /// Whether Redis has let any key run out, as a lease does that nobody gave back.
    pub fn let_a_key_expire(&self) -> bool {
        let stats: String = self.server().command(&["INFO", "stats"]);
        !stats.lines().any(|line| line == "expired_keys:0")
    }

    fn server(&self) -> &Server {
        self.server.as_ref().expect("this test needs Redis")
    }
}

fn redis_key(id: u64) -> String {
    format!("cofferdam:rows:{{}}{id}")
}

async fn connect(url: &str) -> Redis {
    Redis::connect(url).await.unwrap()
}
