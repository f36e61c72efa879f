//! Put and get. The target serves them during its progress, or its helper thread's.

use std::ffi::c_void;

use tagwire::engine::SendMode;

use crate::abi::*;
use crate::boundary::*;
use crate::data::Data;
use crate::datatype::BYTES;
use crate::options::{Kind, Options};
use crate::worker::Worker;

/// Starts a write to a peer's memory. It completes once the buffer is free; a flush waits for it
/// to be applied, and reports it if the peer refused it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_put_nbx(
    ep: ucp_ep_h,
    buffer: *const c_void,
    count: usize,
    remote_addr: u64,
    rkey: ucp_rkey_h,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the C contract.
    to_pointer(|| unsafe {
        put(ep, (buffer, count), (remote_addr, rkey), &Options::read(Kind::Send, param)?)
    })
}

/// The older form of `ucp_put_nbx`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_put_nb(
    ep: ucp_ep_h,
    buffer: *const c_void,
    length: usize,
    remote_addr: u64,
    rkey: ucp_rkey_h,
    cb: ucp_send_callback_t,
) -> ucs_status_ptr_t {
    // SAFETY: the C contract.
    to_pointer(|| unsafe {
        put(ep, (buffer, length), (remote_addr, rkey), &Options::send_nb(BYTES, cb))
    })
}

/// As `ucp_put_nb` without a request. After `UCS_INPROGRESS`, the buffer is in use until a flush.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_put_nbi(
    ep: ucp_ep_h,
    buffer: *const c_void,
    length: usize,
    remote_addr: u64,
    rkey: ucp_rkey_h,
) -> ucs_status_t {
    // SAFETY: the C contract.
    pointer_status(to_pointer(|| unsafe {
        put(ep, (buffer, length), (remote_addr, rkey), &Options::IMPLICIT)
    }))
}

/// As `ucp_put_nb`, and waits until the buffer is free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_put(
    ep: ucp_ep_h,
    buffer: *const c_void,
    length: usize,
    remote_addr: u64,
    rkey: ucp_rkey_h,
) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe {
        let worker = Worker::of(ep)?;
        worker.block_on(ucp_put_nb(ep, buffer, length, remote_addr, rkey, None))
    })
}

/// Starts a read of a peer's memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_get_nbx(
    ep: ucp_ep_h,
    buffer: *mut c_void,
    count: usize,
    remote_addr: u64,
    rkey: ucp_rkey_h,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the C contract.
    to_pointer(|| unsafe {
        get(ep, (buffer, count), (remote_addr, rkey), &Options::read(Kind::Send, param)?)
    })
}

/// The older form of `ucp_get_nbx`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_get_nb(
    ep: ucp_ep_h,
    buffer: *mut c_void,
    length: usize,
    remote_addr: u64,
    rkey: ucp_rkey_h,
    cb: ucp_send_callback_t,
) -> ucs_status_ptr_t {
    // SAFETY: the C contract.
    to_pointer(|| unsafe {
        get(ep, (buffer, length), (remote_addr, rkey), &Options::send_nb(BYTES, cb))
    })
}

/// As `ucp_get_nb` without a request. After `UCS_INPROGRESS`, the bytes are there after a flush.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_get_nbi(
    ep: ucp_ep_h,
    buffer: *mut c_void,
    length: usize,
    remote_addr: u64,
    rkey: ucp_rkey_h,
) -> ucs_status_t {
    // SAFETY: the C contract.
    pointer_status(to_pointer(|| unsafe {
        get(ep, (buffer, length), (remote_addr, rkey), &Options::IMPLICIT)
    }))
}

/// As `ucp_get_nb`, and waits for the bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_get(
    ep: ucp_ep_h,
    buffer: *mut c_void,
    length: usize,
    remote_addr: u64,
    rkey: ucp_rkey_h,
) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe {
        let worker = Worker::of(ep)?;
        worker.block_on(ucp_get_nb(ep, buffer, length, remote_addr, rkey, None))
    })
}

unsafe fn put(
    ep: ucp_ep_h,
    (start, count): (*const c_void, usize),
    (address, rkey): (u64, ucp_rkey_h),
    options: &Options,
) -> Result<ucs_status_ptr_t> {
    // SAFETY: the C contract.
    let ((worker, peer), data, options) = unsafe {
        (
            Worker::enter_through(ep)?,
            Data::new(start, count, options)?,
            &options.through(borrow(ep)?.peer()),
        )
    };
    if data.buffer.is_empty() {
        return worker.operations.skip(options);
    }
    // SAFETY: the C contract.
    let (key, offset) = unsafe { borrow(rkey) }?.locate(address, UCP_MEM_MAP_PROT_REMOTE_WRITE)?;
    worker.operations.transfer_queued(options, data, |engine, buffer, token| {
        engine.put(peer, key, offset, buffer, options.mode, token)
    })
}

unsafe fn get(
    ep: ucp_ep_h,
    (start, count): (*mut c_void, usize),
    (address, rkey): (u64, ucp_rkey_h),
    options: &Options,
) -> Result<ucs_status_ptr_t> {
    // SAFETY: the C contract.
    let ((worker, peer), data, options) = unsafe {
        (
            Worker::enter_through(ep)?,
            Data::new(start, count, &options.as_destination())?,
            &options.through(borrow(ep)?.peer()),
        )
    };
    if data.buffer.is_empty() {
        return worker.operations.skip(options);
    }
    if options.mode == SendMode::Immediate {
        return Err(WOULD_BLOCK);
    }
    // SAFETY: the C contract.
    let (key, offset) = unsafe { borrow(rkey) }?.locate(address, UCP_MEM_MAP_PROT_REMOTE_READ)?;
    worker.operations.transfer(options, data, |engine, buffer, token| {
        engine.get(peer, key, offset, buffer, token)
    })
}
