//! All that touches servers: Redis, and each instance's own way to it.

use std::sync::Arc;

use support::{deployment::Kind, relay::Relay, servers::Servers};

pub struct Deployment {
    servers: Arc<Servers>,
    relays: Vec<Relay>,
}

impl Deployment {
    pub async fn start(kind: Kind, instances: usize) -> Self {
        let servers = Arc::new(Servers::start(kind));
        let mut relays = Vec::new();
        for _ in 0..instances {
            relays.push(Relay::before(&servers.deployment).await);
        }
        Self { servers, relays }
    }

    pub fn instances(&self) -> usize {
        self.relays.len()
    }

    pub fn url(&self, instance: usize) -> String {
        self.relays[instance].url()
    }

    /// Acts on every relay between this instance and the servers.
    pub fn on_relays(&self, instance: usize, act: impl Fn(&Relay)) {
        act(&self.relays[instance]);
    }

    pub async fn freeze(&self) {
        self.on_servers(Servers::freeze).await;
    }

    pub async fn thaw(&self) {
        self.on_servers(Servers::thaw).await;
    }

    pub async fn flush(&self) {
        self.on_servers(Servers::flush).await;
    }

    pub async fn kill(&self) {
        self.on_servers(Servers::kill).await;
    }

    pub async fn restart(&self) {
        self.on_servers(Servers::restart).await;
    }

    /// On another thread, so that the instances go on meanwhile.
    async fn on_servers(&self, act: fn(&Servers)) {
        let servers = self.servers.clone();
        tokio::task::spawn_blocking(move || act(&servers)).await.unwrap();
    }
}
