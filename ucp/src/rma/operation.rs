//! A put, a get or an atomic, before its path has been chosen.

use tagwire_ucs::{Error, Result};
use tagwire_uct::direct::Direction;

use super::RemoteKey;
use crate::completion::Token;
use crate::datatype::Buffer;
use crate::rndv::SendMode;
use crate::wire::{Access, AtomicOp};

/// What a one-sided operation does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Writes the buffer. Unless it is [synchronous](SendMode::Synchronous), it may complete before
    /// the target has applied it; if the target then refuses it, the next flush fails.
    Put(SendMode),
    /// Fills the buffer.
    Get,
    /// Changes an aligned word of this many bytes, 4 or 8. Its old value goes to the buffer, which may
    /// be empty.
    Atomic(usize, AtomicOp),
}

/// A buffer of ours, and its place in a region of the peer.
pub struct Block {
    /// The region.
    pub key: RemoteKey,
    /// Where the bytes start in it.
    pub offset: u64,
    /// Our side.
    pub buffer: Buffer,
}

pub(crate) struct Operation {
    pub(crate) action: Action,
    pub(crate) key: RemoteKey,
    pub(crate) access: Access,
    pub(crate) buffer: Buffer,
    /// The number of its endpoint.
    pub(crate) endpoint: u32,
    pub(crate) token: Token,
}

impl Action {
    /// The bytes that it touches, if they lie inside the region.
    #[inline]
    pub(crate) fn access(self, key: &RemoteKey, offset: u64, buffer: &Buffer) -> Result<Access> {
        match self {
            Self::Put(_) | Self::Get => key.access(offset, buffer.len()),
            Self::Atomic(width @ (4 | 8), _) => key.access(offset, width),
            Self::Atomic(width, _) => {
                Err(Error::invalid(format!("an atomic's word has 4 or 8 bytes, not {width}")))
            }
        }
    }

    #[inline]
    pub(crate) fn direction(self) -> Direction {
        if self == Self::Get { Direction::Get } else { Direction::Put }
    }
}
