//! What the engine tells its caller, and the names by which they refer to things.

use tagwire_ucs::{Error, ErrorKind};
use tagwire_uct::cm::ListenerId;
use tagwire_uct::{LinkId, WorkerId};

use crate::matcher::{Place, Stamp};

/// The caller's own name for an operation, such as an index or an address. Those whose top two bits
/// are `10` are the engine's.
pub type Token = usize;

/// A message's tag, length and sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// The whole tag, including any bits that the receive left open.
    pub tag: u64,
    /// The whole length in bytes, even if the receive was shorter.
    pub length: usize,
    /// The worker that sent it.
    pub sender: WorkerId,
}

impl Envelope {
    #[inline(always)]
    pub(crate) fn new(stamp: Stamp, length: usize) -> Self {
        Self { tag: stamp.tag, length, sender: stamp.sender }
    }

    /// The error of a receive that has room for only `capacity` bytes, if that is too few.
    #[inline(always)]
    pub fn truncation(&self, capacity: usize) -> Option<Error> {
        #[cold]
        fn truncated(tag: u64, length: usize, capacity: usize) -> Error {
            let message = format!(
                "a message of {length} bytes with tag {tag:#x} met a receive of {capacity} bytes"
            );
            Error::new(ErrorKind::Truncated { tag, length }, message)
        }
        (self.length > capacity).then(|| truncated(self.tag, self.length, capacity))
    }
}

/// How an operation ended.
#[derive(Debug)]
pub struct Outcome {
    /// The message. Where there was none, its tag and length are zero and its sender is this worker.
    pub envelope: Envelope,
    /// Why it failed, if it did.
    pub error: Option<Error>,
}

/// How the call that started an operation ended.
#[derive(Debug)]
#[must_use]
pub enum Started {
    /// It is over, and no event will come.
    Done(Outcome),
    /// Exactly one [`Event::Done`] will come with the operation's token.
    Pending(Handle),
}

impl Outcome {
    /// The end of an operation that met no message, at the worker `local`.
    pub(crate) fn without_message(local: WorkerId, error: Option<Error>) -> Self {
        Self { envelope: Envelope { tag: 0, length: 0, sender: local }, error }
    }
}

/// The end of one of the caller's operations, on its way to the [queue](super::Events).
pub(crate) struct Completion {
    pub(crate) token: Token,
    pub(crate) outcome: Outcome,
}

/// As [`Started`], for an operation that has not failed. It is `Copy` and made of whole words, so
/// that the fast path keeps it in registers.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub enum Quick {
    /// It has succeeded, and no event will come.
    Done(Envelope),
    /// Exactly one event will come with the operation's token.
    Pending(Handle),
}

impl From<Quick> for Started {
    #[inline(always)]
    fn from(quick: Quick) -> Self {
        match quick {
            Quick::Done(envelope) => Self::Done(Outcome { envelope, error: None }),
            Quick::Pending(handle) => Self::Pending(handle),
        }
    }
}

/// Names a pending operation for [`cancel`](crate::engine::Engine::cancel). A stale one does no harm.
#[derive(Clone, Copy, Debug, Default)]
pub struct Handle(Place);

impl Handle {
    /// Set in place of a slot of the matcher, beside the number of a link. The default has no
    /// sequence number, and names nothing.
    const OUTGOING: u64 = 1 << 63;
    /// The same, alone; and beside the key of a stream.
    const WAITING: u64 = 1 << 62;
    const READING: u64 = 1 << 61;

    /// Whether it names a receive that had no message when it started.
    pub fn is_receive(self) -> bool {
        matches!(self.operation(), Operation::Posted(_))
    }

    #[inline(always)]
    pub(crate) fn posted(place: Place) -> Self {
        Self(place)
    }

    pub(crate) fn outgoing(link: LinkId, id: u64) -> Self {
        Self(Place { slot: Self::OUTGOING | link.index() as u64, sequence: id })
    }

    pub(crate) fn waiting(id: u64) -> Self {
        Self(Place { slot: Self::WAITING, sequence: id })
    }

    pub(crate) fn reading(stream: usize, id: u64) -> Self {
        Self(Place { slot: Self::READING | stream as u64, sequence: id })
    }

