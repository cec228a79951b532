//! One socket to one server, which is closed as soon as it stops answering.

use std::{
    io,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::future::select_all;
use redis::{AsyncConnectionConfig, Cmd, Pipeline, RedisConnectionInfo, Value, aio::MultiplexedConnection};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_util::{
    io::InspectReader,
    sync::{CancellationToken, DropGuard},
};

use super::{RedisError, RedisResult, driver::Driver, tls::Tls, url::Address};

const DIAL: Duration = Duration::from_secs(2);
const REDIAL: Duration = Duration::from_millis(250);
const TICK: Duration = Duration::from_millis(100);
/// A server that owes a reply and sends no byte for this many ticks is given up.
///
/// Silence is the test, rather than a deadline on each command, so that neither a long queue nor a
/// large value passes for an outage. Ticks are counted, so a stall of this process counts as one.
const SILENT_TICKS: u32 = 7;

#[derive(Clone)]
pub(super) struct Connection {
    commands: MultiplexedConnection,
    driver: Arc<Driver>,
    liveness: Arc<Liveness>,
    _closing: Arc<DropGuard>,
}

/// What shows whether the server is still answering, and why the connection ended.
struct Liveness {
    address: Address,
    unanswered: AtomicUsize,
    has_read: AtomicBool,
    ending: OnceLock<Ending>,
    closed: CancellationToken,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    Closed,
    Silent,
}

impl Connection {
    pub async fn open(address: &Address, tls: Option<&Tls>) -> RedisResult<Self> {
        let dial = async {
            let socket = connect(address).await?;
            socket.set_nodelay(true)?;
            Ok(match tls {
                Some(tls) => Self::drive(tls.secure(&address.host, socket).await?, address).await,
                None => Self::drive(socket, address).await,
            })
        };
        let dialled: io::Result<_> = tokio::time::timeout(DIAL, dial)
            .await
            .unwrap_or_else(|late| Err(late.into()));
        dialled.map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData => RedisError::misconfigured(format_args!(
                "TLS with Redis at {address} failed ({error}); give a private authority as `?ca=FILE`, \
                 and use a name that the certificate has"
            )),
            _ if tls.is_some() => RedisError::passing(format_args!(
                "Redis at {address} can't be reached with TLS: {error}"
            )),
            _ => RedisError::passing(format_args!("Redis at {address} can't be reached: {error}")),
        })?
    }

    async fn drive(
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        address: &Address,
    ) -> RedisResult<Self> {
        let liveness = Arc::new(Liveness {
            address: address.clone(),
            unanswered: 0.into(),
            has_read: false.into(),
            ending: OnceLock::new(),
            closed: CancellationToken::new(),
        });
        let listening = liveness.clone();
        let socket = InspectReader::new(socket, move |_| listening.has_read.store(true, Relaxed));
        // The crate's own handshake would make a proxy hang up.
        let handshake = RedisConnectionInfo::default().set_skip_set_lib_name();
        let config = AsyncConnectionConfig::new()
            .set_response_timeout(None)
            .set_pipeline_buffer_size(1024);
        let (commands, driver) = MultiplexedConnection::new_with_config(&handshake, socket, config)
            .await
            .map_err(|_| liveness.error())?;
        let ((driver, driving), watched) = (Driver::new(driver), liveness.clone());
        tokio::spawn(async move {
            let _closing = watched.closed.drop_guard_ref();
            tokio::select! {
                () = driving => {}
                () = watched.closed.cancelled() => {}
                () = watched.await_silence() => {}
            }
        });
        Ok(Self {
            commands,
            driver,
            _closing: liveness.closed.clone().drop_guard().into(),
            liveness,
        })
    }

    /// An error reply is a [`Value`]. `Err` means that the connection is gone.
    pub async fn send(&self, command: &Cmd) -> RedisResult<Value> {
        self.awaiting(self.commands.clone().send_packed_command(command))
            .await
    }

    pub async fn send_all(&self, commands: &Pipeline) -> RedisResult<Vec<Value>> {
        self.awaiting(
            self.commands
                .clone()
                .send_packed_commands(commands, 0, commands.len()),
        )
        .await
    }

    async fn awaiting<T>(&self, reply: impl Future<Output = redis::RedisResult<T>>) -> RedisResult<T> {
        struct Unanswered<'a>(&'a AtomicUsize);
        impl Drop for Unanswered<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Relaxed);
            }
        }
        // On a busy connection, the task writes many commands at once.
        let is_alone = self.liveness.unanswered.fetch_add(1, Relaxed) == 0;
        let _unanswered = Unanswered(&self.liveness.unanswered);
        let reply = std::pin::pin!(reply);
        let reply = if is_alone {
            self.driver.writing(reply).await
        } else {
            reply.await
        };
        reply.map_err(|_| {
            self.close();
            self.liveness.error()
        })
    }

    pub fn close(&self) {
        self.liveness.closed.cancel();
    }

    pub fn is_closed(&self) -> bool {
        self.liveness.closed.is_cancelled()
    }

    pub async fn closed(&self) -> (Ending, RedisError) {
        self.liveness.closed.cancelled().await;
        (self.liveness.ending(), self.liveness.error())
    }
}

/// An address that is moving between hosts loses packets, and TCP waits a second to send its first again.
/// So more attempts start during that second, and the first to end decides.
async fn connect(address: &Address) -> io::Result<TcpStream> {
    let attempt = async |earlier: u32| {
        if earlier > 0 {
            tokio::time::sleep(REDIAL * earlier).await;
        }
        TcpStream::connect((address.host.as_str(), address.port)).await
    };
    select_all([0, 1, 2, 3].map(|earlier| Box::pin(attempt(earlier))))
        .await
        .0
}

impl Liveness {
    async fn await_silence(&self) {
        let mut ticks = 0;
        while ticks < SILENT_TICKS {
            tokio::time::sleep(TICK).await;
            let silent = !self.has_read.swap(false, Relaxed) && self.unanswered.load(Relaxed) > 0;
            ticks = if silent { ticks + 1 } else { 0 };
        }
        let _ = self.ending.set(Ending::Silent);
    }

    fn ending(&self) -> Ending {
        *self.ending.get_or_init(|| Ending::Closed)
    }

    fn error(&self) -> RedisError {
        let what = match self.ending() {
            Ending::Closed => "closed the connection",
            Ending::Silent => "stopped answering",
        };
        RedisError::passing(format_args!("Redis at {} {what}", self.address))
    }
}
