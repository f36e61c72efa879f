//! The native sub-buffers of one allocation.
//!
//! NVIDIA's OpenCL (seen with driver 580) crashes in `clReleaseMemObject` if overlapping
//! sub-buffers are released in any order but the reverse of their creation. So they are made once
//! for each range, and released together.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;

use crate::Result;

/// Drops its handles newest first. Every clone of one must be gone by then.
pub(super) struct SubBuffers<H> {
    positions: HashMap<Range<usize>, usize>,
    oldest_first: Vec<H>,
}

impl<H: Clone> SubBuffers<H> {
    pub(super) fn new() -> Self {
        Self { positions: HashMap::new(), oldest_first: Vec::new() }
    }

    pub(super) fn get_or_create(
        &mut self,
        range: Range<usize>,
        create: impl FnOnce() -> Result<H>,
    ) -> Result<H> {
        let position = match self.positions.entry(range) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                self.oldest_first.push(create()?);
                *new.insert(self.oldest_first.len() - 1)
            }
        };
        Ok(self.oldest_first[position].clone())
    }
}

impl<H> Drop for SubBuffers<H> {
    fn drop(&mut self) {
        self.oldest_first.drain(..).rev().for_each(drop);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;

    use super::*;
    use crate::backend::Handle;

    #[test]
    fn each_range_is_made_once_and_the_newest_is_released_first() {
        let (report, released) = channel();
        let mut kept = SubBuffers::new();
        for (number, range) in [2..6, 0..4, 2..6, 4..8].into_iter().enumerate() {
            let report = report.clone();
            // SAFETY: a number is always valid.
            let create = || Ok(unsafe { Handle::owned(number, move |n| report.send(n).unwrap()) });
            kept.get_or_create(range, create).unwrap();
        }
        drop(kept);
        assert_eq!(Vec::from_iter(released.try_iter()), [3, 1, 0]);
    }
}
