//! [`Runtime`] over the driver's calls.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Mutex;

use cudarc::driver::sys::{self, CUipcMemHandle, CUpointer_attribute as Attribute};

use super::api::Api;
use super::kernel;
use crate::gpu::runtime::{
    Block, Card, Context, Description, Handle, IpcHandle, Kernel, Move, Outside, Runtime,
};
use crate::gpu::table::{answer, is_ready, text};
use crate::memory::MemoryType;
use crate::{Result, lock};

const UNKNOWN_MEMORY: u32 = 0;
const DEVICE_MEMORY: u32 = sys::CUmemorytype::CU_MEMORYTYPE_DEVICE as u32;
const RELAXED_CAPTURE: u32 = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED as u32;
const CONCURRENT_ACCESS: u32 =
    sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS as u32;
/// The driver clamps it to the card's highest.
const HIGHEST_PRIORITY: i32 = -1000;
/// The driver makes a longer copy from the host on a copy engine anyway.
const LONGEST_INLINE_UPLOAD: usize = 64 << 10;

/// The primary contexts that we have retained, by card.
static RETAINED: Mutex<BTreeMap<i32, Handle>> = Mutex::new(BTreeMap::new());

/// Detection needs the first two.
static ATTRIBUTES: [Attribute; 7] = [
    Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
    Attribute::CU_POINTER_ATTRIBUTE_IS_MANAGED,
    Attribute::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
    Attribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE,
    Attribute::CU_POINTER_ATTRIBUTE_BUFFER_ID,
    Attribute::CU_POINTER_ATTRIBUTE_CONTEXT,
    Attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
];

impl Api {
    /// The first `N` of [`ATTRIBUTES`], unless the driver is not running or the memory not its.
    #[inline]
    fn attributes<const N: usize>(&self, pointer: *const u8) -> Option<[u64; N]> {
        self.query(pointer, ATTRIBUTES.first_chunk()?)
    }

    /// The same for any `keys`, of which the first must be the memory type.
    #[inline]
    pub(super) fn query<const N: usize>(
        &self,
        pointer: *const u8,
        keys: &[Attribute; N],
    ) -> Option<[u64; N]> {
        // The narrower attributes fill the low bytes: CUDA runs on little-endian machines alone.
        let mut values = [0_u64; N];
        let mut places = values.each_mut().map(|value| (&raw mut *value).cast::<c_void>());
        let keys = keys.as_ptr();
        // SAFETY: there are `N` keys, and `N` places that are wide enough for any of them.
        unsafe { self.cuPointerGetAttributes(N as _, keys, places.as_mut_ptr(), pointer as _) }
            .ok()?;
        (values[0] as u32 != UNKNOWN_MEMORY).then_some(values)
    }

    pub(super) fn current_context(&self) -> Result<Handle> {
        // SAFETY: it writes one handle.
        Ok(answer(|out: *mut Handle| unsafe { self.cuCtxGetCurrent(out.cast()) })?)
    }

    fn is_primary_active(&self, device: i32) -> Result<bool> {
        // SAFETY: it writes two integers.
        Ok(answer(|out| unsafe { self.cuDevicePrimaryCtxGetState(device, &mut 0, out) })? != 0)
    }

    fn retain_primary(&self, device: i32) -> Result<Handle> {
        // SAFETY: it writes one handle.
        Ok(answer(|out: *mut Handle| unsafe { self.cuDevicePrimaryCtxRetain(out.cast(), device) })?)
    }
}

pub(super) fn memory_type(kind: u64, is_managed: u64) -> MemoryType {
    match (kind as u32, is_managed) {
        (_, 1..) => MemoryType::CudaManaged,
        (DEVICE_MEMORY, _) => MemoryType::Cuda,
        _ => MemoryType::Host,
    }
}

