//! Memory of any type that Tagwire allocates.

use std::fmt;
use std::num::NonZeroUsize;

use memmap2::{MmapOptions, MmapRaw};

use super::heap::Pages;
use super::stable::Stable;
use super::{MemoryType, Region, copy};
use crate::gpu::{Device, Memory, Pinned};
use crate::sys::{Mapping, page_size};
use crate::{Error, Result};

const PAGE: usize = 4096;

/// Zeroed, page-aligned bytes of one memory type, freed on drop.
///
/// Freeing GPU memory waits for the kernels that run in its context, as the runtimes' own calls do.
pub struct Allocation {
    region: Region,
    memory_type: MemoryType,
    /// Before the backing, so that it goes first.
    _stable: Option<Stable>,
    backing: Backing,
}

enum Backing {
    Host {
        _pages: MmapRaw,
    },
    /// Host memory at an address that the program chose.
    Fixed {
        _pages: Mapping,
    },
    Heap(Pages),
    Pinned {
        /// First, so that it goes before its pages.
        _pin: Pinned,
        pages: Box<Allocation>,
    },
    Gpu(Memory),
}

impl Allocation {
    /// Allocates `bytes`. GPU memory is made in the thread's current context, or else on device 0.
    /// It goes with that context.
    pub fn new(memory_type: MemoryType, bytes: usize) -> Result<Self> {
        if !memory_type.is_host() {
            return Self::on(Device::current(memory_type)?, memory_type, bytes, Memory::zeroed);
        }
        let pages = MmapOptions::new().len(bytes).map_anon();
        let pages = pages.map_err(|error| Error::system(&format!("allocate {bytes} bytes"), error));
        let pages = MmapRaw::from(pages?);
        // SAFETY: the pages stay for as long as the allocation.
        let region = unsafe { Region::new(pages.as_ptr(), bytes, memory_type) };
        Ok(Self::of(region, memory_type, Backing::Host { _pages: pages }))
    }

    /// Host memory that peers on this host can map, or where the system refuses that, ordinary memory.
    ///
    /// A forked child cannot change the first kind, nor use it through these methods.
    pub fn mappable(bytes: usize) -> Result<Self> {
        // SAFETY: the kernel picks the address.
        match (bytes > 0).then(|| unsafe { Pages::new(bytes, None) }) {
            Some(Ok(pages)) => Ok(Self::in_heap(pages, bytes)),
            _ => Self::new(MemoryType::Host, bytes),
        }
    }

    /// The same, at the page `address`, in place of whatever is mapped there.
    ///
    /// # Safety
    /// Nothing may be using the memory there.
    pub unsafe fn mappable_at(address: usize, bytes: usize) -> Result<Self> {
        let page = NonZeroUsize::new(address).filter(|it| it.get().is_multiple_of(page_size()));
        let Some(page) = page.filter(|_| bytes > 0) else {
            return Err(Error::invalid(format!(
                "cannot allocate {bytes} bytes at {address:#x}: give a page's address, and a length"
            )));
        };
        // SAFETY: the caller's promise. The pages stay for as long as the allocation.
        unsafe {
            if let Ok(pages) = Pages::new(bytes, Some(page)) {
                return Ok(Self::in_heap(pages, bytes));
            }
            let pages = Mapping::private_at(page, bytes).map_err(|error| {
                Error::system(&format!("allocate {bytes} bytes at {address:#x}"), error)
            })?;
            let (memory_type, start) = (MemoryType::Host, pages.as_ptr());
            let region = Region::new(start, bytes, memory_type);
            Ok(Self::of(region, memory_type, Backing::Fixed { _pages: pages }))
        }
    }

    /// As [`Allocation::new`], but the bytes stay even if the current context is destroyed. Host
    /// memory is [mappable](Self::mappable).
    pub fn lasting(memory_type: MemoryType, bytes: usize) -> Result<Self> {
        if memory_type.is_host() {
            return Self::mappable(bytes);
        }
        Self::on(Device::current(memory_type)?, memory_type, bytes, Memory::lasting)
    }

    /// Allocates `bytes` of plain device memory beside the GPU memory `near`: in its context.
    /// It shares its pages with no other allocation, so a peer that maps it sees nothing else.
    pub fn near(near: Region, bytes: usize) -> Result<Self> {
        /// CUDA packs smaller allocations together.
        const OWN_PAGES: usize = 2 << 20;
        let device = Device::near(near)?;
        let reserved = bytes.saturating_add(PAGE).checked_next_multiple_of(OWN_PAGES);
        let reserved = reserved.map_or(bytes, |whole_pages| whole_pages - PAGE);
        let whole = Self::on(device, device.memory_type(), reserved, Memory::zeroed)?;
        Ok(Self { region: whole.region.take(bytes), ..whole })
    }

