//! A whole run: each memory type, each case, each round, each library.

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tagwire::config::format_size;
use tagwire::internals::uct::tcp::local_addresses;
use tagwire::{Config, ErrorKind};

use crate::case::{Case, Memory};
use crate::control::Setup;
use crate::cpus;
use crate::options::Options;
use crate::output::{Output, Row, Series};
use crate::pair::{Pair, Placement};
use crate::server::Remote;

pub(crate) fn run(options: &Options) -> Result<()> {
    let tables = options.tables()?;
    let placement = place(options)?;
    let memories = memories(options, placement.remote.as_ref());
    ensure!(!memories.is_empty(), "the server has none of this host's memory types");
    let mut output = Output::start(options, &placement)?;
    let cases = || tables.iter().flatten();
    let bytes = cases().map(Case::bytes).max().unwrap_or(0);
    let bar = ProgressBar::new((memories.len() * cases().count()) as u64)
        .with_style(ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}")?)
        .with_finish(ProgressFinish::AndClear);
    for memory in memories {
        bar.set_message(format!("starting on {memory} memory"));
        let (thread_mode, denies_cma) = (options.thread_mode, options.deny_cma);
        let setup = Setup {
            is_first: true,
            memory,
            bytes,
            thread_mode,
            denies_cma,
            is_card_busy: options.busy_card,
            is_only_tagged: cases().all(|case| case.test.is_tagged()),
        };
        let mut pairs = start_pairs(options, &placement, setup, &bar)?;
        for table in &tables {
            let mut rows = Vec::new();
            for &case in table {
                let name = format!("{}, {}, {memory} memory", case.test, format_size(case.size));
                bar.set_message(name.clone());
                rows.push(measure(&mut pairs, case, options.rounds()).context(name)?);
                bar.inc(1);
            }
            let libraries = pairs.iter().map(|pair| pair.library.clone()).collect();
            bar.suspend(|| output.add(Series { memory, libraries, rows }))?;
        }
    }
    drop(bar);
    if let Some(remote) = placement.remote {
        remote.finish();
    }
    output.finish()
}

fn place(options: &Options) -> Result<Placement> {
    let (config, cpus) = (Config::from_env()?, cpus::choose(&options.cpus)?);
    let mut devices = config.net_devices.clone();
    // Two processes on one host have no need to listen to the network.
    let loopback = vec!["lo".to_owned()];
    if devices.is_empty() && options.host.is_none() && local_addresses(&loopback).is_ok() {
        devices = loopback;
    }
    let reach = |host| Remote::reach(host, options, config.link_timeout);
    Ok(Placement { cpus, devices, remote: options.host.as_deref().map(reach).transpose()? })
}

fn memories(options: &Options, remote: Option<&Remote>) -> Vec<Memory> {
    if !options.memories.is_empty() {
        return options.memories.clone();
    }
    let mut present = Memory::present();
    present.retain(|memory| !options.fresh || memory.is_host());
    present.retain(|memory| remote.is_none_or(|remote| remote.has(memory)));
    present
}

/// Tagwire's pair, and then the other library's. Each memory type gets fresh processes, so that
/// host memory is measured as in a program that uses no GPU.
fn start_pairs(
    options: &Options,
    placement: &Placement,
    setup: Setup,
    bar: &ProgressBar,
) -> Result<Vec<Pair>> {
    let mut pairs = vec![Pair::start(placement, None, setup)?];
    let is_unsupported = |error: &anyhow::Error| {
        error.downcast_ref().map(tagwire::Error::kind) == Some(ErrorKind::Unsupported)
    };
    match options.against.as_deref().map(|path| Pair::start(placement, Some(path), setup)) {
        Some(Err(error)) if options.memories.is_empty() && is_unsupported(&error) => {
            bar.suspend(|| eprintln!("tagwire-perf: nothing to compare with: {error}"));
        }
        other => pairs.extend(other.transpose()?),
    }
    Ok(pairs)
}

/// The libraries take turns, so that a change in the machine's speed falls on both.
fn measure(pairs: &mut [Pair], case: Case, rounds: u32) -> Result<Row> {
    let mut figures = vec![Vec::new(); pairs.len()];
    for _ in 0..rounds {
        for (pair, figures) in pairs.iter_mut().zip(&mut figures) {
            figures.push(pair.measure(case).with_context(|| format!("on {}", pair.library))?);
        }
    }
    Ok(Row::new(case, figures))
}
