//! A single-writer, single-reader queue of frames in shared memory.
//!
//! A record fills whole cells and starts with a header word that holds its position, so the reader
//! polls the very cache line that brings a small message. That message costs one cache miss, which
//! two of up to 16 bytes share. The reader never writes to a cell, and trusts nothing that it reads.
//! Neither side ever makes an atomic read-modify-write or a fence.
//!
//! At first the writer uses only the start of a long ring, and skips the rest of each lap. Once most of
//! a lap is long records, it uses all of it. Lines have then left both cores' own caches before they
//! are written again, which makes copies up to twice as fast.

use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release};

use tagwire_ucs::memory::Span;
use tagwire_ucs::{Error, Result};

use crate::Frame;

/// The unit of every position and size here: half a cache line, so that two tiny messages share one.
pub const CELL: usize = 32;
/// The bytes in a cache line.
pub(super) const LINE: usize = 2 * CELL;

/// The header and the frame's word.
const PREFIX: usize = 16;
/// The longest body that fits one cell.
const TINY: usize = CELL - PREFIX;
/// From this length a body starts on a cache line, which some processors need to copy it fast.
const ALIGNED_BODY: usize = 1024;

/// How far ahead, in cells, the writer starts to fetch lines.
const WRITE_AHEAD: u64 = 64;
/// The most cells that it fetches after one record.
const MOST_FETCHED: u64 = 256;
/// How many lines of a record are worth handing over.
const MOST_HANDED_OVER: usize = 128;

/// The kind of a record that only says "continue at the start".
const PADDING: u8 = 0;

/// A word that both sides see. It is a trait so that a model checker can stand in for the hardware.
pub trait Word {
    /// As [`std::sync::atomic::AtomicU64::load`].
    fn get(&self, order: Ordering) -> u64;
    /// As [`std::sync::atomic::AtomicU64::store`].
    fn set(&self, value: u64, order: Ordering);
}

/// The memory of one ring, which starts zeroed.
pub trait Memory {
    /// The type of its shared words.
    type Word: Word;
    /// How many cells there are: a power of two.
    fn cells(&self) -> u64;
    /// How many of them a lap uses at first: a smaller power of two, or all.
    fn short_lap(&self) -> u64 {
        self.cells()
    }
    /// Whether the writer may use them all from now on.
    fn may_lengthen(&mut self) -> bool {
        false
    }
    /// The first word of a cell.
    fn header(&self, cell: u64) -> &Self::Word;
    /// The position up to which the reader has finished.
    fn consumed(&self) -> &Self::Word;
    /// The longest body that gains from [`will_write`](Self::will_write).
    fn longest_prefetched(&self) -> usize {
        usize::MAX
    }
    /// Hints that a cell will soon be written.
    fn will_write(&self, _cell: u64) {}
    /// Hints that the reader is about to want a cell.
    fn has_written(&self, _cell: u64) {}

