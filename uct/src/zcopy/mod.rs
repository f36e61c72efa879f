//! Zero-copy transfers: one copy, straight from the sender's buffer to the receiver's.
//!
//! A link that can do this comes with a [`ZeroCopy`]. The layer above carries its descriptions of
//! buffers in the rendezvous, and need not know who copies which bytes, or when:
//!
//! | Sender | Frame | Receiver |
//! |---|---|---|
//! | [`expose`](ZeroCopy::expose) | RTS, with an [`Exposure`] | [`start_receive`](ZeroCopy::start_receive) |
//! | [`start_send`](ZeroCopy::start_send) | CTS, only if the receiver wants help | |
//! | [`poll`](ZeroCopy::poll) | Whoever gets [`Event::Finished`] tells the other | [`poll`](ZeroCopy::poll) |
//! | [`revoke`](ZeroCopy::revoke) | | [`revoke`](ZeroCopy::revoke) |

mod cma;
mod copy_owner;
mod gpu_ipc;
mod grant;
mod lists;
mod local;
mod same_host;
mod sharing;

use tagwire_ucs::memory::heap::Place;
use tagwire_ucs::memory::{MemoryType, Region};

pub(crate) use self::cma::Cma;
pub use self::lists::{Extent, MOST_PARTS};
pub(crate) use self::same_host::SameHostPeers;
pub use self::sharing::SHARED_BYTES;
use crate::Path;
use crate::gpu_copy::{Export, GpuCopies};

/// One link's zero-copy transfers, in both directions. It stays usable after the link has ended.
///
/// Each transfer has a [`Key`] from its start until [`revoke`](Self::revoke) returns true. Until
/// then its buffer must stay valid, as this side, the peer or a device may be touching it. The
/// caller's own number for it, `id`, comes back in [`Event`]s. Whatever the peer described is untrusted.
pub trait ZeroCopy: Send {
    /// The path of a single copy of `length` bytes from the sender's `memory` to a like buffer, or why
    /// there is none.
    fn method(&self, memory: MemoryType, length: usize, role: Role) -> Result<Path, &'static str>;

    /// Whether the peer could map our host memory `region`, for [`Path::Mapped`].
    fn is_mappable(&self, _region: Region) -> bool {
        false
    }

    /// Whether we can map the first `length` bytes of the peer's host memory at `locator`.
    fn can_map(&mut self, _locator: &Locator, _length: usize) -> bool {
        false
    }

    /// Lets the peer copy from `source` by `path`, unless too many buffers are exposed.
    fn expose(
        &mut self,
        gpu: &mut GpuCopies,
        id: u64,
        path: Path,
        source: Region,
    ) -> Option<(Key, Exposure)>;

    /// The same for a list of at most [`MOST_PARTS`] parts of host memory, by [`Path::Cma`].
    fn expose_list(&mut self, _id: u64, _source: Vec<Region>) -> Option<(Key, Exposure)> {
        None
    }

    /// Whether the peer is known to have taken back what it exposed under `grant`.
    fn is_revoked(&self, grant: u64) -> bool;

    /// Starts filling `target` from the peer's buffer. If it wants the sender to help, it returns
    /// where `target` is, for [`start_send`](Self::start_send).
    fn start_receive(
        &mut self,
        gpu: &mut GpuCopies,
        id: u64,
        path: Path,
        source: Exposure,
        target: Region,
    ) -> (Key, Option<Locator>);

    /// The same for such a list, unless it takes none.
    fn start_list_receive(
        &mut self,
        _id: u64,
        _source: Exposure,
        _target: Vec<Region>,
    ) -> Option<(Key, Option<Locator>)> {
        None
    }

    /// Starts the sender's part in moving the first `length` bytes. Returns false if the transfer
    /// was not exposed for `path`.
    fn start_send(
        &mut self,
        key: &Key,
        path: Path,
        length: usize,
        target: (MemoryType, Locator),
    ) -> bool;

    /// Has the receiver copy the rest, as the sender's part has [failed](Event::Failed).
    fn take_over(&mut self, key: &Key);

    /// Acts on the peer's [`Event::PassTurn`].
    fn take_turn(&mut self) {}

    /// Copies for a bounded time, and appends what has happened to `events`. Returns whether
    /// anything moved.
    fn poll(&mut self, gpu: &mut GpuCopies, events: &mut Vec<Event>) -> bool;

    /// Whether [`poll`](Self::poll) has something to do, or to wait for that no descriptor reports.
    /// Where one does, the link [says so](crate::Sink::copied).
    fn is_busy(&self) -> bool;

    /// Notes that the peer has [finished](Event::Finished) the transfer.
    fn peer_finished(&mut self, key: &Key);

    /// Forbids all copying if none has begun. Returns whether it did.
    fn revoke_untouched(&mut self, key: &Key) -> bool;

    /// Forbids further copying. Returns whether the buffer is free, which spends the key; if not,
    /// ask again later.
    fn revoke(&mut self, key: &Key) -> bool;
}

/// Names one transfer of a [`ZeroCopy`], which chooses the number.
#[derive(Debug)]
pub struct Key(pub usize);

/// Which end of a transfer we are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The bytes are ours.
    Sender,
    /// The bytes come to us.
    Receiver,
}

/// A sender's buffer, as its RTS describes it.
#[derive(Clone, Debug)]
pub struct Exposure {
    /// Where the bytes live.
    pub memory: MemoryType,
    /// How to get at them.
    pub locator: Locator,
    /// What permits copying until it is revoked. Never zero.
    pub grant: u64,
}

/// How the other side can get at a buffer.
#[derive(Clone, Debug)]
pub enum Locator {
    /// It cannot. The buffer's owner may still copy to or from the other side's.
    Private,
    /// By a key that any worker of the same process can look up.
    Local(u64),
    /// By its address in the owner's host memory.
    Address(u64),
    /// By the addresses of its parts there. It is a list.
    Parts(Box<[Extent]>),
    /// By mapping the owner's heap, or else by its address there, unless that is zero.
    Mapped(Place, u64),
    /// By importing GPU memory.
    Exported(Box<Export>),
}

/// What [`ZeroCopy::poll`] reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// This side has copied the last bytes of the transfer with this id.
    Finished(u64),
    /// This side cannot do its part of that transfer. A receiver must then use another path, and a
    /// sender asks the receiver to [take over](ZeroCopy::take_over).
    Failed(u64),
    /// The peer should issue the GPU copies of both directions from now on.
    PassTurn,
}
