//! Choosing how a message's bytes travel. Every such decision is here, with its thresholds.

use std::fmt;

use tagwire_ucs::config::Transport;
use tagwire_ucs::memory::{MemoryType, Region};
use tagwire_uct::gpu_copy::Area;
use tagwire_uct::zcopy::{MOST_PARTS, SHARED_BYTES};
use tagwire_uct::{Caps, Path};

use crate::datatype::Buffer;
use crate::wire::{MAX_ACTIVE_HEADER, MAX_FOLLOWING};

/// Why GPU memory goes in fragments to a peer on this host.
const NO_HOST_AREA: &str =
    "one side cannot map the host relay: see `ulimit -v`, `ulimit -f` and seccomp (mremap)";

/// Why GPU memory goes through the host to a peer on another card, for instance.
pub(super) const NO_MAPPING: &str = "the sender's GPU memory cannot be mapped here";

const SMALL: &str = "a small list, or a little pool or mapped memory, is quickest through the host";
const MIDDLE: &str = "up to 128 KiB that was just written is quickest through the ring";
const BUSY_CARD: &str =
    "kernels keep the card busy, and copies through the host need no turn on it";

/// The longest message that a sender pushes through a ring by choice. Up to here, two copies that
/// overlap beat a handshake and a system call, unless the receiver has the bytes in its cache already.
const PUSHED_BYTES: usize = 128 << 10;
/// The longest of those that is one frame: 16 KiB, with any active message's header.
const ONE_FRAME_BYTES: usize = (16 << 10) + MAX_ACTIVE_HEADER;
/// The least that a list's parts have on average for a single copy. Each takes a system call.
const LARGE_PART: usize = 64 << 10;
/// A ring with more than this unread is carrying a burst.
const BURST_BYTES: usize = 1 << 10;

/// When a send completes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendMode {
    /// As soon as its buffer is free.
    Standard,
    /// The same, and up to 256 KiB without waiting for its receive, while the peer has room for it.
    /// That is sooner done, but takes more copying.
    Prompt,
    /// Before the call returns, or else it fails as [`WouldBlock`](tagwire_ucs::ErrorKind::WouldBlock).
    Immediate,
    /// Not before the peer has matched it, or applied it.
    Synchronous,
    /// The payload stays here until the peer asks for it, however small it is.
    Rendezvous,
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

/// How a send begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Protocol {
    /// Header and bytes in one frame.
    Eager,
    /// The same, once the credit that is on its way has come. An RTS would make a small send wait
    /// for its receive.
    EagerLater,
    /// The bytes follow the header in fragments, unasked.
    Following,
    /// An RTS, and then waiting for the receive.
    Rendezvous,
    /// An RTS, and asking the peer to store the bytes if it has no receive for them.
    HandOver,
}

/// What a sender knows when a message's turn comes.
pub(super) struct Departure {
    pub(super) mode: SendMode,
    pub(super) memory: MemoryType,
    pub(super) length: usize,
    /// The bytes of an active message's header.
    pub(super) header_length: usize,
    /// Whether it waits at the peer for a receive, unlike a put or the answer to a get.
    pub(super) is_matched: bool,
    /// Whether the link has a staging area, through which a rendezvous could bring GPU memory.
    pub(super) has_staging: bool,
    pub(super) has_credit: bool,
    pub(super) is_credit_refused: bool,
    pub(super) is_closing: bool,
    /// Whether it is small GPU memory that would pass through the host by any path.
    pub(super) is_downloaded: bool,
    /// Whether it is over the eager limit, and yet [quickest through the ring](is_pushed).
    pub(super) is_pushed: bool,
}

/// What one link offers for a message from a given memory.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reach {
    /// The single copy to a like buffer, or why there is none.
    pub(super) zero_copy: Result<Path, &'static str>,
    /// Whether its host staging areas can be mapped. Absent if the link has no staging at all.
    pub(super) has_host_area: Option<bool>,
    pub(super) may_map_gpu_memory: bool,
}

impl Reach {
    /// What is worth using for `length` bytes between two `memories`, if kernels keep the card so busy
    /// that up to `longest_detour` are quicker through the host. Managed memory always needs a turn.
    #[inline]
    pub(super) fn beside_kernels(
        self,
        memories: [MemoryType; 2],
        length: usize,
        longest_detour: usize,
    ) -> Self {
        let is_quicker = length <= longest_detour
            && longest_detour > 0
            && self.has_host_area == Some(true)
            && !memories.iter().any(|memory| memory.is_managed());
        if is_quicker { self.without_mappings(BUSY_CARD) } else { self }
    }