/// A copy of `2 * width` adjacent bytes.
fn two_rows(from: usize, to: usize, width: usize) -> sys::CUDA_MEMCPY2D {
    sys::CUDA_MEMCPY2D {
        srcXInBytes: 0,
        srcY: 0,
        srcMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_UNIFIED,
        srcHost: std::ptr::null(),
        srcDevice: from as _,
        srcArray: std::ptr::null_mut(),
        srcPitch: width,
        dstXInBytes: 0,
        dstY: 0,
        dstMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_UNIFIED,
        dstHost: std::ptr::null_mut(),
        dstDevice: to as _,
        dstArray: std::ptr::null_mut(),
        dstPitch: width,
        WidthInBytes: width,
        Height: 2,
    }
}

impl Runtime for Api {
    fn detect(&self, pointer: *const u8) -> MemoryType {
        self.attributes(pointer)
            .map_or(MemoryType::Host, |[kind, managed]| memory_type(kind, managed))
    }

    fn locate(&self, pointer: *const u8) -> Option<Block> {
        let [kind, managed, start, length, id, context, ordinal] = self.attributes(pointer)?;
        Some(Block {
            start: start as _,
            length: length as _,
            id,
            memory_type: memory_type(kind, managed),
            ordinal: ordinal as _,
            context: (context != 0).then_some(context as _),
        })
    }

    fn start(&self) -> Result<Vec<String>> {
        // SAFETY: each call writes one integer, or at most the stated length of text.
        unsafe {
            self.cuInit(0)?;
            let name = |ordinal| {
                let device = answer(|out| self.cuDeviceGet(out, ordinal))?;
                Ok(text(&answer(|out: *mut [u8; 256]| {
                    self.cuDeviceGetName(out.cast(), 256, device)
                })?))
            };
            (0..answer(|out| self.cuDeviceGetCount(out))?).map(name).collect()
        }
    }

    fn choose_context(&self, ordinal: Option<i32>) -> Result<Handle> {
        // SAFETY: each writes one integer. The first fails unless the current context is live.
        let card = unsafe {
            answer(|out| self.cuCtxGetId(std::ptr::null_mut(), out))
                .and_then(|_| answer(|out| self.cuCtxGetDevice(out)))
        };
        if !card.is_ok_and(|card| ordinal.is_none_or(|ordinal| ordinal == card)) {
            return self.primary_context(ordinal.unwrap_or(0));
        }
        let current = self.current_context()?;
        let is_retained = |card| lock(&RETAINED).get(&card) == Some(&current);
        match ordinal {
            // Any other context could be destroyed during a transfer, since the memory outlives it.
            Some(card) if !is_retained(card) && self.is_primary_active(card)? => {
                self.primary_context(card)
            }
            _ => Ok(current),
        }
    }

    fn primary_context(&self, device: i32) -> Result<Handle> {
        let mut retained = lock(&RETAINED);
        match retained.get(&device) {
            // A reset ends even a retained context.
            Some(&primary) if self.is_primary_active(device)? => Ok(primary),
            _ => {
                self.retain_primary(device).inspect(|&primary| _ = retained.insert(device, primary))
            }
        }
    }

    unsafe fn identify(&self, handle: Handle) -> Result<Context> {
        // SAFETY: the trait's contract.
        Ok(Context { handle, serial: answer(|out| unsafe { self.cuCtxGetId(handle as _, out) })? })
    }

    unsafe fn context_of(&self, stream: Handle) -> Result<Handle> {
        // SAFETY: the trait's contract.
        Ok(answer(|out: *mut Handle| unsafe { self.cuStreamGetCtx(stream as _, out.cast()) })?)
    }

    unsafe fn enter(&self, context: Option<Handle>) -> Result<Outside> {
        let mut outside = Outside { context: None, capture_mode: RELAXED_CAPTURE };
        let current = self.current_context()?;
        // SAFETY: the trait's contract.
        unsafe {
            if let Some(context) = context.filter(|&context| context != current) {
                self.cuCtxPushCurrent_v2(context as _)?;
                outside.context = Some(current);
            }
            let _ = self.cuThreadExchangeStreamCaptureMode(&raw mut outside.capture_mode);
        }
        Ok(outside)
    }

