//! Temporary buffers, kept between calls: fresh pages cost more than the copy into them.

use std::sync::Mutex;

use tagwire::memory::{Allocation, Region};
use tagwire::{MemoryType, Result};
use tagwire_ucs::gpu::blocking;
use tagwire_ucs::lock;

use super::ViewMut;

const SMALLEST: usize = 4096;
/// Pinning is slow, so it is not done again for each small size.
const SMALLEST_PINNED: usize = 1 << 20;
const LARGEST_KEPT: usize = 64 << 20;
/// As many as one collective uses at once.
const MOST_KEPT: usize = 6;

/// The idle buffers, smallest first.
#[derive(Default)]
pub(crate) struct ScratchPool(Mutex<Vec<Kept>>);

/// A buffer that goes back to its pool on drop.
pub(crate) struct Scratch<'p> {
    pool: &'p ScratchPool,
    /// Absent only during the drop.
    kept: Option<Kept>,
    region: Region,
}

struct Kept {
    allocation: Allocation,
    /// Whether it was made for copies to and from a GPU.
    is_stage: bool,
}

#[derive(Clone, Copy)]
enum Place {
    Host,
    /// On the host, pinned for this GPU memory if that can be done.
    Stage(Region),
    Near(Region),
}

impl ScratchPool {
    pub(crate) fn on_host(&self, length: usize) -> Result<Scratch<'_>> {
        self.lend(Place::Host, length)
    }

    /// As many bytes as `like` has, on the host or in the GPU context where it is.
    pub(crate) fn like(&self, like: Region) -> Result<Scratch<'_>> {
        let is_on_host = like.memory_type().is_host() || like.is_empty();
        self.lend(if is_on_host { Place::Host } else { Place::Near(like) }, like.len())
    }

    /// Host memory for a copy of the GPU memory `gpu`.
    pub(crate) fn stage_for(&self, gpu: Region) -> Result<Scratch<'_>> {
        // Pinning a buffer that is too large to keep would cost more than it saves.
        let is_worthwhile = (1..=LARGEST_KEPT).contains(&gpu.len());
        self.lend(if is_worthwhile { Place::Stage(gpu) } else { Place::Host }, gpu.len())
    }

    fn lend(&self, place: Place, length: usize) -> Result<Scratch<'_>> {
        let kept = self.take(place, length).map_or_else(|| place.allocate(length), Ok)?;
        // SAFETY: the scratch keeps the allocation, and lends the region for no longer.
        let region = unsafe { kept.allocation.region() }.take(length);
        Ok(Scratch { pool: self, kept: Some(kept), region })
    }

    fn take(&self, place: Place, length: usize) -> Option<Kept> {
        let suits = |Kept { allocation, is_stage }: &Kept| match place {
            _ if allocation.len() < length => false,
            Place::Host => allocation.memory_type().is_host(),
            Place::Stage(_) => *is_stage,
            Place::Near(gpu) => allocation.is_near(gpu),
        };
        let mut idle = lock(&self.0);
        idle.iter().position(suits).map(|index| idle.remove(index))
    }

    fn keep(&self, kept: Kept) {
        if kept.allocation.len() > LARGEST_KEPT {
            return kept.free();
        }
        let mut idle = lock(&self.0);
        // Never evict the buffer that just came back, or a small one would be allocated on every
        // call.
        let evicted = (idle.len() == MOST_KEPT).then(|| idle.remove(0));
        let place = idle.partition_point(|it| it.allocation.len() < kept.allocation.len());
        idle.insert(place, kept);
        drop(idle);
        if let Some(evicted) = evicted {
            evicted.free();
        }
    }
}

impl Kept {
    /// Freeing GPU memory or unpinning waits for the program's kernels, so another thread does that.
    fn free(self) {
        let length = self.allocation.len();
        if self.is_stage || !self.allocation.memory_type().is_host() {
            blocking::discard_later(self.allocation, length);
        }
    }
}

impl Place {
    fn allocate(self, length: usize) -> Result<Kept> {
        let size = length.clamp(SMALLEST, LARGEST_KEPT).next_power_of_two().max(length);
        let on_host = || Allocation::new(MemoryType::Host, size);
        let allocation = match self {
            Self::Host => on_host(),
            Self::Stage(gpu) => {
                Allocation::pinned(gpu, size.max(SMALLEST_PINNED)).or_else(|_| on_host())
            }
            Self::Near(gpu) => Allocation::near(gpu, size),
        };
        Ok(Kept { allocation: allocation?, is_stage: matches!(self, Self::Stage(_)) })
    }
}

impl Scratch<'_> {
    pub(crate) fn bytes(&self) -> ViewMut<'_> {
        // SAFETY: the allocation starts zeroed, and is ours alone while we are borrowed.
        unsafe { ViewMut::new(self.region) }
    }
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        if let Some(kept) = self.kept.take() {
            self.pool.keep(kept);
        }
    }
}
