//! Choosing how a message's bytes travel. Every threshold is here.

#![forbid(unsafe_code)]

use std::fmt;

use tagwire_ucs::config::{Transport, Transports};
use tagwire_ucs::memory::MemoryType;
use tagwire_uct::Closeness;

/// From this size the sender is asked to copy its share of a cross-memory transfer.
const SHARED_COPY_BYTES: usize = 32 << 10;
/// What a receiver copies while its request for help and the answer travel.
const HEAD_START_BYTES: usize = 4 << 10;

/// Up to this size a [prompt](crate::engine::SendMode::Prompt) message does not wait for its receive.
pub(crate) const PROMPT_BYTES: usize = 256 << 10;

/// Why GPU memory is streamed to a peer on this host.
pub(crate) const NO_HOST_RELAY: &str =
    "one side cannot map the host relay: see `ulimit -v`, `ulimit -f` and seccomp (mremap)";

/// How a message's bytes travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Path {
    /// With the header, before any receive has matched.
    Eager,
    /// One copy between two buffers of one process.
    LocalCopy,
    /// One copy between the host memory of two processes, by both at once.
    Cma,
    /// One copy between the GPU memory of two processes.
    GpuIpc,
    /// Through a buffer on the GPU that both processes map.
    DeviceRelay,
    /// Through pinned host memory that both processes map.
    HostRelay,
    /// In pieces over the link itself, once a receive has matched. This always works.
    Stream,
}

impl Path {
    /// Every path, in the order of their discriminants.
    pub const ALL: [Self; 7] = [
        Self::Eager,
        Self::LocalCopy,
        Self::Cma,
        Self::GpuIpc,
        Self::DeviceRelay,
        Self::HostRelay,
        Self::Stream,
    ];

    /// A short name for tables.
    pub fn name(self) -> &'static str {
        ["eager", "local-copy", "cma", "gpu-ipc", "device-relay", "host-relay", "stream"]
            [self as usize]
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The path that a transfer takes, and why it takes no faster one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Route {
    /// What carries the link's frames.
    pub transport: Transport,
    /// How the bytes travel.
    pub path: Path,
    /// Why a single direct copy was refused, if it was.
    pub refusal: Option<&'static str>,
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.transport, self.path)?;
        self.refusal.map_or(Ok(()), |refusal| write!(f, " ({refusal})"))
    }
}

/// What is known of the way to one peer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reach {
    pub(crate) transport: Transport,
    /// Absent for a peer with which we share no memory.
    pub(crate) closeness: Option<Closeness>,
    pub(crate) allowed: Transports,
    pub(crate) is_cma_denied: bool,
    /// Why the link is TCP, if the system refused either side shared memory.
    pub(crate) detour: Option<&'static str>,
    pub(crate) has_host_relay: bool,
}

/// One end of a transfer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct End {
    pub(crate) memory: MemoryType,
    pub(crate) exposure: Exposure,
}

/// How far the other end can get at a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exposure {
    /// It is a list, or a registered region.
    Indirect,
    /// It is contiguous, but its owner has opened no loan.
    Withheld,
    /// Only its owner can touch it, but the owner may copy to or from the other end's.
    Private,
    /// The other end can copy to or from it.
    Open,
}

/// What one side expects to copy of a transfer. The other may be late, or may not come at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Whole,
    Half,
    /// A little over half, for the receiver of a message that travels alone.
    HeadStart,
}

/// Tells an exchange, in which a sender has its own receives to copy, from a one-way flow. Asking
/// such a sender for help would cost a system call, and leave half the bytes in the wrong cache.
#[derive(Default)]
pub(crate) struct Exchange {
    /// How much more we receive without asking.
    unshared: usize,
}

impl Exchange {
    /// Notes that `outgoing` bytes were under way while something was incoming. They count twice,
    /// since the next round's messages often come before our own are sent.
    pub(crate) fn overlap(&mut self, outgoing: usize) {
        self.unshared = self.unshared.max(outgoing.saturating_mul(2));
    }

    /// Whether the sender should share the copy of `length` bytes.
    pub(crate) fn should_share(&mut self, length: usize) -> bool {
        let is_covered = length <= self.unshared;
        self.unshared = self.unshared.saturating_sub(length);
        length >= SHARED_COPY_BYTES && !is_covered
    }
}

/// The longest message from host memory that is sent without waiting for its receive.
#[inline]
pub(crate) fn eager_limit(transport: Transport) -> usize {
    if transport == Transport::Tcp { 64 << 10 } else { 8 << 10 }
}

