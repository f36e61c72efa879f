//! The driver calls that we make.
//!
//! The types are cudarc's, but not the functions: those panic when a symbol is missing, and return
//! a closed enum that a newer driver's status would make invalid.

use std::ffi::{c_char, c_int, c_uint, c_void};

use cudarc::driver::sys::{
    CUDA_MEMCPY2D, CUcontext, CUdevice, CUdeviceptr, CUevent, CUfunction, CUipcMemHandle,
    CUmemAccessDesc, CUmemPoolProps, CUmodule, CUpointer_attribute, CUstream, CUuuid,
};

use crate::gpu::runtime::{Handle, IpcHandle};
use crate::gpu::table::{Failure, function_table};

function_table! {
    fn cuInit(flags: c_uint);
    fn cuGetErrorName(status: u32, name: *mut *const c_char);
    fn cuDeviceGetCount(count: *mut c_int);
    fn cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    fn cuDeviceGetName(name: *mut c_char, length: c_int, device: CUdevice);
    fn cuDeviceGetAttribute(value: *mut c_int, key: u32, device: CUdevice);
    fn cuDeviceGetUuid_v2(uuid: *mut CUuuid, device: CUdevice);
    fn cuDevicePrimaryCtxGetState(device: CUdevice, flags: *mut c_uint, active: *mut c_int);
    fn cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    fn cuDevicePrimaryCtxRelease_v2(device: CUdevice);
    fn cuCtxGetCurrent(context: *mut CUcontext);
    fn cuCtxGetDevice(device: *mut CUdevice);
    fn cuCtxGetId(context: CUcontext, id: *mut u64);
    fn cuCtxGetFlags(flags: *mut c_uint);
    fn cuCtxSetFlags(flags: c_uint);
    fn cuCtxPushCurrent_v2(context: CUcontext);
    fn cuCtxPopCurrent_v2(context: *mut CUcontext);
    fn cuCtxSynchronize();
    fn cuThreadExchangeStreamCaptureMode(mode: *mut u32);

    fn cuPointerGetAttributes(
        count: c_uint, keys: *const CUpointer_attribute, values: *mut *mut c_void, at: CUdeviceptr
    );
    fn cuPointerSetAttribute(value: *const c_void, key: CUpointer_attribute, at: CUdeviceptr);
    fn cuMemAlloc_v2(start: *mut CUdeviceptr, length: usize);
    fn cuMemAllocManaged(start: *mut CUdeviceptr, length: usize, flags: c_uint);
    fn cuMemAllocAsync(start: *mut CUdeviceptr, length: usize, stream: CUstream);
    fn cuMemFree_v2(start: CUdeviceptr);
    fn cuMemHostRegister_v2(start: *mut c_void, length: usize, flags: c_uint);
    fn cuMemHostUnregister(start: *mut c_void);
    fn cuMemHostGetDevicePointer_v2(address: *mut CUdeviceptr, host: *mut c_void, flags: c_uint);
    fn cuIpcGetMemHandle(handle: *mut CUipcMemHandle, start: CUdeviceptr);
    fn cuIpcOpenMemHandle_v2(start: *mut CUdeviceptr, handle: CUipcMemHandle, flags: c_uint);
    fn cuIpcCloseMemHandle(start: CUdeviceptr);

    fn cuDeviceSetMemPool(device: CUdevice, pool: Handle);
    fn cuMemPoolCreate(pool: *mut Handle, properties: *const CUmemPoolProps);
    fn cuMemPoolDestroy(pool: Handle);
    fn cuMemPoolSetAccess(pool: Handle, access: *const CUmemAccessDesc, count: usize);
    fn cuMemPoolExportToShareableHandle(file: *mut c_int, pool: Handle, kind: u32, flags: u64);
    fn cuMemPoolImportFromShareableHandle(pool: *mut Handle, file: usize, kind: u32, flags: u64);
    fn cuMemPoolExportPointer(name: *mut IpcHandle, start: CUdeviceptr);
    fn cuMemPoolImportPointer(start: *mut CUdeviceptr, pool: Handle, name: *mut IpcHandle);
    fn cuMemGetAddressRange_v2(start: *mut CUdeviceptr, length: *mut usize, at: CUdeviceptr);
    fn cuMemRetainAllocationHandle(chunk: *mut u64, at: usize);
    fn cuMemRelease(chunk: u64);
    fn cuMemExportToShareableHandle(file: *mut c_int, chunk: u64, kind: u32, flags: u64);
    fn cuMemImportFromShareableHandle(chunk: *mut u64, file: usize, kind: u32);
    fn cuMemAddressReserve(
        start: *mut CUdeviceptr, length: usize, alignment: usize, wish: CUdeviceptr, flags: u64
    );
    fn cuMemAddressFree(start: CUdeviceptr, length: usize);
    fn cuMemMap(start: CUdeviceptr, length: usize, offset: usize, chunk: u64, flags: u64);
    fn cuMemUnmap(start: CUdeviceptr, length: usize);
    fn cuMemSetAccess(
        start: CUdeviceptr, length: usize, access: *const CUmemAccessDesc, count: usize
    );

    fn cuStreamCreateWithPriority(stream: *mut CUstream, flags: c_uint, priority: c_int);
    fn cuStreamGetCtx(stream: CUstream, context: *mut CUcontext);
    fn cuStreamIsCapturing(stream: CUstream, status: *mut u32);
    fn cuStreamQuery(stream: CUstream);
    fn cuStreamSynchronize(stream: CUstream);
    fn cuStreamWriteValue32_v2(stream: CUstream, at: CUdeviceptr, value: u32, flags: c_uint);
    fn cuMemsetD8Async(start: CUdeviceptr, value: u8, length: usize, stream: CUstream);
    fn cuMemcpyAsync(to: CUdeviceptr, from: CUdeviceptr, length: usize, stream: CUstream);
    fn cuMemcpy2DAsync_v2(copy: *const CUDA_MEMCPY2D, stream: CUstream);
    fn cuMemcpyPeerAsync(
        to: CUdeviceptr, to_context: CUcontext, from: CUdeviceptr, from_context: CUcontext,
        length: usize, stream: CUstream
    );
    fn cuEventCreate(event: *mut CUevent, flags: c_uint);
    fn cuEventRecord(event: CUevent, stream: CUstream);
    fn cuEventQuery(event: CUevent);
    fn cuEventSynchronize(event: CUevent);

    fn cuModuleLoadData(module: *mut CUmodule, image: *const c_void);
    fn cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    fn cuLaunchKernel(
        function: CUfunction, blocks_x: c_uint, blocks_y: c_uint, blocks_z: c_uint,
        threads_x: c_uint, threads_y: c_uint, threads_z: c_uint, shared_bytes: c_uint,
        stream: CUstream, parameters: *mut *mut c_void, extra: *mut *mut c_void
    );
}

impl Api {
    #[inline]
    fn failure(&self, function: &'static str, status: u32) -> Failure {
        Failure { function, status, name_of }
    }
}

fn name_of(status: u32) -> *const c_char {
    let mut name = std::ptr::null();
    // SAFETY: it writes one pointer, which is null for a status that it does not know.
    let _ = super::loader::find().map(|api| unsafe { api.cuGetErrorName(status, &raw mut name) });
    name
}
