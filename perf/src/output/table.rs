//! Tables for people.

use comfy_table::{CellAlignment, Table, presets};
use tagwire::config::format_size;

use super::{Row, Series};
use crate::case::{Figures, Test};

/// A heading, the table, and why any of its rows took no faster path.
pub(super) fn render(series: &Series, conditions: &str) -> String {
    let test = series.test();
    let meaning = match test {
        Test::TagMatch => "time per message",
        Test::UcpFadd => "time per operation",
        _ if test.is_latency() => "one-way latency",
        _ => "rate and bandwidth",
    };
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    for row in &series.rows {
        let (headings, cells): (Vec<&str>, Vec<String>) = cells(series, row).into_iter().unzip();
        table.set_header(headings).add_row(cells);
    }
    let figures = table.column_count() - 1;
    for column in table.column_iter_mut().take(figures) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    let routes = series.rows.iter().filter_map(|row| row.figures[0].route.as_ref());
    let refused = routes.filter_map(|route| Some((&route.path, route.refusal.as_ref()?)));
    let mut notes: Vec<String> = refused.map(|(path, why)| format!("\n {path}: {why}")).collect();
    notes.dedup();
    let memory = series.memory;
    format!(
        "\n{test}, {memory} memory{conditions}: {meaning}\n{}{}",
        table.trim_fmt(),
        notes.concat()
    )
}

/// Each cell of a row, after its column's heading.
fn cells<'a>(series: &'a Series, row: &Row) -> Vec<(&'a str, String)> {
    let (test, ours) = (row.case.test, &row.figures[0]);
    let time = |seconds: f64| format!("{} us", digits(seconds * 1e6));
    let rate = |figures: &Figures| match 1.0 / figures.mean {
        rate @ 1e6.. => format!("{} M/s", digits(rate / 1e6)),
        rate => format!("{} k/s", digits(rate / 1e3)),
    };
    let bandwidth = |figures| format!("{} GB/s", digits(row.gigabytes_per_second(figures)));
    let mut cells = vec![("size", format_size(row.case.size))];
    if !test.is_latency() {
        let heading = if test == Test::TagMatch { "depth" } else { "window" };
        cells.push((heading, row.case.window.to_string()));
    }
    if let Some([worst, median, best]) = row.speed_up {
        let headline = |figures| match row.case.size {
            ..1024 if test.is_bandwidth() => rate(figures),
            _ if test.is_bandwidth() => bandwidth(figures),
            _ => time(figures.mean),
        };
        cells.extend(
            series.libraries.iter().map(String::as_str).zip(row.figures.iter().map(headline)),
        );
        cells.push(("speed-up", format!("{median:.2}x")));
        cells.push(("range", format!("{worst:.2}-{best:.2}")));
    } else if test.is_bandwidth() {
        cells.extend([("messages", rate(ours)), ("bandwidth", bandwidth(ours))]);
    } else {
        cells.extend([("mean", time(ours.mean)), ("median", time(ours.p50))]);
        cells.extend([("99%", time(ours.p99)), ("99.9%", time(ours.p999))]);
    }
    cells.push(("path", ours.route.as_ref().map_or_else(String::new, |route| route.path.clone())));
    cells
}

/// Three significant digits, or all those before the point.
fn digits(value: f64) -> String {
    let decimals = if value > 0.0 { (2.0 - value.log10().floor()).clamp(0.0, 6.0) } else { 0.0 };
    format!("{value:.*}", decimals as usize)
}
