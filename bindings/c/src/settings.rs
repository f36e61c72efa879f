//! UCX's settings, as far as they have a meaning here, under Tagwire's own.

use std::collections::BTreeMap;

use nix::net::if_::if_nametoindex;
use tagwire::config::{Transports, parse_size};
use tagwire::{Config, Error, Result, Transport};
use tagwire_uct::tcp::local_addresses;

use crate::abi::ucp_config;
use crate::boundary::{Handle, warn_once};

/// The names in `UCX_TLS` that select each of our transports.
const ALIASES: [(Transport, &[&str]); 8] = [
    (Transport::Loopback, &["self"]),
    (Transport::Shm, &["posix", "mm", "sm", "shm"]),
    (Transport::Shm, &["sysv", "mm", "sm", "shm"]),
    (Transport::Mapped, &["posix", "mm", "sm", "shm"]),
    (Transport::Mapped, &["sysv", "mm", "sm", "shm"]),
    (Transport::Cma, &["cma", "sm", "shm"]),
    (Transport::Tcp, &["tcp"]),
    (Transport::GpuIpc, &["cuda_ipc", "rocm_ipc", "gpu_ipc", "cuda", "rocm"]),
];

/// The names that turn `rdma` on. No `all` or `^` does.
const RDMA_NAMES: [&str; 6] = ["ib", "rc", "rc_v", "rc_x", "rc_verbs", "rc_mlx5"];

/// UCX's settings that then stand for ours.
const RDMA_SETTINGS: [(&str, &str); 3] = [
    ("IB_GID_INDEX", "TAGWIRE_RDMA_GID_INDEX"),
    ("IB_SL", "TAGWIRE_RDMA_SERVICE_LEVEL"),
    ("IB_TRAFFIC_CLASS", "TAGWIRE_RDMA_TRAFFIC_CLASS"),
];

/// UCX's other names. They select nothing, as they do where UCX finds no such hardware.
const OTHER_NAMES: &str = "all xpmem knem rc_gda ud ud_v ud_x \
    ud_verbs ud_mlx5 dc dc_x dc_mlx5 gga gga_mlx5 srd ugni ugni_rdma ugni_smsg ugni_udt cuda_copy \
    gdr_copy rocm_copy rocm_gdr ze ze_copy ze_ipc ze_gdr gaudi gaudi_gdr rdmacm sockcm";

/// The values of `UCX_TLS` and `UCX_NET_DEVICES`, and any `TAGWIRE_*` settings that the client made.
pub(crate) struct Settings {
    transports: String,
    net_devices: String,
    own: Vec<(String, String)>,
    /// UCX's other settings, without `UCX_`. Few have any effect, but clients read them back.
    others: BTreeMap<String, String>,
}

impl Handle for ucp_config {
    type Object = Settings;
}