    /// The same for `length` bytes, given whether the receiver maps the source, and whether the sender
    /// can map the target. If only that, a message too short to share is better read by its receiver.
    #[inline]
    pub(super) fn with_mappings(self, [source, target]: [bool; 2], length: usize) -> Self {
        let is_better = source || (target && (length >= SHARED_BYTES || self.zero_copy.is_err()));
        if is_better { Self { zero_copy: Ok(Path::Mapped), ..self } } else { self }
    }

    /// The same with no path that maps the other process's GPU memory, for this `reason`.
    pub(super) fn without_mappings(self, reason: &'static str) -> Self {
        let zero_copy =
            if self.zero_copy == Ok(Path::GpuIpc) { Err(reason) } else { self.zero_copy };
        Self { zero_copy, may_map_gpu_memory: false, ..self }
    }
}

/// One end of a transfer.
#[derive(Clone, Copy, Debug)]
pub(super) struct End {
    pub(super) memory: MemoryType,
    pub(super) access: Access,
}

/// How far the other end can get at a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Access {
    /// It is a registered region, which is touched only inside its lock, or a pipe.
    Locked,
    /// It is a list, and not one of [large parts](large_parts).
    Scattered,
    /// It is contiguous, but its sender has not exposed it.
    Withheld,
    /// Only its owner can touch it, but the owner may copy to or from the other end's.
    Private,
    /// The other end can copy to or from it.
    Open,
}

/// A path, and why it is not a single copy.
pub(super) type Choice = (Path, Option<&'static str>);

/// Whether `length` bytes of `memory` are few enough to go unasked, and have no path that stays on
/// the GPU and is quicker.
#[inline]
pub(super) fn is_downloaded(
    caps: &Caps,
    reach: Reach,
    (memory, length): (MemoryType, usize),
    access: impl FnOnce() -> Access,
) -> bool {
    if memory.is_host() || !(1..=caps.eager_limit).contains(&length) {
        return false;
    }
    match (reach.zero_copy, access()) {
        (Err(_), _) | (_, Access::Scattered) => true,
        (Ok(Path::GpuIpc), Access::Private) => !memory.is_managed(),
        _ => false,
    }
}

/// How a receiver would take a message in host memory by a rendezvous.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pull {
    /// By a `memcpy` within the process.
    Local,
    /// By a `memcpy` from a mapping.
    Mapped,
    /// By a system call, or by fragments.
    Other,
}

/// Whether a message of `length` bytes in host memory is over the eager limit, and yet quicker
/// through a ring than by a rendezvous.
///
/// `backlog` gives the bytes of our other messages that the peer has yet to take, or zero in an exchange.
/// In a burst the handshakes overlap, so a `memcpy` wins, and so does a copy that both sides share.
#[inline]
pub(super) fn is_pushed(
    caps: &Caps,
    length: usize,
    pull: impl FnOnce() -> Pull,
    backlog: impl FnOnce() -> usize,
) -> bool {
    // It must fit the ring, or a sender that goes on to compute would hold up its receiver.
    let longest = PUSHED_BYTES.min(3 * caps.max_body);
    caps.overlaps_copies
        && (caps.eager_limit + 1..=longest).contains(&length)
        && match pull() {
            Pull::Local => false,
            // An exchange of single frames may leave one unread.
            Pull::Mapped if is_one_frame(caps, length) => backlog() <= length + BURST_BYTES,
            Pull::Mapped => backlog() <= BURST_BYTES,
            Pull::Other => length <= SHARED_BYTES || backlog() <= BURST_BYTES,
        }
}

/// Whether a piece of a stream is pushed where a message might not be. Pieces are read one at a time,
/// so their handshakes never overlap.
#[inline]
pub(super) fn is_pushed_piece(caps: &Caps, length: usize, pull: impl FnOnce() -> Pull) -> bool {
    is_pushed(caps, length, || Pull::Other, || 0)
        && length <= if pull() == Pull::Other { 64 << 10 } else { 48 << 10 }
}

/// Whether a message that [`is_pushed`] needs no fragments.
#[inline]
pub(super) fn is_one_frame(caps: &Caps, length: usize) -> bool {
    // A frame also has room for the longest label.
    length <= ONE_FRAME_BYTES.min(caps.max_body - 64)
}

/// The parts that hold the first `length` bytes of a list, if they are worth a single copy and `reach`
/// has one for them.
pub(super) fn large_parts(reach: Reach, list: &Buffer, length: usize) -> Option<Vec<Region>> {
    let is_possible =
        reach.zero_copy == Ok(Path::Cma) && list.memory_type().is_host() && !list.is_guarded();
    let most = MOST_PARTS.min(length / LARGE_PART);
    let parts: Vec<Region> =
        (is_possible && most > 0).then(|| list.regions(0, length).take(most + 1).collect())?;
    (parts.len() <= most).then_some(parts)
}

