//! What the engine tells its caller, and the names by which they refer to things.

use tagwire_ucs::{Error, ErrorKind};
use tagwire_uct::{LinkId, WorkerId};

use crate::matcher::{Place, Stamp};

/// The caller's own name for an operation, such as an index or an address.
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
    pub(super) fn new(stamp: Stamp, length: usize) -> Self {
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

/// Names a pending operation for [`cancel`](super::Engine::cancel). A stale one does no harm.
#[derive(Clone, Copy, Debug, Default)]
pub struct Handle(Place);

impl Handle {
    /// In place of a slot, for a send. The default has no sequence number, and names nothing.
    const SEND: u64 = u64::MAX;

    /// Whether it names a receive that had no message when it started.
    pub fn is_receive(self) -> bool {
        matches!(self.operation(), Operation::Posted(_))
    }

    #[inline(always)]
    pub(super) fn posted(place: Place) -> Self {
        Self(place)
    }

    pub(super) fn send(id: u64) -> Self {
        Self(Place { slot: Self::SEND, sequence: id })
    }

    pub(super) fn operation(self) -> Operation {
        match self.0 {
            Place { sequence: 0, .. } => Operation::Committed,
            Place { slot: Self::SEND, sequence } => Operation::Send(sequence),
            place => Operation::Posted(place),
        }
    }
}

pub(super) enum Operation {
    /// Nothing can stop it.
    Committed,
    Posted(Place),
    Send(u64),
}

/// A counted reference to the link to one worker. It lasts until it is
/// [released](super::Engine::release).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PeerId(pub(super) LinkId);

/// A message that is set aside for whoever holds this, until it is received or discarded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClaimId(pub(super) usize);

impl ClaimId {
    /// Names no message.
    pub(crate) const NONE: Self = Self(usize::MAX);
}

/// Something that the caller must act on.
#[derive(Debug)]
pub enum Event {
    /// An operation is over, and its buffer is the caller's again.
    Done(Token, Outcome),
    /// An active message has come.
    Arrived(Box<Arrival>),
    /// A peer to which there is an endpoint has failed. What it had sent came before this.
    PeerLost(PeerId, Error),
}

/// An active message. Its payload must be taken, received or discarded.
#[derive(Debug)]
pub struct Arrival {
    /// Which handler it is for.
    pub id: u16,
    /// Bits that the sender set, and the engine only carries.
    pub flags: u8,
    /// The header.
    pub header: Vec<u8>,
    /// The payload's length, and the sender.
    pub envelope: Envelope,
    /// The payload.
    pub claim: ClaimId,
}
