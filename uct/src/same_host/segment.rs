//! The memory that the two ends of a link share, and its layout.
//!
//! Each part exists once for each side, in this order. Pages cost memory only once they are used.
//!
//! | Part | Size | Holds |
//! |---|---|---|
//! | control | 256 B | How far the side's ring has been read; the side's sleep ticket; whether it has hung up, and has left |
//! | free log | 8 KiB | The ids of the side's GPU allocations that have been freed |
//! | grants | 32 KiB | One word for each buffer that the side has exposed |
//! | ring | chosen by the connector | The frames that the side writes |
//! | relay | 4 MiB | Pieces of the side's messages to or from GPU memory |
//!
//! The relay areas take address space only once they are used. They are left out where
//! `RLIMIT_FSIZE` is too low for them.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use tagwire_ucs::memory::{MemoryType, Region};
use tagwire_ucs::sys::Mapping;

/// How many buffers one side of a link can have exposed.
pub(crate) const GRANT_SLOTS: usize = 4096;
/// The words of each side's free log.
const FREE_LOG_WORDS: usize = 1024;
/// The bytes of each side's relay area.
pub(crate) const RELAY_BYTES: usize = 4 << 20;

/// The largest page size in use: parts that a GPU driver may pin start on a multiple of it.
const PAGE: usize = 64 << 10;
/// Two cache lines, since processors fetch them in pairs.
const APART: usize = 128;
const FREE_LOGS: usize = GRANTS - 2 * FREE_LOG_WORDS * 8;
const GRANTS: usize = PAGE;
const RINGS: usize = GRANTS + 2 * GRANT_SLOTS * 8;
const _: () = assert!(RINGS.is_multiple_of(PAGE) && RELAY_BYTES.is_multiple_of(PAGE));

/// One side's view of a link's shared memory.
#[derive(Clone, Debug)]
pub struct Segment {
    mapping: Arc<Mapping>,
    /// What holds the relay areas, or nothing if mapping them failed.
    relays: Arc<OnceLock<Option<Mapping>>>,
    ring_bytes: usize,
    ours: usize,
    theirs: usize,
}

/// Whose part of a segment is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The part that this side writes its messages to.
    Ours,
    /// The part that the peer writes its messages to.
    Theirs,
}

impl Segment {
    /// Makes a segment, and the descriptor for the other side.
    pub fn create(ring_bytes: usize) -> io::Result<(Self, OwnedFd)> {
        let (mapping, descriptor) = Mapping::create(length(ring_bytes)?, 2 * RELAY_BYTES)?;
        Ok((Self::new(mapping, ring_bytes, 0, 1), descriptor))
    }

    /// Maps the other side of a segment that a peer made.
    pub fn open(descriptor: OwnedFd, ring_bytes: usize) -> io::Result<Self> {
        let mapping = Mapping::open(descriptor, length(ring_bytes)?, 2 * RELAY_BYTES)?;
        Ok(Self::new(mapping, ring_bytes, 1, 0))
    }

    /// A segment whose two sides are one: what is written to it is read from it.
    pub(crate) fn looped(ring_bytes: usize) -> io::Result<Self> {
        Ok(Self::new(Mapping::private(length(ring_bytes)?)?, ring_bytes, 0, 0))
    }

    /// The start of the ring that `side` writes, and the word that says how far it has been read. Both
    /// are aligned, and valid while any clone of this segment lives.
    pub(crate) fn ring(&self, side: Side) -> (*mut u8, *mut u64) {
        let side = self.index(side);
        (self.at(RINGS + side * self.ring_bytes), self.at(side * 2 * APART).cast())
    }

    /// The word in which `side` asks to be woken.
    #[inline(always)]
    pub(crate) fn ticket(&self, side: Side) -> &AtomicU64 {
        // SAFETY: the word is aligned, lies in the mapping that we keep alive, and is only used atomically.
        unsafe { AtomicU64::from_ptr(self.at((self.index(side) * 2 + 1) * APART).cast()) }
    }

    /// The word that `side` sets when it has ended the link. It shares a line with the ticket.
    pub(crate) fn departure(&self, side: Side) -> &AtomicU64 {
        // SAFETY: as in `ticket`.
        unsafe { AtomicU64::from_ptr(self.at((self.index(side) * 2 + 1) * APART + 8).cast()) }
    }

    /// The word that `side` sets in place of closing a socket that other links share.
    pub(crate) fn hang_up(&self, side: Side) -> &AtomicU64 {
        // SAFETY: as in `ticket`.
        unsafe { AtomicU64::from_ptr(self.at((self.index(side) * 2 + 1) * APART + 16).cast()) }
    }

    /// The words in which `side` reports the GPU memory that it has freed.
    pub(crate) fn free_log(&self, side: Side) -> &[AtomicU64] {
        // SAFETY: as in `ticket`.
        unsafe {
            std::slice::from_raw_parts(
                self.at(FREE_LOGS + self.index(side) * FREE_LOG_WORDS * 8).cast(),
                FREE_LOG_WORDS,
            )
        }
    }

    /// One of `side`'s grant words.
    #[inline]
    pub(crate) fn grant(&self, side: Side, slot: u16) -> &AtomicU64 {
        let word = self.index(side) * GRANT_SLOTS + usize::from(slot) % GRANT_SLOTS;
        // SAFETY: as in `ticket`.
        unsafe { AtomicU64::from_ptr(self.at(GRANTS + word * 8).cast()) }
    }

    /// The relay area of `side`, unless it cannot be mapped. Every call gives the same answer.
    ///
    /// # Safety
    /// The region must not be used once every clone of this segment is gone.
    pub(crate) unsafe fn relay(&self, side: Side) -> Option<Region> {
        let (mapping, offset) = if self.is_looped() {
            (self.relays.get_or_init(|| Mapping::private(RELAY_BYTES).ok()), 0)
        } else {
            let offset = RINGS + 2 * self.ring_bytes + self.index(side) * RELAY_BYTES;
            (self.relays.get_or_init(|| self.mapping.with_reserve().ok()), offset)
        };
        let start = mapping.as_ref()?.as_ptr().wrapping_add(offset);
        // SAFETY: the area lies in that mapping, which the caller keeps alive.
        Some(unsafe { Region::new(start, RELAY_BYTES, MemoryType::Host) })
    }

    /// False once it is known that [`Self::relay`] gives nothing.
    #[inline]
    pub(crate) fn may_relay(&self) -> bool {
        self.relays.get().map_or(self.is_looped() || self.mapping.has_reserve(), Option::is_some)
    }

    pub(crate) fn is_looped(&self) -> bool {
        self.ours == self.theirs
    }

    pub(crate) fn ring_bytes(&self) -> usize {
        self.ring_bytes
    }

    fn new(mapping: Mapping, ring_bytes: usize, ours: usize, theirs: usize) -> Self {
        Self { mapping: Arc::new(mapping), relays: Arc::default(), ring_bytes, ours, theirs }
    }

    #[inline(always)]
    fn index(&self, side: Side) -> usize {
        if side == Side::Ours { self.ours } else { self.theirs }
    }

    #[inline(always)]
    fn at(&self, offset: usize) -> *mut u8 {
        self.mapping.as_ptr().wrapping_add(offset)
    }
}

/// The bytes before the relay areas.
fn length(ring_bytes: usize) -> io::Result<usize> {
    if !ring_bytes.is_power_of_two() || !(PAGE..=16 << 20).contains(&ring_bytes) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    Ok(RINGS + 2 * ring_bytes)
}