    unsafe fn leave(&self, mut outside: Outside) {
        // SAFETY: the trait's contract. These fail only once the driver has shut down.
        unsafe {
            let _ = self.cuThreadExchangeStreamCaptureMode(&raw mut outside.capture_mode);
            if outside.context.is_some() {
                let _ = self.cuCtxPopCurrent_v2(&mut std::ptr::null_mut());
            }
        }
    }

    unsafe fn describe(&self) -> Result<Description> {
        // SAFETY: the trait's contract.
        unsafe {
            let device = answer(|out| self.cuCtxGetDevice(out))?;
            // If this is the primary context we retain it, as the runtime API does, so that our
            // allocations survive when its other users release it.
            if self.is_primary_active(device)?
                && self.retain_primary(device)? != self.current_context()?
            {
                self.cuDevicePrimaryCtxRelease_v2(device)?;
            }
            let access = answer(|out| self.cuDeviceGetAttribute(out, CONCURRENT_ACCESS, device))?;
            Ok(Description {
                ordinal: device,
                card: answer(|out: *mut Card| self.cuDeviceGetUuid_v2(out.cast(), device))?,
                has_concurrent_access: access != 0,
            })
        }
    }

    unsafe fn allocate(&self, length: usize, managed: bool) -> Result<usize> {
        let global = sys::CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL as _;
        // SAFETY: the trait's contract.
        let start = answer(|out| unsafe {
            if managed {
                self.cuMemAllocManaged(out, length, global)
            } else {
                self.cuMemAlloc_v2(out, length)
            }
        });
        Ok(start? as _)
    }

    unsafe fn free(&self, start: usize) -> Result<()> {
        // SAFETY: the trait's contract.
        Ok(unsafe { self.cuMemFree_v2(start as _) }?)
    }

    unsafe fn pin(&self, start: usize, length: usize) -> Result<()> {
        let flags = sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP;
        // SAFETY: the trait's contract.
        Ok(unsafe { self.cuMemHostRegister_v2(start as _, length, flags) }?)
    }

    unsafe fn unpin(&self, start: usize) -> Result<()> {
        // SAFETY: the trait's contract.
        Ok(unsafe { self.cuMemHostUnregister(start as _) }?)
    }

    unsafe fn device_address(&self, pinned: usize) -> Result<usize> {
        // SAFETY: the trait's contract.
        Ok(answer(|out| unsafe { self.cuMemHostGetDevicePointer_v2(out, pinned as _, 0) })? as _)
    }

    unsafe fn export(&self, start: usize) -> Result<IpcHandle> {
        const { assert!(size_of::<IpcHandle>() == size_of::<CUipcMemHandle>()) };
        // SAFETY: the trait's contract.
        Ok(answer(|out: *mut IpcHandle| unsafe { self.cuIpcGetMemHandle(out.cast(), start as _) })?)
    }

    unsafe fn map(&self, handle: &IpcHandle) -> Result<usize> {
        let handle = CUipcMemHandle { reserved: bytemuck::cast(*handle) };
        let flags = sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as _;
        // SAFETY: the trait's contract.
        Ok(answer(|out| unsafe { self.cuIpcOpenMemHandle_v2(out, handle, flags) })? as _)
    }

    unsafe fn unmap(&self, start: usize) -> Result<()> {
        // SAFETY: the trait's contract.
        Ok(unsafe { self.cuIpcCloseMemHandle(start as _) }?)
    }

    unsafe fn new_stream(&self) -> Result<Handle> {
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as _;
        // SAFETY: the trait's contract.
        Ok(answer(|out: *mut Handle| unsafe {
            self.cuStreamCreateWithPriority(out.cast(), flags, HIGHEST_PRIORITY)
        })?)
    }

    unsafe fn is_capturing(&self, stream: Handle) -> Result<bool> {
        // SAFETY: the trait's contract.
        Ok(answer(|out| unsafe { self.cuStreamIsCapturing(stream as _, out) })? != 0)
    }

    unsafe fn is_stream_done(&self, stream: Handle) -> Result<bool> {
        // SAFETY: the trait's contract.
        is_ready(unsafe { self.cuStreamQuery(stream as _) })
    }

