//! What the two ends send each other, and what names a work request. It has no I/O.

use bytemuck::{Pod, Zeroable};
use tagwire_ucs::memory::Span;
use tagwire_ucs::{Error, Result};

use crate::Frame;

/// The kinds of the frames that go by the socket. None holds up a flush.
pub(super) mod socket {
    use super::Frame;

    /// The body is an [`Offer`](super::Offer).
    pub(crate) const OFFER: u8 = Frame::FIRST_ADVISORY;
    /// My queue pairs are joined to yours, so send your test message.
    pub(crate) const READY: u8 = OFFER + 1;
    /// My last word of the handshake: zero, or one more than the number of my obstacle.
    pub(crate) const VERDICT: u8 = OFFER + 2;
    /// I am closing, and my frame of this number may not have reached you. The body is all of it.
    pub(crate) const LAST_FRAME: u8 = OFFER + 3;
    /// I am closing, and have read this many of your frames.
    pub(crate) const CLOSE: u8 = OFFER + 4;
}

/// The kind of the one frame of our own on a queue pair: a receive is posted for the next piece of the
/// buffer whose ticket is the word. The body is the piece's length, in 32 bits.
pub(super) const GRANT: u8 = 0;

/// How to reach one end's queue pairs.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Offer {
    /// What frames to this end carry in their [`Header`].
    pub(super) stamp: u64,
    pub(super) gid: [u8; 16],
    /// The numbers of those for frames, and for pieces.
    pub(super) queue_pairs: [u32; 2],
    pub(super) first_packet: u32,
    pub(super) mtu: u32,
    /// The longest piece that it takes, or zero if it cannot register its user's memory.
    pub(super) piece_bytes: u32,
    pub(super) lid: u16,
    pub(super) is_roce: u8,
    pub(super) needs_global_route: u8,
}

/// What each message on the queue pair for frames starts with. The frame's body follows.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Header {
    /// The kind in the low byte, and above it the receiving link's stamp: a random number, never zero.
    stamp_and_kind: u64,
    word: u64,
}

impl Header {
    pub(super) const BYTES: usize = size_of::<Self>();

    #[inline]
    pub(super) fn new(stamp: u64, kind: u8, word: u64) -> Self {
        Self { stamp_and_kind: stamp << 8 | u64::from(kind), word }
    }

    #[inline]
    pub(super) fn stamp(self) -> u64 {
        self.stamp_and_kind >> 8
    }

    /// The frame in a `message` to the link with this `stamp`.
    #[inline]
    pub(super) fn open(mut message: Span<'_>, stamp: u64) -> Result<Frame<'_>> {
        let header = message.read::<Self>().filter(|header| header.stamp() == stamp);
        let header = header.ok_or_else(|| Error::protocol("an RDMA message that is no frame"))?;
        Ok(Frame { kind: header.stamp_and_kind as u8, word: header.word, body: message })
    }
}

/// What a work request is for. A completion that has failed tells nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Work {
    /// The frames up to this number, counting from 1.
    FramesOut(u64),
    /// A frame into this slot.
    FrameIn(Posting),
    PieceOut,
    PieceIn,
    /// The test message, either way.
    Probe,
}

/// One use of a slot for receiving.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Posting {
    pub(super) slot: u16,
    pub(super) round: u32,
}

impl Work {
    #[inline]
    pub(super) fn id(self) -> u64 {
        match self {
            Self::FramesOut(number) => number << 3,
            Self::FrameIn(Posting { slot, round }) => {
                u64::from(round) << 32 | u64::from(slot) << 3 | 1
            }
            Self::PieceOut => 2,
            Self::PieceIn => 3,
            Self::Probe => 4,
        }
    }

    #[inline]
    pub(super) fn of(id: u64) -> Self {
        match id & 7 {
            0 => Self::FramesOut(id >> 3),
            1 => Self::FrameIn(Posting { slot: (id >> 3) as u16, round: (id >> 32) as u32 }),
            2 => Self::PieceOut,
            3 => Self::PieceIn,
            _ => Self::Probe,
        }
    }
}

/// How many pieces may be on their way in each direction of a link.
pub(super) const PIECES: usize = 8;
