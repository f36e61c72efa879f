//! Active messages.

use std::ffi::{c_uint, c_void};

use tagwire::engine::SendMode;

use crate::abi::*;
use crate::boundary::*;
use crate::data::{Contiguous, Data};
use crate::options::{Kind, Options};
use crate::worker::{Handler, Worker};

/// A payload of up to this many bytes reaches its handler as data, even if a lack of credit makes
/// it travel by rendezvous. Handlers of small messages expect nothing else.
const ALWAYS_EAGER: usize = 8 << 10;
/// The same with `UCP_OP_ATTR_FLAG_FAST_CMPL`, where the send does not wait for the handler.
const PROMPTLY_EAGER: usize = 256 << 10;

/// Sets or removes the handler of an id. Each sender's messages reach their handlers in order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_set_am_recv_handler(
    worker: ucp_worker_h,
    param: *const ucp_am_handler_param_t,
) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe {
        let (id, cb) = field!(param.id, UCP_AM_HANDLER_PARAM_FIELD_ID)
            .zip(field!(param.cb, UCP_AM_HANDLER_PARAM_FIELD_CB))
            .ok_or_else(|| refusal!(INVALID, "an active message's handler needs `id` and `cb`"))?;
        let arg = field!(param.arg, UCP_AM_HANDLER_PARAM_FIELD_ARG).unwrap_or_default();
        borrow(worker)?.enter()?.am.set_handler(short_id(id)?, Handler::Current(cb, arg));
        Ok(())
    })
}

/// The older form of `ucp_worker_set_am_recv_handler`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_worker_set_am_handler(
    worker: ucp_worker_h,
    id: u16,
    cb: ucp_am_callback_t,
    arg: *mut c_void,
    _flags: u32,
) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe {
        borrow(worker)?.enter()?.am.set_handler(id, Handler::Older(cb, arg));
        Ok(())
    })
}

/// Starts an active message for the peer's handler `id`. The flags are `UCP_AM_SEND_FLAG_*`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_am_send_nbx(
    ep: ucp_ep_h,
    id: c_uint,
    header: *const c_void,
    header_length: usize,
    buffer: *const c_void,
    count: usize,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the C contract.
    to_pointer(|| unsafe {
        let header = match header_length {
            0 => &[],
            _ => std::slice::from_raw_parts(given(header.cast_mut())?.cast(), header_length),
        };
        let id = short_id(id)?;
        if Options::are_plain(param)
            && let Some(sent) =
                send_quickly(ep, id, header, (buffer, count), &Options::plain(Kind::Send))?
        {
            return Ok(sent);
        }
        send(ep, id, header, (buffer, count), &Options::read(Kind::Send, param)?)
    })
}

/// The older form of `ucp_am_send_nbx`, which has no header and is always eager.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_am_send_nb(
    ep: ucp_ep_h,
    id: u16,
    buffer: *const c_void,
    count: usize,
    datatype: ucp_datatype_t,
    cb: ucp_send_callback_t,
    flags: c_uint,
) -> ucs_status_ptr_t {
    // SAFETY: the C contract.
    to_pointer(|| unsafe {
        let mut options = Options::send_nb(datatype, cb);
        options.flags = flags | UCP_AM_SEND_FLAG_EAGER;
        send(ep, id, &[], (buffer, count), &options)
    })
}

/// Starts the receive of the payload that a handler got as `data`, which is dead from then on,
/// even if this fails. A `count` of zero declines a rendezvous.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_am_recv_data_nbx(
    worker: ucp_worker_h,
    data: *mut c_void,
    buffer: *mut c_void,
    count: usize,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the C contract.
    to_pointer(|| unsafe {
        let worker = borrow(worker)?.enter()?;
        let receive = || {
            let options = Options::read(Kind::Payload, param)?;
            worker.am.receive_payload(
                &worker.operations,
                data,
                worker.operations.message((buffer, count), &options, None)?,
                &options,
            )
        };
        receive()
            .inspect_err(|failure| worker.am.release_payload(&worker.operations, data, failure.0))
    })
}

/// Drops a payload that a handler kept.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_am_data_release(worker: ucp_worker_h, data: *mut c_void) {
    // SAFETY: the C contract.
    to_nothing(|| unsafe {
        let worker = borrow(worker)?.enter()?;
        worker.am.release_payload(&worker.operations, data, UCS_OK);
        Ok(())
    })
}

fn short_id(id: c_uint) -> Result<u16> {
    id.try_into()
        .map_err(|_| refusal!(INVALID, "an active message's `id` is at most 65535, not {id}"))
}

/// Sends a small payload from host memory, if nothing is in its way.
#[inline(always)]
unsafe fn send_quickly(
    ep: ucp_ep_h,
    id: u16,
    header: &[u8],
    (start, count): (*const c_void, usize),
    options: &Options,
) -> Result<Option<ucs_status_ptr_t>> {
    // SAFETY: the C contract.
    let ((worker, peer), region) =
        unsafe { (Worker::enter_through(ep)?, Data::contiguous(start, count, options)) };
    let Some(Contiguous::Host(region)) = region else { return Ok(None) };
    let flags = (options.flags & UCP_AM_SEND_FLAG_REPLY | UCP_AM_SEND_FLAG_EAGER) as u8;
    Ok(worker.operations.transfer_quickly(
        options,
        region,
        #[inline(always)]
        |engine, region, token| engine.try_send_active(peer, (id, flags), header, region, token),
    ))
}

#[inline(never)]
unsafe fn send(
    ep: ucp_ep_h,
    id: u16,
    header: &[u8],
    (start, count): (*const c_void, usize),
    options: &Options,
) -> Result<ucs_status_ptr_t> {
    let has = |flag| options.flags & flag != 0;
    let mode = match (has(UCP_AM_SEND_FLAG_EAGER), has(UCP_AM_SEND_FLAG_RNDV)) {
        (true, true) => {
            return Err(refusal!(INVALID, "UCP_AM_SEND_FLAG_EAGER excludes UCP_AM_SEND_FLAG_RNDV"));
        }
        (_, true) if options.mode == SendMode::Immediate => return Err(WOULD_BLOCK),
        (_, true) => SendMode::Rendezvous,
        _ => options.mode,
    };
    if matches!(mode, SendMode::Standard | SendMode::Prompt)
        // SAFETY: the C contract.
        && let Some(sent) = unsafe { send_quickly(ep, id, header, (start, count), options) }?
    {
        return Ok(sent);
    }
    // SAFETY: the C contract.
    let (worker, peer) = unsafe { Worker::enter_through(ep) }?;
    // SAFETY: the C contract.
    let data = unsafe { worker.operations.message((start, count), options, Some(peer)) }?;
    let mut flags = options.flags & (UCP_AM_SEND_FLAG_REPLY | UCP_AM_SEND_FLAG_EAGER);
    let limit = if mode == SendMode::Prompt { PROMPTLY_EAGER } else { ALWAYS_EAGER };
    let is_small = data.buffer.len() <= limit && data.buffer.memory_type().is_host();
    if is_small && mode != SendMode::Rendezvous {
        flags |= UCP_AM_SEND_FLAG_EAGER;
    }
    worker.operations.transfer_queued(options, data, |engine, payload, token| {
        engine.send_active(peer, (id, flags as u8), header, payload, mode, token)
    })
}
