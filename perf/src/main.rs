//! `tagwire-perf`: latency, rate and bandwidth between two processes.
//!
//! The process that the user starts measures nothing. It turns the [`options`] into [`case`]s, has
//! a [`pair`] of fresh processes run them on each library, and writes the [`output`]. Each of those
//! processes is a [`side`], which reaches its library through a [`link`]. One of the two may have
//! been started by a [`server`] on another host.

mod case;
mod control;
mod cpus;
mod kind;
mod launch;
mod link;
mod options;
mod output;
mod pair;
mod run;
mod server;
mod side;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

use self::options::Options;

fn main() -> ExitCode {
    let options = Options::parse();
    let outcome = match &options {
        Options { side: true, .. } => side::serve(&options),
        Options { server: true, .. } => server::serve(&options),
        _ => run::run(&options),
    };
    match outcome {
        Err(error) if !is_reader_gone(&error) => {
            let _ = writeln!(io::stderr(), "tagwire-perf: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn is_reader_gone(error: &anyhow::Error) -> bool {
    error.is::<output::Unwritable>()
        && error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe)
}
