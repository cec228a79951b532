//! A forwarder on loopback. Cutting it makes an outage for the harness, and for nobody else.

use std::{io, net::Ipv4Addr};

use anyhow::{Context, Result};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;
use url::Url;

pub struct Relay {
    pub url: String,
    is_cut: watch::Sender<bool>,
    _listening: AbortOnDropHandle<()>,
}

impl Relay {
    /// Sentinel and Cluster tell clients the servers' own addresses, which lead around a relay, and a
    /// server's certificate does not name the relay.
    pub fn can_front(url: &str) -> bool {
        Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "redis" | "redis+proxy"))
    }

    pub async fn start(url: &str) -> Result<Self> {
        let mut url = Url::parse(url)?;
        let server = format!(
            "{}:{}",
            url.host_str().unwrap_or_default(),
            url.port().unwrap_or(6379)
        );
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .await
            .context("can't start a relay")?;
        url.set_host(Some("127.0.0.1"))?;
        url.set_port(Some(listener.local_addr()?.port()))
            .ok()
            .context("the URL takes no port")?;

        let (is_cut, cuts) = watch::channel(false);
        let listening = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                connections.spawn(forward(client, server.clone(), cuts.clone()));
            }
        });
        Ok(Self {
            url: url.into(),
            is_cut,
            _listening: AbortOnDropHandle::new(listening),
        })
    }

    /// While it is cut, it closes every connection, old or new.
    pub fn set_cut(&self, is_cut: bool) {
        self.is_cut.send_replace(is_cut);
    }
}

async fn forward(mut client: TcpStream, server: String, mut cuts: watch::Receiver<bool>) -> io::Result<()> {
    let copy = async {
        let mut server = TcpStream::connect(server).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        tokio::io::copy_bidirectional(&mut client, &mut server)
            .await
            .map(drop)
    };
    tokio::select! {
        biased;
        _ = cuts.wait_for(|is_cut| *is_cut) => Ok(()),
        end = copy => end,
    }
}
