//! CUDA's devices and contexts.

use std::ffi::CStr;

use cudarc::driver::sys::CUdevice_attribute;

use super::library::{call, obtain};
use super::{CUcontext, CUdevice, Cuda};
use crate::backend::{DeviceInfo, Devices, Handle};
use crate::{Error, Result};

impl Devices for Cuda {
    fn platforms() -> Result<Vec<Handle<()>>> {
        Ok(vec![start()?])
    }

    fn platform_name(_: &Handle<()>) -> Result<String> {
        Ok("NVIDIA CUDA".into())
    }

    fn devices(_: &Handle<()>) -> Result<Vec<CUdevice>> {
        // SAFETY: both calls only write a number.
        unsafe { (0..obtain!(cuDeviceGetCount())?).map(|n| obtain!(cuDeviceGet(n))).collect() }
    }

    unsafe fn borrow_device(device: CUdevice) -> Result<DeviceInfo<Self>> {
        let platform = start()?;
        if !Self::devices(&platform)?.contains(&device) {
            return Err(Error::invalid(format!("there is no CUDA device {device}")));
        }
        let mut name = [0_u8; 256];
        // SAFETY: the length leaves the last byte zero.
        unsafe { call!(cuDeviceGetName(name.as_mut_ptr().cast(), 255, device)) }?;
        // Without this, the host faults on managed memory while any kernel runs.
        let concurrent = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS;
        Ok(DeviceInfo {
            // SAFETY: a device is valid for the life of the process.
            handle: unsafe { Handle::lent(device) },
            platform,
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(),
            sub_buffer_alignment: 1,
            has_svm: attribute(device, concurrent)? != 0,
        })
    }

    fn create_context(devices: &[Handle<CUdevice>]) -> Result<Handle<CUcontext>> {
        let [device] = devices else {
            return Err(Error::invalid("a CUDA context has exactly one device"));
        };
        let device = device.raw();
        // SAFETY: the reference taken here is the one released.
        unsafe {
            let context = obtain!(cuDevicePrimaryCtxRetain(device))?;
            Ok(Handle::owned(context, move |_| drop(call!(cuDevicePrimaryCtxRelease_v2(device)))))
        }
    }

    unsafe fn borrow_context(context: CUcontext) -> Result<Handle<CUcontext>> {
        if context.is_null() {
            return Err(Error::invalid("the CUDA context is null"));
        }
        // SAFETY: the caller's promise.
        Ok(unsafe { Handle::lent(context) })
    }

    fn context_devices(context: &Handle<CUcontext>) -> Result<Vec<CUdevice>> {
        // SAFETY: it only writes a number.
        Self::within(context, || Ok(vec![unsafe { obtain!(cuCtxGetDevice()) }?]))
    }

    fn context_return(context: CUcontext) -> Vec<CUcontext> {
        vec![context]
    }

    fn within<R>(context: &Handle<CUcontext>, work: impl FnOnce() -> Result<R>) -> Result<R> {
        // SAFETY: the context is valid.
        unsafe { call!(cuCtxPushCurrent_v2(context.raw())) }?;
        let result = work();
        // SAFETY: it only writes a handle.
        let popped = unsafe { obtain!(cuCtxPopCurrent_v2()) };
        result.and_then(|product| popped.map(|_| product))
    }
}

/// Makes an object in `context`, and keeps that alive until the object is destroyed.
///
/// # Safety
/// `create` must give a handle that is valid until `destroy` is called with it.
pub(super) unsafe fn create<H: Copy + 'static>(
    context: &Handle<CUcontext>,
    create: impl FnOnce() -> Result<H>,
    destroy: impl FnOnce(H) -> Result<()> + Send + Sync + 'static,
) -> Result<Handle<H>> {
    let raw = Cuda::within(context, create)?;
    let context = context.clone();
    // SAFETY: the caller's promise. A drop has no one to report a failure to.
    Ok(unsafe { Handle::owned(raw, move |raw| drop(Cuda::within(&context, || destroy(raw)))) })
}

pub(super) fn attribute(device: CUdevice, attribute: CUdevice_attribute) -> Result<i32> {
    // SAFETY: it only writes a number, and checks the device.
    unsafe { obtain!(cuDeviceGetAttribute(attribute, device)) }
}

fn start() -> Result<Handle<()>> {
    // SAFETY: the driver may be started any number of times, and the platform has no handle.
    unsafe { call!(cuInit(0)).map(|()| Handle::lent(())) }
}
