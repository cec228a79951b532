//! One page that needs no other file. The template escapes all text.

use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{Document, Section};

pub fn page(document: &Document) -> Result<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (document.title) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { (document.title) }
                dl { @for (name, fact) in &document.facts { dt { (name) } dd { (fact) } } }
                @for notice in document.notices { p.notice { (notice) } }
                @for each in &document.sections { (section(each)?) }
            }
        }
    };
    Ok(page.into_string())
}

fn section(section: &Section) -> Result<Markup> {
    Ok(html! {
        section {
            h2 { (section.title) }
            p { (section.about) }
            div.wide {
                table {
                    thead { tr { @for name in &section.head { th scope="col" { (name) } } } }
                    tbody {
                        @for row in &section.rows {
                            tr { th scope="row" { (row[0]) } @for cell in &row[1..] { td { (cell) } } }
                        }
                    }
                }
            }
            figure.wide { "\n" (PreEscaped(section.plot.svg()?)) }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::Plot;

    #[test]
    fn text_never_becomes_markup() {
        let text = || String::from("<script>&");
        let plot = Plot {
            lines: vec![("<script>&", Plot::RED, &[])],
            latency_of: "<script>&",
            attack: None,
        };
        let section = Section {
            title: text(),
            about: text(),
            head: vec![text()],
            rows: vec![vec![text(); 2]],
            plot,
        };
        let document = Document {
            title: "",
            facts: vec![("", text())],
            sections: vec![section],
            notices: &[text()],
        };
        let page = page(&document).unwrap();
        assert_eq!(
            (
                page.matches("<script").count(),
                page.matches("&lt;script&gt;&amp;").count()
            ),
            (0, 9)
        );
    }
}
