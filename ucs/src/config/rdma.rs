//! The settings of the RDMA transport.

use std::fmt;

use super::values::list;
use crate::{Error, Result};

/// Which adapter RDMA uses, and how. None of it matters unless the transports have `rdma`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rdma {
    /// The ports among which a worker chooses one.
    pub ports: RdmaPorts,
    /// The entry of the port's GID table that we send from; the likeliest if absent.
    pub gid_index: Option<u8>,
    /// The service level, from 0 to 15.
    pub service_level: u8,
    /// The traffic class. On RoCE v2 it is the IP header's DSCP and ECN bits.
    pub traffic_class: u8,
    /// The longest message that is copied. A longer one has its own buffers registered.
    pub copy_limit: usize,
}

/// A choice of ports, made from text such as `all`, `mlx5_0:1,mlx5_1` or `^mlx5_2`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RdmaPorts {
    names: Vec<String>,
    excludes: bool,
}

impl Rdma {
    pub(super) const HIGHEST_SERVICE_LEVEL: u8 = 15;
}

impl Default for Rdma {
    fn default() -> Self {
        Self {
            ports: RdmaPorts::from("all"),
            gid_index: None,
            service_level: 0,
            traffic_class: 0,
            copy_limit: 128 << 10,
        }
    }
}

impl RdmaPorts {
    /// Whether it has port `number` of `device`.
    pub fn allows(&self, device: &str, number: u8) -> bool {
        let names =
            [device.to_ascii_lowercase(), format!("{device}:{number}").to_ascii_lowercase()];
        names.iter().any(|name| self.names.contains(name)) != self.excludes
    }
}

impl From<&str> for RdmaPorts {
    /// A name that is no port of this host selects nothing, as one list may serve unlike hosts.
    fn from(text: &str) -> Self {
        let excluded = text.trim().strip_prefix('^');
        let names: Vec<_> = list(excluded.unwrap_or(text)).map(str::to_ascii_lowercase).collect();
        if names.is_empty() || (excluded.is_none() && names.iter().any(|name| name == "all")) {
            return Self { names: Vec::new(), excludes: true };
        }
        Self { names, excludes: excluded.is_some() }
    }
}

impl fmt::Display for RdmaPorts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.names.is_empty() {
            return f.write_str("all");
        }
        write!(f, "{}{}", if self.excludes { "^" } else { "" }, self.names.join(","))
    }
}

/// Reads a number of at most `highest`, in decimal or after `0x`. It is absent if the text is `auto`.
pub(super) fn parse_byte(text: &str, highest: u8) -> Result<Option<u8>> {
    let lower = text.to_ascii_lowercase();
    let number = lower.strip_prefix("0x").map_or(lower.parse(), |hex| u8::from_str_radix(hex, 16));
    match number {
        Ok(number) if number <= highest => Ok(Some(number)),
        _ if lower == "auto" => Ok(None),
        _ => Err(Error::invalid(format!("`{text}` is not auto, or a number from 0 to {highest}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Config, Transports};

    #[test]
    fn rdma_is_on_only_where_it_is_named_and_brings_tcp() {
        for (text, set) in [
            ("all", "self,shm,cma,tcp,gpu-ipc,mapped"),
            ("^shm", "self,cma,tcp,gpu-ipc,mapped"),
            ("^rdma", "self,shm,cma,tcp,gpu-ipc,mapped"),
            ("All, RDMA", "self,shm,cma,tcp,gpu-ipc,mapped,rdma"),
            ("rdma", "tcp,rdma"),
        ] {
            assert_eq!(text.parse::<Transports>().unwrap().to_string(), set, "{text}");
        }
    }

    #[test]
    fn ports_are_chosen_as_ucx_chooses_them() {
        let ports = [("mlx5_0", 1), ("mlx5_0", 2), ("mlx5_1", 1)];
        for (text, allowed) in [
            (" All", [true; 3]),
            ("mlx5_0:1", [true, false, false]),
            ("MLX5_0, eth0", [true, true, false]),
            ("^mlx5_0:2", [true, false, true]),
            ("eth0", [false; 3]),
        ] {
            let choice = RdmaPorts::from(text);
            assert_eq!(ports.map(|(name, number)| choice.allows(name, number)), allowed, "{text}");
            assert_eq!(RdmaPorts::from(&*choice.to_string()), choice);
        }
    }

    #[test]
    fn numbers_keep_to_their_ranges() {
        let mut config = Config::default();
        config.set("TAGWIRE_RDMA_TRAFFIC_CLASS", " 0x6A").unwrap();
        config.set("TAGWIRE_RDMA_GID_INDEX", "3").unwrap();
        assert_eq!((config.rdma.traffic_class, config.rdma.gid_index), (106, Some(3)));
        let error = config.set("TAGWIRE_RDMA_SERVICE_LEVEL", "16").unwrap_err().to_string();
        assert!(error.ends_with("`16` is not auto, or a number from 0 to 15"), "{error}");
        config.set("TAGWIRE_RDMA_GID_INDEX", "Auto").unwrap();
        assert_eq!(config.rdma.gid_index, None);
    }
}
