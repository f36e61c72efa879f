//! Memory that another process maps through file descriptors: that of our own exportable pool, and
//! `cuMemCreate` ranges that were made exportable.

use std::collections::BTreeMap;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::Mutex;

use cudarc::driver::CudaContext;
use cudarc::driver::sys::{self, CUpointer_attribute as Attribute};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};

use super::api::Api;
use super::{VENDOR, loader};
use crate::gpu::owned::Unmap;
use crate::gpu::runtime::{Entered, Handle, Runtime};
use crate::gpu::table::{Failure, answer};
use crate::gpu::{Block, Device, IpcHandle, Mapping, blocking};
use crate::memory::{MemoryType, Region};
use crate::sys::exit;
use crate::{Error, Result, lock};

/// `CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR`.
const DESCRIPTOR: u32 = 1;

/// The pools of [`use_exportable_pool`], by card. They are never destroyed.
static OUR_POOLS: Mutex<BTreeMap<i32, Handle>> = Mutex::new(BTreeMap::new());

/// Has the card of `context` take its later `CudaSlice`s, and all else from `cuMemAllocAsync`, from a
/// pool that other processes can map. Long messages between them then take one copy.
///
/// CUDA never gives the memory of such a pool back to the card, but only uses it again.
pub fn use_exportable_pool(context: &CudaContext) -> Result<()> {
    let (api, card) = (loader::load()?, context.cu_device());
    // SAFETY: the context is borrowed, zeros are valid in the properties, and the pool is kept.
    unsafe {
        let _entered = Entered::new(VENDOR.runtime()?, Some(context.cu_ctx() as _))?;
        let mut pools = lock(&OUR_POOLS);
        let pool = match pools.get(&card) {
            Some(&pool) => pool,
            None => {
                let mut properties: sys::CUmemPoolProps = std::mem::zeroed();
                properties.allocType = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
                properties.handleTypes =
                    sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
                properties.location = access(card).location;
                let pool = answer(|out| api.cuMemPoolCreate(out, &properties))?;
                // CUDA names no allocation of a pool that has not been exported.
                own(|out| api.cuMemPoolExportToShareableHandle(out, pool, DESCRIPTOR, 0))?;
                pool
            }
        };
        pools.insert(card, pool);
        Ok(api.cuDeviceSetMemPool(card, pool)?)
    }
}

/// Where some exportable memory comes from.
pub enum Backing {
    /// A pool.
    Pool(Pool),
    /// These chunks of a virtual range, which are adjacent and equally long.
    Chunks(Vec<Block>),
}

/// A pool of [`use_exportable_pool`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Pool(Handle);

/// Another process's pool.
pub struct ImportedPool {
    device: &'static Device,
    handle: Handle,
}

impl Backing {
    /// That of all of `region`, if it is exportable and has at most `most_chunks`.
    pub fn of(region: Region, most_chunks: usize) -> Option<Self> {
        let api = loader::find().filter(|_| region.memory_type() == MemoryType::Cuda)?;
        let _entered = Device::near(region).ok()?.enter().ok()?;
        let is_exportable = |region| {
            let kinds = api.attribute(Attribute::CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES, region);
            kinds.is_some_and(|kinds| kinds & u64::from(DESCRIPTOR) != 0)
        };
        let pool = api.attribute(Attribute::CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, region)?;
        if pool != 0 {
            // Any other may be destroyed, and its handle given to a new one, without our knowing.
            let is_ours = lock(&OUR_POOLS).values().any(|&ours| ours == pool as Handle);
            return is_ours.then_some(Self::Pool(Pool(pool as _)));
        }
        let (mut chunks, mut rest) = (Vec::<Block>::new(), region);
        while !rest.is_empty() {
            let chunk = is_exportable(rest).then(|| api.chunk_at(rest.as_ptr()))??;
            let is_like =
                |first: &Block| (first.length, first.ordinal) == (chunk.length, chunk.ordinal);
            if chunks.len() == most_chunks || !chunks.first().is_none_or(is_like) {
                return None;
            }
            rest = rest.skip(chunk.start + chunk.length - rest.as_ptr() as usize);
            chunks.push(chunk);
        }
        Some(Self::Chunks(chunks))
    }
}

impl Pool {
    /// A descriptor for [`ImportedPool::new`]. `block` is a live allocation from this pool.
    pub fn export(self, block: &Block) -> Result<OwnedFd> {
        let (api, _entered) = (loader::load()?, block.device()?.enter()?);
        // SAFETY: the allocation keeps its pool, and the call writes a new descriptor.
        unsafe { own(|out| api.cuMemPoolExportToShareableHandle(out, self.0, DESCRIPTOR, 0)) }
    }
}

/// The name of an allocation from an exportable pool, for [`ImportedPool::map`].
pub fn name_in_pool(block: &Block) -> Result<IpcHandle> {
    const { assert!(size_of::<IpcHandle>() == size_of::<sys::CUmemPoolPtrExportData>()) };
    let (api, _entered) = (loader::load()?, block.device()?.enter()?);
    // SAFETY: the driver checks the address, and writes one name.
    Ok(answer(|out| unsafe { api.cuMemPoolExportPointer(out, block.start as _) })?)
}

/// A descriptor of one of [`Backing::Chunks`]. It keeps that memory on the card until it is closed.
pub fn export_chunk(chunk: &Block) -> Result<OwnedFd> {
    let (api, _entered) = (loader::load()?, chunk.device()?.enter()?);
    // SAFETY: the driver checks the address, and the export writes a new descriptor.
    unsafe {
        let handle = answer(|out| api.cuMemRetainAllocationHandle(out, chunk.start))?;
        let file = own(|out| api.cuMemExportToShareableHandle(out, handle, DESCRIPTOR, 0));
        api.cuMemRelease(handle)?;
        file
    }
}

