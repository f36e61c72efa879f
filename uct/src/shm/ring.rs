//! A single-writer, single-reader queue of frames in shared memory.
//!
//! A record fills whole cache lines and starts with a header word that holds its position, so the
//! reader polls the very line that brings a small message. Neither side ever makes an atomic
//! read-modify-write or a fence. The reader trusts nothing that it reads.

use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release};

use tagwire_ucs::memory::Span;
use tagwire_ucs::{Error, Result};

use crate::Frame;

/// The bytes in a cache line, the unit of every position and size here.
pub const LINE: usize = 64;
/// The bytes of a record before its body: the header and the frame's word.
pub const RECORD_PREFIX: usize = 16;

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
    /// How many lines there are: a power of two.
    fn lines(&self) -> u64;
    /// The first word of a line.
    fn header(&self, line: u64) -> &Self::Word;
    /// The position up to which the reader has finished.
    fn consumed(&self) -> &Self::Word;
    /// Hints that a line will soon be written.
    fn will_write(&self, _line: u64) {}
    /// Hints that a line will soon be read.
    fn will_read(&self, _line: u64) {}
    /// Writes all of a record but its header.
    fn write(&self, line: u64, word: u64, head: &[u8], body: Span<'_>);
    /// The word and body of a record that lies within the ring.
    fn read(&self, line: u64, length: usize) -> (u64, Span<'_>);
}

/// The writing end.
pub struct Writer<M> {
    memory: M,
    position: u64,
    /// The position that we may fill up to, as of our last look at the reader's.
    limit: u64,
    /// Before this position, lines may still begin with the payload of an earlier lap.
    stale_until: u64,
}

impl<M: Memory> Writer<M> {
    /// Starts writing to a new ring.
    pub fn new(memory: M) -> Self {
        Self { limit: memory.lines(), memory, position: 0, stale_until: 0 }
    }

    /// Writes a frame whose body is `head` and then `frame.body`, unless there is no room yet.
    #[inline(always)]
    pub fn try_write(&mut self, head: &[u8], frame: Frame<'_>) -> bool {
        let length = head.len() + frame.body.len();
        let (lines, capacity) = (lines_for(length), self.memory.lines());
        let to_end = capacity - (self.position & (capacity - 1));
        if (lines > to_end || self.position + lines > self.limit) && !self.make_room(lines, to_end)
        {
            return false;
        }
        self.memory.write(self.position & (capacity - 1), frame.word, head, frame.body);
        self.publish(frame.kind, length, lines);
        true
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

    #[cold]
    fn make_room(&mut self, lines: u64, to_end: u64) -> bool {
        let padding = if lines > to_end { to_end } else { 0 };
        let end = self.position + padding + lines;
        if end > self.limit {
            self.limit = self.consumed() + self.memory.lines();
        }
        if end <= self.limit && padding > 0 {
            self.publish(PADDING, 0, padding);
        }
        end <= self.limit
    }

    #[inline(always)]
    fn publish(&mut self, kind: u8, length: usize, lines: u64) {
        let (start, capacity) = (self.position, self.memory.lines());
        self.position += lines;
        if lines > 1 {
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
        let line = self.position & (self.memory.lines() - 1);
        self.memory.header(line).get(Relaxed) as u32 == stamp(self.position)
    }

    /// Hands over every frame that was waiting, and at most one ring's worth in all.
    #[inline(always)]
    pub fn drain(&mut self, deliver: impl FnMut(Frame<'_>) -> Result<()>) -> Result<()> {
        self.read(u64::MAX, deliver)
    }

    /// As [`Reader::drain`], but only the records that start within the next `lines`.
    #[inline(always)]
    pub fn read(
        &mut self,
        lines: u64,
        mut deliver: impl FnMut(Frame<'_>) -> Result<()>,
    ) -> Result<()> {
        let capacity = self.memory.lines();
        let (end, mut released) = (self.position + lines.min(capacity), self.position);
        while self.position < end {
            let line = self.position & (capacity - 1);
            // Pairs with the release in `Writer::publish`.
            let header = self.memory.header(line).get(Acquire);
            if header as u32 != stamp(self.position) {
                break;
            }
            let (kind, length) = ((header >> 56) as u8, (header >> 32) as usize & 0xff_ffff);
            let lines = if kind == PADDING { capacity - line } else { lines_for(length) };
            if lines > capacity - line {
                return Err(Error::protocol("a record that overruns its ring"));
            }
            if kind != PADDING {
                let (word, body) = self.memory.read(line, length);
                deliver(Frame { kind, word, body })?;
            }
            self.position += lines;
            if self.position - released >= capacity / 8 {
                released = self.release();
            }
        }
        self.release();
        Ok(())
    }

    #[inline(always)]
    fn release(&self) -> u64 {
        // Pairs with the acquire in `Writer::consumed`.
        self.memory.consumed().set(self.position, Release);
        self.position
    }
}

#[inline(always)]
fn lines_for(length: usize) -> u64 {
    (RECORD_PREFIX + length).div_ceil(LINE) as u64
}

/// The low half of the header at `position`. It is never zero, which is what fresh memory holds.
#[inline(always)]
fn stamp(position: u64) -> u32 {
    position as u32 | 1 << 31
}
