//! All that touches servers: Redis, and each instance's own way to it.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::support::{relay::Relay, server::Server};

pub struct Deployment {
    server: Arc<Mutex<Server>>,
    relays: Vec<Relay>,
}

impl Deployment {
    pub async fn start(instances: usize) -> Self {
        let server = Server::start();
        let mut relays = Vec::new();
        for _ in 0..instances {
            relays.push(Relay::start(server.address()).await);
        }
        Self { server: Arc::new(Mutex::new(server)), relays }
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
        self.on_server(|server| server.freeze()).await;
    }

    pub async fn thaw(&self) {
        self.on_server(|server| server.thaw()).await;
    }

    pub async fn flush(&self) {
        self.on_server(|server| server.flush()).await;
    }

    pub async fn kill(&self) {
        self.on_server(|server| server.kill()).await;
    }

    pub async fn restart(&self) {
        self.on_server(|server| server.restart()).await;
    }

    /// On another thread, so that the instances go on meanwhile.
    async fn on_server(&self, act: fn(&mut Server)) {
        let server = self.server.clone();
        tokio::task::spawn_blocking(move || act(&mut server.lock())).await.unwrap();
    }
}
