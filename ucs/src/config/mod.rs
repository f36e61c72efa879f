//! Settings: one typed [`Config`], and the `TAGWIRE_*` variables over it.

mod rdma;
mod transports;
mod unknown;
mod values;

use std::time::Duration;

pub use rdma::{Rdma, RdmaPorts};
pub use transports::{Transport, Transports};
pub use unknown::unknown_variables;
pub(crate) use values::parse_name;
pub use values::{format_size, parse_duration, parse_size};

use crate::{Error, Result};

/// Everything that can be set. The defaults need no tuning. `tagwire::Context` shows an example.
///
/// A value that is malformed or out of range is [`InvalidInput`](crate::ErrorKind::InvalidInput), with a
/// message that names its variable.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// The transports that may be used.
    pub transports: Transports,
    /// The network interfaces that TCP listens on; all of them if empty.
    pub net_devices: Vec<String>,
    /// Bytes of unmatched messages that one worker keeps, beyond a small allowance for each peer.
    pub unmatched_budget: usize,
    /// How long a TCP peer's machine may stay silent before the peer counts as lost.
    pub link_timeout: Duration,
    /// Bytes of other processes' GPU allocations that stay mapped after 10 s without use.
    pub gpu_import_limit: usize,
    /// Whether GPU messages avoid copies that would wait for the card to switch processes.
    pub gpu_busy: GpuBusy,
    /// How long a blocking call waits before it is examined as a possible hang; never if absent.
    pub hang_after: Option<Duration>,
    /// Whether transfers go on while the program is outside the library.
    pub progress: Progress,
    /// Which adapter RDMA uses, and how.
    pub rdma: Rdma,
}

/// Which threads make progress on a worker's transfers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// The program's own calls, and the library's thread while there are none.
    Auto,
    /// Only the program's own calls.
    Manual,
}

impl Progress {
    fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Manual => "manual",
        }
    }
}

/// Whether kernels keep the card busy, so that messages are quicker through the host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum GpuBusy {
    /// For a while after a copy has been seen to wait.
    #[default]
    Auto,
    /// Always.
    Yes,
    /// Never.
    No,
}

impl GpuBusy {
    fn name(self) -> &'static str {
        ["auto", "yes", "no"][self as usize]
    }
}

/// One environment variable, with its help.
#[derive(Debug)]
pub struct Setting {
    /// The variable's name.
    pub name: &'static str,
    /// What it sets, and the values it takes.
    pub help: &'static str,
    read: fn(&mut Config, &str) -> Result<()>,
    show: fn(&Config) -> String,
}

