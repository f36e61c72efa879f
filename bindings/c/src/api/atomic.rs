//! Atomic operations on aligned words of 4 or 8 bytes in a peer's host memory.

use std::ffi::{c_uint, c_void};

use tagwire::AtomicOp;
use tagwire::engine::{Action, Block, Buffer};
use tagwire::memory::{self, MemoryType, Region, Span};

use crate::abi::*;
use crate::boundary::*;
use crate::data::{Data, region};
use crate::datatype::BYTES;
use crate::gpu;
use crate::options::{Kind, Options};
use crate::worker::Worker;

const RIGHTS: c_uint = UCP_MEM_MAP_PROT_REMOTE_READ | UCP_MEM_MAP_PROT_REMOTE_WRITE;

/// Starts an atomic operation on one word, whose width is the datatype's. `buffer` holds the
/// operand. With a reply buffer, the word's old value goes there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_atomic_op_nbx(
    ep: ucp_ep_h,
    opcode: ucp_atomic_op_t,
    buffer: *const c_void,
    count: usize,
    remote_addr: u64,
    rkey: ucp_rkey_h,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the C contract.
    to_pointer(
        #[inline(always)]
        || unsafe {
            let theirs = (remote_addr, rkey);
            if let Some(options) = Options::read_silent(param)
                && try_atomic(ep, opcode, (buffer, count), theirs, &options)?
            {
                return Ok(status_pointer(UCS_OK));
            }
            start_with(ep, opcode, (buffer, count), theirs, param)
        },
    )
}

/// The older form of `ucp_atomic_op_nbx` without a reply. A flush waits for it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_atomic_post(
    ep: ucp_ep_h,
    opcode: ucp_atomic_post_op_t,
    value: u64,
    op_size: usize,
    remote_addr: u64,
    rkey: ucp_rkey_h,
) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe {
        let opcodes = [UCP_ATOMIC_OP_ADD, UCP_ATOMIC_OP_AND, UCP_ATOMIC_OP_OR, UCP_ATOMIC_OP_XOR];
        let opcode = *opcodes.get(opcode as usize).ok_or_else(|| unknown(opcode))?;
        check(pointer_status(start(
            ep,
            (opcode, value, op_size),
            (remote_addr, rkey),
            &Options::IMPLICIT,
        )?))
    })
}

/// The older form of `ucp_atomic_op_nbx` with a reply.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_atomic_fetch_nb(
    ep: ucp_ep_h,
    opcode: ucp_atomic_fetch_op_t,
    value: u64,
    result: *mut c_void,
    op_size: usize,
    remote_addr: u64,
    rkey: ucp_rkey_h,
    cb: ucp_send_callback_t,
) -> ucs_status_ptr_t {
    // SAFETY: the C contract.
    to_pointer(|| unsafe {
        let mut options = Options::send_nb(BYTES, cb);
        options.reply_buffer = given(result)?;
        // The two kinds of opcode have the same numbers.
        start(ep, (opcode, value, op_size), (remote_addr, rkey), &options)
    })
}

/// Makes an operation on 8 bytes, if all its memory is the host's and the word is mapped. Returns whether
/// it did.
#[inline(always)]
unsafe fn try_atomic(
    ep: ucp_ep_h,
    opcode: ucp_atomic_op_t,
    (operand, count): (*const c_void, usize),
    (address, rkey): (u64, ucp_rkey_h),
    options: &Options,
) -> Result<bool> {
    const WORD: ucp_datatype_t = 8 << UCP_DATATYPE_SHIFT | UCP_DATATYPE_CONTIG;
    let (operand, reply) = (operand.cast::<u64>(), options.reply_buffer.cast::<u64>());
    let is_host = |word: *const u64| memory::detect(word.cast()).is_host();
    let is_plain = (count, options.datatype) == (1, WORD)
        && !operand.is_null()
        && (options.memory.is_some() || is_host(operand))
        && if reply.is_null() { opcode != UCP_ATOMIC_OP_CSWAP } else { is_host(reply) };
    if !is_plain {
        return Ok(false);
    }
    // SAFETY: the C contract, and both words are in host memory.
    unsafe {
        let operation = operation(opcode, operand.read_unaligned(), || Ok(reply.read_unaligned()))?;
        let (theirs, (worker, peer)) =
            (borrow(rkey)?.locate(address, RIGHTS)?, Worker::enter_through(ep)?);
        let old = worker.operations.engine().try_atomic(peer, theirs, 8, operation);
        if let Some(old) = old.filter(|_| !reply.is_null()) {
            reply.write_unaligned(old);
        }
        Ok(old.is_some())
    }
}

