//! One line of a report.

use std::time::Duration;

use tagwire_uct::{Path, WorkerId};

/// One receive, message, send or access that is not finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// Which way it goes.
    pub direction: Direction,
    /// The other side.
    pub peer: Peer,
    /// Its tag, or what it has in place of one.
    pub subject: Subject,
    /// Zero, except on an MPI communicator other than the world.
    pub communicator: u32,
    /// Its bytes. For a posted receive, the bytes that it has room for.
    pub length: usize,
    /// It is at least this old. Operations read no clock: the worker notes the time when it
    /// sleeps, is left alone or makes a report, and the age counts from the first such moment.
    pub age: Duration,
    /// How far it has come.
    pub stage: Stage,
}

/// Which way an [`Entry`] goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From this worker to the peer.
    Out,
    /// From the peer to this worker.
    In,
}

/// A worker, as a report names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Peer {
    /// Whichever sends first.
    Any,
    /// By its identity.
    Worker(WorkerId),
    /// By its rank in an MPI world.
    Rank(usize),
}

/// What an [`Entry`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Subject {
    /// A message with this tag.
    Tag(u64),
    /// A receive for any tag that agrees with `tag` in the bits of `mask`.
    Masked {
        /// Its bits outside the mask are zero.
        tag: u64,
        /// Zero accepts any tag.
        mask: u64,
    },
    /// A message of the MPI collective with this name.
    Collective(&'static str),
    /// An active message for this handler.
    Active(u16),
    /// A one-sided write.
    Put,
    /// A one-sided read.
    Get,
    /// A one-sided atomic operation.
    Atomic,
    /// Some bytes of a stream.
    Stream,
}

/// How far an [`Entry`] has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// It waits for a message, or for a receive.
    Unmatched,
    /// The peer has not heard of it: it waits for its turn, for room or for a GPU stream.
    Queued,
    /// It is matched, and its buffer waits for a GPU stream.
    Fenced,
    /// It waits for the peer's worker to answer.
    Asked,
    /// Its bytes are on their way.
    Moving(Path),
    /// It is over, but the peer or a GPU has yet to let go of its buffer.
    Ending,
}

impl Subject {
    /// What a receive with this tag and mask asks for.
    pub fn masked(tag: u64, mask: u64) -> Self {
        if mask == !0 { Self::Tag(tag) } else { Self::Masked { tag, mask } }
    }
}
