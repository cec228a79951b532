//! The same work on cofferdam and its peers, side by side.

mod compare;
mod contenders;
mod database;
mod gate;
mod http;
mod locks;
mod propagation;
mod server;
mod works;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use contenders::{Field, compare_caches};
use support::deployment::{Deployment, Kind};
use works::{L1Hit, L2Hit, Stampede};

/// Runs the same work on cofferdam and its peers, with a redis-server of its own.
#[derive(Parser)]
struct Options {
    /// The benchmarks to run [default: all]
    names: Vec<Name>,
    /// For `ratio`: a file of big-endian 32-bit keys, plain or `.xz`. May be repeated
    #[arg(long = "trace", value_name = "FILE")]
    traces: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Name {
    L1,
    L1Strings,
    L2,
    Many,
    Cold,
    Ratio,
    Rest,
    Deployments,
    Stampede,
    Propagation,
    Gate,
    /// Only when it is named: it takes a minute and a gigabyte
    Billion,
    Locks,
    Http,
    Wrk,
    Browsers,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Options { names, traces } = Options::parse();
    for name in Name::value_variants() {
        if !(names.contains(name) || names.is_empty() && *name != Name::Billion) {
            continue;
        }
        let server = Deployment::start(Kind::Single);
        let redis = &server.url;
        match name {
            Name::L1 => compare_caches(L1Hit::<u64>::new(), Field::LayeredAndMoka, redis).await?,
            Name::L1Strings => compare_caches(L1Hit::<String>::new(), Field::LayeredAndMoka, redis).await?,
            Name::L2 => compare_caches(L2Hit, Field::Layered, redis).await?,
            Name::Many => works::many::run(redis).await?,
            Name::Cold => works::cold::run(redis).await?,
            Name::Ratio => works::ratio::run(&traces).await?,
            Name::Rest => works::rest::run(redis).await?,
            Name::Deployments => {
                for kind in Kind::ALL {
                    print!("\n{kind:?}");
                    compare_caches(L2Hit, Field::PlainGet, &Deployment::start(kind).url).await?;
                }
            }
            Name::Stampede => compare_caches(Stampede, Field::Layered, redis).await?,
            Name::Propagation => propagation::run(redis).await?,
            Name::Http => http::in_process(redis).await?,
            Name::Wrk => http::over_a_socket(redis).await?,
            Name::Browsers => http::browsers::hit_ratio().await?,
            Name::Gate => gate::run().await?,
            Name::Billion => gate::billion().await?,
            Name::Locks => locks::run(redis).await?,
        }
    }
    Ok(())
}