#[inline(never)]
unsafe fn start_with(
    ep: ucp_ep_h,
    opcode: ucp_atomic_op_t,
    (operand, count): (*const c_void, usize),
    theirs: (u64, ucp_rkey_h),
    param: *const ucp_request_param_t,
) -> Result<ucs_status_ptr_t> {
    // SAFETY: the C contract.
    let options = unsafe { Options::read(Kind::Send, param) }?;
    let width = (options.datatype >> UCP_DATATYPE_SHIFT) as usize;
    let is_contiguous = options.datatype & UCP_DATATYPE_CLASS_MASK == UCP_DATATYPE_CONTIG;
    if count != 1 || !is_contiguous || !matches!(width, 4 | 8) {
        return Err(refusal!(
            INVALID,
            "an atomic needs `count` 1 and a contiguous `datatype` of 4 or 8 bytes"
        ));
    }
    // SAFETY: the C contract.
    unsafe {
        let operand = read_word(gpu::settled(region(operand, width, options.memory)?)?)?;
        start(ep, (opcode, operand, width), theirs, &options)
    }
}

#[inline(always)]
unsafe fn start(
    ep: ucp_ep_h,
    (opcode, operand, width): (ucp_atomic_op_t, u64, usize),
    (address, rkey): (u64, ucp_rkey_h),
    options: &Options,
) -> Result<ucs_status_ptr_t> {
    if !matches!(width, 4 | 8) || !address.is_multiple_of(width as u64) {
        return Err(refusal!(
            INVALID,
            "an atomic needs an aligned word of 4 or 8 bytes, not {width} at {address:#x}"
        ));
    }
    if opcode == UCP_ATOMIC_OP_CSWAP && options.reply_buffer.is_null() {
        return Err(refusal!(INVALID, "UCP_ATOMIC_OP_CSWAP needs a `reply_buffer`"));
    }
    let operand = operand & (u64::MAX >> (64 - 8 * width));
    let reply_length = if options.reply_buffer.is_null() { 0 } else { width };
    // SAFETY: the C contract.
    let (reply, key) =
        unsafe { (region(options.reply_buffer, reply_length, None)?, borrow(rkey)?) };
    let reply = gpu::settled(reply)?;
    let operation = operation(opcode, operand, || read_word(reply))?;
    let (key, offset) = key.locate(address, RIGHTS)?;
    // SAFETY: the C contract.
    let (worker, peer) = unsafe { Worker::enter_through(ep) }?;
    if options.may_be_silent()
        && reply.memory_type().is_host()
        && let Some(old) =
            worker.operations.engine().try_atomic(peer, (key, offset), width, operation)
    {
        match width {
            4 => Span::new(&(old as u32).to_ne_bytes()).copy_to_host(reply),
            _ => Span::new(&old.to_ne_bytes()).copy_to_host(reply),
        }
        return Ok(status_pointer(UCS_OK));
    }
    let (action, key) = (Action::Atomic(width, operation), *key);
    worker.operations.transfer_queued(
        &options.through(peer),
        Data { buffer: Buffer::from(reply), staged: None },
        |engine, buffer, token| engine.access(peer, action, Block { key, offset, buffer }, token),
    )
}

/// A compare-and-swap finds its new value in the `reply` buffer.
#[inline(always)]
fn operation(
    opcode: ucp_atomic_op_t,
    operand: u64,
    reply: impl FnOnce() -> Result<u64>,
) -> Result<AtomicOp> {
    Ok(match opcode {
        UCP_ATOMIC_OP_ADD => AtomicOp::Add(operand),
        UCP_ATOMIC_OP_SWAP => AtomicOp::Swap(operand),
        UCP_ATOMIC_OP_CSWAP => AtomicOp::CompareSwap { expected: operand, new: reply()? },
        UCP_ATOMIC_OP_AND => AtomicOp::And(operand),
        UCP_ATOMIC_OP_OR => AtomicOp::Or(operand),
        UCP_ATOMIC_OP_XOR => AtomicOp::Xor(operand),
        _ => return Err(unknown(opcode)),
    })
}

#[cold]
fn unknown(opcode: ucp_atomic_op_t) -> Failure {
    refusal!(INVALID, "`opcode` {opcode} is no atomic operation")
}

/// The value of a word in any type of memory.
#[inline(always)]
fn read_word(word: Region) -> Result<u64> {
    match Span::of(word) {
        Some(mut word) if word.len() == 4 => word.read::<u32>().map(u64::from).ok_or(INVALID),
        Some(mut word) => word.read().ok_or(INVALID),
        None => read_gpu_word(word),
    }
}

fn read_gpu_word(word: Region) -> Result<u64> {
    let mut bytes = [0; 8];
    // SAFETY: the array outlives the copy.
    let room = unsafe { Region::new(bytes.as_mut_ptr(), bytes.len(), MemoryType::Host) };
    memory::copy(word.take(room.len()), room.take(word.len()))?;
    match (word.len(), bytes) {
        (4, [a, b, c, d, ..]) => Ok(u32::from_ne_bytes([a, b, c, d]).into()),
        (8, _) => Ok(u64::from_ne_bytes(bytes)),
        _ => Err(INVALID),
    }
}
