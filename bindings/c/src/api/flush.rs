//! Waiting for earlier operations, and ordering later ones after them.

use std::ffi::c_uint;

use crate::abi::*;
use crate::boundary::*;
use crate::datatype::BYTES;
use crate::options::{Kind, Options};
use crate::worker::{Scope, Worker};

/// Completes once earlier one-sided operations on `ep` have been applied and earlier messages have
/// left, but for the bytes of those that wait for a receive. It reports the failure of a
/// one-sided operation on `ep` whose request the client does not hold.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_flush_nbx(
    ep: ucp_ep_h,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the C contract.
    to_pointer(
        #[inline(always)]
        || unsafe {
            if Options::read_silent(param).is_some() && try_flush(ep)? {
                return Ok(status_pointer(UCS_OK));
            }
            flush_endpoint(ep, &Options::read(Kind::Send, param)?)
        },
    )
}

/// The older form of `ucp_ep_flush_nbx`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_flush_nb(
    ep: ucp_ep_h,
    _flags: c_uint,
    cb: ucp_send_callback_t,
) -> ucs_status_ptr_t {
    // SAFETY: the C contract.
    to_pointer(|| unsafe {
        if try_flush(ep)? {
            return Ok(status_pointer(UCS_OK));
        }
        flush_endpoint(ep, &Options::send_nb(BYTES, cb))
    })
}

/// The blocking form of `ucp_ep_flush_nbx`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_flush(ep: ucp_ep_h) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe {
        let worker = Worker::of(ep)?;
        worker.block_on(ucp_ep_flush_nb(ep, 0, None))
    })
}

/// As `ucp_ep_flush_nbx`, for every endpoint of a worker. A lost peer fails it at most once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_flush_nbx(
    worker: ucp_worker_h,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the C contract.
    to_pointer(|| unsafe {
        let worker = borrow(worker)?.enter()?;
        worker.operations.flush(Scope::Worker, &Options::read(Kind::Send, param)?)
    })
}

/// The older form of `ucp_worker_flush_nbx`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_flush_nb(
    worker: ucp_worker_h,
    _flags: c_uint,
    cb: ucp_send_callback_t,
) -> ucs_status_ptr_t {
    // SAFETY: the C contract.
    to_pointer(|| unsafe {
        let worker = borrow(worker)?.enter()?;
        worker.operations.flush(Scope::Worker, &Options::send_nb(BYTES, cb))
    })
}

/// The blocking form of `ucp_worker_flush_nbx`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_flush(worker: ucp_worker_h) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe { borrow(worker)?.block_on(ucp_worker_flush_nb(worker, 0, None)) })
}

/// Holds back this worker's later operations of every kind until each peer has applied its earlier
/// one-sided ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_fence(worker: ucp_worker_h) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe {
        borrow(worker)?.enter()?.operations.fence();
        Ok(())
    })
}

/// Returns whether a flush is over at once.
#[inline(always)]
unsafe fn try_flush(ep: ucp_ep_h) -> Result<bool> {
    // SAFETY: the C contract.
    let (worker, peer) = unsafe { Worker::enter_through(ep) }?;
    Ok(worker.operations.try_flush(peer))
}

#[inline(never)]
unsafe fn flush_endpoint(ep: ucp_ep_h, options: &Options) -> Result<ucs_status_ptr_t> {
    // SAFETY: the C contract.
    let (worker, peer) = unsafe { Worker::enter_through(ep) }?;
    worker.operations.flush(Scope::Endpoint(peer), options)
}
