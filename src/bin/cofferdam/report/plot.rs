//! Queries a second and p99 over time, side by side in one SVG.

use std::ops::Range;

use anyhow::Result;
pub use plotters::style::RGBColor as Colour;
use plotters::{
    coord::{
        Shift,
        ranged1d::{AsRangedCoord, ValueFormatter},
    },
    prelude::*,
};

use crate::timeline::Point;

const SIZE: (u32, u32) = (900, 270);
/// Like the colours of the lines, it reads on white and on black: there is no background.
const INK: Colour = Colour(125, 133, 144);

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

pub struct Plot<'a> {
    pub lines: Vec<(&'a str, Colour, &'a [Point])>,
    pub latency_of: &'static str,
    /// These seconds are shaded.
    pub attack: Option<Range<f64>>,
}

impl Plot<'_> {
    pub const RED: Colour = Colour(229, 72, 77);
    pub const AMBER: Colour = Colour(217, 142, 4);
    pub const PURPLE: Colour = Colour(163, 113, 247);
    pub const TEAL: Colour = Colour(18, 165, 184);
    pub const GREEN: Colour = Colour(46, 160, 67);
    pub const BLUE: Colour = Colour(56, 125, 245);

    pub fn svg(&self) -> Result<String> {
        let mut svg = String::new();
        {
            let whole = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
            let (panels, legend) = whole.split_vertically(SIZE.1 - 26);
            let (left, right) = panels.split_horizontally(SIZE.0 / 2);

            let most = self
                .points()
                .map(|point| point.queries_per_second)
                .fold(1.0, f64::max);
            let queries = |point: &Point| Some(point.queries_per_second);
            self.panel(&left, "Database queries a second", 0.0..most * 1.05, queries)?;

            let powers = || {
                self.points()
                    .filter_map(|point| point.p99_ms)
                    .map(|p99| p99.max(1e-4).log10())
            };
            // A little beyond whole powers of ten, so that both get their labels.
            let low = powers().reduce(f64::min).unwrap_or(0.0).floor() - 0.05;
            let high = (powers().fold(low + 1.0, f64::max) - 0.05).ceil() + 0.1;
            let title = format!("p99 of {}, ms", self.latency_of);
            self.panel(
                &right,
                &title,
                (10_f64.powf(low)..10_f64.powf(high)).log_scale(),
                |point| point.p99_ms,
            )?;

            self.legend(&legend)?;
            whole.present()?;
        }
        Ok(svg)
    }

    fn points(&self) -> impl Iterator<Item = &Point> {
        self.lines.iter().flat_map(|(_, _, points)| *points)
    }

    fn panel<Y>(&self, area: &Area, title: &str, scale: Y, value: fn(&Point) -> Option<f64>) -> Result<()>
    where
        Y: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>,
    {
        // Points stand in the middle of their steps.
        let seconds = || self.points().map(|point| point.seconds);
        let end = seconds().fold(1e-6, f64::max) + seconds().reduce(f64::min).unwrap_or(0.0);
        let mut chart = ChartBuilder::on(area)
            .caption(title, font(18))
            .margin(4)
            .margin_right(22)
            .x_label_area_size(24)
            .y_label_area_size(52)
            .build_cartesian_2d(0.0..end, scale)?;
        if let Some(attack) = &self.attack {
            let Range {
                start: bottom,
                end: top,
            } = chart.y_range();
            let corners = [(attack.start, bottom), (attack.end, top)];
            chart.draw_series([Rectangle::new(corners, INK.mix(0.1).filled())])?;
        }
        let number = |value: &f64| ((value * 1e6).round() / 1e6).to_string();
        chart
            .configure_mesh()
            .disable_x_mesh()
            .max_light_lines(0)
            .bold_line_style(INK.mix(0.25))
            .axis_style(INK.mix(0.6))
            .label_style(font(15))
            .x_labels(7)
            .y_labels(6)
            .x_label_formatter(&|seconds| format!("{} s", number(seconds)))
            .y_label_formatter(&number)
            .draw()?;
        for (_, colour, points) in &self.lines {
            let line = points
                .iter()
                .filter_map(|point| Some((point.seconds, value(point)?)));
            chart.draw_series(LineSeries::new(line, colour.stroke_width(2)))?;
        }
        Ok(())
    }

    fn legend(&self, area: &Area) -> Result<()> {
        let lines = self
            .lines
            .iter()
            .map(|(name, colour, _)| (*name, colour.filled(), 2));
        let shade = self.attack.as_ref().map(|_| ("attack", INK.mix(0.2).filled(), 7));
        let mut x = 56;
        for (name, style, half_height) in lines.chain(shade) {
            area.draw(&Rectangle::new(
                [(x, 13 - half_height), (x + 18, 13 + half_height)],
                style,
            ))?;
            area.draw_text(name, &font(16), (x + 24, 7))?;
            x += 46 + 7 * name.len() as i32;
        }
        Ok(())
    }
}

fn font(size: u32) -> TextStyle<'static> {
    ("sans-serif", size).into_font().color(&INK)
}
