//! A ring's cells in a shared segment. Every raw access to them is here.

use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use tagwire_ucs::memory::{Region, Span, cache};

use super::ring::{CELL, Memory, Word, body_offset};
use crate::{Segment, Side};

/// The most of a ring that is used, unless it has been [lengthened](Memory::may_lengthen).
pub(super) const SHORT_LAP_BYTES: usize = 256 << 10;
/// How many rings a process may be writing at their full length. Several short ones already keep each
/// other out of the caches.
const MOST_LENGTHENED: usize = 4;

static LENGTHENED: AtomicUsize = AtomicUsize::new(0);

/// One ring of a [`Segment`].
pub struct RingMemory {
    start: *mut u8,
    consumed: *mut u64,
    /// The number of the last cell, which masks a position.
    last: u64,
    is_lengthened: bool,
    _segment: Segment,
}

// SAFETY: the pointers are into the segment, which goes with them.
unsafe impl Send for RingMemory {}

impl RingMemory {
    /// The ring that `side` writes.
    pub fn new(segment: &Segment, side: Side) -> Self {
        let ((start, consumed), cells) = (segment.ring(side), (segment.ring_bytes() / CELL) as u64);
        Self { start, consumed, last: cells - 1, is_lengthened: false, _segment: segment.clone() }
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
    fn short_lap(&self) -> u64 {
        self.cells().min((SHORT_LAP_BYTES / CELL) as u64)
    }

    fn may_lengthen(&mut self) -> bool {
        let add_one = |count| (count < MOST_LENGTHENED).then_some(count + 1);
        self.is_lengthened = self.is_lengthened
            || LENGTHENED.try_update(Ordering::Relaxed, Ordering::Relaxed, add_one).is_ok();
        self.is_lengthened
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

impl Drop for RingMemory {
    fn drop(&mut self) {
        if self.is_lengthened {
            LENGTHENED.fetch_sub(1, Ordering::Relaxed);
        }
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

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::super::ring::{Reader, Writer};
    use super::*;
    use crate::Frame;

    /// Passes `count` frames of random lengths below `longest`, with the reader often a ring behind.
    /// Gives the furthest byte of the ring at which a record ended.
    fn pass(
        ends: &mut (Writer<RingMemory>, Reader<RingMemory>),
        count: u64,
        longest: usize,
    ) -> usize {
        let ((writer, reader), mut random) = (ends, fastrand::Rng::with_seed(count));
        let (mut unread, mut furthest) = (VecDeque::new(), 0);
        let mut read = |unread: &mut VecDeque<(u64, Vec<u8>)>, cells| {
            let check = |frame: Frame<'_>| {
                assert_eq!(Some((frame.word, frame.body.to_vec())), unread.pop_front());
                Ok(())
            };
            reader.read(cells, check).unwrap();
        };
        for word in 0..count {
            let body = vec![word as u8; random.usize(..longest)];
            let frame = Frame { kind: 2, word, body: Span::new(&body) };
            while !writer.try_write_tiny(frame) && !writer.try_write(&[], frame) {
                read(&mut unread, random.u64(1..5000));
            }
            unread.push_back((word, body));
            furthest = furthest.max(writer.position() as usize * CELL % (2 << 20));
        }
        while !unread.is_empty() {
            read(&mut unread, u64::MAX);
        }
        furthest
    }

    #[test]
    fn only_long_records_use_more_than_a_short_lap() {
        let segment = Segment::looped(2 << 20).unwrap();
        let memory = || RingMemory::new(&segment, Side::Ours);
        let mut ends = (Writer::new(memory()), Reader::new(memory()));
        assert_eq!(pass(&mut ends, 30_000, 17), SHORT_LAP_BYTES);
        assert!(pass(&mut ends, 5000, 1000) <= SHORT_LAP_BYTES);
        assert!(pass(&mut ends, 1000, 20_000) > 7 * SHORT_LAP_BYTES);
        assert!(pass(&mut ends, 70_000, 17) > 7 * SHORT_LAP_BYTES);
    }
}
