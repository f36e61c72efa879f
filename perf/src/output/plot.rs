//! An SVG with a chart for each table, and a line in it for each library.

use std::ops::Range;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use tagwire::config::format_size;

use super::{Row, Series};
use crate::case::Test;

const CHART: (u32, u32) = (520, 360);
/// Blue and orange, which stay apart for readers who see few colours.
const COLOURS: [RGBColor; 2] = [RGBColor(0, 114, 178), RGBColor(230, 130, 0)];
const FONT: &str = "sans-serif";

pub(super) fn render(all: &[Series], conditions: &str) -> Result<String> {
    let (columns, mut svg) = (all.len().min(2), String::new());
    let rows = all.len().div_ceil(columns);
    let size = (CHART.0 * columns as u32, CHART.1 * rows as u32);
    let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
    page.fill(&WHITE)?;
    for (area, series) in page.split_evenly((rows, columns)).into_iter().zip(all) {
        draw(&area, series, conditions)?;
    }
    page.present()?;
    drop(page);
    Ok(svg)
}

fn draw(
    area: &DrawingArea<SVGBackend<'_>, Shift>,
    series: &Series,
    conditions: &str,
) -> Result<()> {
    let test = series.test();
    let lines: Vec<Vec<(f64, f64)>> =
        (0..series.libraries.len()).map(|library| line(&series.rows, library)).collect();
    let points = || lines.iter().flatten();
    let mut chart = ChartBuilder::on(area)
        .caption(format!("{test}, {} memory{conditions}", series.memory), (FONT, 18))
        .margin(14)
        .margin_right(24)
        .x_label_area_size(40)
        .y_label_area_size(60)
        .build_cartesian_2d(
            span(points().map(|point| point.0)).log_scale().base(2.0),
            span(points().map(|point| point.1)).log_scale(),
        )?;
    let is_match = test == Test::TagMatch;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.12))
        .label_style((FONT, 13))
        .x_labels(8)
        .x_label_formatter(&|x| {
            if is_match { format!("{x:.0}") } else { format_size(x.round() as usize) }
        })
        .y_label_formatter(&|y| (*y as f32).to_string())
        .x_desc(if is_match { "queue depth" } else { "message size" })
        .y_desc(if test.is_bandwidth() { "GB/s" } else { "mean time per message, us" })
        .draw()?;
    for ((line, library), colour) in lines.iter().zip(&series.libraries).zip(COLOURS) {
        let stroke = colour.filled().stroke_width(2);
        chart
            .draw_series(LineSeries::new(line.iter().copied(), stroke).point_size(3))?
            .label(library)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], stroke));
    }
    let mut legend = chart.configure_series_labels();
    Ok(legend.position(SeriesLabelPosition::UpperLeft).label_font((FONT, 14)).draw()?)
}

/// Empty messages are left out, as they have no place on these axes.
fn line(rows: &[Row], library: usize) -> Vec<(f64, f64)> {
    let point = |row: &Row| match (row.case.test, &row.figures[library]) {
        (Test::TagMatch, figures) => (row.case.window as f64, figures.mean * 1e6),
        (test, figures) if test.is_latency() => (row.case.size as f64, figures.mean * 1e6),
        (_, figures) => (row.case.size as f64, row.gigabytes_per_second(figures)),
    };
    let mut points: Vec<_> = rows.iter().map(point).filter(|(x, y)| (x * y).is_normal()).collect();
    points.sort_by(|a, b| a.0.total_cmp(&b.0));
    points
}

/// The values' range, with room at each end.
fn span(values: impl Iterator<Item = f64> + Clone) -> Range<f64> {
    let (low, high) = (values.clone().reduce(f64::min), values.reduce(f64::max));
    low.unwrap_or(1.0) / 2.0..high.unwrap_or(1.0) * 2.0
}
