//! Temporary buffers, kept between calls: fresh pages cost more than the copy into them.

use std::cell::RefCell;

use tagwire::memory::{Allocation, Region};
use tagwire::{MemoryType, Result};

use super::ViewMut;

const SMALLEST: usize = 4096;
const LARGEST_KEPT: usize = 64 << 20;
/// As many as one collective uses at once.
const MOST_KEPT: usize = 4;

/// The idle buffers, smallest first.
#[derive(Default)]
pub(crate) struct ScratchPool(RefCell<Vec<Allocation>>);

impl ScratchPool {
    /// Lends `action` that many bytes of host memory.
    pub(crate) fn on_host<R>(
        &self,
        length: usize,
        action: impl FnOnce(ViewMut<'_>) -> Result<R>,
    ) -> Result<R> {
        self.lend(None, length, action)
    }

    /// Lends `action` as many bytes as `like` has, on the host or in the GPU context where it is.
    pub(crate) fn like<R>(
        &self,
        like: Region,
        action: impl FnOnce(ViewMut<'_>) -> Result<R>,
    ) -> Result<R> {
        self.lend(Some(like).filter(|like| !like.memory_type().is_host()), like.len(), action)
    }

    fn lend<R>(
        &self,
        gpu: Option<Region>,
        length: usize,
        action: impl FnOnce(ViewMut<'_>) -> Result<R>,
    ) -> Result<R> {
        let mut allocation = self.take(gpu, length)?;
        let result = action(ViewMut::of_allocation(&mut allocation, length));
        self.keep(allocation);
        result
    }

    fn take(&self, gpu: Option<Region>, length: usize) -> Result<Allocation> {
        let is_in_place = |it: &Allocation| match gpu {
            Some(gpu) => it.is_near(gpu),
            None => it.memory_type().is_host(),
        };
        let mut idle = self.0.borrow_mut();
        if let Some(index) = idle.iter().position(|it| it.len() >= length && is_in_place(it)) {
            return Ok(idle.remove(index));
        }
        let size = length.clamp(SMALLEST, LARGEST_KEPT).next_power_of_two().max(length);
        match gpu {
            Some(gpu) => Allocation::near(gpu, size),
            None => Allocation::new(MemoryType::Host, size),
        }
    }

    fn keep(&self, allocation: Allocation) {
        let mut idle = self.0.borrow_mut();
        if allocation.len() > LARGEST_KEPT {
            return;
        }
        // Never evict the buffer that just came back, or a small one would be allocated on every
        // call.
        if idle.len() == MOST_KEPT {
            idle.remove(0);
        }
        let place = idle.partition_point(|it| it.len() < allocation.len());
        idle.insert(place, allocation);
    }
}
