//! Matching in MPI's order: the oldest receive that accepts a message, the oldest message that a
//! receive accepts.
//!
//! Traffic that arrives in order is matched at the head of its queue, and short queues are
//! scanned. Otherwise the cost follows the number of distinct masks in use, not the depth, and is
//! never much more than that of a scan.

mod index;
mod indexes;
mod pattern;
mod queue;
mod senders;
mod shapes;
#[cfg(test)]
mod tests;

use tagwire_uct::WorkerId;

use self::index::Index;
use self::indexes::Indexes;
use self::pattern::Shape;
pub use self::pattern::{Match, Stamp};
use self::queue::{Queue, Scan};
use self::senders::Senders;
use self::shapes::Shapes;

/// Names one entry of a queue, and never a later one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub(crate) slot: u64,
    /// Zero only in the default, which names no entry.
    pub(crate) sequence: u64,
}

/// Why nothing was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Miss {
    /// Nothing matches.
    Absent,
    /// The oldest match was not wanted, and stays.
    Unwanted,
}

/// Receives that wait for a message.
pub struct Posted<R> {
    queue: Queue<Match, R>,
    index: Index,
    /// Those of the receives that are indexed.
    shapes: Shapes,
    senders: Senders,
}

impl<R: Copy> Default for Posted<R> {
    fn default() -> Self {
        Self {
            queue: Queue::new(),
            index: Index::new(),
            shapes: Shapes::new(),
            senders: Senders::default(),
        }
    }
}

impl<R: Copy> Posted<R> {
    /// Adds a receive behind all others.
    #[inline(always)]
    pub fn push(&mut self, pattern: Match, receive: R) -> Place {
        self.senders.note(pattern);
        Place { slot: self.queue.push(pattern, receive).0.into(), sequence: self.queue.latest() }
    }

    /// Removes the oldest receive that accepts a message with `stamp`.
    #[inline(always)]
    pub fn take(&mut self, stamp: Stamp) -> Option<R> {
        self.take_if(stamp, |_| true).ok()
    }

    /// The same, unless that receive is not wanted.
    #[inline(always)]
    pub fn take_if(&mut self, stamp: Stamp, is_wanted: impl Fn(&R) -> bool) -> Result<R, Miss> {
        match self.queue.scan(|pattern| pattern.accepts(stamp)) {
            Scan::Found(slot) if is_wanted(&self.queue[slot].value) => Ok(self.remove(slot)),
            Scan::Found(_) => Err(Miss::Unwanted),
            Scan::Absent => Err(Miss::Absent),
            Scan::TooLong => {
                let slot = self.take_from_index(stamp.tag, stamp.sender, is_wanted)?;
                Ok(self.queue.remove(slot))
            }
        }
    }

    /// Removes the receive at `place`, if it is still there.
    pub fn cancel(&mut self, place: Place) -> Option<R> {
        self.queue.get(place.slot as u32).filter(|entry| entry.sequence == place.sequence)?;
        Some(self.remove(place.slot as u32))
    }

    /// Removes every receive whose pattern is `unwanted`, oldest first.
    pub fn cancel_all(&mut self, unwanted: impl Fn(Match) -> bool) -> Vec<R> {
        let slots: Vec<u32> = self
            .queue
            .iter()
            .filter(|(_, entry)| unwanted(entry.key))
            .map(|(slot, _)| slot)
            .collect();
        slots.into_iter().map(|slot| self.remove(slot)).collect()
    }

    /// Removes every receive that names `sender`, oldest first.
    pub fn cancel_naming(&mut self, sender: WorkerId) -> Vec<R> {
        let places = self.senders.take(&self.queue, sender);
        places.into_iter().filter_map(|place| self.cancel(place)).collect()
    }

    /// The sequence number of the latest receive that was added.
    pub(crate) fn latest(&self) -> u64 {
        self.queue.latest()
    }

    /// How many there are, and each with its sequence number, oldest first.
    pub(crate) fn entries(&self) -> (usize, impl Iterator<Item = (u64, Match, R)>) {
        (self.queue.len(), self.queue.iter().map(|(_, it)| (it.sequence, it.key, it.value)))
    }

    /// Takes the oldest receive that accepts a message out of the index, but not out of the queue.
    #[inline(never)]
    fn take_from_index(
        &mut self,
        tag: u64,
        sender: WorkerId,
        is_wanted: impl Fn(&R) -> bool,
    ) -> Result<u32, Miss> {
        let stamp = Stamp { tag, sender };
        if !self.index.covers(self.queue.latest()) {
            self.index.catch_up(&self.queue, |pattern, sequence| {
                self.shapes.add(pattern, sequence);
                pattern
            });
        }
        let shape =
            self.shapes.only().or_else(|| self.shape_of_oldest(tag, sender)).ok_or(Miss::Absent)?;
        let slot = self
            .index
            .take_oldest(&shape.pattern_for(stamp), |slot| is_wanted(&self.queue[slot].value))?;
        self.shapes.remove(shape);
        Ok(slot)
    }