    /// Writes all of a record but its header.
    fn write(&self, cell: u64, word: u64, head: &[u8], body: Span<'_>);
    /// The word and body of a record that lies within the ring.
    fn read(&self, cell: u64, length: usize) -> (u64, Span<'_>);
}

/// The writing end.
pub struct Writer<M> {
    memory: M,
    position: u64,
    /// The position that we may fill up to, as of our last look at the reader's, and within a short lap.
    limit: u64,
    /// How many cells a lap uses, and how many of this lap's have held long records.
    lap: u64,
    long_cells: u64,
    /// Before this position, cells may still begin with the payload of an earlier lap.
    stale_until: u64,
    longest_prefetched: usize,
}

impl<M: Memory> Writer<M> {
    /// Starts writing to a new ring.
    pub fn new(memory: M) -> Self {
        let (lap, longest_prefetched) = (memory.short_lap(), memory.longest_prefetched());
        Self {
            memory,
            position: 0,
            limit: lap,
            lap,
            long_cells: 0,
            stale_until: 0,
            longest_prefetched,
        }
    }

    /// Writes a frame whose body is `head` and then `frame.body`, unless there is no room yet.
    #[inline(always)]
    pub fn try_write(&mut self, head: &[u8], frame: Frame<'_>) -> bool {
        let length = head.len() + frame.body.len();
        let (mut cells, capacity) = (cells_for(self.position, length), self.memory.cells());
        let to_end = capacity - (self.position & (capacity - 1));
        if cells > to_end || self.position + cells > self.limit {
            if !self.make_room(length) {
                return false;
            }
            cells = cells_for(self.position, length);
        }
        self.memory.write(self.position & (capacity - 1), frame.word, head, frame.body);
        self.publish(frame.kind, length, cells);
        if cells > 2 {
            self.after_long_record(cells, length);
        }
        true
    }

    /// As [`Writer::try_write`] in a few instructions, if the frame fits one cell that is known to be free.
    #[inline(always)]
    pub fn try_write_tiny(&mut self, frame: Frame<'_>) -> bool {
        let fits = frame.body.len() <= TINY && self.position < self.limit;
        if fits {
            self.memory.write(
                self.position & (self.memory.cells() - 1),
                frame.word,
                &[],
                frame.body,
            );
            self.publish(frame.kind, frame.body.len(), 1);
        }
        fits
    }

    /// Starts taking the next cell from the reader, who keeps polling it. A write that follows at
    /// once is then spared that wait.
    #[inline(always)]
    pub(super) fn expect_write(&self) {
        self.memory.will_write(self.position);
    }

    /// Brings the lines written since `start` nearer to the reader, but for the first, which it is
    /// already fetching. That speeds up one message, and would slow a burst.
    #[inline(never)]
    pub(super) fn hand_over(&self, start: u64) {
        let lines = (start + 2..self.position).step_by(2).take(MOST_HANDED_OVER);
        lines.for_each(|cell| self.memory.has_written(cell));
    }

    /// The position after the last record.
    #[inline]
    pub fn position(&self) -> u64 {
        self.position
    }

    /// The position up to which the reader says that it has finished.
    pub fn consumed(&self) -> u64 {
        // Pairs with the release in `Reader::release`: its reads end before we overwrite.
        self.memory.consumed().get(Acquire).min(self.position)
    }

    /// The bytes that the reader has yet to finish with.
    pub(super) fn unread(&self) -> usize {
        (self.position - self.consumed()) as usize * CELL
    }

    #[inline(never)]
    fn after_long_record(&mut self, cells: u64, length: usize) {
        if length >= ALIGNED_BODY {
            self.long_cells += cells;
        }
        // A burst of records longer than a line is bound by taking lines back from the reader. Fetching
        // several ahead doubles its rate. For shorter records it would only add latency.
        if length <= self.longest_prefetched {
            let start = self.position + WRITE_AHEAD;
            let end = self.limit.min(start + cells.min(MOST_FETCHED));
            (start..end).step_by(2).for_each(|cell| self.memory.will_write(cell));
        }
    }

    /// Looks at the reader's position, and ends the lap if a record of `length` bytes would overrun it.
    #[cold]
    fn make_room(&mut self, length: usize) -> bool {
        let capacity = self.memory.cells();
        let offset = self.position & (capacity - 1);
        let reach = offset + cells_for(self.position, length);
        if reach > self.lap
            && self.lap < capacity
            && std::mem::take(&mut self.long_cells) > self.lap / 2
            && self.memory.may_lengthen()
        {
            self.lap = capacity;
        }
        let padding = if reach > self.lap { capacity - offset } else { 0 };
        let end = self.position + padding + cells_for(self.position + padding, length);
        let room = if end > self.limit { self.consumed() + capacity } else { self.limit };
        if end <= room && padding > 0 {
            let stale_until = self.stale_until;
            self.publish(PADDING, 0, padding);
            if offset == self.lap {
                // It has skipped only cells that were never used.
                self.stale_until = stale_until;
            }
        }
        let lap_end = (self.position & !(capacity - 1)) + self.lap;
        self.limit = if self.lap < capacity { room.min(lap_end) } else { room };
        end <= room
    }

    #[inline(always)]
    fn publish(&mut self, kind: u8, length: usize, cells: u64) {
        let (start, capacity) = (self.position, self.memory.cells());
        self.position += cells;
        if cells > 1 {
            self.stale_until = self.position + capacity;
        }
        if self.position < self.stale_until {
            // The reader looks here next, and old payload could pass for the header it expects.
            let next = self.memory.header(self.position & (capacity - 1));
            if next.get(Relaxed) as u32 == stamp(self.position) {
                next.set(0, Relaxed);
            }
        }
        let header = u64::from(stamp(start)) | (length as u64) << 32 | u64::from(kind) << 56;
        // Pairs with the acquire in `Reader::read`.
        self.memory.header(start & (capacity - 1)).set(header, Release);
    }
}

/// The reading end.
pub struct Reader<M> {
    memory: M,
    position: u64,
}

impl<M: Memory> Reader<M> {
    /// Starts reading a new ring.
    pub fn new(memory: M) -> Self {
        Self { memory, position: 0 }
    }

    /// Whether a record is waiting.
    #[inline(always)]
    pub fn is_ready(&self) -> bool {
        let cell = self.position & (self.memory.cells() - 1);
        self.memory.header(cell).get(Relaxed) as u32 == stamp(self.position)
    }

    /// Hands over the waiting frames that start within the next `cells`, at most one ring's worth.
    /// Returns whether they filled all those.
    #[inline(always)]
    pub fn read(
        &mut self,
        cells: u64,
        mut deliver: impl FnMut(Frame<'_>) -> Result<()>,
    ) -> Result<bool> {
        let (capacity, mut position) = (self.memory.cells(), self.position);
        let end = position + cells.min(capacity);
        // The writer gets its room back in eighths.
        let eighth = self.memory.short_lap() / 8;
        let mut stop = end.min(position + eighth);
        loop {
            let cell = position & (capacity - 1);
            // Pairs with the release in `Writer::publish`.
            let header = self.memory.header(cell).get(Acquire);
            if header as u32 != stamp(position) {
                break;
            }
            let (kind, length) = ((header >> 56) as u8, (header >> 32) as usize & 0xff_ffff);
            // The same as the last arm, but the compiler then knows that the body is tiny.
            position += if kind != PADDING && length <= TINY {
                let (word, body) = self.memory.read(cell, length);
                deliver(Frame { kind, word, body }).map(|()| 1)?
            } else if kind == PADDING {
                capacity - cell
            } else {
                let cells = cells_for(cell, length);
                if cells > capacity - cell {
                    return Err(Error::protocol("a record that overruns its ring"));
                }
                let (word, body) = self.memory.read(cell, length);
                deliver(Frame { kind, word, body }).map(|()| cells)?
            };
            if cells == 1 {
                break;
            }
            if position >= stop {
                if position >= end {
                    break;
                }
                self.release(position);
                stop = end.min(position + eighth);
            }
        }
        self.release(position);
        Ok(position >= end)
    }

    #[inline(always)]
    fn release(&mut self, position: u64) {
        self.position = position;
        // Pairs with the acquire in `Writer::consumed`.
        self.memory.consumed().set(position, Release);
    }
}

/// Where the body of `length` bytes starts in a record at `position`.
#[inline(always)]
pub fn body_offset(position: u64, length: usize) -> usize {
    if length < ALIGNED_BODY { PREFIX } else { LINE - (position & 1) as usize * CELL }
}

/// The size of a record at `position`. One that is more than a cell ends where a cache line does.
#[inline(always)]
pub fn cells_for(position: u64, length: usize) -> u64 {
    if length <= TINY {
        return 1;
    }
    let cells = (body_offset(position, length) + length).div_ceil(CELL) as u64;
    cells + ((position + cells) & 1)
}

/// The low half of the header at `position`. It is never zero, which is what fresh memory holds.
#[inline(always)]
fn stamp(position: u64) -> u32 {
    position as u32 | 1 << 31
}
