//! The flags of `cofferdam bench`.

use std::{ops::RangeInclusive, time::Duration};

use clap::value_parser;
use humantime::format_duration;
use serde::{Serialize, Serializer};

use super::scenario::Scenario;
use crate::{database::Id, report::Output};

/// Attack a database through the cache, and report what each defence does for it
///
/// Each scenario mixes an attack with ordinary traffic, and runs with no defence, with each relevant
/// defence alone, and with all together. It works in a table and in keys of its own, and removes them.
#[derive(clap::Args)]
pub struct Options {
    /// The scenarios to run [default: all]
    #[arg(value_enum, value_name = "SCENARIO")]
    pub scenarios: Vec<Scenario>,

    /// A Redis deployment, or `none` [default: a redis-server of its own, if one is installed]
    #[arg(long, value_name = "URL")]
    pub redis: Option<String>,

    /// postgres://user:password@host/name or sqlite:FILE [default: a temporary SQLite file]
    #[arg(long, value_name = "URL")]
    pub database: Option<String>,

    #[command(flatten)]
    pub settings: Settings,

    #[command(flatten)]
    pub output: Output,
}

/// All that shapes the load. It holds no URL, and goes into the report.
#[derive(Clone, Copy, clap::Args, Serialize)]
pub struct Settings {
    /// Instances of the cache, each with its own L1 (1 to 256)
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u16).range(1..=256))]
    pub instances: u16,

    /// Ordinary requests a second. An attack adds twice as many
    #[arg(long, value_name = "N", default_value_t = 2000, value_parser = value_parser!(u32).range(10..=1_000_000))]
    pub rate: u32,

    /// Rows in the table
    #[arg(long, value_name = "N", default_value_t = 100_000)]
    #[arg(value_parser = value_parser!(Id).range(200..=20_000_000))]
    pub rows: Id,

    /// How long each column of each scenario runs
    #[arg(long, value_name = "TIME", default_value = "2500ms", value_parser = time(100..=600_000))]
    #[serde(rename = "duration_ms", serialize_with = "milliseconds")]
    pub duration: Duration,

    /// Decides the requests. Every column gets the same ones
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub seed: u64,

    /// Connections to the database, for all the instances together
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = value_parser!(u32).range(1..=1000))]
    pub pool: u32,

    /// How long a query keeps its connection, beyond the time that it really takes
    #[arg(long, value_name = "TIME", default_value = "10ms", value_parser = time(0..=1000))]
    #[serde(rename = "query_cost_ms", serialize_with = "milliseconds")]
    pub query_cost: Duration,

    /// Queries a second, in the columns that have a rate limit
    #[arg(long, value_name = "N", default_value_t = 500, value_parser = value_parser!(u32).range(1..=10_000_000))]
    pub rate_limit: u32,

    /// How long after it was due a request gives up
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = time(10..=60_000))]
    #[serde(rename = "timeout_ms", serialize_with = "milliseconds")]
    pub timeout: Duration,
}

fn time(allowed_ms: RangeInclusive<u64>) -> impl Fn(&str) -> Result<Duration, String> + Clone {
    let [least, most] = [*allowed_ms.start(), *allowed_ms.end()].map(Duration::from_millis);
    move |text| {
        humantime::parse_duration(text)
            .ok()
            .filter(|time| (least..=most).contains(time))
            .ok_or_else(|| {
                let [least, most] = [least, most].map(format_duration);
                format!("give a time from {least} to {most}, with its unit, as in 500ms")
            })
    }
}

fn milliseconds<S: Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(time.as_secs_f64() * 1e3)
}