impl Reach {
    /// The single copy by which `memory` could reach a like buffer of the peer, or why there is none.
    pub(crate) fn direct(&self, memory: MemoryType) -> Result<Path, &'static str> {
        let allows = |transport| self.allowed.contains(transport);
        match self.closeness {
            None => Err(self.detour.unwrap_or("the link is TCP")),
            Some(Closeness::SameProcess) if allows(Transport::Loopback) => Ok(Path::LocalCopy),
            Some(Closeness::SameProcess) => Err("TAGWIRE_TLS leaves out self"),
            Some(Closeness::Unwatched) => {
                Err("neither a pidfd nor /proc shows the peer, so no buffer can be lent")
            }
            Some(_) if !memory.is_host() && allows(Transport::GpuIpc) => Ok(Path::GpuIpc),
            Some(_) if !memory.is_host() => Err("TAGWIRE_TLS leaves out gpu-ipc"),
            Some(_) if !allows(Transport::Cma) => Err("TAGWIRE_TLS leaves out cma"),
            Some(Closeness::Hidden) => Err("the peer is in another PID namespace"),
            Some(_) if self.is_cma_denied => {
                Err("process_vm_readv was denied, by Yama's ptrace_scope or by seccomp")
            }
            Some(Closeness::Visible) => Ok(Path::Cma),
        }
    }

    /// The route of a message that waits for its receive.
    pub(crate) fn rendezvous(&self, sender: End, receiver: End) -> Route {
        let exposures = [sender.exposure, receiver.exposure];
        let direct = self.direct(sender.memory).and_then(|path| match path {
            _ if exposures.contains(&Exposure::Indirect) => {
                Err("a buffer is a list or a registered region")
            }
            _ if sender.exposure == Exposure::Withheld => Err(
                "the sender opened no loan: it has too many, or its settings or a hint forbid one",
            ),
            Path::LocalCopy => Ok(path),
            _ if vendor(sender.memory) != vendor(receiver.memory) => {
                Err("no copy joins these two memory types across processes")
            }
            Path::GpuIpc if !exposures.contains(&Exposure::Open) => {
                Err("neither buffer can be exported: each is pool, mapped or managed memory")
            }
            _ => Ok(path),
        });
        match direct {
            Ok(path) => Route { transport: self.transport, path, refusal: None },
            Err(refusal) => {
                let path = self.staged(sender, receiver);
                let unhindered = Self { has_host_relay: true, ..*self }.staged(sender, receiver);
                let refusal = if path == unhindered { refusal } else { NO_HOST_RELAY };
                Route { transport: self.transport, path, refusal: Some(refusal) }
            }
        }
    }

    /// Whether either side may map what the other exports. The device relay needs no more: it lends
    /// no buffer of the user's, so it need not see the peer's exit.
    pub(crate) fn may_map_gpu_memory(&self) -> bool {
        self.closeness.is_some_and(|closeness| closeness != Closeness::SameProcess)
            && self.allowed.contains(Transport::GpuIpc)
    }

    /// The best path that needs no access to the other end's buffer. A relay may yet be
    /// [moved to the host](relay_for).
    pub(crate) fn staged(&self, sender: End, receiver: End) -> Path {
        let is_indirect = [sender.exposure, receiver.exposure].contains(&Exposure::Indirect);
        match (vendor(sender.memory), vendor(receiver.memory)) {
            _ if self.closeness.is_none() || is_indirect => Path::Stream,
            (MemoryType::Host, MemoryType::Host) => Path::Stream,
            (ours, theirs) if ours == theirs && self.may_map_gpu_memory() => Path::DeviceRelay,
            _ if self.has_host_relay => Path::HostRelay,
            _ => Path::Stream,
        }
    }
}

/// The faster relay, where both work, for `length` bytes with `backlog` bytes waiting in all.
///
/// Processes that share a card pay about 150 us whenever it turns from one to the other. Copies
/// to and from the host need no turn unless they are tiny, but run at the speed of the bus.
pub(crate) fn relay_for(length: usize, backlog: usize, is_managed: bool) -> Path {
    if is_managed || length <= 16 << 10 || backlog >= 8 << 20 {
        Path::DeviceRelay
    } else {
        Path::HostRelay
    }
}

/// How much a side claims at a time of a transfer that the CPU copies, by its `part` in that.
pub(crate) fn chunk_bytes(length: usize, part: Part) -> usize {
    let wanted = match part {
        Part::Whole => length,
        Part::Half => length.div_ceil(2),
        Part::HeadStart => length.div_ceil(2) + HEAD_START_BYTES,
    };
    wanted.min(1 << 20)
}