/// Maps another process's chunks of `chunk_bytes` each, end to end. The driver checks them.
pub fn map_chunks(
    device: &'static Device,
    files: &[OwnedFd],
    chunk_bytes: usize,
) -> Result<Mapping> {
    let (api, length) = (loader::load()?, chunk_bytes.saturating_mul(files.len()));
    // SAFETY: only the range that is reserved here is mapped, and `unmap_chunks` undoes it all.
    unsafe {
        let map = |_: &dyn Runtime| {
            let start = answer(|out| api.cuMemAddressReserve(out, length, 0, 0, 0))?;
            let mut mapped = 0;
            let result = files.iter().try_for_each(|file| {
                api.map_chunk(start + mapped as u64, chunk_bytes, file)
                    .map(|()| mapped += chunk_bytes)
            });
            let access = access(device.ordinal());
            if let Err(failure) =
                result.and_then(|()| api.cuMemSetAccess(start, length, &access, 1))
            {
                let _ = (api.cuMemUnmap(start, mapped), api.cuMemAddressFree(start, length));
                return Err(failure.into());
            }
            Ok(start as usize)
        };
        Mapping::with(device, map, unmap_chunks, Unmap::Later)
    }
}

impl ImportedPool {
    /// Imports the pool of `file` for `device`. The driver checks the file.
    pub fn new(device: &'static Device, file: BorrowedFd<'_>) -> Result<Self> {
        let (api, _entered, file) = (loader::load()?, device.enter()?, file.as_raw_fd() as usize);
        // SAFETY: the first call writes one handle, which the second is given.
        unsafe {
            let import = |out| api.cuMemPoolImportFromShareableHandle(out, file, DESCRIPTOR, 0);
            let pool = Self { device, handle: answer(import)? };
            api.cuMemPoolSetAccess(pool.handle, &access(device.ordinal()), 1)?;
            Ok(pool)
        }
    }

    /// Maps the allocation with this `name`. CUDA wants the mapping gone before the exporter frees
    /// that. So it is unmapped as it is dropped, which takes microseconds and waits for no kernel.
    pub fn map(&self, name: &IpcHandle) -> Result<Mapping> {
        let (api, mut name) = (loader::load()?, *name);
        // SAFETY: the driver checks the name, and `free` undoes the import.
        unsafe {
            let import = |out| api.cuMemPoolImportPointer(out, self.handle, &raw mut name);
            let map = |_: &dyn Runtime| Ok(answer(import)? as usize);
            Mapping::with(self.device, map, |it, start| it.free(start), Unmap::AtOnce)
        }
    }
}

impl Drop for ImportedPool {
    fn drop(&mut self) {
        let pool = self.handle;
        // SAFETY: the pool is ours. It belongs to no context, and lasts until its last mapping goes.
        let destroy = move || unsafe {
            let _entered = Entered::new(VENDOR.runtime()?, None)?;
            Ok::<_, Error>(loader::load()?.cuMemPoolDestroy(pool)?)
        };
        if !VENDOR.is_inherited() {
            blocking::spawn(move || _ = exit::unless_exiting(destroy));
        }
    }
}

impl Api {
    /// The chunk that is mapped at `pointer`. A plain query gives the whole virtual range.
    fn chunk_at(&self, pointer: *const u8) -> Option<Block> {
        let (mut start, mut length) = (0, 0);
        // SAFETY: the driver checks the address, and writes two integers.
        unsafe { self.cuMemGetAddressRange_v2(&raw mut start, &raw mut length, pointer as _) }
            .ok()?;
        Some(Block { start: start as _, length, ..self.locate(pointer)? })
    }

    /// # Safety
    /// The range must be reserved by us, with nothing mapped in it.
    unsafe fn map_chunk(&self, start: u64, length: usize, file: &OwnedFd) -> Result<(), Failure> {
        let file = file.as_raw_fd() as usize;
        // SAFETY: the caller's promise. The mapping keeps the chunk.
        unsafe {
            let chunk = answer(|out| self.cuMemImportFromShareableHandle(out, file, DESCRIPTOR))?;
            let mapped = self.cuMemMap(start, length, 0, chunk, 0);
            let _ = self.cuMemRelease(chunk);
            mapped
        }
    }
}

/// # Safety
/// `start` must come from [`map_chunks`], and no copy may be using it.
unsafe fn unmap_chunks(runtime: &dyn Runtime, start: usize) -> Result<()> {
    let (api, length) = (loader::load()?, runtime.locate(start as _).map_or(0, |it| it.length));
    // SAFETY: the caller's promise.
    Ok(unsafe {
        api.cuMemUnmap(start as _, length).and_then(|()| api.cuMemAddressFree(start as _, length))
    }?)
}

/// # Safety
/// If `export` succeeds, it must write a descriptor that nobody owns.
unsafe fn own(export: impl FnOnce(*mut i32) -> Result<(), Failure>) -> Result<OwnedFd> {
    // SAFETY: the caller's promise.
    let file = unsafe { OwnedFd::from_raw_fd(answer(export)?) };
    fcntl(&file, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))
        .map_err(|error| Error::system("mark a descriptor", error))?;
    Ok(file)
}

fn access(card: i32) -> sys::CUmemAccessDesc {
    let on_card = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE as i32;
    sys::CUmemAccessDesc {
        // SAFETY: it is a type and an id. cudarc names the id differently for each CUDA version.
        location: unsafe { std::mem::transmute::<[i32; 2], sys::CUmemLocation>([on_card, card]) },
        flags: sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
    }
}
