//! Registered memory of our own, cut into slots that each hold one frame.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::Arc;

use nix::errno::Errno;
use nix::sys::mman::{MmapAdvise, madvise};
use tagwire_ucs::memory::{MemoryType, Region};
use tagwire_ucs::sys::Mapping;
use tagwire_ucs::sys::fork::Origin;

use super::verbs::sys::ibv_sge;
use super::verbs::{Device, Failure, MemoryRegion};

/// The longest eager message, with room for the headers of both layers.
pub(super) const SLOT_BYTES: usize = (8 << 10) + 256;

/// Drop the queues that name its slots first.
pub(super) struct Slots {
    registration: MemoryRegion,
    pages: Pages,
    count: usize,
}

/// Memory that a forked child does not get, so that `fork` cannot part us from the adapter's pages.
struct Pages {
    mapping: ManuallyDrop<Mapping>,
    length: usize,
    origin: Origin,
}

impl Slots {
    /// So many slots of zeros.
    pub(super) fn new(device: &Arc<Device>, count: usize) -> Result<Self, Failure> {
        let pages = Pages::new(count * SLOT_BYTES)?;
        Ok(Self { registration: device.register(pages.region(), true)?, pages, count })
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }

    /// The bytes of a slot, which must not be used after this is dropped.
    #[inline]
    pub(super) fn slot(&self, index: usize) -> Region {
        self.pages.region().skip(index * SLOT_BYTES).take(SLOT_BYTES)
    }

    /// How a work request names the first `length` bytes of a slot.
    #[inline]
    pub(super) fn entry(&self, index: usize, length: usize) -> ibv_sge {
        self.registration.entry(self.slot(index).take(length))
    }
}

impl Pages {
    fn new(length: usize) -> Result<Self, Failure> {
        let mapping = Mapping::private(length).map_err(|error| Failure {
            call: "mmap",
            errno: Errno::from_raw(error.raw_os_error().unwrap_or(0)),
        })?;
        let start = NonNull::new(mapping.as_ptr().cast()).expect("a mapping is never at null");
        // SAFETY: the range is ours, and a child neither touches nor unmaps it.
        unsafe { madvise(start, length, MmapAdvise::MADV_DONTFORK) }
            .map_err(|errno| Failure { call: "madvise", errno })?;
        Ok(Self { mapping: ManuallyDrop::new(mapping), length, origin: Origin::here() })
    }

    #[inline]
    fn region(&self) -> Region {
        // SAFETY: the users of a slot hold on to its `Slots`, and take turns with the adapter.
        unsafe { Region::new(self.mapping.as_ptr(), self.length, MemoryType::Host) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // In a child, something else may lie there by now.
        if self.origin.is_here() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.mapping) };
        }
    }
}
