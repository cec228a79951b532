//! Locks in ZooKeeper: each contender makes an ephemeral sequential node, and watches the one before it.
//!
//! A node is `/cofferdam-locks/<name, percent-encoded>/v1-<contender>-<sequence>`.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::{sync::Mutex, time::Instant};
use zookeeper_client::{self as zk, Acls, Client, CreateMode, SessionState};

use super::{
    backend::{Acquired, Backend, Grant, Tell, in_background},
    renewal,
};
use crate::error::{Error, Result};

const ROOT: &str = "/cofferdam-locks";
const ANY_VERSION: i32 = -1;
const RETRY: Duration = Duration::from_millis(100);

pub(super) struct Ensemble {
    servers: String,
    lease: Duration,
    session: Mutex<Option<Client>>,
}

impl Ensemble {
    pub async fn connect(servers: &str, lease: Duration) -> Result<Arc<Self>> {
        let ensemble = Self::new(servers, lease);
        ensemble.session().await?;
        Ok(ensemble)
    }

    fn new(servers: &str, lease: Duration) -> Arc<Self> {
        Arc::new(Self {
            servers: servers.into(),
            lease,
            session: Mutex::new(None),
        })
    }

    /// An expired session is final, so a new one takes its place.
    async fn session(&self) -> Result<Client> {
        let current = async {
            let mut session = self.session.lock().await;
            if let Some(client) = session.as_ref().filter(|client| !client.state().is_terminated()) {
                return Ok(client.clone());
            }
            let client = Client::connector()
                .with_session_timeout(self.lease)
                .connect(&self.servers)
                .await?;
            Ok(session.insert(client).clone())
        };
        let patience = self.lease.max(super::LEASE);
        tokio::time::timeout(patience, current)
            .await
            .unwrap_or(Err(zk::Error::Timeout))
            .map_err(failure)
    }
}

impl Backend for Ensemble {
    fn acquire<'a>(self: Arc<Self>, name: &'a str, tell: Tell<'a>) -> BoxFuture<'a, Acquired> {
        Box::pin(async move {
            let client = self.session().await?;
            let parent = format!("{ROOT}/{}", utf8_percent_encode(name, NON_ALPHANUMERIC));
            let mut state = client.state_watcher();
            let queue = Queue {
                client,
                parent,
                prefix: format!("v1-{:016x}-", crate::random_id()),
            };
            if state.state() != SessionState::SyncConnected {
                return Err(failure(zk::Error::ConnectionLoss));
            }
            let mut node = Node {
                queue,
                name: String::new(),
                token: 0,
                confirmed: Instant::now(),
                owes_removal: true,
            };
            let is_first = tokio::select! {
                biased;
                _ = state.changed() => Err(zk::Error::ConnectionLoss),
                is_first = node.contend(tell) => is_first,
            };
            Ok(is_first.map_err(failure)?.then(|| Box::new(node) as _))
        })
    }

    fn with_lease(&self, lease: Duration) -> Arc<dyn Backend> {
        Self::new(&self.servers, lease)
    }
}

/// The nodes of one lock, as one contender sees them.
#[derive(Clone)]
struct Queue {
    client: Client,
    parent: String,
    /// Finds the contender's node even if the reply to its creation was lost.
    prefix: String,
}

struct Node {
    queue: Queue,
    name: String,
    token: u64,
    /// When it sent its last write that succeeded, which showed that its session was alive.
    confirmed: Instant,
    owes_removal: bool,
}

impl Node {
    async fn contend(&mut self, tell: Tell<'_>) -> Result<bool, zk::Error> {
        (self.name, self.token) = self.queue.enter().await?;
        loop {
            let Some(ahead) = self.queue.ahead_of(&self.name).await? else {
                break;
            };
            let Some(tell) = tell else {
                // Removed later, it would stand in the way of the next try.
                self.owes_removal = self.queue.remove(&self.name).await.is_err();
                return Ok(false);
            };
            tell(Error::Held);
            self.queue.await_change(&ahead).await?;
        }
        // A server that is behind may say that it is first, when its session has ended.
        if self.confirmed.elapsed() >= self.validity() / 4 {
            self.confirmed = Instant::now();
            self.queue.confirm(&self.name).await?;
        }
        Ok(true)
    }

    /// What the leader knows of a session can be three eighths of the timeout old, so only half is relied on.
    fn validity(&self) -> Duration {
        self.queue.client.session_timeout() / 2
    }
}