impl Settings {
    /// Reads each setting from the environment, a name with `prefix` first, or else from `file`.
    pub(crate) fn read(prefix: Option<&str>, file: &str) -> Self {
        let read = |name: &str| {
            let plain = format!("UCX_{name}");
            let prefixed = prefix.map(|it| [format!("{it}_{plain}"), format!("UCX_{it}_{name}")]);
            let mut names = prefixed.iter().flatten().chain([&plain]);
            let from_env = names.find_map(|name| std::env::var(name).ok());
            from_env.or_else(|| value_in(file, &plain)).unwrap_or_default()
        };
        let others = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.to_str()?.strip_prefix("UCX_")?.to_owned(), value.into_string().ok()?))
        });
        let others = others.filter(|(name, _)| name != "TLS" && name != "NET_DEVICES").collect();
        Self { transports: read("TLS"), net_devices: read("NET_DEVICES"), own: Vec::new(), others }
    }

    /// UCX's other settings tune what we do not have, so they are only kept.
    pub(crate) fn set(&mut self, name: &str, value: String) -> Result<()> {
        match name.trim().to_ascii_uppercase().as_str() {
            "TLS" => self.transports = value,
            "NET_DEVICES" => self.net_devices = value,
            name if name.starts_with("TAGWIRE_") => {
                Config::default().set(name, &value)?;
                self.own.push((name.to_owned(), value));
            }
            name => {
                if name.ends_with("SEG_SIZE")
                    && !["auto", "inf"].contains(&&*value.trim().to_lowercase())
                {
                    parse_size(&value)
                        .map_err(|error| Error::invalid(format!("UCX_{name}: {error}")))?;
                }
                self.others.insert(name.to_owned(), value);
            }
        }
        Ok(())
    }

    /// UCX's settings as they were given, one `UCX_NAME=value` on each line.
    pub(crate) fn ucx_lines(&self) -> String {
        let lists = [("TLS", &*self.transports), ("NET_DEVICES", &*self.net_devices)];
        let lists =
            lists.map(|(name, list)| (name, if list.trim().is_empty() { "all" } else { list }));
        let others = self.others.iter().map(|(name, value)| (&**name, &**value));
        let line =
            |(name, value): (&str, &str)| format!("UCX_{name}={}\n", value.replace('\n', " "));
        lists.into_iter().chain(others).map(line).collect()
    }

    /// UCX's settings, overridden by the `TAGWIRE_*` variables and those by the client's.
    pub(crate) fn to_config(&self) -> Result<Config> {
        let mut config = Config::default();
        config.transports = transports(&self.transports);
        let devices = net_devices(&self.net_devices)?;
        config.net_devices = devices.clone().unwrap_or_default();
        config.rdma.ports = self.net_devices.as_str().into();
        for (theirs, ours) in RDMA_SETTINGS {
            // A value in a form that we lack, such as a list, does no harm.
            if let Some(Err(error)) = self.others.get(theirs).map(|value| config.set(ours, value))
                && config.transports.contains(Transport::Rdma)
            {
                warn_once!("UCX_{theirs} is ignored: {error}");
            }
        }
        let is_overridden = std::env::var("TAGWIRE_NET_DEVICES")
            .is_ok_and(|it| !it.trim().is_empty())
            || self.own.iter().any(|(name, _)| name == "TAGWIRE_NET_DEVICES");
        config.read_env()?;
        self.own.iter().try_for_each(|(name, value)| config.set(name, value))?;
        if devices.is_some_and(|names| names.is_empty()) && !is_overridden {
            // RDMA brings it back, on every interface, as its links open over TCP.
            config.transports =
                config.transports.iter().filter(|&it| it != Transport::Tcp).collect();
        }
        let carriers = [Transport::Loopback, Transport::Shm, Transport::Tcp];
        if !carriers.into_iter().any(|carrier| config.transports.contains(carrier)) {
            return Err(Error::invalid(format!(
                "no transport is left by TAGWIRE_TLS, UCX_TLS=`{}` and UCX_NET_DEVICES=`{}`; \
                 allow self, shm, or tcp on an IP interface",
                self.transports, self.net_devices
            )));
        }
        Ok(config)
    }
}

/// The last value of `name` in a settings file. Its `[sections]` are for particular hardware.
fn value_in(file: &str, name: &str) -> Option<String> {
    let general = file.lines().take_while(|line| !line.trim_start().starts_with('['));
    let settings = general.filter_map(|line| line.split('#').next()?.split_once('='));
    settings.filter(|(key, _)| key.trim() == name).last().map(|(_, value)| value.trim().into())
}

/// One of UCX's lists: `all`, some names, or `^` and the names to leave out.
struct List {
    names: Vec<String>,
    excludes: bool,
}

impl List {
    /// `None` if it allows everything.
    fn parse(text: &str) -> Option<Self> {
        let excluded = text.trim().strip_prefix('^');
        let names = excluded.unwrap_or(text).split(',').map(str::trim).filter(|it| !it.is_empty());
        let names: Vec<String> = names.map(str::to_ascii_lowercase).collect();
        let is_all = names.is_empty() || (excluded.is_none() && names.iter().any(|it| it == "all"));
        (!is_all).then_some(Self { names, excludes: excluded.is_some() })
    }

    /// The names that `is_known` does not accept, for a warning.
    fn unknown(&self, is_known: impl Fn(&str) -> bool) -> Option<String> {
        let unknown = self.names.iter().filter(|name| !is_known(name));
        let quoted: Vec<String> = unknown.map(|name| format!("`{name}`")).collect();
        (!quoted.is_empty()).then(|| quoted.join(", "))
    }

    fn allows(&self, aliases: &[&str]) -> bool {
        // A backslash turns off UCX's aliases, and `:aux` limits a transport to connecting.
        let names = self.names.iter().map(|name| name.trim_start_matches('\\'));
        let mut names = names.filter(|name| !name.ends_with(":aux"));
        let is_named = |name: &str| aliases.iter().any(|alias| alias.eq_ignore_ascii_case(name));
        names.any(|name| name == "all" || is_named(name)) != self.excludes
    }
}

