//! Turns a request to stop into an error, so that a run cleans up as it does after any other.

use std::{io, process::ExitCode};

/// The run was stopped by the signal with this number.
#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted(u8);

impl Interrupted {
    /// What a shell reports for a program that the signal killed.
    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(128 + self.0)
    }
}

/// Catches signals from now on, and not only once the future is polled.
#[cfg(unix)]
pub fn catch() -> io::Result<impl Future<Output = Interrupted>> {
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

/// Catches Ctrl-C from now on, and not only once the future is polled.
#[cfg(windows)]
pub fn catch() -> io::Result<impl Future<Output = Interrupted>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        interrupt.recv().await;
        Interrupted(2)
    })
}
