//! The OpenCL back end.

mod device;
mod memory;
mod program;
mod queue;

use std::ffi::c_void;

use bytemuck::Pod;
use cl3::error_codes::{self, error_text};
pub use cl3::types::{
    cl_command_queue, cl_context, cl_device_id, cl_event, cl_kernel, cl_mem, cl_platform_id,
    cl_program,
};

use crate::backend::Handle;
use crate::{Backend, Error, ErrorKind, NativeTypes, Result};

/// OpenCL 1.2 or later, through the ICD loader, which is loaded on first use. SVM needs 2.0.
#[derive(Clone, Copy, Debug)]
pub struct OpenCl;

impl Backend for OpenCl {
    const NAME: &'static str = "opencl";
}

impl NativeTypes for OpenCl {
    type Platform = cl_platform_id;
    type Device = cl_device_id;
    type Context = cl_context;
    type ContextReturn = cl_context;
    type Queue = cl_command_queue;
    type Event = cl_event;
    type Memory = cl_mem;
    type Program = cl_program;
    type Kernel = cl_kernel;
}

/// Every OpenCL object is named by one of these.
type Object = *mut c_void;
/// A `clRetain` or `clRelease` function.
type Count = unsafe fn(Object) -> Result<(), i32>;

/// Turns a failure to do `action` into an error that names the status.
fn cannot(action: &str) -> impl Fn(i32) -> Error {
    move |status| {
        let kind = match status {
            error_codes::CL_MEM_OBJECT_ALLOCATION_FAILURE
            | error_codes::CL_INVALID_BUFFER_SIZE
            | error_codes::CL_OUT_OF_HOST_MEMORY => ErrorKind::Limit,
            error_codes::DLOPEN_FUNCTION_NOT_AVAILABLE => ErrorKind::Unsupported,
            _ => ErrorKind::Gpu,
        };
        Error::new(kind, format!("OpenCL cannot {action}: {} ({status})", error_text(status)))
    }
}

/// Takes over one reference to `object`.
///
/// # Safety
/// The reference must be the caller's, and `release` must suit the object.
unsafe fn adopt(object: Object, release: Count) -> Handle<Object> {
    // SAFETY: the caller's promise. A drop has no one to report a failure to.
    unsafe { Handle::owned(object, move |object| release(object).unwrap_or_default()) }
}

/// Takes a new reference to `object`, leaving the caller's alone.
///
/// # Safety
/// `object` must be valid or null, and the functions must suit it.
unsafe fn share(object: Object, retain: Count, release: Count) -> Result<Handle<Object>> {
    if object.is_null() {
        return Err(Error::invalid("the OpenCL handle is null"));
    }
    // SAFETY: the caller's promise.
    unsafe { retain(object).map(|()| adopt(object, release)).map_err(cannot("retain a handle")) }
}

/// The answer to a `clGet...Info` query, as values of one type.
fn list<T: Pod>(answer: Result<Vec<u8>, i32>) -> Result<Vec<T>> {
    let bytes = answer.map_err(cannot("describe an object"))?;
    Ok(bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect())
}

fn number<T: Pod>(answer: Result<Vec<u8>, i32>) -> Result<T> {
    list(answer)?.pop().ok_or_else(|| Error::new(ErrorKind::Gpu, "OpenCL gave an empty answer"))
}

fn object(answer: Result<Vec<u8>, i32>) -> Result<Object> {
    number(answer).map(std::ptr::with_exposed_provenance_mut)
}

fn text(answer: Result<Vec<u8>, i32>) -> Result<String> {
    Ok(String::from_utf8_lossy(&list(answer)?).trim_end_matches('\0').trim().into())
}
