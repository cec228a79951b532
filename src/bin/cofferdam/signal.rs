//! Turns a request to stop into an error, so that a run cleans up as it does after any other.

use std::{io, process::ExitCode};

use anyhow::Result;
use futures_util::future::{BoxFuture, FutureExt, Shared};

/// The run was stopped by the signal with this number.
#[derive(Clone, Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted(u8);

impl Interrupted {
    /// What a shell reports for a program that the signal killed.
    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(128 + self.0)
    }
}

/// Remembers a signal, also one that comes between two pieces of work.
pub struct Stop(Shared<BoxFuture<'static, Interrupted>>);

impl Stop {
    /// From now on, signals no longer end the process.
    pub fn catch() -> io::Result<Self> {
        Ok(Self(catch()?.boxed().shared()))
    }

    /// Runs `work`, or drops it at a signal.
    pub async fn or<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            signal = self.0.clone() => Err(signal.into()),
            outcome = work => outcome,
        }
    }
}

#[cfg(unix)]
fn catch() -> io::Result<impl Future<Output = Interrupted>> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => Interrupted(2),
            _ = terminate.recv() => Interrupted(15),
        }
    })
}

#[cfg(windows)]
fn catch() -> io::Result<impl Future<Output = Interrupted>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        interrupt.recv().await;
        Interrupted(2)
    })
}
