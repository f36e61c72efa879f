//! Tagged messages.

use std::ffi::{c_int, c_void};
use std::ptr;

use tagwire::Match;
use tagwire::engine::{ClaimId, Engine, SendMode};
use tagwire::memory::{Region, Span};

use crate::abi::*;
use crate::boundary::*;
use crate::data::{Contiguous, Data};
use crate::gpu;
use crate::options::{Kind, Options};
use crate::request::Request;
use crate::worker::{Payload, State, Worker};

/// What a probe returns for a message that it leaves in place.
const NOT_REMOVED: ucp_tag_message_h = ptr::without_provenance_mut(1);
/// For one that it sets aside, it returns the number of the claim, and this much more.
const FIRST_CLAIM: usize = 4096;
/// The longest message that is tried on the shortest way: what one cell of a ring holds.
const TINY: usize = 16;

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
    unsafe {
        let is_sent = guard(
            #[inline(always)]
            || Ok(count <= TINY && send_tiny(ep, (buffer, count), tag, param) == Some(true)),
        );
        match is_sent {
            Ok(true) => ptr::null_mut(),
            Ok(false) => send_with(ep, buffer, count, tag, param),
            Err(failure) => status_pointer(failure.0),
        }
    }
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
            if Options::are_plain(param)
                && let Some(state) = borrow(worker)?.unlocked()
                && let Some(region) = Data::on_host(buffer, count)
                && let (pattern, plain) =
                    (Match::masked(tag, tag_mask), Options::plain(Kind::Receive))
                && let Some(started) = receive_quickly(state, region, pattern, &plain)
            {
                return Ok(started);
            }
            Ok(receive_with(worker, buffer, count, tag, tag_mask, param))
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
        let handle = |claim: ClaimId| ptr::without_provenance_mut(FIRST_CLAIM + claim.to_index());
        let found = match remove {
            _ if engine.has_arrivals() && engine.is_behind_active(pattern) => None,
            0 => engine.probe(pattern)?.map(|envelope| (NOT_REMOVED, envelope)),
            _ => engine.claim(pattern)?.map(|(claim, envelope)| (handle(claim), envelope)),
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

/// Sends plain bytes by [the shortest way](Engine::try_send_tiny), if nothing else is asked for.
#[inline(always)]
unsafe fn send_tiny(
    ep: ucp_ep_h,
    (start, count): (*const c_void, usize),
    tag: ucp_tag_t,
    param: *const ucp_request_param_t,
) -> Option<bool> {
    // SAFETY: the C contract.
    unsafe {
        Options::are_plain_if_done(param).then_some(())?;
        let (state, body) =
            (Worker::of(ep).ok()?.unlocked()?, Span::of(Data::on_host(start, count)?)?);
        state.operations.engine().try_send_tiny(borrow(ep).ok()?.peer(), tag, body)
    }
}

/// Out of line, so that the shortest way keeps nothing for it.
#[inline(never)]
unsafe extern "C" fn send_with(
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
                let plain = Options::plain(Kind::Send);
                return send(ep, (buffer, count), tag, SendMode::Standard, &plain);
            }
            let options = Options::read(Kind::Send, param)?;
            send(ep, (buffer, count), tag, options.mode, &options)
        },
    )
}

/// Out of line, as [`send_with`] is.
#[inline(never)]
unsafe extern "C" fn receive_with(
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
    if mode != SendMode::Immediate
        && let Some(Contiguous::Host(region)) = region
        && let Some(started) = worker.operations.transfer_quickly(
            options,
            region,
            #[inline(always)]
            |engine, region, token| match mode {
                SendMode::Synchronous => engine.try_send_synchronous(peer, tag, region, token),
                _ => engine.try_send(peer, tag, region, token),
            },
        )
    {
        return Ok(started);
    }
    let send =
        move |engine: &mut Engine, buffer, token| engine.send(peer, tag, buffer, mode, token);
    let is_settled = matches!(region, Some(Contiguous::Settled(_)));
    let options = options.knowing(region.map(Contiguous::region));
    // SAFETY: the C contract.
    unsafe {
        worker.operations.transfer_slowly(options, (start, count), (is_settled, Some(peer)), send)
    }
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
    let receive =
        move |engine: &mut Engine, buffer, token| engine.recv_in_turn(pattern, buffer, token);
    let is_settled = matches!(region, Some(Contiguous::Settled(_)));
    let options = options.knowing(region.map(Contiguous::region));
    // SAFETY: the C contract.
    unsafe {
        worker.operations.transfer_slowly(options, (start, count), (is_settled, None), receive)
    }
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
        |engine, region, token| {
            if engine.has_arrivals() { None } else { engine.try_recv(pattern, region, token) }
        },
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

#[inline(always)]
unsafe fn receive_message(
    worker: ucp_worker_h,
    (start, count): (*mut c_void, usize),
    message: ucp_tag_message_h,
    options: &Options,
) -> Result<ucs_status_ptr_t> {
    let claim = ClaimId::from_index(message.addr().checked_sub(FIRST_CLAIM).ok_or(INVALID)?);
    // SAFETY: the C contract.
    let (worker, region) =
        unsafe { (borrow(worker)?.enter()?, Data::contiguous(start, count, options)) };
    if let Some(Contiguous::Host(region)) = region
        && let Some(done) = worker.operations.transfer_quickly(
            options,
            region,
            #[inline(always)]
            |engine, region, _| engine.try_recv_claimed(claim, region),
        )
    {
        return Ok(done);
    }
    // SAFETY: the C contract.
    unsafe {
        receive_claimed(
            &worker,
            (start, count),
            claim,
            options.knowing(region.map(Contiguous::region)),
        )
    }
}

#[inline(never)]
unsafe fn receive_claimed(
    worker: &State,
    (start, count): (*mut c_void, usize),
    claim: ClaimId,
    options: Options,
) -> Result<ucs_status_ptr_t> {
    // SAFETY: the C contract.
    let data = unsafe { worker.operations.message((start.cast_const(), count), &options, None) }?;
    let payload = match options.mode {
        SendMode::Immediate => Some(Payload::take(&mut worker.operations.engine(), claim)?),
        _ => None,
    };
    worker.operations.transfer(&options, data, |engine, buffer, token| match payload {
        Some(payload) => payload.receive(engine, buffer, token),
        None => engine.recv_claimed(claim, buffer, token),
    })
}
