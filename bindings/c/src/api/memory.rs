//! Registered memory and its keys.

use std::ffi::c_void;

use tagwire::memory::{Allocation, MemoryType};

use crate::abi::*;
use crate::boundary::*;
use crate::data::region;
use crate::datatype::memory_type;
use crate::mapping::{Key, Mapping};
use crate::worker::Worker;

type PackedKey = [u8; Key::LENGTH];

/// Opens memory of any type to one-sided access through every worker of `context`, allocating it
/// if asked. Nothing is pinned. Peers on this host map host memory that was allocated here.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_mem_map(
    context: ucp_context_h,
    params: *const ucp_mem_map_params_t,
    memh: *mut ucp_mem_h,
) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe {
        let (context, out) = (&borrow(context)?.inner, given(memh)?);
        let flags = field!(params.flags, UCP_MEM_MAP_PARAM_FIELD_FLAGS).unwrap_or(0);
        let is_fixed = flags & UCP_MEM_MAP_FIXED != 0;
        if is_fixed && flags & UCP_MEM_MAP_ALLOCATE == 0 {
            return Err(refusal!(INVALID, "UCP_MEM_MAP_FIXED needs UCP_MEM_MAP_ALLOCATE"));
        }
        if flags & UCP_MEM_MAP_LOCK != 0 && flags & UCP_MEM_MAP_NONBLOCK != 0 {
            return Err(refusal!(INVALID, "UCP_MEM_MAP_LOCK excludes UCP_MEM_MAP_NONBLOCK"));
        }
        let exported =
            field!(params.exported_memh_buffer, UCP_MEM_MAP_PARAM_FIELD_EXPORTED_MEMH_BUFFER);
        if exported.is_some_and(|buffer| !buffer.is_null()) {
            return Err(refusal!(UNSUPPORTED, "`exported_memh_buffer` is unsupported"));
        }
        let address = field!(params.address, UCP_MEM_MAP_PARAM_FIELD_ADDRESS).unwrap_or_default();
        let length = field!(params.length, UCP_MEM_MAP_PARAM_FIELD_LENGTH)
            .ok_or_else(|| refusal!(INVALID, "ucp_mem_map needs `length`"))?;
        let number = field!(params.memory_type, UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE)
            .unwrap_or(UCS_MEMORY_TYPE_UNKNOWN);
        let memory = memory_type(number)?;
        let rights = field!(params.prot, UCP_MEM_MAP_PARAM_FIELD_PROT).unwrap_or(!0);
        out.write(hand_out(if flags & UCP_MEM_MAP_ALLOCATE != 0 {
            if memory.is_none() && number < UCS_MEMORY_TYPE_UNKNOWN {
                return Err(refusal!(
                    UNSUPPORTED,
                    "allocating `memory_type` {number} is unsupported"
                ));
            }
            let allocation = match (memory.unwrap_or(MemoryType::Host), is_fixed) {
                (MemoryType::Host, false) => Allocation::mappable(length),
                (MemoryType::Host, true) => Allocation::mappable_at(address.addr(), length),
                (memory, false) => Allocation::new(memory, length),
                (_, true) => {
                    return Err(refusal!(UNSUPPORTED, "UCP_MEM_MAP_FIXED needs host memory"));
                }
            };
            Mapping::owning(context, allocation.map_err(explain)?, rights)?
        } else if address.is_null() && length > 0 {
            return Err(refusal!(INVALID, "ucp_mem_map needs `address` or UCP_MEM_MAP_ALLOCATE"));
        } else {
            Mapping::new(context, region(address, length, memory)?, rights)?
        }));
        Ok(())
    })
}

/// Closes memory to peers, finally, and frees it if `ucp_mem_map` allocated it. It waits for an
/// access in progress; for memory that it frees, at most for a second.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_mem_unmap(_context: ucp_context_h, memh: ucp_mem_h) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe { take_back(memh).map(drop) })
}

