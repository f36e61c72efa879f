//! The heap: host memory that we allocate, and that peers on this host can map.
//!
//! It is one [`SharedFile`] for each process, mapped in *extents*. Small allocations share an extent,
//! and a large one has its own. No offset in the file is ever used twice, and freeing punches a hole.
//! So a peer's late store lands in memory that nobody owns.

use std::collections::BTreeMap;
use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytemuck::{Pod, Zeroable};
use nix::errno::Errno;

use super::Region;
use crate::Result;
use crate::sys::fork::{Origin, PerProcess};
use crate::sys::{FileId, FileMap, Mapping, SharedFile, largest_file, page_size};

/// Enough that offsets never run out.
const FILE_BYTES: u64 = 1 << 62;
const SHARED_EXTENT_BYTES: usize = 4 << 20;
/// An allocation of up to this size shares an extent.
const SMALL_BYTES: usize = SHARED_EXTENT_BYTES / 8;
/// A quarter of the mappings that Linux allows a process by default.
const MOST_EXTENTS: usize = 16 << 10;

static HEAP: PerProcess<Heap> = PerProcess::new();
/// Spares [`locate`] the lock in a process that has allocated nothing.
static IS_USED: AtomicBool = AtomicBool::new(false);

/// A range of a heap's file, which a peer maps as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Extent {
    /// The file.
    pub file: FileId,
    /// Where it starts in the file.
    pub offset: u64,
    /// Its length in bytes.
    pub length: u64,
}

/// Where some bytes start in a heap, in a form that is sent to another process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Place {
    /// What to map.
    pub extent: Extent,
    /// Where the bytes start in that.
    pub offset: u64,
}

/// Where `region` is in this process's heap, if all of it is there.
#[inline]
pub fn locate(region: Region) -> Option<Place> {
    if !IS_USED.load(Relaxed) || !region.memory_type().is_host() {
        return None;
    }
    let (heap, address) = (HEAP.lock(), region.as_ptr().addr());
    let (start, &extent) = heap.extents.range(..=address).next_back()?;
    let offset = (address - start) as u64;
    (offset + region.len() as u64 <= extent.length).then_some(Place { extent, offset })
}

/// Zeroed pages of the heap, given back to the system on drop.
pub(super) struct Pages {
    mapped: Arc<Mapped>,
    offset: usize,
    length: usize,
}

#[derive(Default)]
struct Heap {
    file: Option<Arc<SharedFile>>,
    /// How much of the file extents have taken.
    used: u64,
    /// The extents that are mapped, by address.
    extents: BTreeMap<usize, Extent>,
    /// The extent for small allocations, and how much of it they have taken.
    open: Option<(Arc<Mapped>, usize)>,
}

/// One of our extents. Dropping it locks the heap.
struct Mapped {
    /// First, so that it goes before its file.
    map: FileMap,
    file: Arc<SharedFile>,
    offset: u64,
    origin: Origin,
}

impl Pages {
    /// Pages for `bytes`, at `address` if there is one. It fails if the system refuses what the heap
    /// needs, and ordinary memory may then still be had.
    ///
    /// # Safety
    /// Nothing may be using the memory at `address`.
    pub(super) unsafe fn new(bytes: usize, address: Option<NonZeroUsize>) -> io::Result<Self> {
        let length = bytes.checked_next_multiple_of(page_size()).ok_or(Errno::ENOMEM)?;
        if length > SMALL_BYTES || address.is_some() {
            // The kernel refuses private memory that it could never provide, but not a file's.
            drop(Mapping::private(length)?);
            // SAFETY: the caller's promise.
            let mapped = unsafe { HEAP.lock().add_extent(length, address) }?;
            return Ok(Self { mapped, offset: 0, length });
        }
        let mut heap = HEAP.lock();
        if let Some((mapped, used)) = &mut heap.open
            && *used + length <= SHARED_EXTENT_BYTES
        {
            *used += length;
            return Ok(Self { mapped: mapped.clone(), offset: *used - length, length });
        }
        // SAFETY: the kernel picks the address.
        let mapped = unsafe { heap.add_extent(SHARED_EXTENT_BYTES, None) }?;
        let full = heap.open.replace((mapped.clone(), length));
        drop(heap);
        drop(full);
        Ok(Self { mapped, offset: 0, length })
    }

    /// # Safety
    /// The pages must outlive every use of the region.
    pub(super) unsafe fn region(&self) -> Region {
        // SAFETY: the caller's promise.
        unsafe { self.mapped.map.region() }.skip(self.offset).take(self.length)
    }

    /// Fails in a forked child, whose view of the pages still changes with its parent's.
    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        self.mapped.origin.check()
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        let Mapped { file, offset, origin, .. } = &*self.mapped;
        if origin.is_here() {
            // This worked when the heap was made, and a failure costs only the memory.
            let _ = file.discard(offset + self.offset as u64, self.length);
        }
    }
}

impl Heap {
    /// # Safety
    /// As [`Pages::new`].
    unsafe fn add_extent(
        &mut self,
        length: usize,
        address: Option<NonZeroUsize>,
    ) -> io::Result<Arc<Mapped>> {
        let file = match &self.file {
            Some(file) => file.clone(),
            None => self.file.insert(Arc::new(Self::create_file()?)).clone(),
        };
        if self.extents.len() == MOST_EXTENTS || length as u64 > file.length() - self.used {
            return Err(Errno::ENOSPC.into());
        }
        let offset = self.used;
        // SAFETY: the caller's promise, and the mapping is kept with its file.
        let map = unsafe { file.map_own(address, offset, length) }?;
        let mapped = Mapped { map, file, offset, origin: Origin::here() };
        self.used += length as u64;
        let extent = Extent { file: mapped.file.id(), offset, length: length as u64 };
        self.extents.insert(mapped.address(), extent);
        IS_USED.store(true, Relaxed);
        Ok(Arc::new(mapped))
    }

    fn create_file() -> io::Result<SharedFile> {
        let file = SharedFile::create(FILE_BYTES.min(largest_file()))?;
        // Where holes cannot be punched, as under gVisor, freed memory would never come back.
        file.discard(0, page_size()).map(|()| file)
    }
}

impl Mapped {
    fn address(&self) -> usize {
        // SAFETY: only the address is taken.
        unsafe { self.map.region() }.as_ptr().addr()
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        HEAP.lock().extents.remove(&self.address());
    }
}
