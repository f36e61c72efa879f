//! Tagged messages.

use std::ffi::{c_int, c_void};
use std::ptr;

use tagwire::Match;
use tagwire::engine::{ClaimId, Engine, Envelope, SendMode};
use tagwire::memory::Region;

use crate::abi::*;
use crate::boundary::*;
use crate::data::{Contiguous, Data};
use crate::gpu;
use crate::options::{Kind, Options};
use crate::request::Request;
use crate::worker::{Payload, State, Worker};

/// A message that a probe has set aside.
pub(crate) struct Message(ClaimId, Envelope);

impl Handle for ucp_recv_desc {
    type Object = Message;
}

/// What a probe returns for a message that it leaves in place.
const NOT_REMOVED: ucp_tag_message_h = ptr::dangling_mut();

/// Starts a send, which completes once its buffer is free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_tag_send_nbx(
    ep: ucp_ep_h,
    buffer: *const c_void,
    count: usize,
    tag: ucp_tag_t,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the C contract.
    to_pointer(
        #[inline(always)]
        || unsafe {
            if Options::are_plain(param) {
                send(ep, (buffer, count), tag, SendMode::Standard, &Options::plain(Kind::Send))
            } else {
                Ok(send_with(ep, buffer, count, tag, param))
            }
        },
    )
}

/// Starts a send, which completes only once a receive has matched it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_tag_send_sync_nbx(
    ep: ucp_ep_h,
    buffer: *const c_void,
    count: usize,
    tag: ucp_tag_t,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the C contract.
    to_pointer(|| unsafe {
        send(ep, (buffer, count), tag, SendMode::Synchronous, &Options::read(Kind::Send, param)?)
    })
}

/// Starts a receive of the oldest message whose tag agrees with `tag` in the bits of `tag_mask`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_tag_recv_nbx(
    worker: ucp_worker_h,
    buffer: *mut c_void,
    count: usize,
    tag: ucp_tag_t,
    tag_mask: ucp_tag_t,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the C contract.
    to_pointer(
        #[inline(always)]
        || unsafe {
            if Options::are_plain(param) {
                receive(
                    worker,
                    (buffer, count),
                    Match::masked(tag, tag_mask),
                    &Options::plain(Kind::Receive),
                )
            } else {
                Ok(receive_with(worker, buffer, count, tag, tag_mask, param))
            }
        },
    )
}

/// Describes the oldest matching message that has arrived, or returns null. With `remove`, the
/// message is set aside, and must be received with `ucp_tag_msg_recv_nbx`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_tag_probe_nb(
    worker: ucp_worker_h,
    tag: ucp_tag_t,
    tag_mask: ucp_tag_t,
    remove: c_int,
    info: *mut ucp_tag_recv_info_t,
) -> ucp_tag_message_h {
    // SAFETY: the C contract.
    let found = guard(|| unsafe {
        let (worker, pattern) = (borrow(worker)?.enter()?, Match::masked(tag, tag_mask));
        let mut engine = worker.operations.engine();
        let found = match remove {
            0 => engine.probe(pattern)?.map(|envelope| (NOT_REMOVED, envelope)),
            _ => engine
                .claim(pattern)?
                .map(|(claim, envelope)| (hand_out(Message(claim, envelope)), envelope)),
        };
        Ok(found.map_or(ptr::null_mut(), |(message, envelope)| {
            offer(info, ucp_tag_recv_info_t { sender_tag: envelope.tag, length: envelope.length });
            message
        }))
    });
    found.unwrap_or_default()
}

/// Starts the receive of a message that a probe has set aside.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_tag_msg_recv_nbx(
    worker: ucp_worker_h,
    buffer: *mut c_void,
    count: usize,
    message: ucp_tag_message_h,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the C contract.
    to_pointer(|| unsafe {
        let mut options = Options::read(Kind::Receive, param)?;
        // UCX documents no null return for this function.
        options.wants_request = true;
        receive_message(worker, (buffer, count), message, &options)
    })
}

/// The older form of `ucp_tag_send_nbx`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_tag_send_nb(
    ep: ucp_ep_h,
    buffer: *const c_void,
    count: usize,
    datatype: ucp_datatype_t,
    tag: ucp_tag_t,
    cb: ucp_send_callback_t,
) -> ucs_status_ptr_t {
    // SAFETY: the C contract.
    to_pointer(|| unsafe {
        send(ep, (buffer, count), tag, SendMode::Standard, &Options::send_nb(datatype, cb))
    })
}