/// The most that one frame carries of a streamed message. Over a ring even a short one goes in
/// several, so that the two sides' copies overlap; over TCP each would cost a system call.
pub(crate) fn piece_bytes(transport: Transport, length: usize) -> usize {
    if transport == Transport::Tcp { length } else { (length / 8).next_power_of_two().max(8 << 10) }
}

/// The plain device type of the runtime that owns `memory`.
fn vendor(memory: MemoryType) -> MemoryType {
    match memory {
        MemoryType::CudaManaged => MemoryType::Cuda,
        MemoryType::RocmManaged => MemoryType::Rocm,
        plain => plain,
    }
}

#[cfg(test)]
mod tests {
    use Closeness::{Hidden, SameProcess, Unwatched, Visible};
    use Exposure::{Indirect, Open, Private, Withheld};
    use MemoryType::{Cuda, CudaManaged, Host, Rocm};

    use super::*;

    #[test]
    fn a_copy_is_shared_unless_the_peer_has_as_much_to_receive() {
        let mut exchange = Exchange::default();
        assert_eq!([1 << 10, 1 << 20].map(|length| exchange.should_share(length)), [false, true]);
        exchange.overlap(64 << 10);
        assert!(exchange.should_share(1 << 20));
        exchange.overlap(1 << 20);
        assert_eq!([1 << 20; 3].map(|length| exchange.should_share(length)), [false, false, true]);
    }

    #[test]
    fn the_table_of_paths() {
        let table = [
            (Some(Visible), "all", (Host, Open), (Host, Open), Path::Cma, ""),
            (Some(Visible), "^cma", (Host, Open), (Host, Open), Path::Stream, "leaves out cma"),
            (Some(Visible), "all", (Host, Withheld), (Host, Open), Path::Stream, "loan"),
            (Some(Visible), "all", (Host, Open), (Host, Indirect), Path::Stream, "list"),
            (Some(Hidden), "all", (Host, Open), (Host, Open), Path::Stream, "namespace"),
            (Some(Unwatched), "all", (Host, Open), (Host, Open), Path::Stream, "pidfd"),
            (Some(Unwatched), "all", (Cuda, Withheld), (Cuda, Open), Path::DeviceRelay, "pidfd"),
            (None, "all", (Cuda, Withheld), (Cuda, Open), Path::Stream, "TCP"),
            (Some(SameProcess), "all", (Cuda, Open), (Host, Open), Path::LocalCopy, ""),
            (
                Some(SameProcess),
                "^self",
                (Cuda, Withheld),
                (Cuda, Open),
                Path::HostRelay,
                "leaves out self",
            ),
            (Some(Visible), "all", (Cuda, Open), (Cuda, Open), Path::GpuIpc, ""),
            (Some(Hidden), "all", (CudaManaged, Private), (Cuda, Open), Path::GpuIpc, ""),
            (Some(Visible), "all", (Rocm, Open), (Rocm, Private), Path::GpuIpc, ""),
            (
                Some(Visible),
                "all",
                (Cuda, Private),
                (CudaManaged, Private),
                Path::DeviceRelay,
                "exported",
            ),
            (
                Some(Visible),
                "^gpu-ipc",
                (Cuda, Withheld),
                (Cuda, Open),
                Path::HostRelay,
                "leaves out gpu-ipc",
            ),
            (Some(Visible), "all", (Cuda, Open), (Host, Open), Path::HostRelay, "memory types"),
            (Some(Visible), "all", (Host, Open), (Rocm, Open), Path::HostRelay, "memory types"),
            (Some(Visible), "all", (Cuda, Open), (Rocm, Open), Path::HostRelay, "memory types"),
            (Some(Visible), "all", (Cuda, Indirect), (Cuda, Open), Path::Stream, "list"),
        ];
        for row @ (closeness, allowed, sender, receiver, path, refusal) in table {
            let reach = Reach {
                transport: Transport::Shm,
                closeness,
                allowed: allowed.parse().unwrap(),
                is_cma_denied: false,
                detour: None,
                has_host_relay: true,
            };
            let end = |(memory, exposure)| End { memory, exposure };
            let route = reach.rendezvous(end(sender), end(receiver));
            assert_eq!(route.path, path, "{row:?}");
            assert!(
                route.refusal.map_or(refusal.is_empty(), |given| !refusal.is_empty()
                    && given.contains(refusal)),
                "{row:?}: {route}"
            );
        }
    }
}
