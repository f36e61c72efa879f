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
    /// Its length in bytes. For a posted receive, that of the buffer.
    pub length: usize,
    /// A lower bound on its age. Operations read no clock, so the age counts from the first time after
    /// their start that the worker slept, went unattended or made a report.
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
    /// Nothing has been sent yet: it waits behind earlier sends, for credit or for a GPU stream.
    Queued,
    /// It is matched, and its buffer waits for a GPU stream.
    Fenced,
    /// It waits for the peer's worker to answer.
    Asked,
    /// Its bytes are on their way.
    Moving(Path),
    /// It has ended, but the peer or a GPU is still using its buffer.
    Ending,
}

impl Subject {
    /// What a receive with this tag and mask asks for.
    pub fn masked(tag: u64, mask: u64) -> Self {
        if mask == !0 { Self::Tag(tag) } else { Self::Masked { tag, mask } }
    }
}
