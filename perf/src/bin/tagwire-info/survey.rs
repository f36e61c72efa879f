//! What Tagwire can use on this machine. A [`Survey`] prints as text, and serialises as JSON.

use std::fmt::{self, Display};

use anyhow::{Context as _, Result, bail, ensure};
use comfy_table::{Table, presets};
use serde::Serialize;
use tagwire::config::SETTINGS;
use tagwire::internals::uct::{WIRE_VERSION, rdma, tcp::local_addresses};
use tagwire::{Config, Context, MemoryType, Transport, memory};

use crate::trial;

/// Scripts read these fields by name, and docs/programs.md lists them.
#[derive(Serialize)]
pub(crate) struct Survey {
    version: &'static str,
    wire_version: u64,
    transports: Vec<Verdict>,
    rdma_ports: Vec<Verdict>,
    memory_types: Vec<Verdict>,
    settings: Vec<Setting>,
}

/// Whether one thing can be used.
#[derive(Serialize)]
struct Verdict {
    name: String,
    available: bool,
    /// Its devices, its interfaces or its purpose, if it is available.
    details: Vec<String>,
    /// Why it is not.
    reason: Option<String>,
}

#[derive(Serialize)]
struct Setting {
    name: &'static str,
    value: String,
    default: String,
    help: &'static str,
}

impl Survey {
    pub(crate) fn take(config: &Config) -> Self {
        let settings = SETTINGS.iter().map(|setting| Setting {
            name: setting.name,
            value: setting.value(config),
            default: setting.value(&Config::default()),
            help: setting.help,
        });
        Self {
            version: env!("CARGO_PKG_VERSION"),
            wire_version: WIRE_VERSION.into(),
            transports: Transport::ALL
                .map(|it| Verdict::new(it.name(), transport(it, config)))
                .into(),
            rdma_ports: rdma::ports().unwrap_or_default().iter().map(Verdict::of_port).collect(),
            memory_types: MemoryType::ALL.map(|it| Verdict::new(it.name(), devices(it))).into(),
            settings: settings.collect(),
        }
    }
}

impl Display for Survey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Tagwire {}, wire version {}", self.version, self.wire_version)?;
        writeln!(f, "\nTransports\n{}", table(&self.transports))?;
        if !self.rdma_ports.is_empty() {
            writeln!(f, "\nRDMA ports\n{}", table(&self.rdma_ports))?;
        }
        writeln!(f, "\nMemory types\n{}", table(&self.memory_types))?;
        write!(f, "\nSettings")?;
        for Setting { name, value, default, help } in &self.settings {
            let note =
                if value == default { String::new() } else { format!(" (default: {default})") };
            write!(f, "\n {name}={value}{note}\n     {help}")?;
        }
        Ok(())
    }
}

impl Verdict {
    /// `outcome` has one detail on each line.
    fn new(name: &str, outcome: Result<String>) -> Self {
        Self {
            name: name.into(),
            available: outcome.is_ok(),
            details: outcome.iter().flat_map(|text| text.lines()).map(str::to_owned).collect(),
            reason: outcome.err().map(|why| format!("{why:#}")),
        }
    }

    fn of_port(port: &rdma::Port) -> Self {
        let gids: Vec<_> = port.gids.iter().map(ToString::to_string).collect();
        let gids = port.is_active.then(|| gids.join("\n"));
        Self::new(&port.to_string(), gids.context("it is not active"))
    }
}

fn table(verdicts: &[Verdict]) -> String {
    let rows = verdicts.iter().map(|Verdict { name, details, reason, .. }| match reason {
        None => [name.clone(), "yes".into(), details.join("\n")],
        Some(why) => [name.clone(), "no".into(), why.clone()],
    });
    Table::new().load_style(presets::NOTHING).add_rows(rows).trim_fmt()
}

fn devices(kind: MemoryType) -> Result<String> {
    let names = memory::devices(kind)?.into_iter().enumerate();
    Ok(names.map(|(number, name)| format!("{number}: {name}")).collect::<Vec<_>>().join("\n"))
}

/// What the transport is for, if it works here.
fn transport(transport: Transport, config: &Config) -> Result<String> {
    if !config.transports.contains(transport) {
        ensure!(transport != Transport::Rdma, "it is off unless TAGWIRE_TLS names it: all,rdma");
        bail!("TAGWIRE_TLS leaves it out");
    }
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
        Transport::Rdma => {
            let (port, gid) = rdma::chosen_port(config).map_err(anyhow::Error::msg)?;
            let limit = trial::rdma(&only(&[transport])?)?;
            Ok(format!("{port}, {gid}\n{}", limit.unwrap_or("large host messages are not copied")))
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
