//! What a benchmark found.

use humantime::format_duration;
use indicatif::HumanCount;
use serde::Serialize;

use super::{
    options::Settings,
    plan::Plan,
    scenario::{Attack, Defence, Scenario},
    tally::{Column, Outcomes},
};
use crate::{
    database::Database,
    latency::Percentiles,
    report::{Colour, Document, Plot, Section},
};

/// If one request in a hundred began later than this, the rate was not offered.
const LATE_US: f64 = 25_000.0;

#[derive(Serialize)]
pub struct Summary {
    settings: Settings,
    database: &'static str,
    redis: &'static str,
    left_out: Vec<Scenario>,
    notices: Vec<String>,
    comparisons: Vec<Comparison>,
}

#[derive(Serialize)]
pub struct Comparison {
    pub scenario: Scenario,
    pub attack: Attack,
    pub columns: Vec<Column>,
}

impl Summary {
    pub fn new(plan: &Plan, database: &Database, settings: Settings, comparisons: Vec<Comparison>) -> Self {
        let redis = plan
            .server
            .as_ref()
            .map_or("none", |server| if server.is_own() { "own" } else { "given" });
        let notices = plan
            .notices
            .iter()
            .cloned()
            .chain(comparisons.iter().flat_map(Comparison::notices))
            .collect();
        Self {
            settings,
            database: database.product(),
            redis,
            left_out: plan.left_out.clone(),
            notices,
            comparisons,
        }
    }

    pub fn document(&self) -> Document<'_> {
        let Settings {
            instances,
            rate,
            rows,
            duration,
            seed,
            pool,
            query_cost,
            rate_limit,
            timeout,
        } = self.settings;
        let [rate, rows, rate_limit] = [rate, rows, rate_limit].map(|count| HumanCount(count.into()));
        let (seconds, [cost, timeout]) = (duration.as_secs_f64(), [query_cost, timeout].map(format_duration));
        let redis = match self.redis {
            "own" => "with a redis-server of the harness's own",
            "given" => "with the Redis of --redis",
            _ => "without Redis",
        };
        Document {
            title: "cofferdam bench",
            facts: vec![
                (
                    "Database",
                    format!(
                        "{}, {rows} rows, {pool} connections, {cost} added to each query",
                        self.database
                    ),
                ),
                ("Instances", format!("{instances}, {redis}")),
                (
                    "Traffic",
                    format!(
                        "{rate} ordinary requests a second, a tenth for rare rows; an attack adds twice that"
                    ),
                ),
                (
                    "Limits",
                    format!(
                        "{rate_limit} queries a second where there is a rate limit; a timeout of {timeout}"
                    ),
                ),
                ("Each column", format!("{seconds} s, seed {seed}")),
            ],
            sections: self
                .comparisons
                .iter()
                .map(|comparison| comparison.section(seconds))
                .collect(),
            notices: &self.notices,
        }
    }
}

impl Comparison {
    fn section(&self, seconds: f64) -> Section<'_> {
        let row = |label: &str, cell: &dyn Fn(&Column) -> String| {
            [label.to_owned()]
                .into_iter()
                .chain(self.columns.iter().map(cell))
                .collect::<Vec<_>>()
        };
        let counted =
            |label, count: fn(&Column) -> u64| row(label, &|column| HumanCount(count(column)).to_string());
        let timed = |label, ms: fn(&Column) -> Option<f64>| {
            row(label, &|column| {
                ms(column).map_or("-".into(), |ms| format!("{ms:.1}"))
            })
        };
        let mut rows = vec![
            row("Ordinary requests that succeed", &|column| {
                share(column.counts.ordinary)
            }),
            row("… for rare rows", &|column| share(column.counts.rare)),
            timed("Ordinary p50, ms", |column| {
                Some(column.latency_us.as_ref()?.p50 / 1e3)
            }),
            timed("Ordinary p99, ms", |column| {
                Some(column.latency_us.as_ref()?.p99 / 1e3)
            }),
            counted("Database queries", |column| column.counts.queries),
        ];
        match self.scenario {
            Scenario::Penetration => rows.push(counted("… for absent ids", |column| {
                column.counts.attack_queries
            })),
            Scenario::Breakdown => rows.push(counted("… for the hot row", |column| {
                column.counts.attack_queries
            })),
            Scenario::Avalanche => rows.push(counted("… rows that they read", |column| {
                column.counts.ids_queried
            })),
            Scenario::Outage | Scenario::Race => {}
        }
        rows.push(counted("Most waiting for a connection", |column| {
            column.counts.most_waiting
        }));
        if self.attack != Attack::Outage {
            rows.push(row("Attack reads that succeed", &|column| {
                share(column.counts.attack)
            }));
        }
        if self.attack == Attack::ColdStart {
            rows.push(timed("Warming before the traffic, ms", |column| {
                column.counts.warm_ms
            }));
        }
        if self.attack == Attack::Race {
            rows.insert(0, counted("Wrong answers", |column| column.counts.attack.wrong));
            rows.insert(
                1,
                timed("Latest one, ms after its write", |column| {
                    (column.counts.attack.wrong > 0).then_some(column.counts.longest_wrong_ms)
                }),
            );
        }
        let lines = self
            .columns
            .iter()
            .map(|each| (each.defence.name(), colour(each.defence), &each.timeline[..]));
        Section {
            title: self.attack.title().into(),
            about: self.attack.about().into(),
            head: row("", &|column| column.defence.name().into()),
            rows,
            plot: Plot {
                lines: lines.collect(),
                latency_of: "ordinary requests",
                attack: self
                    .attack
                    .window()
                    .map(|window| window.start * seconds..window.end * seconds),
            },
        }
    }

    fn notices(&self) -> Vec<String> {
        let (title, mut notices, mut late) = (self.attack.title(), Vec::new(), Vec::new());
        for Column {
            defence,
            counts,
            lateness_us,
            ..
        } in &self.columns
        {
            if let Some(Percentiles { p99, .. }) =
                lateness_us.as_ref().filter(|lateness| lateness.p99 > LATE_US)
            {
                late.push(format!("{:.0} ms ({})", p99 / 1e3, defence.name()));
            }
            if let Some(error) = &counts.first_failure {
                notices.push(format!(
                    "In \"{title}\" ({}), requests failed. The first: {error}",
                    defence.name()
                ));
            }
        }
        if !late.is_empty() {
            notices.push(format!(
                "In \"{title}\" the harness could not offer the rate: one request in 100 began late by {}. \
                 Latencies include that. Lower --rate, or use a release build on an idle machine.",
                late.join(", ")
            ));
        }
        notices
    }
}

/// Rounded down, so that 100% means all.
fn share(Outcomes { sent, succeeded, .. }: Outcomes) -> String {
    (succeeded * 1000)
        .checked_div(sent)
        .map_or("-".into(), |share| format!("{:.1}%", share as f64 / 10.0))
}

fn colour(defence: Defence) -> Colour {
    match defence {
        Defence::None => Plot::RED,
        Defence::RateLimit => Plot::AMBER,
        Defence::NullMarkers | Defence::SingleFlight | Defence::Jitter | Defence::L1 => Plot::PURPLE,
        Defence::Gate | Defence::Lease | Defence::FencedFill => Plot::BLUE,
        Defence::All => Plot::GREEN,
        Defence::AllAndWarm | Defence::AllAndSync => Plot::TEAL,
    }
}