    unsafe fn wait_for_stream(&self, stream: Handle) -> Result<()> {
        // SAFETY: the trait's contract.
        Ok(unsafe { self.cuStreamSynchronize(stream as _) }?)
    }

    unsafe fn zero(&self, stream: Handle, start: usize, length: usize) -> Result<()> {
        // SAFETY: the trait's contract.
        Ok(unsafe { self.cuMemsetD8Async(start as _, 0, length, stream as _) }?)
    }

    unsafe fn copy(&self, stream: Handle, from: usize, to: usize, length: usize) -> Result<()> {
        // SAFETY: the trait's contract.
        Ok(unsafe { self.cuMemcpyAsync(to as _, from as _, length, stream as _) }?)
    }

    /// The driver puts a short plain copy in the stream's commands, which wait for this process's turn
    /// on the card. The same bytes as two rows go to a copy engine.
    unsafe fn upload(&self, stream: Handle, from: usize, to: usize, length: usize) -> Result<()> {
        // SAFETY: the trait's contract. The copies lie within `length` bytes, and agree on each.
        unsafe {
            if !(2..=LONGEST_INLINE_UPLOAD).contains(&length) {
                return self.copy(stream, from, to, length);
            }
            self.cuMemcpy2DAsync_v2(&two_rows(from, to, length / 2), stream as _)?;
            if length % 2 == 1 {
                let last = length - 2;
                self.cuMemcpy2DAsync_v2(&two_rows(from + last, to + last, 1), stream as _)?;
            }
        }
        Ok(())
    }

    unsafe fn copy_across(
        &self,
        stream: Handle,
        (from, source): (usize, Handle),
        (to, target): (usize, Handle),
        length: usize,
    ) -> Result<()> {
        // SAFETY: the trait's contract.
        Ok(unsafe {
            self.cuMemcpyPeerAsync(
                to as _,
                target as _,
                from as _,
                source as _,
                length,
                stream as _,
            )
        }?)
    }

    unsafe fn new_event(&self) -> Result<Handle> {
        let flags = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as _;
        // SAFETY: the trait's contract.
        Ok(answer(|out: *mut Handle| unsafe { self.cuEventCreate(out.cast(), flags) })?)
    }

    unsafe fn record(&self, event: Handle, stream: Handle) -> Result<()> {
        // SAFETY: the trait's contract.
        Ok(unsafe { self.cuEventRecord(event as _, stream as _) }?)
    }

    unsafe fn is_event_done(&self, event: Handle) -> Result<bool> {
        // SAFETY: the trait's contract.
        is_ready(unsafe { self.cuEventQuery(event as _) })
    }

    unsafe fn wait_for_event(&self, event: Handle) -> Result<()> {
        // SAFETY: the trait's contract.
        Ok(unsafe { self.cuEventSynchronize(event as _) }?)
    }

    unsafe fn allocate_pooled(&self, stream: Handle, length: usize) -> Result<usize> {
        // SAFETY: the trait's contract.
        Ok(answer(|out| unsafe { self.cuMemAllocAsync(out, length, stream as _) })? as _)
    }

    unsafe fn wait_for_context(&self) -> Result<()> {
        // SAFETY: the trait's contract.
        Ok(unsafe { self.cuCtxSynchronize() }?)
    }

    unsafe fn write_flag(&self, stream: Handle, flag: usize, value: u32) -> bool {
        // SAFETY: the trait's contract. With no flags, a system-wide barrier precedes the store.
        unsafe { self.cuStreamWriteValue32_v2(stream as _, flag as _, value, 0) }.is_ok()
    }

    unsafe fn load_kernel(&self) -> Option<Kernel> {
        // SAFETY: the trait's contract.
        let loaded = unsafe { kernel::load(self) };
        loaded
            .inspect_err(|error| {
                crate::warn(format_args!("small GPU copies will be slow: {error}"))
            })
            .ok()
    }

    unsafe fn launch(&self, kernel: Kernel, stream: Handle, moves: &[Move]) -> Result<()> {
        // SAFETY: the trait's contract.
        unsafe { kernel::launch(self, kernel, stream, moves) }
    }
}
