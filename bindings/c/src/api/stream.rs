//! Streams.

use std::ffi::{c_uint, c_void};

use tagwire::engine::Until;

use crate::abi::*;
use crate::boundary::*;
use crate::data::{Contiguous, Data};
use crate::options::{Kind, Options};
use crate::request::Callback;
use crate::worker::Worker;

/// Starts a write to the endpoint's stream. It does not wait for a receive while the peer has room.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_stream_send_nbx(
    ep: ucp_ep_h,
    buffer: *const c_void,
    count: usize,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the C contract.
    to_pointer(|| unsafe { send(ep, (buffer, count), &Options::read(Kind::Send, param)?) })
}

/// The older form of `ucp_stream_send_nbx`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_stream_send_nb(
    ep: ucp_ep_h,
    buffer: *const c_void,
    count: usize,
    datatype: ucp_datatype_t,
    cb: ucp_send_callback_t,
    _flags: c_uint,
) -> ucs_status_ptr_t {
    // SAFETY: the C contract.
    to_pointer(|| unsafe { send(ep, (buffer, count), &Options::send_nb(datatype, cb)) })
}

/// Starts a read of at least one element, or with `UCP_STREAM_RECV_FLAG_WAITALL`, of `count`. If it is
/// done at once, `length` gets the bytes read. Only closing the endpoint cancels it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_stream_recv_nbx(
    ep: ucp_ep_h,
    buffer: *mut c_void,
    count: usize,
    length: *mut usize,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the C contract.
    to_pointer(|| unsafe {
        receive(ep, (buffer, count), length, Options::read(Kind::Payload, param)?)
    })
}

/// The older form of `ucp_stream_recv_nbx`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_stream_recv_nb(
    ep: ucp_ep_h,
    buffer: *mut c_void,
    count: usize,
    datatype: ucp_datatype_t,
    cb: ucp_stream_recv_callback_t,
    length: *mut usize,
    flags: c_uint,
) -> ucs_status_ptr_t {
    let callback = Callback::StreamNb(cb);
    let options = Options { datatype, callback, flags, ..Options::plain(Kind::Payload) };
    // SAFETY: the C contract.
    to_pointer(|| unsafe { receive(ep, (buffer, count), length, options) })
}

/// As `ucp_request_check_status`, and gives the bytes that a read has taken once it has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_stream_recv_request_test(
    request: *mut c_void,
    length: *mut usize,
) -> ucs_status_t {
    let mut info = ucp_tag_recv_info_t::default();
    // SAFETY: the C contract.
    unsafe {
        let status = super::request::ucp_tag_recv_request_test(request, &mut info);
        if status != UCS_INPROGRESS {
            offer(length, info.length);
        }
        status
    }
}

/// Gives the next `length` bytes of the stream, for `ucp_stream_data_release`, or null if none are here.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_stream_recv_data_nb(
    ep: ucp_ep_h,
    length: *mut usize,
) -> ucs_status_ptr_t {
    // SAFETY: the C contract. The copy goes to memory that was just allocated for it.
    to_pointer(|| unsafe {
        let ((worker, peer), length) = (Worker::enter_through(ep)?, given(length)?);
        let mut copy = None::<*mut c_void>;
        *length = worker.operations.engine().take_stream(peer, |bytes| {
            if copy.is_some() {
                return 0;
            }
            let room = *copy.insert(libc::malloc(bytes.len()));
            if room.is_null() {
                return 0;
            }
            room.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            bytes.len()
        })?;
        if copy.is_some_and(|room| room.is_null()) {
            Err(NO_MEMORY)
        } else {
            Ok(copy.unwrap_or_default())
        }
    })
}

/// Frees what `ucp_stream_recv_data_nb` gave.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_stream_data_release(_ep: ucp_ep_h, data: *mut c_void) {
    // SAFETY: the C contract.
    unsafe { libc::free(data) }
}

/// Lists up to `max_eps` endpoints whose streams have got bytes since they were last listed. Returns
/// how many, or a negative status.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_stream_worker_poll(
    worker: ucp_worker_h,
    poll_eps: *mut ucp_stream_poll_ep_t,
    max_eps: usize,
    _flags: c_uint,
) -> libc::ssize_t {
    // SAFETY: the C contract.
    let count = guard(|| unsafe {
        let worker = borrow(worker)?.enter()?;
        let most = if poll_eps.is_null() { 0 } else { max_eps };
        let found = worker.endpoints.readable(&mut worker.operations.engine(), most);
        let count = found.len();
        for (index, endpoint) in found.into_iter().enumerate() {
            poll_eps.add(index).write(endpoint);
        }
        Ok(count as isize)
    });
    count.unwrap_or_else(|failure| failure.0.into())
}

#[inline(always)]
unsafe fn send(
    ep: ucp_ep_h,
    (start, count): (*const c_void, usize),
    options: &Options,
) -> Result<ucs_status_ptr_t> {
    // SAFETY: the C contract.
    let ((worker, peer), region) =
        unsafe { (Worker::enter_through(ep)?, Data::contiguous(start, count, options)) };
    if let Some(Contiguous::Host(region)) = region
        && let Some(started) = worker.operations.transfer_quickly(
            options,
            region,
            #[inline(always)]
            |engine, region, token| engine.try_write_stream(peer, region, token),
        )
    {
        return Ok(started);
    }
    let options = &options.knowing(region.map(Contiguous::region));
    // SAFETY: the C contract.
    let data = unsafe { Data::new(start, count, options) }?;
    worker
        .operations
        .transfer(options, data, |engine, buffer, token| engine.write_stream(peer, buffer, token))
}

#[inline(always)]
unsafe fn receive(
    ep: ucp_ep_h,
    (start, count): (*mut c_void, usize),
    length: *mut usize,
    mut options: Options,
) -> Result<ucs_status_ptr_t> {
    options.recv_info.length = length;
    // SAFETY: the C contract.
    let ((worker, peer), region) =
        unsafe { (Worker::enter_through(ep)?, Data::contiguous(start, count, &options)) };
    if let Some(Contiguous::Host(region)) = region
        && let Some(started) = worker.operations.transfer_quickly(
            &options,
            region,
            #[inline(always)]
            |engine, room, _| engine.try_read_stream(peer, room),
        )
    {
        return Ok(started);
    }
    let options = options.knowing(region.map(Contiguous::region));
    // SAFETY: the C contract.
    let data = unsafe { Data::new(start, count, &options) }?;
    let until = match options.datatype & UCP_DATATYPE_CLASS_MASK {
        _ if options.flags & UCP_STREAM_RECV_FLAG_WAITALL != 0 => Until::Full,
        UCP_DATATYPE_CONTIG => Until::Elements((options.datatype >> UCP_DATATYPE_SHIFT) as usize),
        _ => Until::Elements(1),
    };
    worker.operations.transfer_queued(&options, data, |engine, buffer, token| {
        engine.read_stream(peer, buffer, until, token)
    })
}
