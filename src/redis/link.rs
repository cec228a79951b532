//! A connection that replaces itself, and is a breaker while it can't.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use tokio::{sync::watch, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use super::{
    RedisError, RedisResult,
    connection::{Connection, Ending},
    handshake::establish,
    url::{Access, Address},
};
use crate::backoff::Backoff;

const RECONNECT: Backoff = Backoff {
    first: Duration::from_millis(20),
    growth: 1.0,
    longest: Duration::from_millis(400),
};
/// How long commands wait for a connection that was closed to be replaced.
const GRACE: Duration = Duration::from_millis(250);

/// Counts the moments at which Redis may have lost a write that it had acknowledged.
#[derive(Clone, Default)]
pub(super) struct Incidents(Arc<AtomicU64>);

impl Incidents {
    pub fn note(&self) {
        self.0.fetch_add(1, Ordering::AcqRel);
    }

    pub fn count(&self) -> u64 {
        self.0.load(Ordering::Acquire)
    }
}

pub(super) struct Link {
    pub address: Address,
    /// `None` while commands should wait for an attempt to connect.
    state: watch::Receiver<Option<RedisResult<Connection>>>,
    _task: AbortOnDropHandle<()>,
}

impl Link {
    pub fn new(address: Address, access: Arc<Access>, incidents: Incidents) -> Self {
        let (publish, state) = watch::channel(None);
        let task = tokio::spawn(maintain(address.clone(), access, incidents, publish));
        Self {
            address,
            state,
            _task: AbortOnDropHandle::new(task),
        }
    }

    pub fn is_up(&self) -> bool {
        matches!(&*self.state.borrow(), Some(Ok(connection)) if !connection.is_closed())
    }

    /// Fails at once while the server is known to be away.
    pub async fn connection(&self) -> RedisResult<Connection> {
        let settled = |state: &Option<RedisResult<Connection>>| match state {
            Some(Ok(connection)) => !connection.is_closed(),
            Some(Err(_)) => true,
            None => false,
        };
        let mut state = self.state.clone();
        let state = state.wait_for(settled).await.ok().and_then(|state| state.clone());
        state.unwrap_or_else(|| Err(RedisError::no_runtime()))
    }
}

async fn maintain(
    address: Address,
    access: Arc<Access>,
    incidents: Incidents,
    state: watch::Sender<Option<RedisResult<Connection>>>,
) {
    let (mut trying_since, mut was_connected) = (Instant::now(), false);
    let mut attempt = establish(&address, &access).await;
    loop {
        // Before the connection is used, so that no reply on it passes for one from before.
        if attempt.is_ok() && std::mem::replace(&mut was_connected, true) {
            incidents.note();
        }
        state.send_replace(Some(attempt.clone()));
        if let Ok(connection) = attempt {
            let since = Instant::now();
            let (ending, error) = connection.closed().await;
            tracing::debug!(%error, "reconnecting");
            let has_lasted = since.elapsed() > GRACE;
            if has_lasted {
                trying_since = Instant::now();
            }
            if ending == Ending::Closed && has_lasted {
                // Most often an idle timeout or a proxy's reload, which callers need never notice.
                let mut again = std::pin::pin!(establish(&address, &access));
                attempt = match tokio::time::timeout(GRACE, &mut again).await {
                    Ok(attempt) => attempt,
                    Err(_) => {
                        state.send_replace(Some(Err(error)));
                        again.await
                    }
                };
                continue;
            }
            state.send_replace(Some(Err(error)));
        }
        tokio::time::sleep(RECONNECT.jittered(trying_since.elapsed(), 0.5)).await;
        attempt = establish(&address, &access).await;
    }
}
