//! Matching in MPI's order: the oldest receive that accepts a message, the oldest message that a
//! receive accepts.
//!
//! Traffic that arrives in order is matched at the head of its queue, and short queues are
//! scanned. Otherwise the cost follows the number of distinct masks in use, not the depth.

#![forbid(unsafe_code)]

mod index;
mod pattern;
mod queue;
mod shapes;
#[cfg(test)]
mod tests;

use tagwire_uct::WorkerId;

use self::index::Index;
use self::pattern::Shape;
pub use self::pattern::{Match, Stamp};
use self::queue::Queue;
use self::shapes::Shapes;

/// Up to this depth a scan beats an index.
const SHORT: usize = 16;
/// How many shapes of pattern the messages are indexed by. Past it an index is rebuilt, which
/// costs a few scans.
const MESSAGE_INDEXES: usize = 8;

/// Names one entry of a queue, and never a later one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub(crate) slot: u64,
    /// Zero only in the default, which names no entry.
    pub(crate) sequence: u64,
}

/// Receives that wait for a message.
pub struct Posted<R> {
    queue: Queue<Match, R>,
    index: Index,
    /// Those of the receives that are indexed.
    shapes: Shapes,
}

impl<R: Copy> Default for Posted<R> {
    fn default() -> Self {
        Self { queue: Queue::new(), index: Index::new(), shapes: Shapes::default() }
    }
}

impl<R: Copy> Posted<R> {
    /// Adds a receive behind all others.
    #[inline(always)]
    pub fn push(&mut self, pattern: Match, receive: R) -> Place {
        Place { slot: self.queue.push(pattern, receive).0.into(), sequence: self.queue.latest() }
    }

    /// Removes the oldest receive that accepts a message with `stamp`.
    #[inline(always)]
    pub fn take(&mut self, stamp: Stamp) -> Option<R> {
        let (head, oldest) = self.queue.iter().next()?;
        let slot =
            if oldest.key.accepts(stamp) { head } else { self.search(stamp.tag, stamp.sender)? };
        self.remove(slot)
    }

    /// Removes the receive at `place`, if it is still there.
    pub fn cancel(&mut self, place: Place) -> Option<R> {
        self.queue.get(place.slot as u32).filter(|entry| entry.sequence == place.sequence)?;
        self.remove(place.slot as u32)
    }

    /// Removes every receive whose pattern is `unwanted`, oldest first.
    pub fn cancel_all(&mut self, unwanted: impl Fn(Match) -> bool) -> Vec<R> {
        let slots: Vec<u32> = self
            .queue
            .iter()
            .filter(|(_, entry)| unwanted(entry.key))
            .map(|(slot, _)| slot)
            .collect();
        slots.into_iter().filter_map(|slot| self.remove(slot)).collect()
    }

    #[inline(never)]
    fn search(&mut self, tag: u64, sender: WorkerId) -> Option<u32> {
        let stamp = Stamp { tag, sender };
        if self.queue.len() <= SHORT {
            return self
                .queue
                .iter()
                .find(|(_, entry)| entry.key.accepts(stamp))
                .map(|(slot, _)| slot);
        }
        self.index.catch_up(&self.queue, |pattern| {
            self.shapes.add(pattern.shape());
            pattern
        });
        if let Some(shape) = self.shapes.only() {
            return self.index.oldest(&shape.pattern_for(stamp));
        }
        let candidates =
            self.shapes.iter().filter_map(|shape| self.index.oldest(&shape.pattern_for(stamp)));
        candidates.min_by_key(|&slot| self.queue.get(slot).map(|entry| entry.sequence))
    }

    #[inline(always)]
    fn remove(&mut self, slot: u32) -> Option<R> {
        if self.index.covers(self.queue.get(slot)?.sequence) {
            self.unindex(slot);
        }
        let receive = self.queue.get(slot)?.value;
        self.queue.remove(slot);
        Some(receive)
    }

    #[inline(never)]
    fn unindex(&mut self, slot: u32) {
        self.shapes.remove(self.index.remove(slot).shape());
    }
}

/// Messages that wait for a receive.
pub struct Unexpected<M> {
    queue: Queue<Stamp, M>,
    /// The most lately used first.
    indexes: Vec<(Shape, Index)>,
}

impl<M: Copy> Default for Unexpected<M> {
    fn default() -> Self {
        Self { queue: Queue::new(), indexes: Vec::new() }
    }
}

impl<M: Copy> Unexpected<M> {
    /// Adds a message behind all others, and lets the caller finish it where it lies.
    #[inline(always)]
    pub fn push(&mut self, stamp: Stamp, message: M) -> (Place, &mut M) {
        let sequence = self.queue.latest() + 1;
        let (slot, message) = self.queue.push(stamp, message);
        (Place { slot: slot.into(), sequence }, message)
    }

    /// The oldest message that `pattern` accepts.
    #[inline(always)]
    pub fn find(&mut self, pattern: Match) -> Option<(Place, Stamp, &M)> {
        let (head, oldest) = self.queue.iter().next()?;
        let slot = if pattern.accepts(oldest.key) {
            head
        } else {
            self.search(pattern.tag, pattern.mask, pattern.sender)?
        };
        let entry = self.queue.get(slot)?;
        Some((Place { slot: slot.into(), sequence: entry.sequence }, entry.key, &entry.value))
    }

    /// Removes the oldest message that `pattern` accepts.
    pub fn take(&mut self, pattern: Match) -> Option<(Stamp, M)> {
        let (place, stamp, _) = self.find(pattern)?;
        self.remove(place).map(|message| (stamp, message))
    }

    /// Removes the message at `place`, if it is still there.
    #[inline(always)]
    pub fn remove(&mut self, Place { slot, sequence }: Place) -> Option<M> {
        let message = self.queue.get(slot as u32).filter(|entry| entry.sequence == sequence)?.value;
        if !self.indexes.is_empty() {
            self.unindex(slot as u32, sequence);
        }
        self.queue.remove(slot as u32);
        Some(message)
    }

    #[inline(never)]
    fn search(&mut self, tag: u64, mask: u64, sender: Option<WorkerId>) -> Option<u32> {
        let pattern = &Match { tag, mask, sender };
        if self.queue.len() <= SHORT {
            return self
                .queue
                .iter()
                .find(|(_, entry)| pattern.accepts(entry.key))
                .map(|(slot, _)| slot);
        }
        let shape = pattern.shape();
        match self.indexes.iter().position(|(indexed, _)| *indexed == shape) {
            Some(0) => {}
            Some(position) => self.indexes[..=position].rotate_right(1),
            None => {
                self.indexes.truncate(MESSAGE_INDEXES - 1);
                self.indexes.insert(0, (shape, Index::new()));
            }
        }
        let (_, index) = &mut self.indexes[0];
        index.catch_up(&self.queue, |stamp| shape.pattern_for(stamp));
        index.oldest(pattern)
    }

    #[inline(never)]
    fn unindex(&mut self, slot: u32, sequence: u64) {
        for (_, index) in self.indexes.iter_mut().filter(|(_, index)| index.covers(sequence)) {
            index.remove(slot);
        }
    }
}
