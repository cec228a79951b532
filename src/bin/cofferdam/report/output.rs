//! How every command shows its progress and its report.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use super::{Document, html};

#[derive(clap::Args)]
pub struct Output {
    /// Print the report as JSON
    #[arg(long)]
    json: bool,

    /// Also write the report to this file, as one page with plots
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

impl Output {
    /// Fails before a run, rather than after it, if the page has nowhere to go.
    pub fn check(&self) -> Result<()> {
        let Some(path) = &self.html else { return Ok(()) };
        ensure!(
            !path.is_dir(),
            "--html {} is a folder; name a file",
            path.display()
        );
        let writable = if path.exists() {
            fs::File::options().append(true).open(path)
        } else {
            tempfile::tempfile_in(Path::new(".").join(path).with_file_name(""))
        };
        writable.map(drop).with_context(|| unwritable(path))
    }

    pub fn show(&self, figures: &impl Serialize, document: &Document) -> Result<()> {
        let text = if self.json {
            serde_json::to_string_pretty(figures)?
        } else {
            document.to_string()
        };
        let printed = writeln!(io::stdout(), "{}", text.trim_end()).context("can't print the report");
        if let Some(path) = &self.html {
            fs::write(path, html::page(document)?).with_context(|| unwritable(path))?;
        }
        printed
    }
}

fn unwritable(path: &Path) -> String {
    format!(
        "can't write --html {}; name a file in a folder that you may write to",
        path.display()
    )
}

/// Counts requests on standard error, if that is a terminal, until it is dropped.
pub fn progress(action: &str, total: Option<u64>) -> ProgressBar {
    let template = match total {
        Some(_) => "{msg} {wide_bar} {human_pos}/{human_len} requests, {eta} left",
        None => "{msg} {human_pos} requests",
    };
    total
        .map_or_else(ProgressBar::no_length, ProgressBar::new)
        .with_style(ProgressStyle::with_template(template).expect("the template is valid"))
        .with_message(action.to_owned())
        .with_finish(ProgressFinish::AndClear)
}
