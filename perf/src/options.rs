//! The command line, and the cases that it asks for.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::RangedU64ValueParser;
use clap::{ArgGroup, Parser, value_parser};
use tagwire::config::{parse_duration, parse_size};

use crate::case::{Case, Length, Memory, Test, ThreadMode};

/// The most messages in flight. It keeps `tag_match -U` under a worker's limit on unmatched ones.
pub(crate) const MAX_WINDOW: usize = 1 << 19;

const SIZES: [usize; 7] = [8, 256, 4 << 10, 64 << 10, 1 << 20, 16 << 20, 64 << 20];
const DEPTHS: [usize; 3] = [16, 512, 16384];

/// Measures messages and one-sided access between two processes, and checks the bytes that arrive.
///
/// With no arguments it starts both processes here, and measures latency and bandwidth over a
/// sweep of sizes for each type of memory that is present.
#[derive(Debug, Parser)]
#[command(name = "tagwire-perf", version)]
#[command(group(ArgGroup::new("client").multiple(true).conflicts_with("server").args([
    "host", "tests", "sizes", "memories", "iterations", "warm_up", "time", "window", "depths",
    "wildcard", "unexpected", "both_ways", "fresh", "thread_mode", "deny_cma", "rounds", "csv", "json",
    "plot",
])))]
pub(crate) struct Options {
    /// The host on which `tagwire-perf --server` waits [default: start both processes here]
    pub(crate) host: Option<String>,

    /// Tests to run [default: tag_lat,tag_bw]
    #[arg(short, long = "test", value_name = "TEST", value_delimiter = ',', ignore_case = true)]
    tests: Vec<Test>,

    /// Message sizes, one case for each, such as 8,4k,1m [default: a sweep from 8 B to 64 MiB]
    #[arg(short, long = "size", value_name = "SIZE", value_delimiter = ',', value_parser = parse_size)]
    sizes: Vec<usize>,

    /// Memory of the send and receive buffers: host, cuda, cuda-managed, rocm or rocm-managed; or
    /// cuda-pool, cuda-mapped, cuda-exportable-pool or cuda-exportable-mapped.
    /// May be repeated [default: each type present]
    #[arg(short, long = "memory", value_name = "SEND[,RECV]")]
    pub(crate) memories: Vec<Memory>,

    /// Round trips or messages to measure [default: as many as fill --time]
    #[arg(short = 'n', long, value_parser = value_parser!(u64).range(1..))]
    iterations: Option<u64>,

    /// Iterations before the clock starts [default: one window, or a tenth of -n]
    #[arg(short, long, value_name = "ITERATIONS")]
    warm_up: Option<u64>,

    /// About how long to measure each case
    #[arg(long, default_value = "150ms", value_parser = parse_duration, conflicts_with = "iterations")]
    time: Duration,

    /// Sends in flight in a bandwidth test [default: 256 up to 4 KiB, then 16, within 64 MiB]
    #[arg(short = 'O', long = "outstanding", value_name = "COUNT", value_parser = window_parser())]
    window: Option<usize>,

    /// Queue depths for tag_match [default: 16,512,16384]
    #[arg(long = "depth", value_name = "DEPTH", value_delimiter = ',', value_parser = window_parser())]
    depths: Vec<usize>,

    /// Receive with a wildcard tag; in tag_match, with the low 24 bits of the mask open
    #[arg(short = 'C', long)]
    pub(crate) wildcard: bool,

    /// Let each message arrive before its receive is posted
    #[arg(short = 'U', long)]
    pub(crate) unexpected: bool,

    /// Have both processes send at once
    #[arg(long, conflicts_with = "unexpected")]
    pub(crate) both_ways: bool,

    /// Write each message before sending it, and read it on arrival, as programs do
    #[arg(long, conflicts_with = "both_ways")]
    pub(crate) fresh: bool,

    /// The thread safety of the workers
    #[arg(short = 'M', long, value_name = "MODE", default_value = "single", ignore_case = true)]
    pub(crate) thread_mode: ThreadMode,

    /// Make the kernel refuse both processes cross-memory attach, as many containers do
    #[arg(long)]
    pub(crate) deny_cma: bool,

    /// Keep a CUDA kernel running in each process
    #[arg(long)]
    pub(crate) busy_card: bool,

    /// CPUs of the two processes; with a server, of this host's [default: two different cores]
    #[arg(short, long, value_name = "CPU[,CPU]", value_delimiter = ',', value_parser = |text: &str| text.trim().parse::<usize>())]
    pub(crate) cpus: Vec<usize>,

