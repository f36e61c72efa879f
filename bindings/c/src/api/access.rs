//! Put and get.

use std::ffi::{c_uint, c_void};

use tagwire::engine::{Action, Block, Direction, SendMode};

use crate::abi::*;
use crate::boundary::*;
use crate::data::{Contiguous, Data};
use crate::datatype::BYTES;
use crate::options::{Kind, Options};
use crate::sgl;
use crate::worker::Worker;

/// Starts a write to a peer's memory. It completes once the buffer is free; a flush waits for it
/// to be applied, and reports it if the peer refused it. With the SGL datatype it writes many blocks.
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
    to_pointer(
        #[inline(always)]
        || unsafe { access_with(ep, Direction::Put, (buffer, count), (remote_addr, rkey), param) },
    )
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
    to_pointer(
        #[inline(always)]
        || unsafe { access_with(ep, Direction::Get, (buffer, count), (remote_addr, rkey), param) },
    )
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

#[inline(always)]
unsafe fn put(
    ep: ucp_ep_h,
    ours: (*const c_void, usize),
    theirs: (u64, ucp_rkey_h),
    options: &Options,
) -> Result<ucs_status_ptr_t> {
    // SAFETY: the C contract.
    unsafe { access(ep, Direction::Put, ours, theirs, options) }
}

#[inline(always)]
unsafe fn get(
    ep: ucp_ep_h,
    (start, count): (*mut c_void, usize),
    theirs: (u64, ucp_rkey_h),
    options: &Options,
) -> Result<ucs_status_ptr_t> {
    // SAFETY: the C contract.
    unsafe { access(ep, Direction::Get, (start, count), theirs, options) }
}

#[inline(always)]
unsafe fn access(
    ep: ucp_ep_h,
    direction: Direction,
    ours: (*const c_void, usize),
    theirs: (u64, ucp_rkey_h),
    options: &Options,
) -> Result<ucs_status_ptr_t> {
    // SAFETY: the C contract.
    unsafe {
        if take_shortcut(ep, direction, ours, theirs, options).is_some() {
            return Ok(status_pointer(UCS_OK));
        }
        access_in_engine(ep, direction, ours, theirs, *options)
    }
}

/// The same for an `_nbx` function.
#[inline(always)]
unsafe fn access_with(
    ep: ucp_ep_h,
    direction: Direction,
    ours: (*const c_void, usize),
    theirs: (u64, ucp_rkey_h),
    param: *const ucp_request_param_t,
) -> Result<ucs_status_ptr_t> {
    #[inline(never)]
    unsafe fn in_engine(
        ep: ucp_ep_h,
        (start, count): (*const c_void, usize),
        theirs: (u64, ucp_rkey_h),
        param: *const ucp_request_param_t,
        direction: Direction,
    ) -> ucs_status_ptr_t {
        // SAFETY: the C contract.
        to_pointer(|| unsafe {
            let options = Options::read(Kind::Send, param)?;
            if options.datatype == UCP_DATATYPE_SGL && direction == Direction::Put {
                return put_blocks(ep, sgl::blocks(start, count, &*param, &options)?, options);
            }
            access_in_engine(ep, direction, (start, count), theirs, options)
        })
    }
    // SAFETY: the C contract.
    unsafe {
        if let Some(options) = Options::read_silent(param)
            && take_shortcut(ep, direction, ours, theirs, &options).is_some()
        {
            return Ok(status_pointer(UCS_OK));
        }
        Ok(in_engine(ep, ours, theirs, param, direction))
    }
}

/// Makes an access by its key's shortcut, for `options` that may be silent. Otherwise nothing happens.
#[inline(always)]
unsafe fn take_shortcut(
    ep: ucp_ep_h,
    direction: Direction,
    (start, count): (*const c_void, usize),
    (address, rkey): (u64, ucp_rkey_h),
    options: &Options,
) -> Option<()> {
    // SAFETY: the C contract.
    unsafe {
        // An empty access need have no key.
        let key = borrow(if count == 0 { std::ptr::null() } else { rkey }).ok()?;
        let shortcut = key.shortcut(ep)?;
        let offset = key.offset_of(address, right_for(direction))?;
        let Contiguous::Host(ours) = Data::contiguous(start, count, options)? else { return None };
        shortcut.try_copy(direction, offset, ours).then_some(())
    }
}

#[inline(never)]
unsafe fn access_in_engine(
    ep: ucp_ep_h,
    direction: Direction,
    (start, count): (*const c_void, usize),
    (address, rkey): (u64, ucp_rkey_h),
    options: Options,
) -> Result<ucs_status_ptr_t> {
    // SAFETY: the C contract.
    unsafe {
        let ours = Data::contiguous(start, count, &options);
        if let Some(Contiguous::Host(ours)) = ours
            && options.may_be_silent()
            && !ours.is_empty()
        {
            let (key, (worker, peer)) = (borrow(rkey)?, Worker::enter_through(ep)?);
            let (theirs, mut engine) =
                (key.locate(address, right_for(direction))?, worker.operations.engine());
            if engine.try_copy(peer, direction, theirs, ours) {
                if let Some(shortcut) = key.shortcut(ep) {
                    engine.reopen(peer, shortcut);
                }
                return Ok(status_pointer(UCS_OK));
            }
        }
        let options = options.knowing(ours.map(Contiguous::region));
        access_slowly(ep, direction, (start, count), (address, rkey), options)
    }
}

#[inline(never)]
unsafe fn access_slowly(
    ep: ucp_ep_h,
    direction: Direction,
    (start, count): (*const c_void, usize),
    (address, rkey): (u64, ucp_rkey_h),
    options: Options,
) -> Result<ucs_status_ptr_t> {
    let (action, described) = match direction {
        Direction::Put => (Action::Put(options.mode), options),
        Direction::Get => (Action::Get, options.as_destination()),
    };
    // SAFETY: the C contract.
    let ((worker, peer), data) =
        unsafe { (Worker::enter_through(ep)?, Data::new(start, count, &described)?) };
    let options = &options.through(peer);
    if data.buffer.is_empty() {
        return worker.operations.skip(options);
    }
    if action == Action::Get && options.mode == SendMode::Immediate {
        return Err(WOULD_BLOCK);
    }
    // SAFETY: the C contract.
    let (&key, offset) = unsafe { borrow(rkey) }?.locate(address, right_for(direction))?;
    worker.operations.transfer_queued(options, data, |engine, buffer, token| {
        engine.access(peer, action, Block { key, offset, buffer }, token)
    })
}

#[inline(never)]
unsafe fn put_blocks(
    ep: ucp_ep_h,
    blocks: Vec<Block>,
    options: Options,
) -> Result<ucs_status_ptr_t> {
    if options.mode == SendMode::Immediate {
        return Err(WOULD_BLOCK);
    }
    // SAFETY: the C contract.
    let (worker, peer) = unsafe { Worker::enter_through(ep) }?;
    worker.operations.transfer_queued(&options.through(peer), Data::NONE, |engine, _, token| {
        engine.access_all(peer, Action::Put(SendMode::Standard), blocks, token)
    })
}

#[inline(always)]
fn right_for(direction: Direction) -> c_uint {
    match direction {
        Direction::Put => UCP_MEM_MAP_PROT_REMOTE_WRITE,
        Direction::Get => UCP_MEM_MAP_PROT_REMOTE_READ,
    }
}
