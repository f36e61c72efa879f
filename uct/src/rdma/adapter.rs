//! What one worker's RDMA links share: a port, the pools of slots, and the settings that follow.

use std::net::Ipv6Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit};
use tagwire_ucs::config::{self, Config};
use tagwire_ucs::memory::stable::LONGEST_PART;
use tagwire_ucs::{debug, warn};

use super::alarms::Alarms;
use super::obstacle::Obstacle;
use super::ports::{self, Gid, Port};
use super::receive_pool::ReceivePool;
use super::registrar::Registrar;
use super::send_queue::{SendPool, SendQueue};
use super::slots::SLOT_BYTES;
use super::verbs::{Device, Failure, ForkSafety, Route, sys};
use super::wire::{Offer, PIECES};

/// The fewest and the most slots for sending. Twice as many receive.
const SEND_SLOTS: (usize, usize) = (16, 128);
const SHORTEST_PIECE: usize = 64 << 10;
/// The bounds of [`Route::timeout`]: 67 ms, and 4.3 s. A lost last packet stalls its link for so long.
const TIMEOUTS: std::ops::RangeInclusive<u8> = 14..=20;

pub(super) struct Adapter {
    device: Arc<Device>,
    port: Port,
    gid: Gid,
    settings: config::Rdma,
    timeout: u8,
    /// Zero if the user's memory must not be registered.
    piece_bytes: usize,
    send_pool: Arc<SendPool>,
    /// Absent if the device has no shared receive queue.
    receive_pool: Option<Arc<ReceivePool>>,
    registrar: Registrar,
    alarms: Alarms,
    has_warned: AtomicBool,
}

impl Adapter {
    /// Of the memory that may be locked, a quarter is for the pools, and a quarter for the pieces that
    /// one link has on their way in each direction.
    pub(super) fn open(config: &Config) -> Result<Arc<Self>, Obstacle> {
        let (device, port, gid) = ports::choose(config)?;
        let lockable = getrlimit(Resource::RLIMIT_MEMLOCK).map_or(0, |(soft, _)| soft);
        let lockable = usize::try_from(lockable).unwrap_or(usize::MAX);
        let slots = (lockable / 4 / SLOT_BYTES / 3).clamp(SEND_SLOTS.0, SEND_SLOTS.1);
        let piece = (lockable / 4 / PIECES).clamp(SHORTEST_PIECE, LONGEST_PART);
        let limits = device.limits()?;
        let is_shared = limits.max_srq > 0 && limits.max_srq_wr as usize >= 2 * slots;
        let piece_bytes = match device.verbs().fork_safety() {
            ForkSafety::Copied => piece.min(port.longest_message),
            ForkSafety::Withheld => 0,
            ForkSafety::Unsafe => return Err(Obstacle::Fork),
        };
        Ok(Arc::new(Self {
            settings: config.rdma.clone(),
            timeout: timeout_within(config.link_timeout),
            piece_bytes,
            send_pool: SendPool::new(&device, slots)?,
            receive_pool: is_shared.then(|| ReceivePool::shared(&device, 2 * slots)).transpose()?,
            registrar: Registrar::new(device.clone(), lockable),
            alarms: Alarms::new()?,
            has_warned: AtomicBool::new(false),
            device,
            port,
            gid,
        }))
    }

    pub(super) fn device(&self) -> &Arc<Device> {
        &self.device
    }

    pub(super) fn port(&self) -> &Port {
        &self.port
    }

    pub(super) fn copy_limit(&self) -> usize {
        self.settings.copy_limit
    }

    pub(super) fn registrar(&self) -> &Registrar {
        &self.registrar
    }

    pub(super) fn alarms(&self) -> &Alarms {
        &self.alarms
    }

    /// Where a new link's frames are to arrive.
    pub(super) fn receive_pool(&self) -> Result<Arc<ReceivePool>, Failure> {
        self.receive_pool.clone().map_or_else(|| ReceivePool::own(&self.device), Ok)
    }

    pub(super) fn send_queue(&self) -> Result<SendQueue, Failure> {
        SendQueue::new(&self.device, self.send_pool.clone())
    }

    /// What a peer needs in order to reach the link with `stamp`.
    pub(super) fn offer(&self, stamp: u64, queue_pairs: [u32; 2]) -> Offer {
        Offer {
            stamp,
            gid: self.gid.address.octets(),
            queue_pairs,
            // A random start keeps the late packets of an older link out.
            first_packet: (stamp >> 8) as u32 & 0xff_ffff,
            mtu: self.port.mtu,
            piece_bytes: self.piece_bytes as u32,
            lid: self.port.lid,
            is_roce: self.port.is_roce.into(),
            needs_global_route: self.port.needs_global_route.into(),
        }
    }

    pub(super) fn route(&self, ours: &Offer, theirs: &Offer) -> Result<Route, Obstacle> {
        if ours.is_roce != theirs.is_roce {
            return Err(Obstacle::Unlike);
        }
        // Within one InfiniBand subnet, whose number starts the GID, a LID is enough.
        let is_global = ours.is_roce | ours.needs_global_route | theirs.needs_global_route != 0
            || ours.gid[..8] != theirs.gid[..8];
        let grh = sys::ibv_global_route {
            dgid: theirs.gid,
            sgid_index: self.gid.index,
            hop_limit: u8::MAX,
            traffic_class: self.settings.traffic_class,
            ..Default::default()
        };
        let address = sys::ibv_ah_attr {
            grh,
            dlid: theirs.lid,
            sl: self.settings.service_level,
            is_global: is_global.into(),
            port_num: self.port.number,
            ..Default::default()
        };
        let first_packets = [ours, theirs].map(|offer| offer.first_packet & 0xff_ffff);
        Ok(Route { address, mtu: ours.mtu.min(theirs.mtu), timeout: self.timeout, first_packets })
    }

    /// Tells the user of the first link whose test message fails, as finding that out takes long.
    pub(super) fn warn_of_detour(&self, cause: &dyn std::fmt::Display) {
        let say = if self.has_warned.swap(true, Relaxed) { debug } else { warn };
        say(format!("a link stays on TCP: {cause}; compare tagwire-info on both hosts"));
    }

    /// Names both ends of a link, for an error.
    pub(super) fn describe(&self, theirs: &Offer) -> String {
        let peer = Ipv6Addr::from(theirs.gid).to_canonical();
        format!("RDMA from {}, {}, to {peer}", self.port, self.gid)
    }
}

/// The longest wait for an acknowledgement at which all the tries end within `link_timeout`.
fn timeout_within(link_timeout: Duration) -> u8 {
    let all_tries = |power: u8| Duration::from_nanos(4096 << power) * u32::from(Route::RETRIES + 1);
    TIMEOUTS.rev().find(|&power| all_tries(power) <= link_timeout).unwrap_or(*TIMEOUTS.start())
}