fn transports(text: &str) -> Transports {
    let is_rdma = |name: &str| RDMA_NAMES.contains(&name.trim().trim_start_matches('\\'));
    let names_rdma = !text.contains('^') && text.to_ascii_lowercase().split(',').any(is_rdma);
    let rdma = names_rdma.then_some(Transport::Rdma);
    let Some(mut list) = List::parse(text) else {
        return Transports::ALL.iter().chain(rdma).collect();
    };
    if let Some(names) = list.unknown(is_transport) {
        warn_once!("UCX_TLS: no transport is called {names}; use self, sm, tcp, rc, cuda or rocm");
    }
    if !list.excludes {
        // MPI programs expect a message to their own rank within a few polls. Over TCP it takes dozens.
        list.names.push("self".into());
    }
    ALIASES
        .iter()
        .filter(|(_, names)| list.allows(names))
        .map(|&(transport, _)| transport)
        .chain(rdma)
        .collect()
}

/// The IP interfaces that `text` allows, or `None` for all. Names such as `mlx5_0:1` select none.
fn net_devices(text: &str) -> Result<Option<Vec<String>>> {
    let Some(list) = List::parse(text) else { return Ok(None) };
    // An interface may well be left out because it is down.
    let is_known = |name: &str| {
        is_rdma_device(name)
            || if list.excludes { if_nametoindex(name).is_ok() } else { is_up(name) }
    };
    if let Some(names) = list.unknown(is_known) {
        warn_once!("UCX_NET_DEVICES: no interface that is up and has an address is called {names}");
    }
    let mut names = list.names.clone();
    if list.excludes {
        names =
            local_addresses(&[]).unwrap_or_default().into_iter().map(|(name, _)| name).collect();
        names.retain(|name| list.allows(&[name]));
        if names.is_empty() && list.allows(&["lo"]) {
            names.push("lo".into());
        }
    }
    names.retain(|name| is_up(name));
    Ok(Some(names))
}

fn is_transport(name: &str) -> bool {
    let name = name.trim_start_matches('\\').trim_end_matches(":aux");
    ALIASES.iter().any(|(_, names)| names.contains(&name))
        || RDMA_NAMES.contains(&name)
        || OTHER_NAMES.split(' ').any(|other| other == name)
}

fn is_up(interface: &str) -> bool {
    local_addresses(&[interface.into()]).is_ok()
}

/// Whether `name` is a card and its port, such as `mlx5_0:1`, or a Mellanox card alone.
fn is_rdma_device(name: &str) -> bool {
    name.starts_with("mlx")
        || name.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u8>().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ucx_names_select_our_transports() {
        for (theirs, ours) in [
            ("", "self,shm,cma,tcp,gpu-ipc,mapped"),
            (" All ", "self,shm,cma,tcp,gpu-ipc,mapped"),
            ("tcp", "self,tcp"),
            ("sm, SELF", "self,shm,cma,mapped"),
            ("mm", "self,shm,mapped"),
            ("\\sysv,tcp:aux", "self,shm,mapped"),
            ("dc_x,ud,self,cuda", "self,gpu-ipc"),
            ("RC, sm", "self,shm,cma,tcp,mapped,rdma"),
            ("all,ib", "self,shm,cma,tcp,gpu-ipc,mapped,rdma"),
            ("^tcp,rc", "self,shm,cma,gpu-ipc,mapped"),
            ("tcp,cuda_copy", "self,tcp"),
            ("^tcp", "self,shm,cma,gpu-ipc,mapped"),
            ("^posix,xpmem,ib", "self,shm,cma,tcp,gpu-ipc,mapped"),
            ("^posix,sysv", "self,cma,tcp,gpu-ipc"),
            ("^self,shm,cuda_ipc", "tcp"),
        ] {
            assert_eq!(transports(theirs).to_string(), ours, "UCX_TLS={theirs}");
        }
    }

    #[test]
    fn ucx_names_choose_the_rdma_port_and_leave_tcp_to_open_its_links() {
        let mut settings = Settings::read(None, "");
        for (name, value) in [("TLS", "rc"), ("NET_DEVICES", "mlx5_0:1"), ("IB_GID_INDEX", "3")] {
            settings.set(name, value.into()).unwrap();
        }
        let Config { transports, rdma, .. } = settings.to_config().unwrap();
        assert!(rdma.ports.allows("mlx5_0", 1) && !rdma.ports.allows("mlx5_1", 1));
        assert_eq!((transports.contains(Transport::Tcp), rdma.gid_index), (true, Some(3)));
    }

    #[test]
    fn only_ip_interfaces_are_selected() {
        assert_eq!(net_devices("all").unwrap(), None);
        assert_eq!(net_devices("mlx5_0:1, lo").unwrap().unwrap(), ["lo"]);
        assert!(net_devices("mlx5_0:1").unwrap().unwrap().is_empty());
        assert!(!net_devices("^lo").unwrap().unwrap().contains(&"lo".to_owned()));
    }
}
