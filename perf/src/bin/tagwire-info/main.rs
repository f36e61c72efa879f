//! `tagwire-info`: what Tagwire can use on this machine, and why it cannot use the rest; or
//! what a running process is waiting for.

mod trial;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context as _, Result, bail, ensure};
use clap::Parser;
use comfy_table::{Table, presets};
use tagwire::config::SETTINGS;
use tagwire::internals::ask_process;
use tagwire::internals::uct::{WIRE_VERSION, tcp::local_addresses};
use tagwire::{Config, Context, MemoryType, Transport, memory};

/// Shows Tagwire's transports, memory types, devices and settings, and why any is unavailable.
#[derive(Parser)]
#[command(name = "tagwire-info", version)]
struct Options {
    /// Show instead what this process of yours is waiting for
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pid: Option<u32>,
    /// Be the second process of a trial, with this type of memory
    #[arg(long, hide = true)]
    receive: Option<MemoryType>,
}

fn main() -> ExitCode {
    let outcome = match Options::parse() {
        Options { receive: Some(memory), .. } => trial::receive(memory),
        Options { pid: Some(pid), .. } => ask(pid),
        _ => report(),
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
            only(&[transport])?.worker()?;
            Ok("rings in shared memory".into())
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
        Transport::Mapped => {
            trial::direct_copy(&only(&[Transport::Shm, transport])?, MemoryType::Host)?;
            Ok("loads and stores in host memory that Tagwire allocated".into())
        }
        Transport::Cma => {
            trial::direct_copy(&only(&[Transport::Shm, transport])?, MemoryType::Host)?;
            let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
            let is_limited = scope.is_ok_and(|scope| scope.trim() == "1");
            let limit = if is_limited { " that share a launcher (Yama is on)" } else { "" };
            Ok(format!("one copy between the host memory of two processes{limit}"))
        }
        Transport::GpuIpc => {
            let mut kinds = [MemoryType::Cuda, MemoryType::Rocm].into_iter();
            let kind = kinds.find(|&kind| memory::availability(kind).is_ok());
            let kind = kind.context("there is no GPU")?;
            trial::direct_copy(&only(&[Transport::Shm, transport])?, kind)?;
            Ok(format!("one copy between the {kind} memory of two processes"))
        }
        _ => bail!("tagwire-info has no trial for this transport"),
    }
}
