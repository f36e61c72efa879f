//! The HIP calls that we make.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_uint, c_void};

use super::types::{self, IpcMemHandle, PointerAttributes};
use crate::gpu::runtime::Handle;
use crate::gpu::table::{Failure, MISSING, NOT_READY, function_table};

function_table! {
    fn hipInit(flags: c_uint);
    fn hipRuntimeGetVersion(version: *mut c_int);
    fn hipGetDeviceCount(count: *mut c_int);
    fn hipDeviceGetName(name: *mut c_char, length: c_int, device: c_int);
    fn hipDeviceGetPCIBusId(id: *mut c_char, length: c_int, device: c_int);
    fn hipGetDevice(device: *mut c_int);
    fn hipSetDevice(device: c_int);
    fn hipThreadExchangeStreamCaptureMode(mode: *mut u32);

    fn hipPointerGetAttributes(attributes: *mut PointerAttributes, at: *const c_void);
    fn hipPointerGetAttribute(value: *mut c_void, key: u32, at: usize);
    fn hipMemGetAddressRange(start: *mut usize, length: *mut usize, at: usize);
    fn hipMalloc(start: *mut usize, length: usize);
    fn hipMallocManaged(start: *mut usize, length: usize, flags: c_uint);
    fn hipFree(start: usize);
    fn hipHostRegister(start: usize, length: usize, flags: c_uint);
    fn hipHostUnregister(start: usize);
    fn hipHostGetDevicePointer(address: *mut usize, host: usize, flags: c_uint);
    fn hipIpcGetMemHandle(handle: *mut IpcMemHandle, start: usize);
    fn hipIpcOpenMemHandle(start: *mut usize, handle: IpcMemHandle, flags: c_uint);
    fn hipIpcCloseMemHandle(start: usize);

    fn hipStreamCreateWithPriority(stream: *mut Handle, flags: c_uint, priority: c_int);
    fn hipStreamIsCapturing(stream: Handle, status: *mut u32);
    fn hipStreamQuery(stream: Handle);
    fn hipStreamSynchronize(stream: Handle);
    fn hipMemsetAsync(start: usize, value: c_int, length: usize, stream: Handle);
    fn hipMemcpyAsync(to: usize, from: usize, length: usize, kind: u32, stream: Handle);
    fn hipMemcpyPeerAsync(
        to: usize, to_device: c_int, from: usize, from_device: c_int, length: usize, stream: Handle
    );
    fn hipEventCreateWithFlags(event: *mut Handle, flags: c_uint);
    fn hipEventRecord(event: Handle, stream: Handle);
    fn hipEventQuery(event: Handle);
    fn hipEventSynchronize(event: Handle);
}

thread_local! {
    /// Whether the program had an error to collect when our latest calls began.
    static HAD_ERROR: Cell<bool> = const { Cell::new(false) };
}

/// The functions that do not return a status of their own.
pub(super) struct Unusual {
    pub(super) stream_device: Option<unsafe extern "C" fn(Handle) -> c_int>,
    take_last_error: Option<unsafe extern "C" fn() -> u32>,
    peek_at_last_error: Option<unsafe extern "C" fn() -> u32>,
    hsa_system_info: Option<unsafe extern "C" fn(u32, *mut u16) -> u32>,
    error_name: Option<unsafe extern "C" fn(u32) -> *const c_char>,
}

impl Api {
    pub(super) fn unusual(&self) -> &'static Unusual {
        static UNUSUAL: std::sync::OnceLock<Unusual> = std::sync::OnceLock::new();
        // SAFETY: these are the functions' types, and the library is never closed.
        UNUSUAL.get_or_init(|| unsafe {
            Unusual {
                stream_device: self.library.get("hipGetStreamDeviceId").ok().map(|it| *it),
                take_last_error: self.library.get("hipGetLastError").ok().map(|it| *it),
                peek_at_last_error: self.library.get("hipPeekAtLastError").ok().map(|it| *it),
                hsa_system_info: self.library.get("hsa_system_get_info").ok().map(|it| *it),
                error_name: self.library.get("hipGetErrorName").ok().map(|it| *it),
            }
        })
    }

    /// False if nobody has started HIP, as any call of its own would. The runtime under it can say.
    pub(super) fn may_be_running(&self) -> bool {
        // SAFETY: it writes one 16-bit number.
        let ask = |info: unsafe extern "C" fn(_, _) -> u32| unsafe {
            info(types::HSA_VERSION_MAJOR, &mut 0_u16 as *mut u16)
        };
        self.unusual().hsa_system_info.map(ask) != Some(types::HSA_NOT_INITIALIZED)
    }

    /// Call it before calls that may fail, so that they do not hide a failure of the program's.
    pub(super) fn note_last_error(&self) {
        // SAFETY: it takes nothing.
        HAD_ERROR.set(self.unusual().peek_at_last_error.is_some_and(|peek| unsafe { peek() } != 0));
    }

    fn failure(&self, function: &'static str, status: u32) -> Failure {
        // The program must not find our failure in its own `hipGetLastError`, nor lose its own.
        if let Some(take_last_error) = self.unusual().take_last_error
            && !matches!(status, MISSING | NOT_READY)
            && !HAD_ERROR.get()
        {
            // SAFETY: it takes nothing.
            unsafe { take_last_error() };
        }
        Failure { function, status, name_of }
    }
}

fn name_of(status: u32) -> *const c_char {
    let error_name = super::loader::find().and_then(|api| api.unusual().error_name);
    // SAFETY: it takes any number.
    error_name.map_or(std::ptr::null(), |error_name| unsafe { error_name(status) })
}
