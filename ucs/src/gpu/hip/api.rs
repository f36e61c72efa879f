//! The HIP calls that we make.

use std::ffi::{c_char, c_int, c_uint, c_void};

use super::types::{IpcMemHandle, PointerAttributes};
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

    fn hipStreamCreateWithFlags(stream: *mut Handle, flags: c_uint);
    fn hipStreamIsCapturing(stream: Handle, status: *mut u32);
    fn hipStreamQuery(stream: Handle);
    fn hipStreamSynchronize(stream: Handle);
    fn hipMemsetAsync(start: usize, value: c_int, length: usize, stream: Handle);
    fn hipMemcpyAsync(to: usize, from: usize, length: usize, kind: u32, stream: Handle);
    fn hipEventCreateWithFlags(event: *mut Handle, flags: c_uint);
    fn hipEventRecord(event: Handle, stream: Handle);
    fn hipEventQuery(event: Handle);
    fn hipEventSynchronize(event: Handle);
}

/// The functions that do not return a status of their own.
pub(super) struct Unusual {
    pub(super) stream_device: Option<unsafe extern "C" fn(Handle) -> c_int>,
    take_last_error: Option<unsafe extern "C" fn() -> u32>,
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
                error_name: self.library.get("hipGetErrorName").ok().map(|it| *it),
            }
        })
    }

    fn failure(&self, function: &'static str, status: u32) -> Failure {
        // The program must not find our failure in its own `hipGetLastError`.
        if let Some(take_last_error) = self.unusual().take_last_error
            && !matches!(status, MISSING | NOT_READY)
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
