//! This host's RDMA ports, and which of them, with which GID, a worker uses.

use std::fmt;
use std::net::Ipv6Addr;
use std::sync::Arc;

use nix::net::if_::if_indextoname;
use nix::sched::sched_getcpu;
use tagwire_ucs::config::Config;

use super::obstacle::Obstacle;
use super::verbs::{Device, Failure, Verbs, sys};

/// One port of an InfiniBand or RoCE device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Port {
    /// The device's name, such as `mlx5_0`.
    pub device: String,
    /// Its number there, from 1.
    pub number: u8,
    /// Whether it can carry traffic.
    pub is_active: bool,
    /// Whether it is Ethernet, and not InfiniBand.
    pub is_roce: bool,
    /// Its addresses.
    pub gids: Vec<Gid>,
    /// Whether its device is on the NUMA node of the thread that listed it.
    is_near: bool,
    pub(super) lid: u16,
    /// As verbs numbers it.
    pub(super) mtu: u32,
    pub(super) longest_message: usize,
    pub(super) needs_global_route: bool,
}

/// An entry of a port's GID table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Gid {
    /// Its place in the table.
    pub index: u8,
    /// The GID. On RoCE it is an IP address.
    pub address: Ipv6Addr,
    /// Which packets it is for.
    pub kind: GidKind,
    /// The network interface that it belongs to, on RoCE.
    pub interface: Option<String>,
}

/// The packets that a GID is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GidKind {
    /// InfiniBand's own.
    InfiniBand,
    /// Ethernet frames, which no router passes.
    RoceV1,
    /// UDP.
    RoceV2,
}

/// Every port, or why there are none.
pub fn ports() -> Result<Vec<Port>, &'static str> {
    let ports = survey().map_err(Obstacle::here)?;
    Ok(ports.into_iter().map(|(_, port)| port).collect())
}

/// The port and GID that a worker of this thread would use, or why it has none.
pub fn chosen_port(config: &Config) -> Result<(Port, Gid), &'static str> {
    choose(config).map(|(_, port, gid)| (port, gid)).map_err(Obstacle::here)
}

/// Prefers a port of an interface that `TAGWIRE_NET_DEVICES` names, and then a near one.
pub(super) fn choose(config: &Config) -> Result<(Arc<Device>, Port, Gid), Obstacle> {
    let mut ports = survey()?;
    ports.retain(|(_, port)| config.rdma.ports.allows(&port.device, port.number));
    ports.first().ok_or(Obstacle::NoPort)?;
    ports.retain(|(_, port)| port.is_active);
    ports.first().ok_or(Obstacle::PortDown)?;
    let choices = ports.into_iter().filter_map(|(device, port)| {
        let gid = best_gid(&port, config)?.clone();
        Some((device, port, gid))
    });
    let best = choices.min_by_key(|(_, port, gid)| {
        (!gid.is_named(config), port.is_roce && gid.address.is_unicast_link_local(), !port.is_near)
    });
    best.ok_or(Obstacle::NoGid)
}

/// Routers pass only RoCE v2, and no link-local address. Most sites give every host an IPv4 one.
fn best_gid<'a>(port: &'a Port, config: &Config) -> Option<&'a Gid> {
    let wanted = config.rdma.gid_index;
    let allowed = port.gids.iter().filter(|gid| wanted.is_none_or(|index| index == gid.index));
    allowed.min_by_key(|gid| {
        let is_link_local = port.is_roce && gid.address.is_unicast_link_local();
        let is_ipv6 = gid.address.to_ipv4_mapped().is_none();
        (gid.kind == GidKind::RoceV1, is_link_local, !gid.is_named(config), is_ipv6, gid.index)
    })
}

/// A device that fails is left out, and is the obstacle if no other is left.
fn survey() -> Result<Vec<(Arc<Device>, Port)>, Obstacle> {
    let (mut all, mut obstacle) = (Vec::new(), Obstacle::NoDevice);
    for device in Device::open_all(Verbs::load().ok_or(Obstacle::NoLibrary)?) {
        match device.and_then(|device| Ok((ports_of(&device)?, device))) {
            Ok((ports, device)) => all.extend(ports.into_iter().map(|it| (device.clone(), it))),
            Err(failure) => obstacle = failure.into(),
        }
    }
    if all.is_empty() { Err(obstacle) } else { Ok(all) }
}

fn ports_of(device: &Device) -> Result<Vec<Port>, Failure> {
    let (entries, is_near) = (device.gids()?, is_near(device).unwrap_or(false));
    let port = |number| {
        let state = device.port(number)?;
        let own = entries.iter().filter(|entry| entry.port_num == u32::from(number));
        Ok(Port {
            device: device.name(),
            number,
            is_active: state.state == sys::IBV_PORT_ACTIVE,
            is_roce: state.link_layer == sys::IBV_LINK_LAYER_ETHERNET,
            gids: own.filter_map(Gid::new).collect(),
            is_near,
            lid: state.lid,
            mtu: state.active_mtu,
            longest_message: state.max_msg_sz as usize,
            needs_global_route: state.flags & sys::IBV_QPF_GRH_REQUIRED != 0,
        })
    };
    (1..=device.limits()?.phys_port_cnt).map(port).collect()
}

fn is_near(device: &Device) -> Option<bool> {
    let node = std::fs::read_to_string(device.folder().join("device/numa_node")).ok()?;
    let (node, cpu) = (node.trim(), sched_getcpu().ok()?);
    std::fs::exists(format!("/sys/devices/system/node/node{node}/cpu{cpu}")).ok()
}

impl Gid {
    /// Nothing if a queue pair could not name it.
    fn new(entry: &sys::ibv_gid_entry) -> Option<Self> {
        let interface = if_indextoname(entry.ndev_ifindex).ok().filter(|name| !name.is_empty());
        Some(Self {
            index: entry.gid_index.try_into().ok()?,
            address: entry.gid.into(),
            kind: match entry.gid_type {
                sys::IBV_GID_TYPE_IB => GidKind::InfiniBand,
                sys::IBV_GID_TYPE_ROCE_V1 => GidKind::RoceV1,
                _ => GidKind::RoceV2,
            },
            interface: interface.map(|name| name.to_string_lossy().into()),
        })
    }

    fn is_named(&self, config: &Config) -> bool {
        let is_it =
            |name: &String| config.net_devices.iter().any(|it| it.eq_ignore_ascii_case(name));
        self.interface.as_ref().is_some_and(is_it)
    }
}

impl fmt::Display for Port {
    /// As UCX names it, such as `mlx5_0:1`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.device, self.number)
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = ["InfiniBand", "RoCE v1", "RoCE v2"][self.kind as usize];
        write!(f, "GID {} ({}, {kind}", self.index, self.address.to_canonical())?;
        match &self.interface {
            Some(interface) => write!(f, ", {interface})"),
            None => f.write_str(")"),
        }
    }
}
