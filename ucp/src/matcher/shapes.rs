//! The shapes of the posted receives that are indexed, and how many there are of each.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::Match;
use super::pattern::Shape;
use super::queue::Queue;

/// Most programs use one shape at a time, so one is counted outside the table.
pub(super) struct Shapes {
    usual: (Shape, usize),
    /// In the order in which they came into use.
    others: Queue<Shape, Use>,
    slots: FxHashMap<Shape, u32>,
}

/// The receives of one shape.
#[derive(Clone, Copy)]
pub(super) struct Use {
    count: usize,
    /// None of them has a lower sequence number.
    pub(super) since: u64,
    /// Their pattern, if they have all had the same. Trying it is quicker than a look-up.
    pub(super) pattern: Option<Match>,
}

impl Shapes {
    pub(super) fn new() -> Self {
        Self { usual: Default::default(), others: Queue::new(), slots: FxHashMap::default() }
    }

    /// Counts a receive, which is newer than all that were counted before.
    #[inline(always)]
    pub(super) fn add(&mut self, pattern: Match, sequence: u64) {
        match self.usual.0 == pattern.shape() {
            true => self.usual.1 += 1,
            false => self.add_other(pattern, sequence),
        }
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, shape: Shape) {
        if self.usual.0 == shape { self.usual.1 -= 1 } else { self.remove_other(shape) }
    }

    /// The one shape in use, if there are no others.
    #[inline(always)]
    pub(super) fn only(&self) -> Option<Shape> {
        (self.others.len() == 0).then_some(self.usual.0)
    }

    /// Every shape in use, and perhaps one more, in the order of their [`since`](Use::since).
    pub(super) fn iter(&self) -> impl Iterator<Item = (Shape, Use)> {
        let usual = (self.usual.0, Use { count: self.usual.1, since: 0, pattern: None });
        std::iter::once(usual).chain(self.others.iter().map(|(_, it)| (it.key, it.value)))
    }

    #[inline(never)]
    fn add_other(&mut self, pattern: Match, sequence: u64) {
        match self.slots.entry(pattern.shape()) {
            Entry::Vacant(_) if self.usual.1 == 0 => self.usual = (pattern.shape(), 1),
            Entry::Vacant(place) => {
                let first = Use { count: 1, since: sequence, pattern: Some(pattern) };
                place.insert(self.others.push(pattern.shape(), first).0);
            }
            Entry::Occupied(slot) => {
                let known = self.others.value_mut(*slot.get());
                known.count += 1;
                known.pattern.take_if(|known| *known != pattern);
            }
        }
    }

    #[inline(never)]
    fn remove_other(&mut self, shape: Shape) {
        if let Entry::Occupied(slot) = self.slots.entry(shape) {
            let known = self.others.value_mut(*slot.get());
            known.count -= 1;
            if known.count == 0 {
                self.others.remove(slot.remove());
                self.slots.shrink_to(4 * self.slots.len() + 64);
            }
        }
    }
}
