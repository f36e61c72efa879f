//! A ring's cells in a shared segment. Every raw access to them is here.

use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

use tagwire_ucs::memory::{Region, Span, cache};

use super::ring::{CELL, Memory, Word, body_offset};
use crate::{Segment, Side};

/// One ring of a [`Segment`].
pub struct RingMemory {
    start: *mut u8,
    consumed: *mut u64,
    /// The number of the last cell, which masks a position.
    last: u64,
    _segment: Segment,
}

// SAFETY: the pointers are into the segment, which goes with them.
unsafe impl Send for RingMemory {}

impl RingMemory {
    /// The ring that `side` writes.
    pub fn new(segment: &Segment, side: Side) -> Self {
        let ((start, consumed), cells) = (segment.ring(side), (segment.ring_bytes() / CELL) as u64);
        Self { start, consumed, last: cells - 1, _segment: segment.clone() }
    }

    /// The word and the body of a record.
    #[inline(always)]
    fn record(&self, cell: u64, length: usize) -> (*mut u64, Region) {
        let start = (cell & self.last) as usize * CELL;
        let body = start + body_offset(cell, length);
        assert!(
            length <= CELL - (body - start).min(CELL)
                || body.saturating_add(length) <= self.cells() as usize * CELL
        );
        // SAFETY: it has just been checked to lie in the ring, and callers use it while they borrow `self`.
        (self.start.wrapping_add(start + 8).cast(), unsafe {
            Region::on_host(NonNull::new_unchecked(self.start.add(body)), length)
        })
    }
}

impl Memory for RingMemory {
    type Word = AtomicU64;

    #[inline(always)]
    fn cells(&self) -> u64 {
        self.last + 1
    }

    #[inline(always)]
    fn header(&self, cell: u64) -> &AtomicU64 {
        // SAFETY: the mask keeps the aligned word inside the ring.
        unsafe { AtomicU64::from_ptr(self.start.add((cell & self.last) as usize * CELL).cast()) }
    }

    #[inline(always)]
    fn consumed(&self) -> &AtomicU64 {
        // SAFETY: the aligned word lies in the mapping, and is only used atomically.
        unsafe { AtomicU64::from_ptr(self.consumed) }
    }

    fn longest_prefetched(&self) -> usize {
        cache::longest_prefetched_copy()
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
