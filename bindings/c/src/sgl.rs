//! The SGL datatype: one put of many blocks, each with its own buffer, address and key.

use std::ffi::c_void;

use tagwire::engine::Block;

use crate::abi::*;
use crate::boundary::{INVALID, Result, UNSUPPORTED, borrow, field, refusal};
use crate::data::region;
use crate::gpu;
use crate::options::Options;

/// The `count` blocks that the local list and the remote one in `param` describe together.
///
/// # Safety
/// The C contract.
pub(crate) unsafe fn blocks(
    local: *const c_void,
    count: usize,
    param: &ucp_request_param_t,
    options: &Options,
) -> Result<Vec<Block>> {
    const REMOTE: u32 = UCP_OP_ATTR_FIELD_REMOTE_DATATYPE
        | UCP_OP_ATTR_FIELD_REMOTE
        | UCP_OP_ATTR_FIELD_REMOTE_COUNT;
    if param.op_attr_mask & REMOTE != REMOTE
        || [options.datatype, param.remote_datatype] != [UCP_DATATYPE_SGL; 2]
        || param.remote_count != count
    {
        return Err(refusal!(
            INVALID,
            "an SGL put needs `datatype` and `remote_datatype` of ucp_dt_make_sgl(), `remote`, and a \
             `remote_count` equal to `count`"
        ));
    }
    let (local, remote) =
        (local.cast::<ucp_dt_local_sgl_t>(), param.remote.cast::<ucp_dt_remote_sgl_t>());
    // SAFETY: the caller's promise.
    unsafe {
        if field!(local.counts, UCP_DT_LOCAL_SGL_FIELD_COUNTS).is_some_and(|it| !it.is_null()) {
            return Err(refusal!(UNSUPPORTED, "an SGL's `counts` and `strides` are unsupported"));
        }
        let buffers = array(field!(local.buffers, UCP_DT_LOCAL_SGL_FIELD_BUFFERS), count)?;
        let lengths = array(field!(local.lengths, UCP_DT_LOCAL_SGL_FIELD_LENGTHS), count)?;
        let addresses = field!(remote.remote_addrs, UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS);
        let addresses = array(addresses, count)?;
        let keys = array(field!(remote.rkeys, UCP_DT_REMOTE_SGL_FIELD_RKEYS), count)?;
        if array(field!(remote.lengths, UCP_DT_REMOTE_SGL_FIELD_LENGTHS), count)? != lengths {
            return Err(refusal!(INVALID, "the two SGLs of a put must have the same `lengths`"));
        }
        let block = |index: usize| {
            let (key, offset) =
                borrow(keys[index])?.locate(addresses[index], UCP_MEM_MAP_PROT_REMOTE_WRITE)?;
            let buffer = gpu::ordered(region(buffers[index], lengths[index], options.memory)?)?;
            Ok(Block { key: *key, offset, buffer })
        };
        (0..count).filter(|&index| lengths[index] > 0).map(block).collect()
    }
}

/// # Safety
/// `start` is null, or leads to `count` values.
unsafe fn array<'a, T>(start: Option<*const T>, count: usize) -> Result<&'a [T]> {
    match start.filter(|start| !start.is_null()) {
        _ if count == 0 => Ok(&[]),
        // SAFETY: the caller's promise.
        Some(start) => Ok(unsafe { std::slice::from_raw_parts(start, count) }),
        None => Err(refusal!(
            INVALID,
            "an SGL put needs `buffers`, `remote_addrs`, `rkeys`, and `lengths` on both sides"
        )),
    }
}
