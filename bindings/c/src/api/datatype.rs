//! Datatypes.

use std::ffi::c_void;

use crate::abi::*;
use crate::boundary::*;
use crate::data::packed_size;
use crate::generic::Generic;

/// Makes a datatype that `ops`, which is copied, packs and unpacks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_dt_create_generic(
    ops: *const ucp_generic_dt_ops_t,
    context: *mut c_void,
    datatype: *mut ucp_datatype_t,
) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe {
        given(datatype)?.write(Generic::create(*reference(ops)?, context));
        Ok(())
    })
}

/// Frees a datatype of any class. Operations that use it go on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_dt_destroy(datatype: ucp_datatype_t) {
    // SAFETY: the C contract.
    to_nothing(|| unsafe { take_back(Generic::pointer(datatype)).map(drop) })
}

/// Answers questions about a buffer of a datatype.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_dt_query(
    datatype: ucp_datatype_t,
    attr: *mut ucp_datatype_attr_t,
) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe {
        let buffer = field!(attr.buffer, UCP_DATATYPE_ATTR_FIELD_BUFFER).unwrap_or_default();
        let count = field!(attr.count, UCP_DATATYPE_ATTR_FIELD_COUNT).unwrap_or(1);
        answer!(attr {
            UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE => packed_size: packed_size(buffer, count, datatype)?,
        });
        Ok(())
    })
}
