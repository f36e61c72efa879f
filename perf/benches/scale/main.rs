//! What many peers and many connections cost, between real processes of an ordinary user.

#[path = "../../src/cpus.rs"]
mod cpus;
mod member;
mod process;

use std::time::Instant;

use anyhow::{Context, Result};
use clap::Parser;
use nix::sys::resource::{Resource, setrlimit};

use self::member::{Order, Usage};
use self::process::Process;

const LATENCY_ROUNDS: usize = 21;
const ROUND_TRIPS: u32 = 50_000;
/// The whole benchmark's watchdog, in seconds.
const PATIENCE: u32 = 300;

/// Measures the cost of quiet peers, an all-to-all, cycles of connect and close, and a server.
#[derive(Parser)]
struct Options {
    /// Quiet peers beside a busy pair
    #[arg(long, default_value_t = 256)]
    peers: u32,
    /// Processes in the all-to-all
    #[arg(long, default_value_t = 64)]
    processes: u32,
    /// Cycles of connect and close in each of five stretches
    #[arg(long, default_value_t = 2000)]
    cycles: u32,
    /// Clients that come and go at the server, in each of five stretches
    #[arg(long, default_value_t = 400)]
    clients: u32,
    /// The limit on descriptors
    #[arg(long, default_value_t = 1024)]
    descriptors: u64,
    /// Given by `cargo bench`, and not by `cargo test`
    #[arg(long, hide = true)]
    bench: bool,
    #[arg(long, hide = true)]
    member: bool,
}

fn main() -> Result<()> {
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let options = Options::parse();
    if options.member {
        return member::serve();
    }
    nix::unistd::alarm::set(PATIENCE);
    setrlimit(Resource::RLIMIT_NOFILE, options.descriptors, options.descriptors)
        .context("cannot set the limit on descriptors")?;
    println!("As uid {}, with at most {} descriptors.", process::user(), options.descriptors);
    quiet_peers(options.peers.max(1))?;
    all_to_all(options.processes.max(2))?;
    connect_and_close(options.cycles)?;
    clients_come_and_go(options.clients)
}

/// Two pairs take turns at a ping-pong. One process of the second has the quiet peers as well.
fn quiet_peers(count: u32) -> Result<()> {
    let (mut alone, mut crowded) = (busy_pair()?, busy_pair()?);
    let (hub, mut quiet) = (&mut crowded[0], Process::start_many(count)?);
    let before: Usage = hub.ask(&Order::Usage)?;
    hub.ask::<()>(&Order::Connect(quiet.iter().map(Process::address).collect()))?;
    Process::ask_all::<()>(&mut quiet, &Order::Connect(vec![hub.address()]))?;
    hub.tell(&Order::Exchange)?;
    Process::ask_all::<()>(&mut quiet, &Order::Exchange)?;
    hub.hear::<()>()?;
    let mut rounds = Vec::new();
    for _ in 0..LATENCY_ROUNDS {
        rounds.push((latency(&mut alone)?, latency(&mut crowded)?));
    }
    rounds.sort_by(|a, b| (a.1 / a.0).total_cmp(&(b.1 / b.0)));
    let (without, with) = rounds[LATENCY_ROUNDS / 2];
    let after: Usage = crowded[0].ask(&Order::Usage)?;
    let each = |before: u64, after: u64| (after as f64 - before as f64) / f64::from(count);
    println!("\n{count} quiet peers");
    println!(
        "  8-byte latency {with:.3} us, against {without:.3} us without them: {:+.1}%",
        (with / without - 1.0) * 100.0
    );
    println!(
        "  each costs {:.1} KiB resident and {:.1} descriptors",
        each(before.resident_kib, after.resident_kib),
        each(before.descriptors, after.descriptors)
    );
    Ok(())
}

fn all_to_all(count: u32) -> Result<()> {
    let mut all = Process::start_many(count)?;
    let (addresses, start) = (all.iter().map(Process::address).collect(), Instant::now());
    Process::ask_all::<()>(&mut all, &Order::Connect(addresses))?;
    let connected = start.elapsed();
    Process::ask_all::<()>(&mut all, &Order::Exchange)?;
    let exchanged = start.elapsed() - connected;
    let usages: Vec<Usage> = Process::ask_all(&mut all, &Order::Usage)?;
    let most = |of: fn(&Usage) -> u64| usages.iter().map(of).max().unwrap_or(0);
    println!("\n{count} processes, all to all");
    println!(
        "  connected with no progress in {connected:.2?}; all messages were right {exchanged:.2?} later"
    );
    println!(
        "  each has at most {} KiB resident and {} descriptors",
        most(|usage| usage.resident_kib),
        most(|usage| usage.descriptors)
    );
    Ok(())
}

fn connect_and_close(cycles: u32) -> Result<()> {
    let mut pair = Process::start_many(2)?;
    println!("\nConnect, send, hear the answer, close");
    for stretch in 1..=5 {
        let (address, start) = (pair[1].address(), Instant::now());
        pair[1].tell(&Order::Answer(cycles))?;
        pair[0].ask::<()>(&Order::Call(address, cycles))?;
        pair[1].hear::<()>()?;
        let each = start.elapsed() / cycles.max(1);
        let usages: Vec<Usage> = Process::ask_all(&mut pair, &Order::Usage)?;
        let done = u64::from(cycles) * stretch;
        println!(
            "  after {done:6} at {each:.0?} each: caller {}; listener {}",
            usages[0], usages[1]
        );
    }
    Ok(())
}

/// Each client is a new worker, and several processes have a crowd of them connected at a time.
fn clients_come_and_go(count: u32) -> Result<()> {
    const PROCESSES: u32 = 4;
    let (mut server, mut clients) =
        (Process::start_many(1)?.remove(0), Process::start_many(PROCESSES)?);
    let (port, share): (String, _) = (server.ask(&Order::Listen)?, count.div_ceil(PROCESSES));
    println!("\nA server whose clients connect, ask, hear the answer and leave");
    for stretch in 1..=5 {
        let start = Instant::now();
        server.tell(&Order::Serve(share * PROCESSES))?;
        Process::ask_all::<()>(&mut clients, &Order::Visit(port.clone(), share))?;
        server.hear::<()>()?;
        let each = start.elapsed() / (share * PROCESSES).max(1);
        let usage: Usage = server.ask(&Order::Usage)?;
        println!("  after {:6} at {each:.0?} each: server {usage}", share * PROCESSES * stretch);
    }
    Ok(())
}

fn busy_pair() -> Result<Vec<Process>> {
    let mut pair = Process::start_many(2)?;
    for (index, cpu) in cpus::choose(&[])?.into_iter().enumerate() {
        let other = pair[1 - index].address();
        pair[index].ask::<()>(&Order::Pin(cpu))?;
        pair[index].ask::<()>(&Order::Connect(vec![other]))?;
    }
    Process::ask_all::<()>(&mut pair, &Order::Exchange).map(|_| pair)
}

/// One way, in microseconds.
fn latency(pair: &mut [Process]) -> Result<f64> {
    pair[1].tell(&Order::PingPong { count: ROUND_TRIPS, starts: false })?;
    let seconds: f64 = pair[0].ask(&Order::PingPong { count: ROUND_TRIPS, starts: true })?;
    pair[1].hear::<f64>().map(|_| seconds * 1e6 / 2.0)
}
