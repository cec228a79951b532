//! `cofferdam bench`: attacks a database through the cache, with each defence in turn.

// What is run.
mod options;
mod plan;
mod scenario;
mod workload;

// One column, from the load down to the servers.
mod trial;

mod traffic;

mod aside;
mod fleet;

mod origin;
mod relay;
mod server;

// What it found.
mod summary;
mod tally;

use std::path::Path;

use anyhow::{Context, Result};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

pub use self::options::Options;
use self::{
    options::Settings,
    plan::Plan,
    summary::{Comparison, Summary},
    trial::Trial,
    workload::Workload,
};
use crate::{cleanup, database::Database, report, signal::Stop};

pub async fn run(options: Options) -> Result<()> {
    options.output.check()?;
    let (settings, stop) = (options.settings, Stop::catch()?);
    let plan = stop.or(Plan::make(&options)).await?;
    let folder = tempfile::tempdir().context("can't make a temporary folder (TMPDIR sets its place)")?;
    let database = stop.or(connect(&options, folder.path())).await?;

    // Not interrupted: it would be unknown whether there is a table to drop.
    database.create_table().await?;
    let outcome = compare(&plan, &database, settings, &stop).await;
    let dropped = database.drop_table().await;
    // Figures that took minutes are worth showing even if the table stays.
    let shown = outcome.and_then(|comparisons| {
        let summary = Summary::new(&plan, &database, settings, comparisons);
        options.output.show(&summary, &summary.document())
    });
    cleanup::conclude(shown, dropped)
}

async fn connect(options: &Options, folder: &Path) -> Result<Database> {
    let Settings { pool, rows, .. } = options.settings;
    if let Some(url) = &options.database {
        return Database::connect(url, pool, rows)
            .await
            .context("can't use --database");
    }
    let file = folder.join("bench.sqlite");
    let url = format!(
        "sqlite:{}?mode=rwc",
        utf8_percent_encode(&file.to_string_lossy(), NON_ALPHANUMERIC)
    );
    let database = Database::connect(&url, pool, rows).await?;
    // Or every write would stop all readers. A user's file keeps the mode that it has.
    database.execute("PRAGMA journal_mode = WAL".into()).await?;
    Ok(database)
}

async fn compare(
    plan: &Plan,
    database: &Database,
    settings: Settings,
    stop: &Stop,
) -> Result<Vec<Comparison>> {
    let requests = |attack| Workload { attack, settings }.size() * plan.defences(attack).count() as u64;
    let progress = report::progress(
        "Filling the table",
        Some(plan.attacks().map(|(_, each)| requests(each)).sum()),
    );
    progress.tick();
    stop.or(database.fill()).await?;

    let mut comparisons = Vec::new();
    for (scenario, attack) in plan.attacks() {
        let (workload, mut columns) = (Workload { attack, settings }, Vec::new());
        for defence in plan.defences(attack) {
            progress.set_message(format!("{}, {}", attack.title(), defence.name()));
            let trial = Trial {
                database,
                server: plan.server_for(attack),
                workload,
                defence,
            };
            columns.push(trial.run(stop, &progress).await?);
        }
        comparisons.push(Comparison {
            scenario,
            attack,
            columns,
        });
    }
    Ok(comparisons)
}