    pub(crate) fn operation(self) -> Operation {
        match self.0 {
            Place { sequence: 0, .. } => Operation::Committed,
            Place { slot, sequence } if slot & Self::OUTGOING != 0 => {
                Operation::Outgoing(LinkId::from_index(slot as u32), sequence)
            }
            Place { slot: Self::WAITING, sequence } => Operation::Waiting(sequence),
            Place { slot, sequence } if slot & Self::READING != 0 => {
                Operation::Reading(slot as u32 as usize, sequence)
            }
            place => Operation::Posted(place),
        }
    }
}

/// What a [`Handle`] names.
pub(crate) enum Operation {
    /// Nothing can stop it.
    Committed,
    /// A receive in the matcher.
    Posted(Place),
    /// A send or a one-sided request, by its link and its id there.
    Outgoing(LinkId, u64),
    /// One of the [waits](super::Waits).
    Waiting(u64),
    /// A read, by its stream's key and its id.
    Reading(usize, u64),
}

/// What came of [withdrawing](crate::engine::Engine::withdraw) an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Withdrawal {
    /// It ends as [cancelled](ErrorKind::Cancelled).
    Stopped,
    /// It goes on to its own end.
    TooLate,
    /// The peer has the whole message, and has been asked to drop it unless it is matched. The
    /// operation ends with the peer's answer, and no longer uses its buffer.
    Asked,
}

/// The error of an operation that its caller has stopped.
pub(crate) fn cancelled() -> Error {
    Error::new(ErrorKind::Cancelled, "the operation was cancelled")
}

/// A counted reference to an endpoint. It lasts until it is [released](crate::engine::Engine::release).
///
/// The endpoints to one worker share a link, and differ in their numbers. A flush, a close and a
/// refused access concern one number alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EndpointId {
    pub(crate) link: LinkId,
    pub(crate) number: u32,
}

impl EndpointId {
    /// The number of the endpoint that one gets without asking for another: by a plain
    /// [`connect`](crate::engine::Engine::connect), or for a reply.
    pub const COMMON: u32 = 0;
    /// Stands for an endpoint that was released because its peer is lost. Every operation fails so.
    pub const LOST: Self = Self::new(LinkId::from_index(u32::MAX), Self::COMMON);

    /// What tells it from the other endpoints to its worker.
    pub fn number(self) -> u32 {
        self.number
    }

    pub(crate) const fn new(link: LinkId, number: u32) -> Self {
        Self { link, number }
    }
}

/// A message that is set aside for whoever holds this, until it is received or discarded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClaimId(pub(crate) usize);

impl ClaimId {
    /// Names no message.
    pub(crate) const NONE: Self = Self(usize::MAX);

    /// A small number that stands for it.
    #[inline]
    pub fn to_index(self) -> usize {
        self.0
    }

    /// The claim with that number. One that does not exist is refused wherever it is used.
    #[inline]
    pub fn from_index(index: usize) -> Self {
        Self(index)
    }
}

/// Something that the caller must act on.
#[derive(Debug)]
pub enum Event {
    /// An operation is over, and its buffer is the caller's again.
    Done(Token, Outcome),
    /// This operation's [pipe](crate::engine::Pipe) is due. It may be stale.
    Stalled(Token),
    /// This close has to wait for receives, as the peer has no room for what we hand over.
    HeldUp(Token),
    /// An active message has come.
    Arrived(Arrival),
    /// This endpoint's peer has failed. What it had sent came before this.
    PeerLost(EndpointId, Error),
    /// A listener has a new [request](crate::engine::Engine::take_request).
    Called(ListenerId),
}

/// An active message. Its payload must be taken, received or discarded.
#[derive(Debug)]
pub struct Arrival {
    /// Which handler it is for.
    pub id: u16,
    /// Bits that the sender set, and the engine only carries.
    pub flags: u8,
    /// The [number](EndpointId::number) of the sender's endpoint.
    pub origin: u32,
    /// The header.
    pub header: Vec<u8>,
    /// The payload's length, and the sender.
    pub envelope: Envelope,
    /// The payload.
    pub claim: ClaimId,
}
