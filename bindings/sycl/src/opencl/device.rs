//! OpenCL's platforms, devices and contexts.

use std::ptr;
use std::sync::Mutex;

use cl3::context::{self, CL_CONTEXT_DEVICES, CL_CONTEXT_PLATFORM};
use cl3::device::{self, get_device_data};
use cl3::error_codes::{CL_PLATFORM_NOT_FOUND_KHR, DLOPEN_RUNTIME_LOAD_FAILED};
use cl3::platform::{self, CL_PLATFORM_NAME};
use tagwire_ucs::lock;

use super::library::{adopt, cannot, list, number, object, share, text};
use super::{OpenCl, cl_context, cl_device_id, cl_platform_id};
use crate::backend::{DeviceInfo, Devices, Handle};
use crate::{Error, ErrorKind, Result};

/// Loaders and drivers start up in their first listing, and not all do so safely in two threads.
static LISTING: Mutex<()> = Mutex::new(());

impl Devices for OpenCl {
    fn platforms() -> Result<Vec<Handle<cl_platform_id>>> {
        let _alone = lock(&LISTING);
        let missing = |what| Err(Error::new(ErrorKind::Unsupported, what));
        match platform::get_platform_ids().as_deref() {
            Err(&DLOPEN_RUNTIME_LOAD_FAILED) => {
                missing("cannot load OpenCL: no libOpenCL.so.1 on the library path")
            }
            Ok([]) | Err(&CL_PLATFORM_NOT_FOUND_KHR) => {
                missing("OpenCL has no platform: install a driver, or set OCL_ICD_VENDORS")
            }
            Err(&status) => Err(cannot("list its platforms")(status)),
            Ok(platforms) => {
                // SAFETY: a platform is valid for the life of the process.
                Ok(platforms.iter().map(|&raw| unsafe { Handle::lent(raw) }).collect())
            }
        }
    }

    fn platform_name(platform: &Handle<cl_platform_id>) -> Result<String> {
        text(platform::get_platform_data(platform.raw(), CL_PLATFORM_NAME))
    }

    fn devices(platform: &Handle<cl_platform_id>) -> Result<Vec<cl_device_id>> {
        let _alone = lock(&LISTING);
        device::get_device_ids(platform.raw(), device::CL_DEVICE_TYPE_ALL)
            .map_err(cannot("list a platform's devices"))
    }

    unsafe fn borrow_device(raw: cl_device_id) -> Result<DeviceInfo<Self>> {
        // SAFETY: the caller's promise.
        let handle = unsafe { share(raw, device::retain_device, device::release_device) }?;
        let platform = object(get_device_data(raw, device::CL_DEVICE_PLATFORM))?;
        let alignment_bits: u32 =
            number(get_device_data(raw, device::CL_DEVICE_MEM_BASE_ADDR_ALIGN))?;
        // A device from before OpenCL 2.0 refuses the question.
        let svm: u64 =
            number(get_device_data(raw, device::CL_DEVICE_SVM_CAPABILITIES)).unwrap_or(0);
        Ok(DeviceInfo {
            handle,
            // SAFETY: a platform is valid for the life of the process.
            platform: unsafe { Handle::lent(platform) },
            name: text(get_device_data(raw, device::CL_DEVICE_NAME))?,
            sub_buffer_alignment: (alignment_bits as usize / 8).max(1),
            has_svm: svm & device::CL_DEVICE_SVM_COARSE_GRAIN_BUFFER != 0,
        })
    }

    fn create_context(devices: &[Handle<cl_device_id>]) -> Result<Handle<cl_context>> {
        let devices: Vec<_> = devices.iter().map(Handle::raw).collect();
        let platform = object(get_device_data(devices[0], device::CL_DEVICE_PLATFORM))?;
        let properties = [CL_CONTEXT_PLATFORM, platform as isize, 0];
        let raw = context::create_context(&devices, properties.as_ptr(), None, ptr::null_mut());
        // SAFETY: the new reference is ours.
        Ok(unsafe { adopt(raw.map_err(cannot("make a context"))?, context::release_context) })
    }

    unsafe fn borrow_context(raw: cl_context) -> Result<Handle<cl_context>> {
        // SAFETY: the caller's promise.
        unsafe { share(raw, context::retain_context, context::release_context) }
    }

    fn context_devices(context: &Handle<cl_context>) -> Result<Vec<cl_device_id>> {
        let devices = list(context::get_context_data(context.raw(), CL_CONTEXT_DEVICES))?;
        Ok(devices.into_iter().map(ptr::with_exposed_provenance_mut).collect())
    }

    fn context_return(context: cl_context) -> cl_context {
        context
    }

    fn within<R>(_: &Handle<cl_context>, work: impl FnOnce() -> Result<R>) -> Result<R> {
        work()
    }
}
