//! The soak test: random traffic among processes that go away for a while, or are killed, at random.
//!
//! It runs in rounds. In each, every member sends to all others while some are killed. Then the
//! survivors tell each other how much they sent, and each waits until it has it all, whole, once
//! and in order. A round that does not end is a hang.

mod inbox;
mod member;
mod message;
mod supervisor;

use std::time::Duration;

use clap::Parser;

/// Runs random traffic among processes on this host, kills some at random, and checks every payload.
#[derive(Parser)]
struct Arguments {
    /// How long to run, such as 10min
    #[arg(long, default_value = "10min", value_parser = tagwire::config::parse_duration)]
    time: Duration,
    /// How many processes take part
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u8).range(3..))]
    processes: u8,
    /// The seed of every random choice
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Be one of the processes
    #[arg(long, hide = true)]
    member: bool,
}

fn main() {
    let Arguments { time, processes, seed, member } = Arguments::parse();
    let random = fastrand::Rng::with_seed(seed);
    if member { member::run(random) } else { supervisor::run(time, processes.into(), random) }
}

/// The lines of `input`, read by a thread of their own.
fn lines_of(input: impl std::io::Read + Send + 'static) -> std::sync::mpsc::Receiver<String> {
    use std::io::{BufRead, BufReader};
    let (sender, lines) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        BufReader::new(input).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
    });
    lines
}
