//! The memory that the two ends of a link share, and its layout.
//!
//! Each part exists once for each side, in this order. Pages cost memory only once they are used.
//!
//! | Part | Size | Holds |
//! |---|---|---|
//! | control | 256 B | How far the side's ring has been read; the side's sleep ticket; whether it has left |
//! | loans | 32 KiB | One word for each buffer that the side has on loan |
//! | ring | chosen by the connector | The frames that the side writes |
//! | relay | 4 MiB | Pieces of the side's messages to or from GPU memory |

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tagwire_ucs::memory::{MemoryType, Region, Span, cache};
use tagwire_ucs::sys::Mapping;

use super::ring::{CELL, LINE, Memory, Word, body_offset};

/// How many buffers one side of a link can have on loan.
pub(crate) const LOAN_SLOTS: usize = 4096;
/// The bytes of each side's relay area.
pub(crate) const RELAY_BYTES: usize = 4 << 20;

/// The largest page size in use: parts that a GPU driver may pin start on a multiple of it.
const PAGE: usize = 64 << 10;
/// Two lines, since processors fetch them in pairs.
const APART: usize = 2 * LINE;
const LOANS: usize = PAGE;
const RINGS: usize = LOANS + 2 * LOAN_SLOTS * 8;
const _: () = assert!(RINGS.is_multiple_of(PAGE) && RELAY_BYTES.is_multiple_of(PAGE));

/// One side's view of a link's shared memory.
#[derive(Clone, Debug)]
pub struct Segment {
    mapping: Arc<Mapping>,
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
        let (mapping, descriptor) = Mapping::create(length(ring_bytes)?)?;
        Ok((Self { mapping: Arc::new(mapping), ring_bytes, ours: 0, theirs: 1 }, descriptor))
    }

    /// Maps the other side of a segment that a peer made.
    pub fn open(descriptor: OwnedFd, ring_bytes: usize) -> io::Result<Self> {
        let mapping = Mapping::open(descriptor, length(ring_bytes)?)?;
        Ok(Self { mapping: Arc::new(mapping), ring_bytes, ours: 1, theirs: 0 })
    }

    /// A segment whose two sides are one: what is written to it is read from it.
    pub(crate) fn looped(ring_bytes: usize) -> io::Result<Self> {
        Ok(Self { theirs: 0, ..Self::create(ring_bytes)?.0 })
    }

    /// The ring that `side` writes.
    pub fn ring(&self, side: Side) -> RingMemory {
        let side = self.index(side);
        RingMemory {
            start: self.at(RINGS + side * self.ring_bytes),
            control: self.at(side * 2 * APART),
            cells: (self.ring_bytes / CELL) as u64,
            _mapping: self.mapping.clone(),
        }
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

    /// One of `side`'s loan words.
    #[inline]
    pub(crate) fn loan(&self, side: Side, slot: u16) -> &AtomicU64 {
        let word = self.index(side) * LOAN_SLOTS + usize::from(slot) % LOAN_SLOTS;
        // SAFETY: as in `ticket`.
        unsafe { AtomicU64::from_ptr(self.at(LOANS + word * 8).cast()) }
    }

    /// The relay area of `side`.
    ///
    /// # Safety
    /// The region must not be used once every clone of this segment is gone.
    pub(crate) unsafe fn relay(&self, side: Side) -> Region {
        let start = self.at(RINGS + 2 * self.ring_bytes + self.index(side) * RELAY_BYTES);
        // SAFETY: the area lies in the mapping, which the caller keeps alive.
        unsafe { Region::new(start, RELAY_BYTES, MemoryType::Host) }
    }

    pub(crate) fn is_looped(&self) -> bool {
        self.ours == self.theirs
    }

    pub(crate) fn ring_bytes(&self) -> usize {
        self.ring_bytes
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

fn length(ring_bytes: usize) -> io::Result<usize> {
    if !ring_bytes.is_power_of_two() || !(PAGE..=16 << 20).contains(&ring_bytes) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    Ok(RINGS + 2 * (ring_bytes + RELAY_BYTES))
}

/// One ring of a [`Segment`].
pub struct RingMemory {
    start: *mut u8,
    control: *mut u8,
    cells: u64,
    _mapping: Arc<Mapping>,
}

// SAFETY: the pointers are into the mapping, which goes with them.
unsafe impl Send for RingMemory {}

impl RingMemory {
    /// The word and the body of a record.
    #[inline(always)]
    fn record(&self, cell: u64, length: usize) -> (*mut u64, Region) {
        let start = (cell & (self.cells - 1)) as usize * CELL;
        let body = start + body_offset(cell, length);
        assert!(
            length <= CELL - (body - start).min(CELL)
                || body.saturating_add(length) <= self.cells as usize * CELL
        );
        // SAFETY: it has just been checked to lie in the ring, and callers use it while they borrow `self`.
        (self.start.wrapping_add(start + 8).cast(), unsafe {
            Region::new(self.start.add(body), length, MemoryType::Host)
        })
    }
}

impl Memory for RingMemory {
    type Word = AtomicU64;

    #[inline(always)]
    fn cells(&self) -> u64 {
        self.cells
    }

    #[inline(always)]
    fn header(&self, cell: u64) -> &AtomicU64 {
        // SAFETY: the mask keeps the aligned word inside the ring.
        unsafe {
            AtomicU64::from_ptr(self.start.add((cell & (self.cells - 1)) as usize * CELL).cast())
        }
    }

    #[inline(always)]
    fn consumed(&self) -> &AtomicU64 {
        // SAFETY: the aligned word lies in the mapping, and is only used atomically.
        unsafe { AtomicU64::from_ptr(self.control.cast()) }
    }

    #[inline(always)]
    fn will_write(&self, cell: u64) {
        cache::prefetch_to_write(self.header(cell).as_ptr().cast());
    }

    #[inline(always)]
    fn has_written(&self, cell: u64) {
        cache::hand_over(self.header(cell).as_ptr().cast());
    }

    #[inline(always)]
    fn write(&self, cell: u64, word: u64, head: &[u8], body: Span<'_>) {
        let (place, target) = self.record(cell, head.len() + body.len());
        Span::new(head).copy_to_host(target);
        body.copy_to_host(target.skip(head.len()));
        // SAFETY: the word is aligned and lies in the record's first cell.
        unsafe { place.write(word) };
    }

    #[inline(always)]
    fn read(&self, cell: u64, length: usize) -> (u64, Span<'_>) {
        let (place, body) = self.record(cell, length);
        // SAFETY: as in `write`.
        (unsafe { place.read_volatile() }, Span::of(body).unwrap_or(Span::EMPTY))
    }
}

impl Word for AtomicU64 {
    #[inline(always)]
    fn get(&self, order: Ordering) -> u64 {
        self.load(order)
    }

    #[inline(always)]
    fn set(&self, value: u64, order: Ordering) {
        self.store(value, order);
    }
}
