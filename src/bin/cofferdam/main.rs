//! The harness: shows what the cache does for a database.

mod bench;
mod cleanup;
mod database;
mod latency;
mod replay;
mod report;
mod signal;
mod timeline;
mod trace;

use std::process::ExitCode;

use clap::Parser;

type Cache = cofferdam::Cache<database::Id, database::Row>;

/// Shows what a layered cache does for a database.
#[derive(Parser)]
#[command(version)]
enum Command {
    Bench(bench::Options),
    Replay(replay::Options),
}

#[tokio::main]
async fn main() -> ExitCode {
    let outcome = match Command::try_parse() {
        Ok(Command::Bench(options)) => bench::run(options).await,
        Ok(Command::Replay(options)) => replay::run(options).await,
        Err(help) if !help.use_stderr() => help.exit(),
        Err(misuse) => {
            eprint!("{}", without_urls(misuse.to_string()));
            return ExitCode::from(2);
        }
    };
    let Err(error) = outcome else {
        return ExitCode::SUCCESS;
    };
    eprintln!("error: {}", without_urls(format!("{error:#}")));
    error
        .downcast_ref()
        .map_or(ExitCode::FAILURE, signal::Interrupted::exit_code)
}

/// A URL in the wrong place on the command line would be quoted back, with its password.
fn without_urls(message: String) -> String {
    let arguments = std::env::args_os().map(|argument| argument.to_string_lossy().into_owned());
    arguments.fold(message, |message, argument| match argument.split_once("://") {
        Some((_, rest)) if rest.contains(['@', '=']) => message.replace(&format!("://{rest}"), "://…"),
        _ => message,
    })
}
