//! The indexes of the unexpected messages: one for each shape of pattern that has earned it.
//!
//! Building an index costs as much as several scans. So a shape is scanned for until its scans have
//! cost that much, and loses its index once the upkeep since its last use has. No mix of masks then
//! costs much more than a plain list, and those that are used often cost a look-up.

use rustc_hash::FxHashMap;

use super::index::Index;
use super::pattern::Shape;
use super::queue::Queue;
use super::{Match, Miss, Stamp};

/// About what it costs to index one message, in steps of a scan.
const STEPS_TO_INDEX: usize = 8;
/// There may always be the fewest indexes, and up to the most while they have this many entries in all.
const FEWEST: usize = 8;
const MOST: usize = 64;
const MOST_ENTRIES: usize = 4 << 20;
/// For how many shapes the cost of scans is remembered.
const MOST_SCANNED: usize = 1024;

#[derive(Default)]
pub(super) struct Indexes {
    /// The one that was used last is first.
    built: Vec<Built>,
    scanned: FxHashMap<Shape, Scans>,
    /// Counts the searches that the first index did not serve.
    clock: u64,
}

struct Built {
    shape: Shape,
    index: Index,
    /// When it last stopped being the first.
    used_at: u64,
    /// How many messages have been taken out of it since its last use.
    upkeep: usize,
}

/// What a shape without an index has cost, and since when.
struct Scans {
    steps: usize,
    since: u64,
}

impl Indexes {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.built.is_empty()
    }

    /// The slot of the oldest message that `pattern` accepts.
    pub(super) fn oldest<M: Copy>(
        &mut self,
        queue: &Queue<Stamp, M>,
        pattern: Match,
    ) -> Option<u32> {
        match self.index_for(queue, pattern.shape()) {
            Some(index) => index.oldest(&pattern),
            None => self.scan(queue, pattern),
        }
    }

    /// The same, unless it is not wanted. It leaves every index, but not the queue.
    #[inline(always)]
    pub(super) fn take_oldest<M: Copy>(
        &mut self,
        queue: &Queue<Stamp, M>,
        pattern: Match,
        is_wanted: impl Fn(&M) -> bool,
    ) -> Result<u32, Miss> {
        let is_wanted = |slot| is_wanted(&queue[slot].value);
        let Some(index) = self.index_for(queue, pattern.shape()) else {
            let slot = self.scan(queue, pattern).ok_or(Miss::Absent)?;
            return if is_wanted(slot) {
                Ok(self.remove(queue, slot, 0))
            } else {
                Err(Miss::Unwanted)
            };
        };
        let slot = index.take_oldest(&pattern, is_wanted)?;
        Ok(if self.built.len() > 1 { self.remove(queue, slot, 1) } else { slot })
    }

    /// Takes `slot` out of the indexes from the `first` on, and returns it.
    #[inline(never)]
    pub(super) fn remove<M: Copy>(
        &mut self,
        queue: &Queue<Stamp, M>,
        slot: u32,
        first: usize,
    ) -> u32 {
        let sequence = queue[slot].sequence;
        for position in (first..self.built.len()).rev() {
            let Built { index, upkeep, .. } = &mut self.built[position];
            if index.covers(sequence) {
                index.remove(slot);
                *upkeep += 1;
                if *upkeep > queue.len() + MOST_SCANNED {
                    self.built.swap_remove(position);
                }
            }
        }
        slot
    }

    /// The index of all messages by `shape`, if it has earned one.
    #[inline(always)]
    fn index_for<M: Copy>(&mut self, queue: &Queue<Stamp, M>, shape: Shape) -> Option<&mut Index> {
        if self.built.first().is_none_or(|first| first.shape != shape) {
            self.bring_forward(shape, queue.len())?;
        }
        let Built { index, upkeep, .. } = self.built.first_mut()?;
        *upkeep = 0;
        if !index.covers(queue.latest()) {
            index.catch_up(queue, |stamp, _| shape.pattern_for(stamp));
        }
        Some(index)
    }

    #[inline(never)]
    fn bring_forward(&mut self, shape: Shape, depth: usize) -> Option<()> {
        self.clock += 1;
        if let Some(first) = self.built.first_mut() {
            first.used_at = self.clock;
        }
        let position = self.built.iter().position(|built| built.shape == shape);
        let position = position.or_else(|| self.build(shape, depth))?;
        self.built.swap(0, position);
        Some(())
    }

    /// Adds an empty index if that is due, and gives its position.
    fn build(&mut self, shape: Shape, depth: usize) -> Option<usize> {
        let scans = self.scanned.get_mut(&shape).filter(|it| it.steps >= STEPS_TO_INDEX * depth)?;
        if self.built.len() >= (MOST_ENTRIES / depth.max(1)).clamp(FEWEST, MOST) {
            // Only an idle index gives way. Shapes that take turns would otherwise evict each other.
            let Some(idle) = self.built.iter().position(|built| built.used_at < scans.since) else {
                *scans = Scans { steps: 0, since: self.clock };
                return None;
            };
            self.built.swap_remove(idle);
        }
        self.scanned.remove(&shape);
        self.built.push(Built { shape, index: Index::new(), used_at: self.clock, upkeep: 0 });
        Some(self.built.len() - 1)
    }

    #[inline(never)]
    fn scan<M: Copy>(&mut self, queue: &Queue<Stamp, M>, pattern: Match) -> Option<u32> {
        let found = queue.iter().enumerate().find(|(_, (_, entry))| pattern.accepts(entry.key));
        if self.scanned.len() >= MOST_SCANNED {
            self.scanned.clear();
        }
        let fresh = Scans { steps: 0, since: self.clock };
        self.scanned.entry(pattern.shape()).or_insert(fresh).steps +=
            found.map_or(queue.len(), |(steps, _)| steps);
        found.map(|(_, (slot, _))| slot)
    }
}
