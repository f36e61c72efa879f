//! What calls to the driver have in common: statuses, counted references and answers to queries.

use std::ffi::c_void;

use bytemuck::Pod;
use cl3::error_codes::{self, error_text};

use crate::backend::Handle;
use crate::{Error, ErrorKind, Result};

/// Every OpenCL object is named by one of these.
type Object = *mut c_void;
/// A `clRetain` or `clRelease` function.
type Count = unsafe fn(Object) -> Result<(), i32>;

/// Turns a failure to do `action` into an error that names the status.
pub(super) fn cannot(action: &str) -> impl Fn(i32) -> Error {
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
pub(super) unsafe fn adopt(object: Object, release: Count) -> Handle<Object> {
    // SAFETY: the caller's promise. A drop has no one to report a failure to.
    unsafe { Handle::owned(object, move |object| release(object).unwrap_or_default()) }
}

/// Takes a new reference to `object`, leaving the caller's alone.
///
/// # Safety
/// `object` must be valid or null, and the functions must suit it.
pub(super) unsafe fn share(
    object: Object,
    retain: Count,
    release: Count,
) -> Result<Handle<Object>> {
    if object.is_null() {
        return Err(Error::invalid("the OpenCL handle is null"));
    }
    // SAFETY: the caller's promise.
    unsafe { retain(object).map(|()| adopt(object, release)).map_err(cannot("retain a handle")) }
}

/// The answer to a `clGet...Info` query, as values of one type.
pub(super) fn list<T: Pod>(answer: Result<Vec<u8>, i32>) -> Result<Vec<T>> {
    let bytes = answer.map_err(cannot("describe an object"))?;
    Ok(bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect())
}

pub(super) fn number<T: Pod>(answer: Result<Vec<u8>, i32>) -> Result<T> {
    list(answer)?.pop().ok_or_else(|| Error::new(ErrorKind::Gpu, "OpenCL gave an empty answer"))
}

pub(super) fn object(answer: Result<Vec<u8>, i32>) -> Result<Object> {
    number(answer).map(std::ptr::with_exposed_provenance_mut)
}

pub(super) fn text(answer: Result<Vec<u8>, i32>) -> Result<String> {
    Ok(String::from_utf8_lossy(&list(answer)?).trim_end_matches('\0').trim().into())
}
