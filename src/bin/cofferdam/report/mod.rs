//! A report as people read it, on a terminal or in a browser.

mod html;
mod output;
mod plot;

use std::fmt;

use comfy_table::{CellAlignment, Table, presets};

pub use self::{
    output::{Output, progress},
    plot::{Colour, Plot},
};

const TEXT_WIDTH: usize = 100;

pub struct Document<'a> {
    pub title: &'static str,
    pub facts: Vec<(&'static str, String)>,
    pub sections: Vec<Section<'a>>,
    /// What was left out, or makes a figure doubtful.
    pub notices: &'a [String],
}

pub struct Section<'a> {
    pub title: String,
    pub about: String,
    pub head: Vec<String>,
    /// Each begins with its label.
    pub rows: Vec<Vec<String>>,
    pub plot: Plot<'a>,
}

impl fmt::Display for Document<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, fact) in &self.facts {
            writeln!(f, "{name:14} {fact}")?;
        }
        for section in &self.sections {
            let mut table = Table::new();
            table
                .load_preset(presets::NOTHING)
                .set_header(&section.head)
                .add_rows(&section.rows);
            table
                .column_iter_mut()
                .skip(1)
                .for_each(|column| column.set_cell_alignment(CellAlignment::Right));
            writeln!(f, "\n{:─<TEXT_WIDTH$}", format!("{} ", section.title))?;
            writeln!(
                f,
                "{}\n\n{}",
                section.about.replace(". ", ".\n"),
                table.trim_fmt()
            )?;
        }
        self.notices
            .iter()
            .try_for_each(|notice| write!(f, "\nNotice: {notice}"))
    }
}
