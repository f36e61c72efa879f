//! A parent sends numbers to a child process, which sends back their sum.
//!
//! Run it with `cargo run --example two_processes`.

use std::process::Command;

use tagwire::{Address, Context, Match};

const READY: u64 = 1;
const NUMBERS: u64 = 2;
const SUM: u64 = 3;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let worker = Context::new()?.worker()?;

    // An address travels by any means: here, as the child's argument.
    if let Some(address) = std::env::args().nth(1) {
        let parent = worker.connect(&address.parse::<Address>()?)?;
        parent.send(READY, "")?;
        let (numbers, _) = worker.recv_vec::<u64>(Match::tag(NUMBERS).from(&parent))?;
        parent.send(SUM, &[numbers.iter().sum::<u64>()])?;
        return Ok(parent.close()?);
    }

    let mut process =
        Command::new(std::env::current_exe()?).arg(worker.address().to_string()).spawn()?;
    let child = worker.claim(READY)?.reply_endpoint()?;
    child.send(NUMBERS, &(1..=1_000_000).collect::<Vec<u64>>())?;
    let mut sum = [0u64];
    worker.recv(Match::tag(SUM).from(&child), &mut sum)?;
    process.wait()?;
    println!("the child's sum is {}", sum[0]);
    Ok(())
}
