//! `tagwire-info`: what Tagwire can use on this machine, and why it cannot use the rest.

use std::io::{self, Write};
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use clap::Parser;
use comfy_table::{Table, presets};
use tagwire::config::SETTINGS;
use tagwire::internals::uct::{WIRE_VERSION, tcp::local_addresses};
use tagwire::{Address, Allocation, Config, Context, Match, MemoryType, Path, Transport, memory};

/// Too long to be sent eagerly, and too short for its sender to help with the copy.
const TRIAL_BYTES: usize = 16 << 10;
/// Long enough for a second process to start a GPU runtime.
const TRIAL_TIMEOUT: Duration = Duration::from_secs(30);

/// Shows Tagwire's transports, memory types, devices and settings, and why any is unavailable.
#[derive(Parser)]
#[command(name = "tagwire-info", version)]
struct Options {
    /// Be the second process of a trial, with this type of memory
    #[arg(long, hide = true)]
    receive: Option<MemoryType>,
}

fn main() -> ExitCode {
    let outcome = Options::parse().receive.map_or_else(report, receive_trial);
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    eprintln!("tagwire-info: {error:#}");
    ExitCode::FAILURE
}

fn report() -> Result<()> {
    let config = Config::from_env()?;
    let mut out = io::stdout();
    writeln!(out, "Tagwire {}, wire version {WIRE_VERSION}", env!("CARGO_PKG_VERSION"))?;
    let transports = Transport::ALL.map(|kind| (kind.name(), transport(kind, &config)));
    writeln!(out, "\nTransports\n{}", verdicts(transports))?;
    let memories = MemoryType::ALL.map(|kind| (kind.name(), devices(kind)));
    writeln!(out, "\nMemory types\n{}", verdicts(memories))?;
    writeln!(out, "\nSettings")?;
    for setting in SETTINGS {
        let (value, default) = (setting.value(&config), setting.value(&Config::default()));
        let note = if value == default { String::new() } else { format!(" (default: {default})") };
        writeln!(out, " {}={value}{note}\n     {}", setting.name, setting.help)?;
    }
    Ok(())
}

fn verdicts(rows: impl IntoIterator<Item = (&'static str, Result<String>)>) -> String {
    let rows = rows.into_iter().map(|(name, verdict)| match verdict {
        Ok(details) => [name.into(), "yes".into(), details],
        Err(why) => [name.into(), "no".into(), format!("{why:#}")],
    });
    Table::new().load_style(presets::NOTHING).add_rows(rows).trim_fmt()
}

fn devices(kind: MemoryType) -> Result<String> {
    let names = memory::devices(kind)?.into_iter().enumerate();
    Ok(names.map(|(number, name)| format!("{number}: {name}")).collect::<Vec<_>>().join("\n"))
}

/// What the transport is for, if it works here.
fn transport(transport: Transport, config: &Config) -> Result<String> {
    ensure!(config.transports.contains(transport), "TAGWIRE_TLS leaves it out");
    let only = |transports: &[Transport]| {
        let mut config = config.clone();
        config.transports = transports.iter().copied().collect();
        Context::with_config(config)
    };
    match transport {
        Transport::Loopback => Ok("within one process".into()),
        Transport::Shm => {
            only(&[transport])?.worker().map(|_| Ok("rings in shared memory".into()))?
        }
        Transport::Tcp => {
            let sockets = local_addresses(&config.net_devices)?.into_iter();
            let sockets: Vec<String> = sockets.map(|(name, ip)| format!("{name} {ip}")).collect();
            ensure!(!sockets.is_empty(), "no network interface is up");
            Ok(sockets.join("\n"))
        }
        _ if !config.transports.contains(Transport::Shm) => {
            bail!("TAGWIRE_TLS leaves out shm, which it needs")
        }
        Transport::Cma => {
            try_direct_copy(&only(&[Transport::Shm, transport])?, MemoryType::Host)?;
            Ok("one copy between the host memory of two processes".into())
        }
        Transport::GpuIpc => {
            let mut kinds = [MemoryType::Cuda, MemoryType::Rocm].into_iter();
            let kind = kinds.find(|&kind| memory::availability(kind).is_ok());
            let kind = kind.context("there is no GPU")?;
            try_direct_copy(&only(&[Transport::Shm, transport])?, kind)?;
            Ok(format!("one copy between the {kind} memory of two processes"))
        }
    }
}

/// Sends a message to a second process, and succeeds if it arrives there by a direct copy.
///
/// The child does the reading, since Yama lets a parent read its child but no rank read another.
fn try_direct_copy(context: &Context, kind: MemoryType) -> Result<()> {
    let worker = context.worker()?;
    let mut child = Command::new(std::env::current_exe()?)
        .args(["--receive", kind.name()])
        .env("TAGWIRE_TLS", context.config().transports.to_string())
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .context("cannot start a second process")?;
    // It is not an argument, where other users could read its secret.
    writeln!(child.stdin.take().context("no pipe")?, "{}", worker.address())?;
    let (buffer, start) = (Allocation::<u8>::zeroed(kind, TRIAL_BYTES)?, Instant::now());
    let (mut buffer, mut _send) = (Some(buffer), None);
    while child.try_wait()?.is_none() && start.elapsed() < TRIAL_TIMEOUT {
        worker.wait_until(Some(Duration::from_millis(5)), || false);
        if let Some(greeting) = worker.try_claim(0)?
            && let Some(buffer) = buffer.take()
        {
            _send = Some(greeting.reply_endpoint()?.isend(0, buffer));
        }
    }
    child.kill()?;
    let output = child.wait_with_output()?;
    match String::from_utf8_lossy(&output.stderr).trim().trim_start_matches("tagwire-info: ") {
        _ if output.status.success() => Ok(()),
        "" => bail!("a trial with a second process ended with {}", output.status),
        why => bail!("{why}"),
    }
}

fn receive_trial(kind: MemoryType) -> Result<()> {
    let address: Address = io::read_to_string(io::stdin())?.trim().parse()?;
    let worker = Context::new()?.worker()?;
    let peer = worker.connect(&address)?;
    peer.send(0, "")?;
    worker.recv(Match::ANY.from(&peer), &mut Allocation::<u8>::zeroed(kind, TRIAL_BYTES)?)?;
    let statistics = worker.statistics();
    let is_direct = statistics.received(Path::Cma) + statistics.received(Path::GpuIpc) > 0;
    ensure!(is_direct, statistics.last_refusal().unwrap_or("a trial message took another path"));
    Ok(())
}
