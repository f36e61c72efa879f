//! The results, as tables, CSV, JSON or a plot.

mod plot;
mod records;
mod table;

use std::io::{self, Write};

use anyhow::{Context, Result};

use crate::case::{Case, Figures, Memory, Test, ThreadMode};
use crate::options::Options;
use crate::pair::Placement;

/// The results of one test on one memory type.
pub(crate) struct Series {
    pub(crate) memory: Memory,
    /// Tagwire's name, and then that of any other library.
    pub(crate) libraries: Vec<String>,
    /// At least one.
    pub(crate) rows: Vec<Row>,
}

/// The results of one case.
pub(crate) struct Row {
    case: Case,
    /// Each library's median round.
    figures: Vec<Figures>,
    /// How many times faster Tagwire was in its worst, median and best round.
    speed_up: Option<[f64; 3]>,
}

/// Writes tables as they are finished, and everything else at the end.
pub(crate) struct Output<'a> {
    options: &'a Options,
    all: Vec<Series>,
}

/// Marks a failure to write the results.
#[derive(Debug)]
pub(crate) struct Unwritable;

impl Row {
    /// Takes each library's rounds, of which there is at least one.
    pub(crate) fn new(case: Case, rounds: Vec<Vec<Figures>>) -> Self {
        let speed_up = rounds.get(1).map(|theirs| {
            let pairs = theirs.iter().zip(&rounds[0]);
            let mut ratios: Vec<f64> =
                pairs.map(|(theirs, ours)| theirs.mean / ours.mean).collect();
            ratios.sort_by(f64::total_cmp);
            [0, (ratios.len() - 1) / 2, ratios.len() - 1].map(|index| ratios[index])
        });
        let median = |mut rounds: Vec<Figures>| {
            rounds.sort_by(|a, b| a.mean.total_cmp(&b.mean));
            rounds.swap_remove(rounds.len() / 2)
        };
        Self { case, figures: rounds.into_iter().map(median).collect(), speed_up }
    }

    fn gigabytes_per_second(&self, figures: &Figures) -> f64 {
        self.case.size as f64 / figures.mean / 1e9
    }
}

impl Series {
    fn test(&self) -> Test {
        self.rows[0].case.test
    }
}

impl<'a> Output<'a> {
    pub(crate) fn start(options: &'a Options, placement: &Placement) -> Result<Self> {
        let output = Self { options, all: Vec::new() };
        let [first, second] = placement.cpus;
        let mut lines = vec![match &placement.remote {
            Some(remote) => format!("A process on CPU {first} and one at {}.", remote.address.ip()),
            None if first == second => {
                format!("Two processes that share CPU {first}, which is slow.")
            }
            None => format!("Two processes on this host, on CPUs {first} and {second}."),
        }];
        lines.extend(options.against.iter().map(|path| format!("Against {}.", path.display())));
        if cfg!(debug_assertions) {
            lines.push("This is a debug build: measure with `cargo run --release`.".into());
        }
        output.say(&lines.join("\n")).map(|()| output)
    }

    pub(crate) fn add(&mut self, series: Series) -> Result<()> {
        self.say(&table::render(&series, &conditions(self.options)))?;
        self.all.push(series);
        Ok(())
    }

    pub(crate) fn finish(self) -> Result<()> {
        self.say("\nThe bytes that arrived were checked after each case, and all were right.")?;
        match self.options {
            Options { csv: true, .. } => print(&records::csv(&self.all, self.options)?)?,
            Options { json: true, .. } => print(&records::json(&self.all, self.options)?)?,
            _ => {}
        }
        let Some(path) = &self.options.plot else { return Ok(()) };
        std::fs::write(path, plot::render(&self.all, &conditions(self.options))?)
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// Writes text that is meant for people, unless a program is reading.
    fn say(&self, text: &str) -> Result<()> {
        if self.options.csv || self.options.json { Ok(()) } else { print(&format!("{text}\n")) }
    }
}

impl std::fmt::Display for Unwritable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("cannot write the results")
    }
}

fn print(text: &str) -> Result<()> {
    io::stdout().write_all(text.as_bytes()).context(Unwritable)
}

/// The options that change what every figure means, each after a comma.
fn conditions(options: &Options) -> String {
    let conditions = [
        (options.wildcard, ", wildcard"),
        (options.unexpected, ", unexpected"),
        (options.both_ways, ", both ways"),
        (options.fresh, ", fresh data"),
        (options.thread_mode == ThreadMode::Multi, ", thread-safe"),
        (options.deny_cma, ", cma denied"),
    ];
    conditions.into_iter().filter_map(|(holds, name)| holds.then_some(name)).collect()
}
