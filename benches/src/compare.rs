//! Runs any list of named trials in interleaved rounds, and prints the medians.

use std::{fmt::Display, pin::Pin, rc::Rc};

use anyhow::{Context, Result};

/// Odd, so that the median is a figure that was measured.
const ROUNDS: usize = 7;
/// Lets a contender finish in the background, so that the next does not pay for it.
const SETTLE: std::time::Duration = std::time::Duration::from_millis(60);

/// The unit and the decimals of a figure that each round gives.
pub type Figure = (&'static str, usize);

/// Runs one round on one contender. Only the round is boxed: the calls in it are static.
pub type Trial<Case> = Box<dyn Fn(Case) -> Pin<Box<dyn Future<Output = Result<Vec<f64>>>>>>;

pub fn trial<Case: 'static>(round: impl AsyncFn(Case) -> Result<Vec<f64>> + 'static) -> Trial<Case> {
    let round = Rc::new(round);
    Box::new(move |case| {
        let round = round.clone();
        Box::pin(async move { round(case).await })
    })
}

/// Prints a column for each of the `entrants`, and a row for each figure of each case.
pub async fn compare<Case: Copy>(
    title: &str,
    figures: &[Figure],
    cases: &[(impl Display, Case)],
    entrants: &[(impl Display, Trial<Case>)],
) -> Result<()> {
    println!("\n{title}: median of {ROUNDS} rounds (lowest to highest)");
    print_row("", entrants.iter().map(|(name, _)| name.to_string()));

    for (label, case) in cases {
        let mut rounds = vec![Vec::new(); entrants.len()];
        for round in 0..ROUNDS {
            // Each round starts with another contender, so that drift favours none.
            for turn in 0..entrants.len() {
                let index = (round + turn) % entrants.len();
                let (name, trial) = &entrants[index];
                rounds[index].push(trial(*case).await.with_context(|| name.to_string())?);
                tokio::time::sleep(SETTLE).await;
            }
        }
        for (index, (unit, decimals)) in figures.iter().enumerate() {
            let cells = rounds
                .iter()
                .map(|rounds| summary(rounds.iter().map(|round| round[index]), *decimals));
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

pub fn print_row(label: &str, cells: impl IntoIterator<Item = impl Display>) {
    let cells: String = cells.into_iter().map(|cell| format!(" {cell:>23}")).collect();
    println!("{label:34}{cells}");
}