/// The older form of `ucp_tag_send_nbx` with `UCP_OP_ATTR_FLAG_FAST_CMPL`, and a request that the
/// client supplies.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_tag_send_nbr(
    ep: ucp_ep_h,
    buffer: *const c_void,
    count: usize,
    datatype: ucp_datatype_t,
    tag: ucp_tag_t,
    request: *mut c_void,
) -> ucs_status_t {
    // SAFETY: the C contract.
    let returned = to_pointer(|| unsafe {
        let options = Options::supplied(Kind::Send, datatype, Request::new(request)?);
        send(ep, (buffer, count), tag, SendMode::Prompt, &options)
    });
    pointer_status(returned)
}

/// The older form of `ucp_tag_send_sync_nbx`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_tag_send_sync_nb(
    ep: ucp_ep_h,
    buffer: *const c_void,
    count: usize,
    datatype: ucp_datatype_t,
    tag: ucp_tag_t,
    cb: ucp_send_callback_t,
) -> ucs_status_ptr_t {
    // SAFETY: the C contract.
    to_pointer(|| unsafe {
        send(ep, (buffer, count), tag, SendMode::Synchronous, &Options::send_nb(datatype, cb))
    })
}

/// The older form of `ucp_tag_recv_nbx`. It always returns a request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_tag_recv_nb(
    worker: ucp_worker_h,
    buffer: *mut c_void,
    count: usize,
    datatype: ucp_datatype_t,
    tag: ucp_tag_t,
    tag_mask: ucp_tag_t,
    cb: ucp_tag_recv_callback_t,
) -> ucs_status_ptr_t {
    // SAFETY: the C contract.
    to_pointer(|| unsafe {
        receive(
            worker,
            (buffer, count),
            Match::masked(tag, tag_mask),
            &Options::receive_nb(datatype, cb),
        )
    })
}

/// The older form of `ucp_tag_recv_nbx` with a request that the client supplies, and then tests.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_tag_recv_nbr(
    worker: ucp_worker_h,
    buffer: *mut c_void,
    count: usize,
    datatype: ucp_datatype_t,
    tag: ucp_tag_t,
    tag_mask: ucp_tag_t,
    request: *mut c_void,
) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe {
        let options = Options::supplied(Kind::Receive, datatype, Request::new(request)?);
        receive(worker, (buffer, count), Match::masked(tag, tag_mask), &options).map(drop)
    })
}

/// The older form of `ucp_tag_msg_recv_nbx`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_tag_msg_recv_nb(
    worker: ucp_worker_h,
    buffer: *mut c_void,
    count: usize,
    datatype: ucp_datatype_t,
    message: ucp_tag_message_h,
    cb: ucp_tag_recv_callback_t,
) -> ucs_status_ptr_t {
    // SAFETY: the C contract.
    to_pointer(|| unsafe {
        receive_message(worker, (buffer, count), message, &Options::receive_nb(datatype, cb))
    })
}

/// Out of line, so that a send without options is compiled as if there were none.
#[inline(never)]
unsafe fn send_with(
    ep: ucp_ep_h,
    buffer: *const c_void,
    count: usize,
    tag: ucp_tag_t,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the C contract.
    to_pointer(
        #[inline(always)]
        || unsafe {
            let options = Options::read(Kind::Send, param)?;
            send(ep, (buffer, count), tag, options.mode, &options)
        },
    )
}

/// Out of line, as [`send_with`] is.
#[inline(never)]
unsafe fn receive_with(
    worker: ucp_worker_h,
    buffer: *mut c_void,
    count: usize,
    tag: ucp_tag_t,
    tag_mask: ucp_tag_t,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the C contract.
    to_pointer(
        #[inline(always)]
        || unsafe {
            let (pattern, options) =
                (Match::masked(tag, tag_mask), Options::read(Kind::Receive, param)?);
            if options.mode == SendMode::Immediate {
                return receive_now(worker, (buffer, count), pattern, Options { ..options });
            }
            receive(worker, (buffer, count), pattern, &options)
        },
    )
}

