//! One of a side's buffers, from whichever allocator `-m` names.

use anyhow::{Context, Result, bail};
use tagwire::buffer::{Chunk, use_exportable_pool};
use tagwire::cudarc::driver::{CudaContext, sys};
use tagwire::memory::{self, Region};
use tagwire::{Allocation, MemoryType};

use crate::kind::Kind;

/// Large enough for any card.
const GRANULE: usize = 2 << 20;

pub(super) enum Store {
    Library(Allocation),
    /// CUDA memory that is ours alone, and is never freed.
    Driver(Region),
}

impl Store {
    pub(super) fn new(kind: Kind, bytes: usize) -> Result<Self> {
        let start = match kind {
            // Ordinary memory, as most programs' is, which no peer maps.
            Kind::Plain(MemoryType::Host) => return Ok(Self::Library(Allocation::private(bytes)?)),
            Kind::Plain(memory_type) => {
                return Ok(Self::Library(Allocation::zeroed(memory_type, bytes)?));
            }
            Kind::Pool { is_exportable } => from_pool(bytes.max(1), is_exportable),
            Kind::Mapped { is_exportable } => mapped(bytes.max(1), is_exportable),
        };
        let start =
            start.with_context(|| format!("cannot allocate {bytes} bytes of {kind} memory"))?;
        // SAFETY: see the variant.
        Ok(Self::Driver(unsafe { Region::new(start as _, bytes, MemoryType::Cuda) }))
    }

    /// The memory of a put or a get.
    pub(super) fn allocation(&mut self) -> Result<&mut Allocation> {
        match self {
            Self::Library(allocation) => Ok(allocation),
            Self::Driver(_) => {
                bail!("one-sided tests do not run on pool or mapped memory; use -m cuda")
            }
        }
    }

    pub(super) fn chunks_mut(&mut self, length: usize, count: usize) -> Result<Vec<Chunk<'_>>> {
        match self {
            Self::Library(allocation) => Ok(allocation.chunks_mut(length, count)?),
            Self::Driver(whole) => {
                let parts = (0..count).map(|index| part(*whole, index * length, length));
                // SAFETY: the parts do not overlap, and they keep the store borrowed.
                parts.map(|part| part.map(|it| unsafe { Chunk::from_region(it) })).collect()
            }
        }
    }

    pub(super) fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        Ok(match self {
            Self::Library(allocation) => allocation.write(offset, bytes),
            Self::Driver(whole) => {
                memory::Span::new(bytes).copy_to(part(*whole, offset, bytes.len())?)
            }
        }?)
    }

    pub(super) fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        Ok(match self {
            Self::Library(allocation) => allocation.read(offset, bytes),
            Self::Driver(whole) => {
                // SAFETY: the slice is borrowed until the copy is complete.
                let to = unsafe { Region::new(bytes.as_mut_ptr(), bytes.len(), MemoryType::Host) };
                memory::copy(part(*whole, offset, bytes.len())?, to)
            }
        }?)
    }
}

fn part(whole: Region, offset: usize, length: usize) -> Result<Region> {
    whole.part(offset, length).context("the case does not fit the buffer")
}

fn from_pool(bytes: usize, is_exportable: bool) -> Result<u64> {
    let context = CudaContext::new(0)?;
    if is_exportable {
        use_exportable_pool(&context)?;
    } else {
        // The other buffer may have changed the card's pool.
        let (card, mut pool) = (context.cu_device(), std::ptr::null_mut());
        // SAFETY: the first call writes one handle, which the second is given.
        unsafe {
            sys::cuDeviceGetDefaultMemPool(&raw mut pool, card).result()?;
            sys::cuDeviceSetMemPool(card, pool).result()?;
        }
    }
    let start = context.default_stream().alloc_zeros::<u8>(bytes)?.leak();
    context.synchronize()?;
    Ok(start)
}

fn mapped(bytes: usize, is_exportable: bool) -> Result<u64> {
    let (bytes, mut chunk, mut start) = (bytes.next_multiple_of(GRANULE), 0, 0);
    // SAFETY: zeros are valid in the properties, and only the range that is reserved here is mapped.
    unsafe {
        let mut kind: sys::CUmemAllocationProp = std::mem::zeroed();
        kind.type_ = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
        kind.location.type_ = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
        if is_exportable {
            kind.requestedHandleTypes =
                sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
        }
        let flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let access = sys::CUmemAccessDesc { location: kind.location, flags };
        sys::cuMemCreate(&raw mut chunk, bytes, &kind, 0).result()?;
        sys::cuMemAddressReserve(&raw mut start, bytes, 0, 0, 0).result()?;
        sys::cuMemMap(start, bytes, 0, chunk, 0).result()?;
        sys::cuMemSetAccess(start, bytes, &access, 1).result()?;
    }
    Ok(start)
}