/// The sender's choice.
#[inline]
pub(super) fn protocol(caps: &Caps, message: &Departure) -> Protocol {
    let is_on_host = message.memory.is_host();
    let is_small = is_on_host
        && message.length + message.header_length <= caps.eager_limit
        && message.mode != SendMode::Rendezvous;
    let is_prompt = message.mode == SendMode::Prompt && message.length <= MAX_FOLLOWING;
    let is_unasked = matches!(message.mode, SendMode::Standard | SendMode::Prompt);
    let is_pushed = message.is_pushed && message.mode != SendMode::Rendezvous;
    match (is_small, message.has_credit) {
        (true, true) => Protocol::Eager,
        (true, false) if !message.is_credit_refused => Protocol::EagerLater,
        // Its buffer is waiting, and fragments are the only path: asking would cost a round trip.
        _ if !message.is_matched && !message.has_staging && message.length > 0 => {
            Protocol::Following
        }
        _ if !message.is_matched => Protocol::Rendezvous,
        (false, true)
            if is_pushed && is_one_frame(caps, message.length + message.header_length) =>
        {
            Protocol::Eager
        }
        (false, true) if is_pushed && is_unasked => Protocol::Following,
        (false, true) if is_prompt && is_on_host => Protocol::Following,
        // Only its header takes it past the eager limit, which is not worth a round trip.
        (false, true) if is_on_host && is_unasked && message.length <= caps.eager_limit => {
            Protocol::Following
        }
        (false, true) if message.is_downloaded && is_unasked => Protocol::Following,
        _ if is_prompt || message.is_closing => Protocol::HandOver,
        _ => Protocol::Rendezvous,
    }
}

/// The receiver's choice, for a message whose RTS it has matched.
pub(super) fn rendezvous(reach: Reach, sender: End, receiver: End) -> Choice {
    let accesses = [sender.access, receiver.access];
    let zero_copy = reach.zero_copy.and_then(|path| match path {
        _ if accesses.contains(&Access::Locked) => Err("a buffer is a registered region, or is unpacked in pieces"),
        _ if accesses.contains(&Access::Scattered) => Err("a buffer is a list of small parts or of GPU memory, or is packed in pieces"),
        _ if sender.access == Access::Withheld || (path, sender.access) == (Path::Cma, Access::Private) => {
            Err("the sender exposed no buffer: it has too many exposed, its card is busy, or its settings forbid it")
        }
        Path::LocalCopy => Ok(path),
        _ if vendor(sender.memory) != vendor(receiver.memory) => {
            Err("no copy joins these two memory types across processes")
        }
        Path::GpuIpc if !accesses.contains(&Access::Open) => {
            Err("neither buffer is exported: each is managed memory, or pool or mapped memory that is not exportable or has at most 256 KiB")
        }
        _ => Ok(path),
    });
    let memories = [sender.memory, receiver.memory];
    match zero_copy {
        Ok(path) => (path, None),
        Err(_) if accesses.contains(&Access::Locked) => (Path::Stream, zero_copy.err()),
        // Its parts may lie in any memory, and only the host's area is in reach of them all.
        Err(refusal) if accesses.contains(&Access::Scattered) => {
            staged(reach.without_mappings(refusal), memories, refusal)
        }
        Err(refusal) => staged(reach, memories, refusal),
    }
}

/// The receiver's next choice, when its zero-copy between two `memories` has failed.
pub(super) fn after_zero_copy(reach: Reach, memories: [MemoryType; 2]) -> Choice {
    staged(reach, memories, reach.zero_copy.err().unwrap_or("the direct copy failed"))
}

/// The receiver's next choice, when one side cannot map `area`.
pub(super) fn after_staging(area: Area) -> Choice {
    match area {
        Area::Device => (Path::HostRelay, Some(NO_MAPPING)),
        Area::Host => (Path::Stream, Some(NO_HOST_AREA)),
    }
}

/// The sender's choice of area, where the receiver would take either, for a message between two
/// `memories` with `backlog` bytes waiting in all.
///
/// Switching a card between processes costs about 150 us. Copies to and from the host need no switch,
/// but run only at the speed of the bus.
pub(super) fn area(reach: Reach, memories: [MemoryType; 2], backlog: usize) -> Area {
    let is_managed = memories.iter().any(|memory| memory.is_managed());
    let is_faster = is_managed || backlog >= 8 << 20;
    let is_possible = reach.may_map_gpu_memory && !memories[0].is_host();
    if is_possible && (is_faster || reach.has_host_area != Some(true)) {
        Area::Device
    } else {
        Area::Host
    }
}

