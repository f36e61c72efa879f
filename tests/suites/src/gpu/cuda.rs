//! A program on NVIDIA's driver API.

use std::any::Any;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, Ordering::Release};

use tagwire::cudarc::driver::sys::*;
use tagwire::memory::Region;
use tagwire::{Fence, MemoryType};

use super::Allocator::{self, *};
use super::{Program, Stream, Vendor};

/// Makes a driver call that must succeed. In `made`, it answers through its first argument.
#[macro_export]
macro_rules! driver {
    (made $function:ident($($argument:expr),*)) => {{
        let mut made = std::mem::MaybeUninit::zeroed();
        $crate::driver!($function(made.as_mut_ptr() $(, $argument)*));
        // SAFETY: the call succeeded.
        unsafe { made.assume_init() }
    }};
    ($function:ident($($argument:expr),*)) => {{
        // SAFETY: the cases pass live handles and addresses.
        #[allow(clippy::macro_metavars_in_unsafe)]
        let status = unsafe { $function($($argument),*) };
        status.result().expect(stringify!($function))
    }};
}

const CHUNK: usize = 2 << 20;
const SPIN_UNTIL_SET: &std::ffi::CStr = c"
.version 8.0
.target sm_60
.address_size 64
.visible .entry spin(.param .u64 flag) {
    .reg .u64 at; .reg .u32 value; .reg .pred is_clear;
    ld.param.u64 at, [flag];
again:
    ld.volatile.u32 value, [at];
    setp.eq.u32 is_clear, value, 0;
    @is_clear bra again;
    ret;
}";

/// A program on NVIDIA's driver API.
pub struct Cuda;

/// Ends the spinning kernel when dropped.
struct Gate(&'static AtomicU32);

impl Drop for Gate {
    fn drop(&mut self) {
        self.0.store(1, Release);
    }
}

impl Cuda {
    /// Makes the primary context current.
    pub fn start() -> &'static Self {
        driver!(cuInit(0));
        let primary = driver!(made cuDevicePrimaryCtxRetain(0));
        driver!(cuCtxSetCurrent(primary));
        &Self
    }

    /// As [`Program::hold`], with a kernel of so many blocks and threads.
    pub fn hold_with(&self, stream: Stream, blocks: u32, threads: u32) -> Box<dyn Any> {
        let module = driver!(made cuModuleLoadData(SPIN_UNTIL_SET.as_ptr().cast()));
        let spin = driver!(made cuModuleGetFunction(module, c"spin".as_ptr()));
        let mut flag = self.allocate_raw(Pinned, 4).cast::<u32>();
        // SAFETY: the pinned word is aligned, and never freed.
        let gate = Gate(unsafe {
            flag.write(0);
            AtomicU32::from_ptr(flag)
        });
        let mut parameters = [(&raw mut flag).cast()];
        driver!(cuLaunchKernel(
            spin,
            blocks,
            1,
            1,
            threads,
            1,
            1,
            0,
            stream as _,
            parameters.as_mut_ptr(),
            null_mut()
        ));
        Box::new(gate)
    }

    /// As [`Allocator::Chunks`], but exportable.
    pub fn exportable_chunks(bytes: usize) -> Region {
        let start =
            map_chunks(bytes, CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
        // SAFETY: as in `Program::allocate`.
        unsafe { Region::detect(start as _, bytes) }
    }

    /// Makes a context that is not the primary one, and makes it current.
    pub fn create_context() -> CUcontext {
        type Create = unsafe extern "C" fn(*mut CUcontext, u32, CUdevice) -> CUresult;
        driver!(cuInit(0));
        // SAFETY: that is its type. Every driver has it, but cudarc only for some CUDA versions.
        let create = unsafe { culib().get::<Create>(b"cuCtxCreate_v2") }.unwrap();
        driver!(made create(0, 0))
    }
}

fn map_chunks(bytes: usize, handles: CUmemAllocationHandleType) -> CUdeviceptr {
    // SAFETY: zeros are valid in it.
    let mut kind: CUmemAllocationProp = unsafe { std::mem::zeroed() };
    kind.type_ = CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
    kind.location.type_ = CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
    kind.requestedHandleTypes = handles;
    let flags = CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    let access = CUmemAccessDesc { location: kind.location, flags };
    let bytes = bytes.next_multiple_of(CHUNK);
    let start = driver!(made cuMemAddressReserve(bytes, 0, 0, 0));
    for offset in (0..bytes as u64).step_by(CHUNK) {
        let chunk = driver!(made cuMemCreate(CHUNK, &kind, 0));
        driver!(cuMemMap(start + offset, CHUNK, 0, chunk, 0));
        driver!(cuMemRelease(chunk));
    }
    driver!(cuMemSetAccess(start, bytes, &access, 1));
    start
}

impl Program for Cuda {
    fn allocators(&self) -> &'static [Allocator] {
        &[Pageable, Pinned, Device, Managed, Pool, Chunks]
    }

    fn types(&self) -> [MemoryType; 2] {
        Vendor::Cuda.types()
    }

    fn allocate_raw(&self, allocator: Allocator, bytes: usize) -> *mut u8 {
        match allocator {
            Pinned => driver!(made cuMemHostAlloc(bytes, 0)).cast(),
            Device => driver!(made cuMemAlloc_v2(bytes)) as _,
            Managed => driver!(made cuMemAllocManaged(bytes, 1)) as _,
            Pool => {
                let start = driver!(made cuMemAllocAsync(bytes, null_mut()));
                driver!(cuStreamSynchronize(null_mut()));
                start as _
            }
            Chunks => map_chunks(bytes, CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE) as _,
            Pageable => unreachable!(),
        }
    }

    fn free(&self, device_memory: Region) {
        driver!(cuMemFree_v2(device_memory.as_ptr() as _));
    }

    fn current(&self) -> usize {
        driver!(made cuCtxGetCurrent()) as _
    }

    fn new_stream(&self) -> Stream {
        driver!(made cuStreamCreate(CUstream_flags::CU_STREAM_NON_BLOCKING as _)) as _
    }

    fn hold(&self, stream: Stream) -> Box<dyn Any> {
        self.hold_with(stream, 1, 1)
    }

    fn fill(&self, stream: Stream, region: Region, value: u8) {
        driver!(cuMemsetD8Async(region.as_ptr() as _, value, region.len(), stream as _));
    }

    fn fence_of_stream(&self, stream: Stream) -> Fence {
        // SAFETY: streams are never destroyed.
        unsafe { Fence::after_cuda_stream(stream as _) }.unwrap()
    }

    fn fence_of_event(&self, stream: Stream) -> Fence {
        let event = driver!(made cuEventCreate(0));
        driver!(cuEventRecord(event, stream as _));
        // SAFETY: the event is never destroyed or recorded again.
        unsafe { Fence::after_cuda_event(event) }.unwrap()
    }
}