#[inline(always)]
unsafe fn send(
    ep: ucp_ep_h,
    (start, count): (*const c_void, usize),
    tag: ucp_tag_t,
    mode: SendMode,
    options: &Options,
) -> Result<ucs_status_ptr_t> {
    // SAFETY: the C contract.
    let ((worker, peer), region) =
        unsafe { (Worker::enter_through(ep)?, Data::contiguous(start, count, options)) };
    if matches!(mode, SendMode::Standard | SendMode::Prompt)
        && let Some(Contiguous::Host(region)) = region
        && let Some(started) = worker.operations.transfer_quickly(
            options,
            region,
            #[inline(always)]
            |engine, region, token| engine.try_send(peer, tag, region, token),
        )
    {
        return Ok(started);
    }
    let send =
        move |engine: &mut Engine, buffer, token| engine.send(peer, tag, buffer, mode, token);
    let is_settled = matches!(region, Some(Contiguous::Settled(_)));
    let options = options.knowing(region.map(Contiguous::region));
    // SAFETY: the C contract.
    unsafe { worker.operations.transfer_slowly(options, (start, count), is_settled, send) }
}

#[inline(always)]
unsafe fn receive(
    worker: ucp_worker_h,
    (start, count): (*mut c_void, usize),
    pattern: Match,
    options: &Options,
) -> Result<ucs_status_ptr_t> {
    // SAFETY: the C contract.
    let (worker, region) =
        unsafe { (borrow(worker)?.enter()?, Data::contiguous(start, count, options)) };
    let started = match region {
        Some(Contiguous::Host(region)) => receive_quickly(&worker, region, pattern, options),
        Some(memory) => receive_to_gpu(&worker, memory, pattern, Options { ..*options }),
        None => None,
    };
    if let Some(started) = started {
        return Ok(started);
    }
    let receive = move |engine: &mut Engine, buffer, token| engine.recv(pattern, buffer, token);
    let is_settled = matches!(region, Some(Contiguous::Settled(_)));
    let options = options.knowing(region.map(Contiguous::region));
    // SAFETY: the C contract.
    unsafe { worker.operations.transfer_slowly(options, (start, count), is_settled, receive) }
}

#[inline(always)]
fn receive_quickly(
    worker: &State,
    region: Region,
    pattern: Match,
    options: &Options,
) -> Option<ucs_status_ptr_t> {
    worker.operations.transfer_quickly(
        options,
        region,
        #[inline(always)]
        |engine, region, token| engine.try_recv(pattern, region, token),
    )
}

#[inline(never)]
fn receive_to_gpu(
    worker: &State,
    memory: Contiguous,
    pattern: Match,
    options: Options,
) -> Option<ucs_status_ptr_t> {
    let is_ready = matches!(memory, Contiguous::Settled(_)) || gpu::is_ready(memory.region());
    is_ready.then(|| receive_quickly(worker, memory.region(), pattern, &options))?
}

/// Receives a message whose bytes are already here, or else leaves everything as it is.
#[inline(never)]
unsafe fn receive_now(
    worker: ucp_worker_h,
    (start, count): (*mut c_void, usize),
    pattern: Match,
    options: Options,
) -> Result<ucs_status_ptr_t> {
    // SAFETY: the C contract.
    let (worker, data) = unsafe { (borrow(worker)?.enter()?, Data::new(start, count, &options)?) };
    let payload = Payload::take_match(&mut worker.operations.engine(), pattern)?;
    worker
        .operations
        .transfer(&options, data, |engine, buffer, token| payload.receive(engine, buffer, token))
}

unsafe fn receive_message(
    worker: ucp_worker_h,
    (start, count): (*mut c_void, usize),
    message: ucp_tag_message_h,
    options: &Options,
) -> Result<ucs_status_ptr_t> {
    if message == NOT_REMOVED {
        return Err(INVALID);
    }
    // SAFETY: the C contract.
    let (worker, data, &Message(claim, envelope)) =
        unsafe { (borrow(worker)?.enter()?, Data::new(start, count, options)?, borrow(message)?) };
    let payload = match options.mode {
        SendMode::Immediate => {
            Some(Payload::take(&mut worker.operations.engine(), claim, envelope)?)
        }
        _ => None,
    };
    // SAFETY: the C contract. The message is freed last, so that it outlives a refusal.
    drop(unsafe { take_back(message) });
    worker.operations.transfer(options, data, |engine, buffer, token| match payload {
        Some(payload) => payload.receive(engine, buffer, token),
        None => engine.recv_claimed(claim, buffer, token),
    })
}
