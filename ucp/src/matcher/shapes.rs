//! Counting how many patterns there are of each shape.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::pattern::Shape;

/// Most programs use one shape at a time, so one is counted outside the table.
#[derive(Default)]
pub(super) struct Shapes {
    usual: (Shape, usize),
    others: FxHashMap<Shape, usize>,
}

impl Shapes {
    #[inline(always)]
    pub(super) fn add(&mut self, shape: Shape) {
        if self.usual.0 == shape { self.usual.1 += 1 } else { self.add_other(shape) }
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, shape: Shape) {
        if self.usual.0 == shape { self.usual.1 -= 1 } else { self.remove_other(shape) }
    }

    /// The one shape in use, if there are no others.
    #[inline(always)]
    pub(super) fn only(&self) -> Option<Shape> {
        self.others.is_empty().then_some(self.usual.0)
    }

    /// Every shape in use, and perhaps one more.
    pub(super) fn iter(&self) -> impl Iterator<Item = Shape> {
        self.others.keys().copied().chain([self.usual.0])
    }

    #[inline(never)]
    fn add_other(&mut self, shape: Shape) {
        match self.others.entry(shape) {
            Entry::Vacant(_) if self.usual.1 == 0 => self.usual = (shape, 1),
            count => *count.or_default() += 1,
        }
    }

    #[inline(never)]
    fn remove_other(&mut self, shape: Shape) {
        if let Entry::Occupied(mut count) = self.others.entry(shape) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
                // A search walks the whole table, so it must not stay large.
                self.others.shrink_to(4 * self.others.len() + 4);
            }
        }
    }
}
