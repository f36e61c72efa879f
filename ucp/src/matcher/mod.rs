//! Matching in MPI's order: the oldest receive that accepts a message, the oldest message that a
//! receive accepts.
//!
//! Traffic that arrives in order is matched at the head of its queue, and short queues are
//! scanned. Otherwise the cost follows the number of distinct masks in use, not the depth.

#![forbid(unsafe_code)]

mod index;
mod pattern;
mod queue;
#[cfg(test)]
mod tests;

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use self::index::Index;
use self::pattern::Shape;
pub use self::pattern::{Match, Stamp};
use self::queue::Queue;

/// Up to this depth a scan beats an index.
const SHORT: usize = 16;
/// How many shapes of pattern the messages are indexed by. Past it an index is rebuilt, which
/// costs a few scans.
const MESSAGE_INDEXES: usize = 8;

/// Names one entry of a queue, and never a later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    slot: u32,
    sequence: u64,
}

/// Receives that wait for a message.
pub struct Posted<R> {
    queue: Queue<Match, R>,
    index: Index,
    /// How many indexed receives there are of each shape.
    shapes: FxHashMap<Shape, usize>,
}

impl<R> Default for Posted<R> {
    fn default() -> Self {
        Self { queue: Queue::new(), index: Index::new(), shapes: FxHashMap::default() }
    }
}

impl<R> Posted<R> {
    /// Adds a receive behind all others.
    #[inline(always)]
    pub fn push(&mut self, pattern: Match, receive: R) -> Place {
        Place { slot: self.queue.push(pattern, receive), sequence: self.queue.latest() }
    }

    /// Removes the oldest receive that accepts a message with `stamp`.
    #[inline(always)]
    pub fn take(&mut self, stamp: Stamp) -> Option<R> {
        let (head, oldest) = self.queue.iter().next()?;
        let slot = if oldest.key.accepts(stamp) { head } else { self.search(stamp)? };
        self.remove(slot)
    }

    /// Removes the receive at `place`, if it is still there.
    pub fn cancel(&mut self, place: Place) -> Option<R> {
        self.queue
            .get(place.slot)
            .filter(|entry| entry.sequence == place.sequence && entry.value.is_some())?;
        self.remove(place.slot)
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
    fn search(&mut self, stamp: Stamp) -> Option<u32> {
        if self.queue.len() <= SHORT {
            return self
                .queue
                .iter()
                .find(|(_, entry)| entry.key.accepts(stamp))
                .map(|(slot, _)| slot);
        }
        self.index.catch_up(&self.queue, |pattern| {
            *self.shapes.entry(pattern.shape()).or_default() += 1;
            pattern
        });
        let candidates =
            self.shapes.keys().filter_map(|shape| self.index.oldest(&shape.pattern_for(stamp)));
        candidates.min_by_key(|&slot| self.queue.get(slot).map(|entry| entry.sequence))
    }

    #[inline(always)]
    fn remove(&mut self, slot: u32) -> Option<R> {
        let entry = self.queue.get(slot)?;
        if self.index.covers(entry.sequence) {
            self.unindex(slot, entry.key.shape());
        }
        self.queue.remove(slot).map(|(_, receive)| receive)
    }

    #[inline(never)]
    fn unindex(&mut self, slot: u32, shape: Shape) {
        self.index.remove(slot);
        if let Entry::Occupied(mut count) = self.shapes.entry(shape) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
                // A search walks the whole table, so it must not stay large.
                self.shapes.shrink_to(4 * self.shapes.len() + 4);
            }
        }
    }
}

/// Messages that wait for a receive.
pub struct Unexpected<M> {
    queue: Queue<Stamp, M>,
    /// The most lately used first.
    indexes: Vec<(Shape, Index)>,
}

impl<M> Default for Unexpected<M> {
    fn default() -> Self {
        Self { queue: Queue::new(), indexes: Vec::new() }
    }
}

impl<M> Unexpected<M> {
    /// Adds a message behind all others.
    #[inline(always)]
    pub fn push(&mut self, stamp: Stamp, message: M) -> Place {
        Place { slot: self.queue.push(stamp, message), sequence: self.queue.latest() }
    }

    /// The oldest message that `pattern` accepts.
    pub fn peek(&mut self, pattern: &Match) -> Option<(Stamp, &M)> {
        let slot = self.find(pattern)?;
        self.queue.get(slot).and_then(|entry| Some((entry.key, entry.value.as_ref()?)))
    }

    /// Removes the oldest message that `pattern` accepts.
    #[inline(always)]
    pub fn take(&mut self, pattern: &Match) -> Option<(Stamp, M)> {
        let slot = self.find(pattern)?;
        self.remove(slot)
    }

    /// Removes the message at `place`, if it is still there.
    pub fn cancel(&mut self, place: Place) -> Option<M> {
        self.queue
            .get(place.slot)
            .filter(|entry| entry.sequence == place.sequence && entry.value.is_some())?;
        self.remove(place.slot).map(|(_, message)| message)
    }

    #[inline(always)]
    fn find(&mut self, pattern: &Match) -> Option<u32> {
        let (head, oldest) = self.queue.iter().next()?;
        if pattern.accepts(oldest.key) { Some(head) } else { self.search(pattern) }
    }

    #[inline(never)]
    fn search(&mut self, pattern: &Match) -> Option<u32> {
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

    #[inline(always)]
    fn remove(&mut self, slot: u32) -> Option<(Stamp, M)> {
        let sequence = self.queue.get(slot)?.sequence;
        for (_, index) in self.indexes.iter_mut().filter(|(_, index)| index.covers(sequence)) {
            index.remove(slot);
        }
        self.queue.remove(slot)
    }
}