/// Every setting.
pub static SETTINGS: &[Setting] = &[
    Setting {
        name: "TAGWIRE_TLS",
        help: "Transports to use: all, or a list of self, shm, cma, tcp, gpu-ipc and mapped; a leading ^ excludes them. rdma is off unless it is named, as in all,rdma",
        read: |config, text| text.parse().map(|value| config.transports = value),
        show: |config| config.transports.to_string(),
    },
    Setting {
        name: "TAGWIRE_NET_DEVICES",
        help: "Network interfaces that TCP listens on: all, or a list such as lo,eth0",
        read: |config, text| {
            let names = values::list(text).map(str::to_owned);
            config.net_devices =
                if text.eq_ignore_ascii_case("all") { vec![] } else { names.collect() };
            Ok(())
        },
        show: |config| match &config.net_devices[..] {
            [] => "all".into(),
            names => names.join(","),
        },
    },
    Setting {
        name: "TAGWIRE_UNMATCHED_BUDGET",
        help: "Memory that a worker spends on messages that have no receive yet, such as 64MiB",
        read: |config, text| parse_size(text).map(|value| config.unmatched_budget = value),
        show: |config| format_size(config.unmatched_budget),
    },
    Setting {
        name: "TAGWIRE_LINK_TIMEOUT",
        help: "Silence after which a TCP or RDMA link counts as lost, from 2s to 24h",
        read: |config, text| parse_duration(text).map(|value| config.link_timeout = value),
        show: |config| format!("{:?}", config.link_timeout),
    },
    Setting {
        name: "TAGWIRE_GPU_IMPORT_LIMIT",
        help: "GPU memory of other processes that stays mapped after 10 s without use, such as 2GiB",
        read: |config, text| parse_size(text).map(|value| config.gpu_import_limit = value),
        show: |config| format_size(config.gpu_import_limit),
    },
    Setting {
        name: "TAGWIRE_GPU_BUSY",
        help: "yes: GPU messages go through the host, and need no turn on the card; no: never for that reason; auto: while copies are seen to wait",
        read: |config, text| {
            let choices = [GpuBusy::Auto, GpuBusy::Yes, GpuBusy::No];
            parse_name(text, "choice", &choices, GpuBusy::name).map(|value| config.gpu_busy = value)
        },
        show: |config| config.gpu_busy.name().into(),
    },
    Setting {
        name: "TAGWIRE_HANG_AFTER",
        help: "Time in one blocking call after which a likely hang is reported, from 10ms; or off",
        read: |config, text| {
            let is_off = ["off", "never"].iter().any(|word| text.eq_ignore_ascii_case(word));
            let time = if is_off { Duration::ZERO } else { parse_duration(text)? };
            config.hang_after = Some(time).filter(|time| !time.is_zero());
            Ok(())
        },
        show: |config| config.hang_after.map_or("off".into(), |time| format!("{time:?}")),
    },
    Setting {
        name: "TAGWIRE_PROGRESS",
        help: "auto: a thread moves transfers on while the program computes; manual: only the program's calls do",
        read: |config, text| {
            parse_name(text, "progress mode", &[Progress::Auto, Progress::Manual], Progress::name)
                .map(|value| config.progress = value)
        },
        show: |config| config.progress.name().into(),
    },
    Setting {
        name: "TAGWIRE_RDMA_DEVICES",
        help: "RDMA ports among which a worker chooses one: all, or a list such as mlx5_0:1,mlx5_1; a leading ^ excludes them",
        read: |config, text| {
            config.rdma.ports = text.into();
            Ok(())
        },
        show: |config| config.rdma.ports.to_string(),
    },
    Setting {
        name: "TAGWIRE_RDMA_GID_INDEX",
        help: "The entry of the RDMA port's GID table to send from, or auto",
        read: |config, text| rdma::parse_byte(text, u8::MAX).map(|it| config.rdma.gid_index = it),
        show: |config| config.rdma.gid_index.map_or("auto".into(), |index| index.to_string()),
    },
    Setting {
        name: "TAGWIRE_RDMA_SERVICE_LEVEL",
        help: "The service level of RDMA traffic, from 0 to 15",
        read: |config, text| {
            let level = rdma::parse_byte(text, Rdma::HIGHEST_SERVICE_LEVEL);
            level.map(|level| config.rdma.service_level = level.unwrap_or(0))
        },
        show: |config| config.rdma.service_level.to_string(),
    },
    Setting {
        name: "TAGWIRE_RDMA_TRAFFIC_CLASS",
        help: "The traffic class of RDMA traffic, from 0 to 255: on RoCE, four times the DSCP",
        read: |config, text| {
            let class = rdma::parse_byte(text, u8::MAX);
            class.map(|class| config.rdma.traffic_class = class.unwrap_or(0))
        },
        show: |config| config.rdma.traffic_class.to_string(),
    },
    Setting {
        name: "TAGWIRE_RDMA_COPY_LIMIT",
        help: "The longest message that RDMA copies; a longer one has its own buffers registered",
        read: |config, text| parse_size(text).map(|value| config.rdma.copy_limit = value),
        show: |config| format_size(config.rdma.copy_limit),
    },
];

impl Default for Config {
    fn default() -> Self {
        Self {
            transports: Transports::ALL,
            net_devices: Vec::new(),
            unmatched_budget: 256 << 20,
            link_timeout: Duration::from_secs(30),
            gpu_import_limit: 4 << 30,
            gpu_busy: GpuBusy::Auto,
            hang_after: Some(Duration::from_secs(10)),
            progress: Progress::Auto,
            rdma: Rdma::default(),
        }
    }
}

