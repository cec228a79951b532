//! Runs a work on every contender in interleaved rounds, and prints the medians.

use anyhow::{Context, Result};

use crate::{
    contenders::{self, Field},
    works::Work,
};

/// Odd, so that the median is a figure that was measured.
const ROUNDS: usize = 7;
/// Lets a contender finish in the background, so that the next does not pay for it.
const SETTLE: std::time::Duration = std::time::Duration::from_millis(60);

pub async fn compare<W: Work>(work: W, field: Field, redis: &str) -> Result<()> {
    println!("\n{}: median of {ROUNDS} rounds (lowest to highest)", work.title());
    let entrants = contenders::enter(&work, field, redis).await?;
    print_row("", entrants.iter().map(|(name, _)| name.to_string()));

    for (label, case) in work.cases() {
        let mut rounds = vec![Vec::new(); entrants.len()];
        for round in 0..ROUNDS {
            // Each round starts with another contender, so that drift favours none.
            for turn in 0..entrants.len() {
                let index = (round + turn) % entrants.len();
                let (name, trial) = &entrants[index];
                rounds[index].push(trial(case).await.context(*name)?);
                tokio::time::sleep(SETTLE).await;
            }
        }
        for (index, (unit, decimals)) in W::FIGURES.iter().enumerate() {
            let cells =
                rounds.iter().map(|rounds| summary(rounds.iter().map(|round| round[index]), *decimals));
            print_row(&format!("{label}: {unit}"), cells);
        }
    }
    Ok(())
}

fn summary(figures: impl Iterator<Item = f64>, decimals: usize) -> String {
    let mut sorted: Vec<_> = figures.collect();
    sorted.sort_by(f64::total_cmp);
    let [low, median, high] = [0, ROUNDS / 2, ROUNDS - 1].map(|rank| sorted[rank]);
    format!("{median:.decimals$} ({low:.decimals$} to {high:.decimals$})")
}

fn print_row(label: &str, cells: impl Iterator<Item = String>) {
    let cells: String = cells.map(|cell| format!(" {cell:>23}")).collect();
    println!("{label:34}{cells}");
}