impl Queue {
    /// The new node's name, and its token. Sequence numbers restart with the parent; transaction ids don't.
    async fn enter(&self) -> Result<(String, u64), zk::Error> {
        let options = |mode: CreateMode| mode.with_acls(Acls::anyone_all());
        let (container, ephemeral) = (
            options(CreateMode::Container),
            options(CreateMode::EphemeralSequential),
        );
        let path = self.path(&self.prefix);
        loop {
            match tokio::join!(
                self.client.create(&self.parent, &[], &container),
                self.client.create(&path, &[], &ephemeral)
            ) {
                (_, Ok((stat, sequence))) => {
                    return Ok((format!("{}{sequence}", self.prefix), stat.czxid as u64));
                }
                (Err(zk::Error::NoNode), _) => self.make_root().await?,
                // The last contender removed the parent in between.
                (Ok(_) | Err(zk::Error::NodeExists), Err(zk::Error::NoNode)) => {}
                (Err(error), Err(zk::Error::NoNode)) | (_, Err(error)) => return Err(error),
            }
        }
    }

    async fn make_root(&self) -> Result<(), zk::Error> {
        match self
            .client
            .create(ROOT, &[], &CreateMode::Persistent.with_acls(Acls::anyone_all()))
            .await
        {
            Ok(_) | Err(zk::Error::NodeExists) => Ok(()),
            Err(zk::Error::NoNode) => Err(zk::Error::BadArguments(&"the chroot does not exist")),
            Err(error) => Err(error),
        }
    }

    async fn ahead_of(&self, name: &str) -> Result<Option<String>, zk::Error> {
        let mut nodes = self.client.list_children(&self.parent).await?;
        nodes.sort_by(|a, b| a.rsplit('-').next().cmp(&b.rsplit('-').next()));
        nodes.truncate(
            nodes
                .iter()
                .position(|node| node == name)
                .ok_or(zk::Error::NoNode)?,
        );
        Ok(nodes.pop())
    }

    /// Fails unless a majority of the servers agree that the node is there. Only a write asks them: a
    /// leader that has been deposed goes on answering reads and `sync`. This one changes nothing, and so
    /// wakes no watcher.
    async fn confirm(&self, name: &str) -> Result<(), zk::Error> {
        let mut write = self.client.new_multi_writer();
        write.add_check_version(&self.path(name), ANY_VERSION)?;
        Ok(write.commit().await.map(drop)?)
    }

    /// Returns at once if the node is gone, and then leaves no watch behind.
    async fn await_change(&self, name: &str) -> Result<(), zk::Error> {
        match self.client.get_and_watch_data(&self.path(name)).await {
            Ok((_, _, watcher)) => _ = watcher.changed().await,
            Err(zk::Error::NoNode) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// The parent goes too, unless others are waiting in it.
    async fn remove(&self, name: &str) -> Result<(), zk::Error> {
        tokio::join!(
            self.client.delete(&self.path(name), None),
            self.client.delete(&self.parent, None)
        )
        .0
    }

    async fn withdraw(&self) -> Result<(), zk::Error> {
        self.client.sync(&self.parent).await?;
        let nodes = self.client.list_children(&self.parent).await?;
        self.remove(
            nodes
                .iter()
                .find(|node| node.starts_with(&self.prefix))
                .unwrap_or(&self.prefix),
        )
        .await
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.parent)
    }
}

impl Grant for Node {
    fn token(&self) -> u64 {
        self.token
    }

    fn keep(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(renewal::keep(self.confirmed, self.validity(), || async {
            match self.queue.confirm(&self.name).await {
                Ok(()) => Some(true),
                Err(zk::Error::NoNode) => Some(false),
                Err(_) => self.queue.client.state().is_terminated().then_some(false),
            }
        }))
    }

    fn release(mut self: Box<Self>) -> BoxFuture<'static, Result<()>> {
        Box::pin(async move {
            let removed = self.queue.remove(&self.name).await;
            self.owes_removal = removed.is_err();
            removed.map_err(|error| {
                if error == zk::Error::NoNode {
                    Error::LockLost
                } else {
                    failure(error)
                }
            })
        })
    }
}

impl Drop for Node {
    /// A node that is left behind blocks the lock for as long as the session lives.
    fn drop(&mut self) {
        if self.owes_removal {
            let queue = self.queue.clone();
            in_background(async move {
                while !matches!(
                    queue.withdraw().await,
                    Ok(()) | Err(zk::Error::NoNode | zk::Error::NoAuth)
                ) && !queue.client.state().is_terminated()
                {
                    tokio::time::sleep(RETRY).await;
                }
            });
        }
    }
}

fn failure(error: zk::Error) -> Error {
    match error {
        zk::Error::BadArguments(_) => Error::setting(
            "zookeeper",
            "write the ensemble as `host:port,host:port[/chroot]`, and create the chroot first",
        ),
        error => Error::ZooKeeper(error.to_string()),
    }
}
