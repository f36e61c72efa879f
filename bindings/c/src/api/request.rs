//! Requests.

use std::ffi::{c_int, c_void};

use crate::abi::*;
use crate::boundary::*;
use crate::request::{Callback, Request, Stage};
use crate::worker::{State, Worker};

/// The room that a request's description needs.
pub(super) const DESCRIPTION_BYTES: usize = 64;

/// `UCS_INPROGRESS`, or how the request ended. In a forked child, an inherited one has failed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_request_check_status(request: *mut c_void) -> ucs_status_t {
    // SAFETY: the C contract.
    unsafe { Request::new(request) }.map_or_else(|failure| failure.0, Request::reported_status)
}

/// Whether the request has ended, well or not.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_request_is_completed(request: *mut c_void) -> c_int {
    // SAFETY: the C contract.
    (unsafe { ucp_request_check_status(request) } != UCS_INPROGRESS).into()
}

/// As `ucp_request_check_status`, and describes the message of a receive that has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_tag_recv_request_test(
    request: *mut c_void,
    info: *mut ucp_tag_recv_info_t,
) -> ucs_status_t {
    // SAFETY: the C contract.
    let Ok(request) = (unsafe { Request::new(request) }) else { return INVALID.0 };
    let status = request.reported_status();
    if status != UCS_INPROGRESS
        && let Stage::Done(message) = request.header().stage.get()
    {
        // SAFETY: the C contract.
        unsafe { offer(info, message) };
    }
    status
}

/// The older name of `ucp_tag_recv_request_test`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_request_test(
    request: *mut c_void,
    info: *mut ucp_tag_recv_info_t,
) -> ucs_status_t {
    // SAFETY: the C contract.
    unsafe { ucp_tag_recv_request_test(request, info) }
}

/// Answers questions about a request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_request_query(
    request: *mut c_void,
    attr: *mut ucp_request_attr_t,
) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe {
        let request = Request::new(request)?;
        let (status, memory) = (request.reported_status(), request.header().memory);
        answer!(attr {
            UCP_REQUEST_ATTR_FIELD_STATUS => status: status,
            UCP_REQUEST_ATTR_FIELD_MEM_TYPE => mem_type: memory.map_or(UCS_MEMORY_TYPE_UNKNOWN, |it| it as _),
        });
        if let Some(room) = field!(attr.debug_string, UCP_REQUEST_ATTR_FIELD_INFO_STRING) {
            let size = field!(attr.debug_string_size, UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE);
            libc::snprintf(
                given(room)?,
                size.ok_or_else(|| refusal!(INVALID, "`debug_string` needs `debug_string_size`"))?,
                c"%s".as_ptr(),
                describe(status).as_ptr(),
            );
        }
        Ok(())
    })
}

/// Gives a request back. If it is unfinished it goes on, but its callback will not be called.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_request_free(request: *mut c_void) {
    // SAFETY: the C contract.
    to_nothing(|| unsafe { release(Request::new(request)?, false) })
}

/// Gives a request back. If it is unfinished it goes on, and its callback will be called.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_request_release(request: *mut c_void) {
    // SAFETY: the C contract.
    to_nothing(|| unsafe { release(Request::new(request)?, true) })
}

/// Ends a receive that has no message yet with `UCS_ERR_CANCELED`, calling its callback before
/// returning. Any other request goes on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_request_cancel(worker: ucp_worker_h, request: *mut c_void) {
    // SAFETY: the C contract.
    to_nothing(|| unsafe {
        borrow(worker)?.enter()?.operations.cancel(Request::new(request)?);
        Ok(())
    })
}

#[inline(always)]
unsafe fn release(request: Request, keeps_callback: bool) -> Result<()> {
    // SAFETY: by the C contract, the worker outlives its requests.
    let worker = unsafe { borrow(request.header().worker) }?;
    match worker.unlocked() {
        Some(state) => release_inside(state, request, keeps_callback),
        None => release_locked(worker, request, keeps_callback),
    }
    Ok(())
}

#[inline(never)]
fn release_locked(worker: &Worker, request: Request, keeps_callback: bool) {
    if let Ok(state) = worker.enter() {
        release_inside(&state, request, keeps_callback);
    }
}

#[inline(always)]
fn release_inside(state: &State, request: Request, keeps_callback: bool) {
    if !keeps_callback {
        request.header().callback.set(Callback::None);
    }
    state.operations.release(request);
}
