//! The allocations met during one launch.
//!
//! Nothing about the program's addresses may be remembered for long. But all the regions of a launch
//! are alive until it completes, so for that time one query serves every copy in an allocation.

use tagwire_ucs::Result;
use tagwire_ucs::gpu::{Block, Device, Move};
use tagwire_ucs::memory::Region;

/// Enough for a source and a destination in each direction.
const REMEMBERED: usize = 4;

#[derive(Default)]
pub(super) struct Blocks {
    known: [Option<Known>; REMEMBERED],
    oldest: usize,
}

struct Known {
    block: Block,
    device: Option<&'static Device>,
    /// The last device that asked where it sees the block, and the answer.
    seen: Option<(&'static Device, Option<usize>)>,
}

/// How a device gets at a region.
#[derive(Clone, Copy)]
pub(super) enum Reach {
    /// Its kernels see the allocation in which the region starts.
    Kernel(Window),
    /// Only the runtime's own copy is sure to work.
    Runtime,
    /// It is host memory that is not pinned, with which the runtime's copy blocks.
    Pageable,
}

/// An allocation, and where kernels see it.
#[derive(Clone, Copy)]
pub(super) struct Window {
    in_process: usize,
    on_device: usize,
    length: usize,
}

impl Window {
    pub(super) fn new(in_process: usize, on_device: usize, length: usize) -> Option<Self> {
        let is_in_reach = on_device.saturating_add(length) <= Move::ADDRESS_LIMIT;
        is_in_reach.then_some(Self { in_process, on_device, length })
    }

    /// Where kernels see `region`, if all of it lies inside. The runtime refuses a copy that
    /// overruns, where a kernel would wreck the program's context.
    #[inline]
    pub(super) fn address_of(&self, region: Region) -> Option<usize> {
        let offset = (region.as_ptr() as usize).wrapping_sub(self.in_process);
        (offset < self.length && region.len() <= self.length - offset)
            .then(|| self.on_device + offset)
    }
}

impl Blocks {
    /// The device that should copy between these, or none if neither is GPU memory.
    #[inline]
    pub(super) fn device_for(&mut self, sides: [Region; 2]) -> Result<Option<&'static Device>> {
        // Managed memory, and memory with no context, can be reached from the other side's context.
        let mut best = None;
        for side in sides.into_iter().filter(|side| !side.memory_type().is_host()) {
            let block = &self.of_gpu(side)?.block;
            let claim =
                (!block.memory_type.is_managed() && block.has_context(), block.has_context());
            if best.is_none_or(|(strongest, _)| claim >= strongest) {
                best = Some((claim, side));
            }
        }
        let Some((_, side)) = best else { return Ok(None) };
        let known = self.of_gpu(side)?;
        if known.device.is_none() {
            known.device = Some(known.block.device()?);
        }
        Ok(known.device)
    }

    #[inline]
    pub(super) fn reach(&mut self, device: &'static Device, region: Region) -> Result<Reach> {
        let known = if region.memory_type().is_host() {
            match self.find(region, || device.pinned_block(region.as_ptr()).ok_or(())) {
                Ok(known) => known,
                Err(()) => return Ok(Reach::Pageable),
            }
        } else {
            self.of_gpu(region)?
        };
        let start = match known.seen {
            Some((asker, start)) if asker == device => start,
            _ => known.seen.insert((device, device.address_of(&known.block))).1,
        };
        let Block { start: in_process, length, .. } = known.block;
        let window = start.and_then(|on_device| Window::new(in_process, on_device, length));
        Ok(window.map_or(Reach::Runtime, Reach::Kernel))
    }

    #[inline]
    fn of_gpu(&mut self, region: Region) -> Result<&mut Known> {
        self.find(region, || Block::of(region))
    }

    #[inline]
    fn find<E>(
        &mut self,
        region: Region,
        locate: impl FnOnce() -> Result<Block, E>,
    ) -> Result<&mut Known, E> {
        let holds = |known: &Known| known.block.contains(region.take(1));
        let index = self.known.iter().position(|known| known.as_ref().is_some_and(holds));
        let slot = &mut self.known[index.unwrap_or(self.oldest)];
        match (index, slot) {
            (Some(_), Some(known)) => Ok(known),
            (_, slot) => {
                let block = locate()?;
                self.oldest = (self.oldest + 1) % REMEMBERED;
                Ok(slot.insert(Known { block, device: None, seen: None }))
            }
        }
    }
}