    /// It goes through the shapes and the queue side by side, as either may tell sooner.
    #[inline(never)]
    fn shape_of_oldest(&self, tag: u64, sender: WorkerId) -> Option<Shape> {
        let (stamp, mut receives) = (Stamp { tag, sender }, self.queue.iter());
        let (mut oldest, mut its_shape) = (u64::MAX, None);
        for (shape, used) in self.shapes.iter() {
            if oldest < used.since {
                break;
            }
            if let Some((_, next)) = receives.next().filter(|(_, it)| it.key.accepts(stamp)) {
                return Some(next.key.shape());
            }
            if used.pattern.is_none_or(|pattern| pattern.accepts(stamp))
                && let Some(slot) = self.index.oldest(&shape.pattern_for(stamp))
                && self.queue[slot].sequence < oldest
            {
                (oldest, its_shape) = (self.queue[slot].sequence, Some(shape));
            }
        }
        its_shape
    }

    #[inline(always)]
    fn remove(&mut self, slot: u32) -> R {
        if self.index.covers(self.queue[slot].sequence) {
            self.unindex(slot);
        }
        self.queue.remove(slot)
    }

    #[inline(never)]
    fn unindex(&mut self, slot: u32) {
        self.shapes.remove(self.index.remove(slot).shape());
    }
}

/// Messages that wait for a receive.
pub struct Unexpected<M> {
    queue: Queue<Stamp, M>,
    indexes: Indexes,
}

impl<M: Copy> Default for Unexpected<M> {
    fn default() -> Self {
        Self { queue: Queue::new(), indexes: Indexes::default() }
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
    pub fn find(&mut self, pattern: Match) -> Option<(Stamp, &M)> {
        self.oldest(pattern).map(|slot| (self.queue[slot].key, &self.queue[slot].value))
    }

    /// Its sequence number.
    pub(crate) fn sequence_of(&mut self, pattern: Match) -> Option<u64> {
        self.oldest(pattern).map(|slot| self.queue[slot].sequence)
    }

    fn oldest(&mut self, pattern: Match) -> Option<u32> {
        match self.queue.scan(|&stamp| pattern.accepts(stamp)) {
            Scan::Found(slot) => Some(slot),
            Scan::Absent => None,
            Scan::TooLong => self.indexes.oldest(&self.queue, pattern),
        }
    }

    /// Removes the oldest message that `pattern` accepts.
    pub fn take(&mut self, pattern: Match) -> Option<(Stamp, M)> {
        self.take_if(pattern, |_| true).ok()
    }

    /// The same, unless that message is not wanted.
    #[inline(always)]
    pub fn take_if(
        &mut self,
        pattern: Match,
        is_wanted: impl Fn(&M) -> bool,
    ) -> Result<(Stamp, M), Miss> {
        let slot = match self.queue.scan(|&stamp| pattern.accepts(stamp)) {
            Scan::Found(slot) if !is_wanted(&self.queue[slot].value) => return Err(Miss::Unwanted),
            Scan::Found(slot) if self.indexes.is_empty() => slot,
            Scan::Found(slot) => self.indexes.remove(&self.queue, slot, 0),
            Scan::Absent => return Err(Miss::Absent),
            Scan::TooLong => {
                self.take_from_indexes(pattern.tag, pattern.mask, pattern.sender, is_wanted)?
            }
        };
        Ok((self.queue[slot].key, self.queue.remove(slot)))
    }

    /// Removes the message at `place`, if it is still there.
    pub fn remove(&mut self, Place { slot, sequence }: Place) -> Option<M> {
        self.queue.get(slot as u32).filter(|entry| entry.sequence == sequence)?;
        self.indexes.remove(&self.queue, slot as u32, 0);
        Some(self.queue.remove(slot as u32))
    }

    /// The sequence number of the latest message that was added.
    pub(crate) fn latest(&self) -> u64 {
        self.queue.latest()
    }

    /// How many there are, and each with its sequence number, oldest first.
    pub(crate) fn entries(&self) -> (usize, impl Iterator<Item = (u64, Stamp, M)>) {
        (self.queue.len(), self.queue.iter().map(|(_, it)| (it.sequence, it.key, it.value)))
    }

    /// Takes the oldest message that a pattern accepts out of every index, but not out of the queue.
    #[inline(never)]
    fn take_from_indexes(
        &mut self,
        tag: u64,
        mask: u64,
        sender: Option<WorkerId>,
        is_wanted: impl Fn(&M) -> bool,
    ) -> Result<u32, Miss> {
        self.indexes.take_oldest(&self.queue, Match { tag, mask, sender }, is_wanted)
    }
}
