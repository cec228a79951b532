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
    pulse: Arc<Pulse>,
    _closing: Arc<DropGuard>,
}

struct Pulse {
    address: Address,
    owed: AtomicUsize,
    heard: AtomicBool,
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
        let dialled: io::Result<_> =
            tokio::time::timeout(DIAL, dial).await.unwrap_or_else(|late| Err(late.into()));
        dialled.map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData => RedisError::misconfigured(format_args!(
                "TLS with Redis at {address} failed ({error}); give a private authority as `?ca=FILE`, \
                 and use a name that the certificate has"
            )),
            _ if tls.is_some() => {
                RedisError::passing(format_args!("Redis at {address} can't be reached with TLS: {error}"))
            }
            _ => RedisError::passing(format_args!("Redis at {address} can't be reached: {error}")),
        })?
    }

    async fn drive(
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        address: &Address,
    ) -> RedisResult<Self> {
        let pulse = Arc::new(Pulse {
            address: address.clone(),
            owed: 0.into(),
            heard: false.into(),
            ending: OnceLock::new(),
            closed: CancellationToken::new(),
        });
        let listening = pulse.clone();
        let socket = InspectReader::new(socket, move |_| listening.heard.store(true, Relaxed));
        // The crate's own greeting would make a proxy hang up.
        let greeting = RedisConnectionInfo::default().set_skip_set_lib_name();
        let config = AsyncConnectionConfig::new().set_response_timeout(None).set_pipeline_buffer_size(1024);
        let (commands, driver) = MultiplexedConnection::new_with_config(&greeting, socket, config)
            .await
            .map_err(|_| pulse.error())?;
        let ((driver, driving), watched) = (Driver::new(driver), pulse.clone());
        tokio::spawn(async move {
            let _closing = watched.closed.drop_guard_ref();
            tokio::select! {
                () = driving => {}
                () = watched.closed.cancelled() => {}
                () = watched.await_silence() => {}
            }
        });
        Ok(Self { commands, driver, _closing: pulse.closed.clone().drop_guard().into(), pulse })
    }

    /// An error reply is a [`Value`]. `Err` means that the connection is gone.
    pub async fn send(&self, command: &Cmd) -> RedisResult<Value> {
        self.awaiting(self.commands.clone().send_packed_command(command)).await
    }

    pub async fn send_all(&self, commands: &Pipeline) -> RedisResult<Vec<Value>> {
        self.awaiting(self.commands.clone().send_packed_commands(commands, 0, commands.len())).await
    }

    async fn awaiting<T>(&self, reply: impl Future<Output = redis::RedisResult<T>>) -> RedisResult<T> {
        struct Owed<'a>(&'a AtomicUsize);
        impl Drop for Owed<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Relaxed);
            }
        }
        // On a busy connection, the task writes many commands at once.
        let is_alone = self.pulse.owed.fetch_add(1, Relaxed) == 0;
        let _owed = Owed(&self.pulse.owed);
        let reply = std::pin::pin!(reply);
        let reply = if is_alone { self.driver.writing(reply).await } else { reply.await };
        reply.map_err(|_| {
            self.close();
            self.pulse.error()
        })
    }

    pub fn close(&self) {
        self.pulse.closed.cancel();
    }

    pub fn is_closed(&self) -> bool {
        self.pulse.closed.is_cancelled()
    }

    pub async fn closed(&self) -> (Ending, RedisError) {
        self.pulse.closed.cancelled().await;
        (self.pulse.ending(), self.pulse.error())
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
    select_all([0, 1, 2, 3].map(|earlier| Box::pin(attempt(earlier)))).await.0
}

impl Pulse {
    async fn await_silence(&self) {
        let mut ticks = 0;
        while ticks < SILENT_TICKS {
            tokio::time::sleep(TICK).await;
            let silent = !self.heard.swap(false, Relaxed) && self.owed.load(Relaxed) > 0;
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