/// Whether a receiver writes a staged message of `length` bytes past its caches, as it and the other
/// `receives` that are under way would not fit a core's own.
pub(super) fn is_streamed(length: usize, receives: usize) -> bool {
    length >= 256 << 10 && length.saturating_mul(receives) >= 4 << 20
}

/// What both sides would choose for a lone standard send to a plain allocation of `target` memory.
pub(super) fn predict(
    caps: &Caps,
    reach: Reach,
    (length, pull): (usize, Pull),
    sender: impl FnOnce() -> End,
    (memory, target): (MemoryType, MemoryType),
) -> Choice {
    if memory.is_host() && length <= caps.eager_limit {
        return (Path::Eager, None);
    }
    if memory.is_host() && is_pushed(caps, length, || pull, || 0) {
        let is_eager = is_one_frame(caps, length);
        return if is_eager { (Path::Eager, None) } else { (Path::Stream, Some(MIDDLE)) };
    }
    let access = if target.is_managed() { Access::Private } else { Access::Open };
    let sender = sender();
    if is_downloaded(caps, reach, (memory, length), || sender.access) {
        return (Path::Stream, Some(reach.zero_copy.err().unwrap_or(SMALL)));
    }
    match rendezvous(reach, sender, End { memory: target, access }) {
        (Path::DeviceRelay, refusal) => {
            (relay_through(area(reach, [memory, target], length)), refusal)
        }
        choice => choice,
    }
}

/// The name of the staged path through `area`.
pub(super) fn relay_through(area: Area) -> Path {
    if area == Area::Host { Path::HostRelay } else { Path::DeviceRelay }
}

/// The most that one fragment carries of a message of `length` bytes. Over a ring even a short one
/// goes in several, so that the two sides' copies overlap; over a socket each costs a system call.
pub(super) fn fragment_bytes(caps: &Caps, length: usize) -> usize {
    let wanted =
        if caps.overlaps_copies { (length / 8).next_power_of_two().max(16 << 10) } else { length };
    wanted.min(caps.max_bulk)
}

/// How much a pipe packs at a time: what fills one frame.
pub(super) fn piece_bytes(caps: &Caps) -> usize {
    caps.max_body.min(caps.max_bulk)
}

