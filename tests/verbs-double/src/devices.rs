//! The simulated devices: their ports, their GIDs, and which addresses reach anything.

use std::ffi::c_char;
use std::net::{Ipv4Addr, Ipv6Addr};

use crate::sys::*;

const LID: u16 = 7;
const LINK_LOCAL: Ipv6Addr = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1);
const IPV4: Ipv6Addr = Ipv4Addr::new(192, 0, 2, 1).to_ipv6_mapped();

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Device {
    Iwarp,
    Down,
    Roce,
    InfiniBand,
}

impl Device {
    pub(crate) const ALL: [Self; 4] = [Self::Iwarp, Self::Down, Self::Roce, Self::InfiniBand];

    pub(crate) fn listing(self) -> ibv_device {
        let transport_type = if self == Self::Iwarp { 1 } else { IBV_TRANSPORT_IB };
        let mut listing = ibv_device { transport_type, ..ibv_device::default() };
        let name = ["iwarp0", "down0", "roce0", "ib0"][self as usize];
        listing.name.iter_mut().zip(name.bytes()).for_each(|(to, byte)| *to = byte as c_char);
        listing
    }

    pub(crate) fn of(listing: &ibv_device) -> Self {
        Self::ALL.into_iter().find(|it| it.listing().name == listing.name).expect("a listed device")
    }

    pub(crate) fn port(self, longest_message: u32) -> ibv_port_attr {
        let is_infiniband = self == Self::InfiniBand;
        ibv_port_attr {
            state: if self == Self::Down { IBV_PORT_DOWN } else { IBV_PORT_ACTIVE },
            active_mtu: if is_infiniband { IBV_MTU_4096 } else { IBV_MTU_1024 },
            max_msg_sz: longest_message,
            lid: if is_infiniband { LID } else { 0 },
            link_layer: if is_infiniband {
                IBV_LINK_LAYER_INFINIBAND
            } else {
                IBV_LINK_LAYER_ETHERNET
            },
            ..Default::default()
        }
    }

    pub(crate) fn gids(self) -> Vec<ibv_gid_entry> {
        let (v1, v2) = (IBV_GID_TYPE_ROCE_V1, IBV_GID_TYPE_ROCE_V2);
        let table = match self {
            Self::InfiniBand => &[(LINK_LOCAL, IBV_GID_TYPE_IB)][..],
            _ => &[(LINK_LOCAL, v1), (LINK_LOCAL, v2), (IPV4, v1), (IPV4, v2)],
        };
        let entry = |(gid_index, &(gid, gid_type)): (u32, &(Ipv6Addr, u32))| ibv_gid_entry {
            gid: gid.octets(),
            gid_index,
            port_num: 1,
            gid_type,
            ..Default::default()
        };
        (0..).zip(table).map(entry).collect()
    }

    /// Whether packets that it sends to `address` arrive.
    pub(crate) fn reaches(self, address: &ibv_ah_attr) -> bool {
        assert_eq!(address.port_num, 1);
        match self {
            Self::InfiniBand => address.dlid == LID,
            _ => {
                assert!(address.is_global == 1 && address.grh.hop_limit > 0, "RoCE needs a route");
                (self, address.grh.sgid_index, address.grh.dgid) == (Self::Roce, 3, IPV4.octets())
            }
        }
    }
}
