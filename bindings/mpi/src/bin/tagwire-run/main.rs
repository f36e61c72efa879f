//! Starts the ranks of a parallel program on this host.
//!
//! It is two processes, so that whichever is killed the other is left to clear up. The
//! [front] is the one that the user sees. Its child, the [supervisor](job), starts the ranks.

mod binding;
mod deadlock;
mod front;
mod job;
mod options;
mod output;
mod pmi;
mod processes;
mod rank;
mod roster;
mod verdict;

use std::process::ExitCode;

use options::{Action, Options};

/// The launcher itself failed, as `env` and `timeout` report it.
const LAUNCHER_FAILED: u8 = 125;

fn main() -> ExitCode {
    let outcome = match Options::parse() {
        Ok(Action::Run(options)) => front::run(|front| job::run(&options, front)),
        Ok(Action::Print(text)) => output::print(&text).map(|()| 0),
        Err(error) => {
            output::report(format_args!("{error}\n{}", options::USAGE));
            Ok(2)
        }
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        output::report(error);
        LAUNCHER_FAILED
    }))
}