/// The best path between two buffers that needs no access to the other end's.
fn staged(reach: Reach, memories: [MemoryType; 2], refusal: &'static str) -> Choice {
    let path = match (memories.map(vendor), reach.has_host_area) {
        ([MemoryType::Host, MemoryType::Host], _) | (_, None) => Path::Stream,
        ([ours, theirs], _) if ours == theirs && reach.may_map_gpu_memory => Path::DeviceRelay,
        (_, Some(true)) => Path::HostRelay,
        (_, Some(false)) => return after_staging(Area::Host),
    };
    (path, Some(refusal))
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
    use Access::{Locked, Open, Private, Scattered, Withheld};
    use MemoryType::{Cuda, CudaManaged, Host, Rocm};
    use Path::{Cma, DeviceRelay, GpuIpc, HostRelay, LocalCopy, Stream};

    use super::*;

    #[test]
    fn a_middle_size_is_pushed_unless_a_single_copy_is_quicker() {
        use Pull::{Local, Mapped, Other};
        let ring = |bytes: usize| Caps {
            eager_limit: 8 << 10,
            max_body: bytes / 4 - 64,
            max_bulk: bytes / 8 - 64,
            defers_sends: false,
            overlaps_copies: true,
            sees_reads: true,
        };
        let (large, small) = (ring(256 << 10), ring(64 << 10));
        let table = [
            (large, 8 << 10, Other, 0, false),
            (large, 8200, Other, 0, true),
            (large, 8200, Local, 0, false),
            (large, 8200, Mapped, 8300, true),
            (large, 8200, Mapped, 16_500, false),
            (large, 32 << 10, Mapped, 0, true),
            (large, 32 << 10, Mapped, 32 << 10, false),
            (large, 32 << 10, Other, 1 << 20, true),
            (large, 64 << 10, Other, 1 << 20, false),
            (large, 128 << 10, Other, 64, true),
            (large, (128 << 10) + 1, Other, 0, false),
            (small, 32 << 10, Other, 0, true),
            (small, 64 << 10, Other, 0, false),
            (Caps { overlaps_copies: false, ..large }, 16 << 10, Other, 0, false),
        ];
        for row @ (caps, length, pull, backlog, expected) in table {
            assert_eq!(is_pushed(&caps, length, || pull, || backlog), expected, "{row:?}");
        }
        assert_eq!([large, small].map(|caps| is_one_frame(&caps, 16 << 10)), [true, false]);
    }

    #[test]
    fn a_header_alone_costs_no_rendezvous() {
        let caps = Caps {
            eager_limit: 64 << 10,
            max_body: 128 << 10,
            max_bulk: 1 << 20,
            defers_sends: true,
            overlaps_copies: false,
            sees_reads: false,
        };
        let table = [
            (64 << 10, 0, Protocol::Eager),
            (64 << 10, 8, Protocol::Following),
            ((64 << 10) + 1, 8, Protocol::Rendezvous),
        ];
        for row @ (length, header_length, expected) in table {
            let message = Departure {
                mode: SendMode::Standard,
                memory: Host,
                length,
                header_length,
                is_matched: true,
                has_staging: false,
                has_credit: true,
                is_credit_refused: false,
                is_closing: false,
                is_downloaded: false,
                is_pushed: false,
            };
            assert_eq!(protocol(&caps, &message), expected, "{row:?}");
        }
    }

    #[test]
    fn the_table_of_paths() {
        let near =
            |zero_copy| Reach { zero_copy, has_host_area: Some(true), may_map_gpu_memory: true };
        let unmapped = |zero_copy| Reach { may_map_gpu_memory: false, ..near(zero_copy) };
        let far = Reach { has_host_area: None, ..unmapped(Err("TCP")) };
        let (cma, ipc) = (near(Ok(Cma)), near(Ok(GpuIpc)));
        let table = [
            (cma, (Host, Open), (Host, Open), Cma, ""),
            (near(Err("no cma")), (Host, Open), (Host, Open), Stream, "no cma"),
            (
                near(Err("no cma")).with_mappings([false, true], 9000),
                (Host, Private),
                (Host, Open),
                Path::Mapped,
                "",
            ),
            (cma.with_mappings([true, false], 9000), (Host, Open), (Host, Open), Path::Mapped, ""),
            (cma.with_mappings([false, true], 9000), (Host, Open), (Host, Open), Cma, ""),
            (cma, (Host, Private), (Host, Open), Stream, "exposed no buffer"),
            (cma, (Host, Withheld), (Host, Open), Stream, "exposed no buffer"),
            (cma, (Host, Open), (Host, Scattered), Stream, "list"),
            (far, (Cuda, Withheld), (Cuda, Open), Stream, "TCP"),
            (unmapped(Ok(LocalCopy)), (Cuda, Open), (Host, Open), LocalCopy, ""),
            (unmapped(Err("no self")), (Cuda, Withheld), (Cuda, Open), HostRelay, "no self"),
            (near(Err("no pidfd")), (Cuda, Withheld), (Cuda, Open), DeviceRelay, "no pidfd"),
            (ipc, (Cuda, Open), (Cuda, Open), GpuIpc, ""),
            (ipc, (CudaManaged, Private), (Cuda, Open), GpuIpc, ""),
            (ipc, (Rocm, Open), (Rocm, Private), GpuIpc, ""),
            (ipc, (Cuda, Private), (CudaManaged, Private), DeviceRelay, "exported"),
            (ipc, (Cuda, Open), (Host, Open), HostRelay, "memory types"),
            (cma, (Host, Open), (Rocm, Open), HostRelay, "memory types"),
            (
                Reach { has_host_area: Some(false), ..cma },
                (Host, Open),
                (Rocm, Open),
                Stream,
                "ulimit",
            ),
            (ipc, (Cuda, Open), (Rocm, Open), HostRelay, "memory types"),
            (ipc, (Cuda, Scattered), (Cuda, Open), HostRelay, "list"),
            (ipc, (Cuda, Open), (Cuda, Locked), Stream, "region"),
            (ipc.beside_kernels([Cuda; 2], 9, 9), (Cuda, Open), (Cuda, Open), HostRelay, "busy"),
            (ipc.beside_kernels([Cuda; 2], 9, 8), (Cuda, Open), (Cuda, Open), GpuIpc, ""),
        ];
        for row @ (reach, sender, receiver, path, word) in table {
            let end = |(memory, access)| End { memory, access };
            let (chosen, refusal) = rendezvous(reach, end(sender), end(receiver));
            assert_eq!((chosen, refusal.is_none()), (path, word.is_empty()), "{row:?}");
            assert!(refusal.unwrap_or_default().contains(word), "{row:?}: {refusal:?}");
        }
    }
}