impl Config {
    /// The defaults, changed by any `TAGWIRE_*` variables.
    pub fn from_env() -> Result<Self> {
        let mut config = Self::default();
        config.read_env()?;
        Ok(config)
    }

    /// Applies the `TAGWIRE_*` variables that are set and not blank.
    ///
    /// The first call in a process names any [unknown ones](unknown_variables) on standard error.
    pub fn read_env(&mut self) -> Result<()> {
        crate::log::read_level();
        unknown::warn_once();
        SETTINGS.iter().try_for_each(|setting| match std::env::var_os(setting.name) {
            Some(text) => self.set(setting.name, &text.to_string_lossy()),
            None => Ok(()),
        })
    }

    /// Sets the variable called `name` from text. Blank text, or an error, changes nothing.
    pub fn set(&mut self, name: &str, text: &str) -> Result<()> {
        let settings: Vec<&Setting> = SETTINGS.iter().collect();
        let setting = parse_name(name, "setting", &settings, |setting| setting.name)?;
        if text.trim().is_empty() {
            return Ok(());
        }
        let mut changed = self.clone();
        (setting.read)(&mut changed, text.trim())
            .map_err(|error| Error::invalid(format!("{}: {error}", setting.name)))?;
        changed.validate()?;
        *self = changed;
        Ok(())
    }

    /// Checks that every value is in its range.
    pub fn validate(&self) -> Result<()> {
        // Keep-alive probes, which tell a busy peer from a lost one, come at most once a second.
        if !(Duration::from_secs(2)..=Duration::from_secs(24 * 3600)).contains(&self.link_timeout) {
            let given = self.link_timeout;
            return Err(Error::invalid(format!(
                "TAGWIRE_LINK_TIMEOUT: {given:?} is not from 2s to 24h"
            )));
        }
        if let Some(given) = self.hang_after.filter(|&time| time < Duration::from_millis(10)) {
            return Err(Error::invalid(format!("TAGWIRE_HANG_AFTER: {given:?} is less than 10ms")));
        }
        if self.rdma.service_level > Rdma::HIGHEST_SERVICE_LEVEL {
            let given = self.rdma.service_level;
            return Err(Error::invalid(format!("TAGWIRE_RDMA_SERVICE_LEVEL: {given} is over 15")));
        }
        Ok(())
    }
}

impl Setting {
    /// This setting's value in `config`, in a form that [`Config::set`] reads.
    pub fn value(&self, config: &Config) -> String {
        (self.show)(config)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shown_values_read_back() {
        let mut config = Config::default();
        config.set("tagwire_tls", " ^CMA, gpu_ipc ").unwrap();
        config.set("TAGWIRE_NET_DEVICES", "lo, eth0").unwrap();
        config.set("TAGWIRE_UNMATCHED_BUDGET", "1.5 m").unwrap();
        config.set("TAGWIRE_LINK_TIMEOUT", "2500ms").unwrap();
        config.set("TAGWIRE_HANG_AFTER", " Off").unwrap();
        assert_eq!(config.hang_after, None);
        config.set("TAGWIRE_PROGRESS", " Manual").unwrap();
        assert_eq!(config.progress, Progress::Manual);
        assert_eq!(config.transports.to_string(), "self,shm,tcp,mapped");
        assert_eq!(config.net_devices, ["lo", "eth0"]);
        let mut copy = Config::default();
        for setting in SETTINGS {
            copy.set(setting.name, &setting.value(&config)).unwrap();
        }
        assert_eq!(copy, config);
    }

    #[test]
    fn a_bad_value_names_the_setting_and_changes_nothing() {
        let mut config = Config::default();
        let error = config.set("TAGWIRE_TLS", "shm,udp").unwrap_err().to_string();
        assert_eq!(
            error,
            "TAGWIRE_TLS: `udp` is not a transport; use one of self, shm, cma, tcp, gpu-ipc, mapped, rdma"
        );
        assert!(config.set("TAGWIRE_LINK_TIMEOUT", "1").is_err());
        assert_eq!(config, Config::default());
    }
}