    /// Also run each case on this libucp.so.0, in turn, and print the speed-ups
    #[arg(long, value_name = "LIBRARY", value_parser = library)]
    pub(crate) against: Option<PathBuf>,

    /// How often to run each case; the median is shown [default: 1, or 3 with --against]
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    rounds: Option<u32>,

    /// Write CSV instead of tables
    #[arg(long, conflicts_with = "json")]
    pub(crate) csv: bool,

    /// Write JSON instead of tables
    #[arg(long)]
    pub(crate) json: bool,

    /// Also draw the results
    #[arg(long, value_name = "FILE.svg", value_parser = plot_file)]
    pub(crate) plot: Option<PathBuf>,

    /// Wait for one client on the interfaces in TAGWIRE_NET_DEVICES, and run what it asks for
    #[arg(long)]
    pub(crate) server: bool,

    /// The server's port. A server that is given 0 picks one
    #[arg(short, long, default_value_t = 13337)]
    pub(crate) port: u16,

    /// Be one of the two measuring processes, with orders on standard input
    #[arg(long, hide = true)]
    pub(crate) side: bool,
}

impl Options {
    /// The cases to run for each memory type: a table's worth for each test.
    pub(crate) fn tables(&self) -> Result<Vec<Vec<Case>>> {
        let usual = [Test::TagLat, Test::TagBw];
        let tests = or(&self.tests, if self.fresh { &usual[..1] } else { &usual });
        let is_ping_pong =
            |test: &Test| matches!(test, Test::TagLat | Test::TagSyncLat | Test::UcpAmLat);
        ensure!(
            !self.fresh
                || (tests.iter().all(is_ping_pong) && self.memories.iter().all(|it| it.is_host())),
            "--fresh is only for tag_lat, tag_sync_lat and ucp_am_lat, on host memory"
        );
        let has_match = tests.contains(&Test::TagMatch);
        ensure!(has_match || self.depths.is_empty(), "--depth needs -t tag_match");
        ensure!(!(has_match && self.both_ways), "tag_match cannot run with --both-ways");
        let shapes_tags = self.wildcard || self.unexpected || self.both_ways;
        ensure!(
            !shapes_tags || tests.iter().all(|test| test.is_tagged()),
            "-C, -U and --both-ways are only for the tag_ tests"
        );
        Ok(tests.iter().map(|&test| self.cases(test)).collect())
    }

    pub(crate) fn rounds(&self) -> u32 {
        self.rounds.unwrap_or(if self.against.is_some() { 3 } else { 1 })
    }

    fn cases(&self, test: Test) -> Vec<Case> {
        let sizes = match test {
            Test::UcpFadd => &[8],
            Test::TagMatch => or(&self.sizes, &SIZES[..1]),
            _ => or(&self.sizes, &SIZES),
        };
        let windows = |size: usize| match test {
            Test::TagMatch => or(&self.depths, &DEPTHS).to_vec(),
            _ if test.is_latency() => vec![1],
            _ => vec![self.window.unwrap_or_else(|| default_window(size))],
        };
        let case = |size, window: usize| Case {
            test,
            size,
            window,
            is_wildcard: self.wildcard,
            is_unexpected: self.unexpected,
            is_both_ways: self.both_ways,
            is_fresh: self.fresh,
            warm_up: self.warm_up.unwrap_or((self.iterations.unwrap_or(0) / 10).max(window as u64)),
            length: self.iterations.map_or(Length::About(self.time), Length::Iterations),
        };
        let shapes = sizes
            .iter()
            .flat_map(|&size| windows(size).into_iter().map(move |window| (size, window)));
        shapes.map(|(size, window)| case(size, window)).collect()
    }
}

fn default_window(size: usize) -> usize {
    if size <= 4 << 10 { 256 } else { ((64 << 20) / size).clamp(1, 16) }
}

fn or<'a, T>(given: &'a [T], default: &'a [T]) -> &'a [T] {
    if given.is_empty() { default } else { given }
}

fn window_parser() -> RangedU64ValueParser<usize> {
    (1..=MAX_WINDOW as u64).into()
}

/// An absolute path, which the loader takes for no search term and a spreadsheet for no formula.
fn library(text: &str) -> Result<PathBuf> {
    let path = std::path::absolute(text)?;
    ensure!(path.is_file(), "there is no such file; give the path of a libucp.so.0");
    Ok(path)
}

fn plot_file(text: &str) -> Result<PathBuf> {
    let path = std::path::absolute(text)?;
    let is_svg = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("svg"));
    ensure!(is_svg, "the plot is SVG, so its name must end in .svg");
    ensure!(path.parent().is_some_and(|folder| folder.is_dir()), "its folder does not exist");
    Ok(path)
}
