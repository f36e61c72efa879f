//! [`Runtime`] over HIP's calls. HIP has one context for each device, so a context's handle is the
//! device's ordinal.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use super::api::Api;
use super::types::{self, IpcMemHandle, MemoryKinds, PointerAttributes};
use crate::gpu::runtime::{Block, Card, Context, Description, Handle, IpcHandle, Outside, Runtime};
use crate::gpu::table::{answer, is_ready, text};
use crate::memory::MemoryType;
use crate::{Error, Result, lock};

/// Our mappings of other processes' memory, by address. HIP is never asked for their attributes:
/// ROCm 5.7 and 6.0 abort if the memory is not on card 0.
static MAPPINGS: Mutex<BTreeMap<usize, Block>> = Mutex::new(BTreeMap::new());

fn mapping_at(pointer: *const u8) -> Option<Block> {
    let at = pointer as usize;
    let below = *lock(&MAPPINGS).range(..=at).next_back()?.1;
    (at - below.start < below.length).then_some(below)
}

impl Api {
    /// How this release numbers the memory types, unless it is not running or has no device.
    fn kinds(&self) -> Option<&'static MemoryKinds> {
        static KINDS: OnceLock<Option<MemoryKinds>> = OnceLock::new();
        let ask = || {
            // SAFETY: each call writes one integer.
            let (devices, version) = unsafe {
                let devices = answer(|out| self.hipGetDeviceCount(out)).ok()?;
                (devices, answer(|out| self.hipRuntimeGetVersion(out)).ok()?)
            };
            super::VENDOR.note_running();
            let is_old = version < types::ROCM_6;
            (devices > 0).then_some(if is_old {
                types::KINDS_OF_ROCM_5
            } else {
                types::KINDS_FROM_ROCM_6
            })
        };
        KINDS.get().or_else(|| self.may_be_running().then(|| KINDS.get_or_init(ask)))?.as_ref()
    }

    fn attributes(&self, pointer: *const u8) -> Option<(MemoryType, PointerAttributes)> {
        let kinds = self.kinds()?;
        self.note_last_error();
        // SAFETY: it writes one structure. ROCm 5 fails on memory that it does not know.
        let found =
            answer(|out| unsafe { self.hipPointerGetAttributes(out, pointer.cast()) }).ok()?;
        let memory_type = match found.kind {
            // Early releases give managed memory the host's type, and set only the flag.
            kind if kind == kinds.managed || found.is_managed != 0 => MemoryType::RocmManaged,
            kind if kind == kinds.device => MemoryType::Rocm,
            kind if kind == kinds.host => MemoryType::Host,
            _ => return None,
        };
        Some((memory_type, found))
    }

    fn current_device(&self) -> Result<i32> {
        // SAFETY: it writes one integer.
        Ok(answer(|out| unsafe { self.hipGetDevice(out) })?)
    }
}

impl Runtime for Api {
    fn detect(&self, pointer: *const u8) -> MemoryType {
        self.attributes(pointer).map_or(MemoryType::Host, |(memory_type, _)| memory_type)
    }

    fn locate(&self, pointer: *const u8) -> Option<Block> {
        if let Some(mapping) = mapping_at(pointer) {
            return Some(mapping);
        }
        let (memory_type, found) = self.attributes(pointer)?;
        let at = pointer as usize;
        // Registered host memory has a second address on the device, and HIP reports its range by
        // that one.
        let on_device = if found.device_pointer == 0 { at } else { found.device_pointer };
        let (mut start, mut length, mut id) = (0, 0, 0_u64);
        // SAFETY: each place is wide enough. The id has 32 bits in some releases, and 64 in others.
        let has_range = unsafe {
            let _ =
                self.hipPointerGetAttribute((&raw mut id).cast(), types::ATTRIBUTE_BUFFER_ID, at);
            self.hipMemGetAddressRange(&raw mut start, &raw mut length, on_device).is_ok()
        };
        // It gives no start for registered memory.
        if has_range && start == 0 {
            let key = types::ATTRIBUTE_RANGE_START;
            // SAFETY: it writes one address.
            let _ = unsafe { self.hipPointerGetAttribute((&raw mut start).cast(), key, at) };
        }
        let offset = [on_device, at].map(|it| it.wrapping_sub(start)).into_iter();
        let offset = offset.filter(|&offset| has_range && offset < length).min();
        // Memory with no known range can still be copied.
        let (start, length) = offset.map_or((at, 0), |offset| (at - offset, length));
        let ordinal = found.device;
        Some(Block { start, length, id, memory_type, ordinal, context: Some(ordinal as _) })
    }