    /// [Mappable](Self::mappable) host memory that the runtime of the GPU memory `near` copies to
    /// and from at full speed. If that context is destroyed, it serves as ordinary memory.
    pub fn pinned(near: Region, bytes: usize) -> Result<Self> {
        let whole_pages = bytes.checked_next_multiple_of(page_size()).unwrap_or(bytes);
        let pages = Box::new(Self::mappable(whole_pages)?);
        let (pin, region) = (Pinned::new(pages.region, near)?, pages.region.take(bytes));
        let backing = Backing::Pinned { _pin: pin, pages };
        Ok(Self::of(region, MemoryType::Host, backing))
    }

    /// Whether this is in the context that works on the GPU memory `near`. Ask before each use of
    /// an allocation that is kept for later: the program may have destroyed the old context.
    pub fn is_near(&self, near: Region) -> bool {
        let Backing::Gpu(memory) = &self.backing else { return false };
        Device::near(near).is_ok_and(|device| device == memory.device())
    }

    /// Whether the bytes still exist. GPU memory goes with its context.
    pub fn is_live(&self) -> bool {
        self.check().is_ok()
    }

    /// Fails in a forked child, if this is memory that the parent still writes to.
    #[inline]
    pub fn check_origin(&self) -> Result<()> {
        match &self.backing {
            Backing::Heap(pages) => pages.check(),
            Backing::Pinned { pages, .. } => pages.check(),
            _ => Ok(()),
        }
    }

    /// The bytes.
    ///
    /// # Safety
    /// As [`Region::new`]: the allocation must outlive every use of the region.
    #[inline]
    pub unsafe fn region(&self) -> Region {
        self.region
    }

    /// The length in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.region.len()
    }

    /// Whether there are no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.region.is_empty()
    }

    /// Where the bytes live.
    #[inline]
    pub fn memory_type(&self) -> MemoryType {
        self.memory_type
    }

    /// Copies `bytes` in, starting at `offset`. It is complete on return.
    pub fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: the slice is borrowed until the copy is complete.
        let from = unsafe { Region::new(bytes.as_ptr(), bytes.len(), MemoryType::Host) };
        copy(from, self.part(offset, bytes.len())?)
    }

    /// Fills `bytes` from `offset` on.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the slice is borrowed mutably until the copy is complete.
        let to = unsafe { Region::new(bytes.as_mut_ptr(), bytes.len(), MemoryType::Host) };
        copy(self.part(offset, bytes.len())?, to)
    }

    /// A copy of all the bytes.
    pub fn to_vec(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.len()];
        self.read(0, &mut bytes).map(|()| bytes)
    }

    fn of(region: Region, memory_type: MemoryType, backing: Backing) -> Self {
        Self { region, memory_type, _stable: Stable::new(region), backing }
    }

    fn in_heap(pages: Pages, bytes: usize) -> Self {
        // SAFETY: the pages stay for as long as the allocation.
        let region = unsafe { pages.region() }.take(bytes);
        Self::of(region, MemoryType::Host, Backing::Heap(pages))
    }

    fn on(
        device: &'static Device,
        memory_type: MemoryType,
        bytes: usize,
        allocate: fn(&'static Device, usize, bool) -> Result<Memory>,
    ) -> Result<Self> {
        // Runtimes promise an alignment of only 256 bytes.
        let memory = allocate(device, bytes.saturating_add(PAGE), memory_type.is_managed())
            .map_err(|error| {
                let message =
                    format!("cannot allocate {bytes} bytes of {memory_type} memory: {error}");
                Error::new(error.kind(), message)
            })?;
        // SAFETY: the spare page covers the alignment, and the memory stays as long as we do.
        let region =
            unsafe { Region::new(memory.start().next_multiple_of(PAGE) as _, bytes, memory_type) };
        Ok(Self::of(region, memory_type, Backing::Gpu(memory)))
    }

    fn check(&self) -> Result<()> {
        match &self.backing {
            Backing::Host { .. } | Backing::Fixed { .. } => Ok(()),
            Backing::Heap(pages) => pages.check(),
            Backing::Pinned { pages, .. } => pages.check(),
            Backing::Gpu(memory) => memory.check(),
        }
    }

    fn part(&self, offset: usize, length: usize) -> Result<Region> {
        self.check()?;
        self.region.part(offset, length).ok_or_else(|| {
            let size = self.len();
            Error::invalid(format!(
                "{length} bytes at offset {offset} overrun an allocation of {size}"
            ))
        })
    }
}

impl fmt::Debug for Allocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Allocation({} bytes of {} memory)", self.len(), self.memory_type)
    }
}
