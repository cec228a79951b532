//! How every command shows its progress and its report.

use std::{
    fmt::Display,
    io::{self, Write},
};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

#[derive(clap::Args)]
pub struct Output {
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

impl Output {
    pub fn print(&self, report: &(impl Display + Serialize)) -> Result<()> {
        let text = if self.json { serde_json::to_string_pretty(report)? } else { report.to_string() };
        writeln!(io::stdout(), "{}", text.trim_end()).context("can't print the report")
    }
}

/// Counts requests on standard error, if that is a terminal, until it is dropped.
pub fn progress(action: &'static str, total: Option<u64>) -> ProgressBar {
    let template = match total {
        Some(_) => "{msg} {wide_bar} {human_pos}/{human_len} requests, {eta} left",
        None => "{msg} {human_pos} requests",
    };
    total
        .map_or_else(ProgressBar::no_length, ProgressBar::new)
        .with_style(ProgressStyle::with_template(template).expect("the template is valid"))
        .with_message(action)
        .with_finish(ProgressFinish::AndClear)
}
