//! Workers and their addresses.

use std::ffi::c_uint;

use libc::FILE;
use tagwire::Address;
use tagwire::engine::Engine;

use super::request::DESCRIPTION_BYTES;
use crate::abi::*;
use crate::boundary::*;
use crate::worker::Worker;

/// What is allocated for an address. Some versions of MPICH read this much, whatever its length.
const ADDRESS_BYTES: usize = 4096;
type AddressBlock = [u8; ADDRESS_BYTES];

impl Handle for ucp_address_t {
    type Object = AddressBlock;
}

/// Makes a worker.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_create(
    context: ucp_context_h,
    params: *const ucp_worker_params_t,
    worker: *mut ucp_worker_h,
) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe {
        let out = given(worker)?;
        let mode = field!(params.thread_mode, UCP_WORKER_PARAM_FIELD_THREAD_MODE);
        let alignment = field!(params.am_alignment, UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT);
        let name = field!(params.name, UCP_WORKER_PARAM_FIELD_NAME).and_then(|name| text(name));
        let mut worker = Worker::new(
            borrow(context)?,
            mode.unwrap_or(UCS_THREAD_MODE_SINGLE),
            alignment.unwrap_or(1).max(1),
            name,
        )?;
        worker.client_id = field!(params.client_id, UCP_WORKER_PARAM_FIELD_CLIENT_ID).unwrap_or(0);
        if let Some(set) = field!(params.event_fd, UCP_WORKER_PARAM_FIELD_EVENT_FD) {
            let data =
                field!(params.user_data, UCP_WORKER_PARAM_FIELD_USER_DATA).unwrap_or_default();
            let events = field!(params.events, UCP_WORKER_PARAM_FIELD_EVENTS).unwrap_or(0);
            worker.join_epoll(
                set,
                data.expose_provenance() as u64,
                events & UCP_WAKEUP_EDGE != 0,
            )?;
        }
        out.write(worker.into_handle());
        Ok(())
    })
}

/// Destroys a worker with its endpoints and requests, once every completed send has left.
/// Unfinished operations are cancelled without a callback.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_destroy(worker: ucp_worker_h) {
    // SAFETY: the C contract.
    to_nothing(|| unsafe {
        borrow(worker)?.shut_down()?;
        take_back(worker).map(drop)
    })
}

/// Moves all operations on and runs their callbacks. Returns zero if nothing happened.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_progress(worker: ucp_worker_h) -> c_uint {
    // SAFETY: the C contract.
    guard(
        #[inline(always)]
        || Ok(unsafe { borrow(worker) }?.progress()),
    )
    .unwrap_or(0)
}

/// Answers questions about a worker.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_query(
    worker: ucp_worker_h,
    attr: *mut ucp_worker_attr_t,
) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe {
        let worker = borrow(worker)?;
        answer!(attr {
            UCP_WORKER_ATTR_FIELD_THREAD_MODE => thread_mode: worker.thread_mode,
            UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER => max_am_header: Engine::MAX_ACTIVE_HEADER,
            UCP_WORKER_ATTR_FIELD_NAME => name: name_field(&worker.name),
            UCP_WORKER_ATTR_FIELD_MAX_INFO_STRING => max_debug_string: DESCRIPTION_BYTES,
        });
        if has!(attr, UCP_WORKER_ATTR_FIELD_ADDRESS) {
            let flags =
                field!(attr.address_flags, UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS).unwrap_or(0);
            let mut address = worker.address.clone();
            if flags & UCP_WORKER_ADDRESS_FLAG_NET_ONLY != 0 {
                address = address.via(address.sockets())?;
            }
            ((*attr).address, (*attr).address_length) = export(&address);
        }
        Ok(())
    })
}

/// Gives a worker's address, for `ucp_worker_release_address`. It holds the worker's secret.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_get_address(
    worker: ucp_worker_h,
    address: *mut *mut ucp_address_t,
    length: *mut usize,
) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe {
        let (address, length) = (given(address)?, given(length)?);
        (*address, *length) = export(&borrow(worker)?.address);
        Ok(())
    })
}

/// Frees an address that a worker gave.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_release_address(
    _worker: ucp_worker_h,
    address: *mut ucp_address_t,
) {
    // SAFETY: the C contract.
    to_nothing(|| unsafe { take_back(address).map(drop) })
}

/// Answers questions about an address.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_address_query(
    address: *mut ucp_address_t,
    attr: *mut ucp_worker_address_attr_t,
) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe {
        let address = import(address)?;
        answer!(attr { UCP_WORKER_ADDRESS_ATTR_FIELD_UID => worker_uid: address.id().to_bits() });
        Ok(())
    })
}

/// Prints a worker's counters: its endpoints by transport, and its messages by path.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_print_info(worker: ucp_worker_h, stream: *mut FILE) {
    // SAFETY: the C contract.
    to_nothing(|| unsafe {
        let worker = borrow(worker)?;
        let report = worker.report()?;
        print(stream, &format!("# UCP worker {}: {report}", worker.name))
    })
}

/// Reads an address, which tells its own length.
///
/// # Safety
/// The C contract.
pub(super) unsafe fn import(address: *const ucp_address_t) -> Result<Address> {
    // SAFETY: the caller's promise. Nothing past the prefix is read unless the prefix is ours.
    let bytes = unsafe {
        let length = Address::encoded_length(reference(address.cast())?).map_err(explain)?;
        std::slice::from_raw_parts(address.cast(), length)
    };
    Address::from_bytes(bytes).map_err(explain)
}

fn export(address: &Address) -> (*mut ucp_address_t, usize) {
    let (bytes, mut block) = (address.to_bytes(), [0; ADDRESS_BYTES]);
    block[..bytes.len()].copy_from_slice(&bytes);
    (hand_out(block), bytes.len())
}
