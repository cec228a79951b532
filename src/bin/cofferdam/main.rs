//! The harness: shows what the cache does for a database.

mod database;
mod fleet;
mod latency;
mod output;
mod replay;
mod signal;
mod trace;

use std::process::ExitCode;

use clap::Parser;

/// Shows what a layered cache does for a database.
#[derive(Parser)]
#[command(version)]
enum Command {
    Replay(replay::Options),
}

#[tokio::main]
async fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Replay(options) => replay::run(options).await,
    };
    let Err(error) = outcome else {
        return ExitCode::SUCCESS;
    };
    eprintln!("error: {error:#}");
    error.downcast_ref().map_or(ExitCode::FAILURE, signal::Interrupted::exit_code)
}