    fn start(&self) -> Result<Vec<String>> {
        // SAFETY: each call writes one integer, or at most the stated length of text.
        unsafe {
            self.hipInit(0)?;
            let name = |device| {
                Ok(text(&answer(|out: *mut [u8; 256]| {
                    self.hipDeviceGetName(out.cast(), 256, device)
                })?))
            };
            (0..answer(|out| self.hipGetDeviceCount(out))?).map(name).collect()
        }
    }

    fn choose_context(&self, ordinal: Option<i32>) -> Result<Handle> {
        Ok(ordinal.map_or_else(|| self.current_device(), Ok)? as _)
    }

    unsafe fn identify(&self, handle: Handle) -> Result<Context> {
        Ok(Context { handle, serial: 0 })
    }

    unsafe fn context_of(&self, stream: Handle) -> Result<Handle> {
        match self.unusual().stream_device.filter(|_| stream != 0) {
            // SAFETY: the trait's contract.
            Some(stream_device) => Handle::try_from(unsafe { stream_device(stream) })
                .map_err(|_| Error::invalid("HIP does not know this stream")),
            None => self.choose_context(None),
        }
    }

    unsafe fn enter(&self, context: Option<Handle>) -> Result<Outside> {
        let mut outside = Outside { context: None, capture_mode: types::RELAXED_CAPTURE };
        self.note_last_error();
        let current = self.current_device()? as Handle;
        // SAFETY: the trait's contract.
        unsafe {
            if let Some(device) = context.filter(|&device| device != current) {
                self.hipSetDevice(device as _)?;
                outside.context = Some(current);
            }
            let _ = self.hipThreadExchangeStreamCaptureMode(&raw mut outside.capture_mode);
        }
        Ok(outside)
    }

    unsafe fn leave(&self, mut outside: Outside) {
        // SAFETY: the trait's contract. The device was current before, so it can be again.
        unsafe {
            let _ = self.hipThreadExchangeStreamCaptureMode(&raw mut outside.capture_mode);
            let _ = outside.context.map(|device| self.hipSetDevice(device as _));
        }
    }

    unsafe fn describe(&self) -> Result<Description> {
        let (device, length) = (self.current_device()?, size_of::<Card>() as _);
        // SAFETY: it writes at most `length` bytes, and an address like 0000:c1:00.0 fits.
        let card = answer(|out: *mut Card| unsafe {
            self.hipDeviceGetPCIBusId(out.cast(), length, device)
        });
        Ok(Description { ordinal: device, card: card?, has_concurrent_access: true })
    }

    unsafe fn allocate(&self, length: usize, managed: bool) -> Result<usize> {
        // SAFETY: the trait's contract.
        Ok(answer(|out| unsafe {
            if managed {
                self.hipMallocManaged(out, length, types::ATTACH_GLOBAL)
            } else {
                self.hipMalloc(out, length)
            }
        })?)
    }

    unsafe fn free(&self, start: usize) -> Result<()> {
        // SAFETY: the trait's contract.
        Ok(unsafe { self.hipFree(start) }?)
    }

    unsafe fn pin(&self, start: usize, length: usize) -> Result<()> {
        let flags = types::REGISTER_PORTABLE | types::REGISTER_MAPPED;
        // SAFETY: the trait's contract.
        Ok(unsafe { self.hipHostRegister(start, length, flags) }?)
    }

    unsafe fn unpin(&self, start: usize) -> Result<()> {
        // SAFETY: the trait's contract.
        Ok(unsafe { self.hipHostUnregister(start) }?)
    }

    unsafe fn device_address(&self, pinned: usize) -> Result<usize> {
        // SAFETY: the trait's contract.
        Ok(answer(|out| unsafe { self.hipHostGetDevicePointer(out, pinned, 0) })?)
    }

    unsafe fn export(&self, start: usize) -> Result<IpcHandle> {
        // SAFETY: the trait's contract.
        Ok(answer(|out: *mut IpcHandle| unsafe { self.hipIpcGetMemHandle(out.cast(), start) })?)
    }

