//! `tagwire-info`: what Tagwire can use on this machine, and why it cannot use the rest; or
//! what a running process is waiting for.

mod survey;
mod trial;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use survey::Survey;
use tagwire::internals::ask_process;
use tagwire::{Config, MemoryType};

/// Shows Tagwire's transports, memory types, devices and settings, and why any is unavailable.
#[derive(Parser)]
#[command(name = "tagwire-info", version)]
struct Options {
    /// Show instead what this process of yours is waiting for
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pid: Option<u32>,
    /// Print one JSON object, for scripts
    #[arg(long, conflicts_with = "pid")]
    json: bool,
    /// Be the second process of a trial, with this type of memory
    #[arg(long, hide = true)]
    receive: Option<MemoryType>,
}

fn main() -> ExitCode {
    let outcome = match Options::parse() {
        Options { receive: Some(memory), .. } => trial::receive(memory),
        Options { pid: Some(pid), .. } => ask(pid),
        Options { json, .. } => report(json),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    eprintln!("tagwire-info: {error:#}");
    ExitCode::FAILURE
}

fn ask(pid: u32) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", ask_process(pid)?)?)
}

fn report(as_json: bool) -> Result<()> {
    let survey = Survey::take(&Config::from_env()?);
    let text = if as_json { serde_json::to_string_pretty(&survey)? } else { survey.to_string() };
    Ok(writeln!(io::stdout(), "{text}")?)
}