/// Answers questions about registered memory, such as the type that was detected.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_mem_query(memh: ucp_mem_h, attr: *mut ucp_mem_attr_t) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe {
        let mapping = borrow(memh)?;
        answer!(attr {
            UCP_MEM_ATTR_FIELD_ADDRESS => address: mapping.address.cast(),
            UCP_MEM_ATTR_FIELD_LENGTH => length: mapping.length,
            UCP_MEM_ATTR_FIELD_MEM_TYPE => mem_type: mapping.memory as ucs_memory_type_t,
        });
        Ok(())
    })
}

/// Accepts advice on a part of registered memory, and needs none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_mem_advise(
    _context: ucp_context_h,
    memh: ucp_mem_h,
    params: *mut ucp_mem_advise_params_t,
) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe {
        let address = field!(params.address, UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS);
        let length = field!(params.length, UCP_MEM_ADVISE_PARAM_FIELD_LENGTH);
        match address.zip(length).filter(|_| has!(params, UCP_MEM_ADVISE_PARAM_FIELD_ADVICE)) {
            Some((address, length)) if borrow(memh)?.contains(address.addr(), length) => Ok(()),
            _ => Err(refusal!(
                INVALID,
                "ucp_mem_advise needs `advice`, and an `address` and `length` inside the region"
            )),
        }
    })
}

/// Packs the key to registered memory, for `ucp_memh_buffer_release`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_memh_pack(
    memh: ucp_mem_h,
    params: *const ucp_memh_pack_params_t,
    buffer: *mut *mut c_void,
    size: *mut usize,
) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe {
        let flags = field!(params.flags, UCP_MEMH_PACK_PARAM_FIELD_FLAGS).unwrap_or(0);
        if flags & UCP_MEMH_PACK_FLAG_EXPORT != 0 {
            return Err(refusal!(UNSUPPORTED, "UCP_MEMH_PACK_FLAG_EXPORT is unsupported"));
        }
        let packed: PackedKey = borrow(memh)?.key().to_bytes();
        given(size)?.write(packed.len());
        given(buffer)?.write(Box::into_raw(Box::new(packed)).cast());
        Ok(())
    })
}

/// The older form of `ucp_memh_pack`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_rkey_pack(
    _context: ucp_context_h,
    memh: ucp_mem_h,
    buffer: *mut *mut c_void,
    size: *mut usize,
) -> ucs_status_t {
    // SAFETY: the C contract.
    unsafe { ucp_memh_pack(memh, std::ptr::null(), buffer, size) }
}

/// Frees a packed key.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_memh_buffer_release(
    buffer: *mut c_void,
    _params: *const ucp_memh_buffer_release_params_t,
) {
    // SAFETY: the C contract.
    to_nothing(|| unsafe { given(buffer.cast::<PackedKey>()).map(|key| drop(Box::from_raw(key))) })
}

/// The older form of `ucp_memh_buffer_release`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_rkey_buffer_release(buffer: *mut c_void) {
    // SAFETY: the C contract.
    unsafe { ucp_memh_buffer_release(buffer, std::ptr::null()) }
}

/// Reads a packed key, for use on any endpoint to a worker of the context that made it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_rkey_unpack(
    ep: ucp_ep_h,
    buffer: *const c_void,
    rkey: *mut ucp_rkey_h,
) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe {
        let key = Key::from_bytes(reference(buffer.cast::<PackedKey>())?)?;
        let (worker, peer) = Worker::enter_through(ep)?;
        let mut key = key.mapped_by(&mut worker.operations.engine(), peer);
        if !worker.holds_lock() {
            key = key.with_shortcut(&mut worker.operations.engine(), ep, peer);
        }
        given(rkey)?.write(hand_out(key));
        Ok(())
    })
}

/// Frees an unpacked key. Operations that use it go on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_rkey_destroy(rkey: ucp_rkey_h) {
    // SAFETY: the C contract.
    to_nothing(|| unsafe { take_back(rkey).map(drop) })
}

/// Gives a pointer to a peer's byte, valid until the key is destroyed. It gives `UCS_ERR_UNREACHABLE`
/// unless the peer is on this host, and `ucp_mem_map` allocated the region in host memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_rkey_ptr(
    rkey: ucp_rkey_h,
    remote_addr: u64,
    local: *mut *mut c_void,
) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe {
        given(local)?.write(borrow(rkey)?.pointer_to(remote_addr)?.cast());
        Ok(())
    })
}