    unsafe fn map(&self, handle: &IpcHandle) -> Result<usize> {
        let open = |flags| {
            // SAFETY: the trait's contract.
            answer(|out| unsafe { self.hipIpcOpenMemHandle(out, IpcMemHandle(*handle), flags) })
        };
        let (ordinal, memory_type) = (self.current_device()?, MemoryType::Rocm);
        let start = open(types::IPC_LAZY_PEER_ACCESS).or_else(|failure| match failure.status {
            types::INVALID_VALUE => open(types::EARLY_IPC_LAZY_PEER_ACCESS),
            _ => Err(failure),
        })?;
        // SAFETY: it writes two integers, and the memory was just mapped.
        let length = unsafe {
            answer(|length| self.hipMemGetAddressRange(&mut 0, length, start))
                .inspect_err(|_| _ = self.hipIpcCloseMemHandle(start))
        }?;
        // HIP's own ids count up from the other end.
        static NEXT_ID: AtomicU64 = AtomicU64::new(u64::MAX);
        let (id, context) = (NEXT_ID.fetch_sub(1, Relaxed), Some(ordinal as _));
        lock(&MAPPINGS).insert(start, Block { start, length, id, memory_type, ordinal, context });
        Ok(start)
    }

    unsafe fn unmap(&self, start: usize) -> Result<()> {
        lock(&MAPPINGS).remove(&start);
        // SAFETY: the trait's contract.
        Ok(unsafe { self.hipIpcCloseMemHandle(start) }?)
    }

    unsafe fn new_stream(&self) -> Result<Handle> {
        // SAFETY: the trait's contract.
        Ok(answer(|out| unsafe {
            self.hipStreamCreateWithPriority(
                out,
                types::STREAM_NON_BLOCKING,
                types::HIGHEST_PRIORITY,
            )
        })?)
    }

    unsafe fn is_capturing(&self, stream: Handle) -> Result<bool> {
        // SAFETY: the trait's contract. The null stream cannot capture.
        Ok(stream != 0 && answer(|out| unsafe { self.hipStreamIsCapturing(stream, out) })? != 0)
    }

    unsafe fn is_stream_done(&self, stream: Handle) -> Result<bool> {
        // SAFETY: the trait's contract.
        is_ready(unsafe { self.hipStreamQuery(stream) })
    }

    unsafe fn wait_for_stream(&self, stream: Handle) -> Result<()> {
        // SAFETY: the trait's contract.
        Ok(unsafe { self.hipStreamSynchronize(stream) }?)
    }

    unsafe fn zero(&self, stream: Handle, start: usize, length: usize) -> Result<()> {
        // SAFETY: the trait's contract.
        Ok(unsafe { self.hipMemsetAsync(start, 0, length, stream) }?)
    }

    unsafe fn copy(&self, stream: Handle, from: usize, to: usize, length: usize) -> Result<()> {
        // SAFETY: the trait's contract.
        Ok(unsafe { self.hipMemcpyAsync(to, from, length, types::MEMCPY_DEFAULT, stream) }?)
    }

    unsafe fn copy_across(
        &self,
        stream: Handle,
        (from, source): (usize, Handle),
        (to, target): (usize, Handle),
        length: usize,
    ) -> Result<()> {
        // SAFETY: the trait's contract.
        Ok(unsafe { self.hipMemcpyPeerAsync(to, target as _, from, source as _, length, stream) }?)
    }

    unsafe fn new_event(&self) -> Result<Handle> {
        // SAFETY: the trait's contract.
        Ok(answer(|out| unsafe { self.hipEventCreateWithFlags(out, types::EVENT_DISABLE_TIMING) })?)
    }

    unsafe fn record(&self, event: Handle, stream: Handle) -> Result<()> {
        // SAFETY: the trait's contract.
        Ok(unsafe { self.hipEventRecord(event, stream) }?)
    }

    unsafe fn is_event_done(&self, event: Handle) -> Result<bool> {
        // SAFETY: the trait's contract.
        is_ready(unsafe { self.hipEventQuery(event) })
    }

    unsafe fn wait_for_event(&self, event: Handle) -> Result<()> {
        // SAFETY: the trait's contract.
        Ok(unsafe { self.hipEventSynchronize(event) }?)
    }
}
