//! CSV and JSON: the same flat record for each case and library.

use anyhow::Result;
use serde::Serialize;

use super::Series;
use crate::case::{Test, ThreadMode};
use crate::options::Options;

#[derive(Serialize)]
struct Record<'a> {
    library: String,
    test: Test,
    send_memory: &'static str,
    recv_memory: &'static str,
    size: usize,
    window: usize,
    wildcard: bool,
    unexpected: bool,
    both_ways: bool,
    thread_mode: ThreadMode,
    deny_cma: bool,
    iterations: u64,
    mean_us: f32,
    p50_us: f32,
    p99_us: f32,
    p999_us: f32,
    messages_per_s: f32,
    gb_per_s: f32,
    speed_up: Option<f32>,
    path: Option<&'a str>,
    refusal: Option<&'a str>,
    fresh: bool,
}

pub(super) fn csv(all: &[Series], options: &Options) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    records(all, options).iter().try_for_each(|record| writer.serialize(record))?;
    Ok(String::from_utf8(writer.into_inner()?)?)
}

pub(super) fn json(all: &[Series], options: &Options) -> Result<String> {
    Ok(serde_json::to_string_pretty(&records(all, options))? + "\n")
}

fn records<'a>(all: &'a [Series], options: &Options) -> Vec<Record<'a>> {
    let micros = |seconds: f64| (seconds * 1e6) as f32;
    let mut records = Vec::new();
    for (memory, row) in
        all.iter().flat_map(|series| series.rows.iter().map(|row| (series.memory, row)))
    {
        for (figures, path) in row.figures.iter().zip([None, options.against.as_ref()]) {
            let route = figures.route.as_ref();
            records.push(Record {
                library: path.map_or("tagwire".into(), |path| path.display().to_string()),
                test: row.case.test,
                send_memory: memory.send.name(),
                recv_memory: memory.recv.name(),
                size: row.case.size,
                window: row.case.window,
                wildcard: options.wildcard,
                unexpected: options.unexpected,
                both_ways: options.both_ways,
                thread_mode: options.thread_mode,
                deny_cma: options.deny_cma,
                iterations: figures.iterations,
                mean_us: micros(figures.mean),
                p50_us: micros(figures.p50),
                p99_us: micros(figures.p99),
                p999_us: micros(figures.p999),
                messages_per_s: figures.mean.recip() as f32,
                gb_per_s: row.gigabytes_per_second(figures) as f32,
                speed_up: row
                    .speed_up
                    .filter(|_| path.is_none())
                    .map(|[_, median, _]| median as f32),
                path: route.map(|route| route.path.as_str()),
                refusal: route.and_then(|route| route.refusal.as_deref()),
                fresh: options.fresh,
            });
        }
    }
    records
}
