//! C's numbers for datatypes and memory types.

use tagwire::MemoryType;

use crate::abi::*;
use crate::boundary::{Result, UNSUPPORTED, refusal};

/// The datatype of plain bytes.
pub(crate) const BYTES: ucp_datatype_t = 1 << UCP_DATATYPE_SHIFT | UCP_DATATYPE_CONTIG;

/// Each memory type, at the index that is its number in C.
pub(crate) const MEMORY_TYPES: [MemoryType; 5] = [
    MemoryType::Host,
    MemoryType::Cuda,
    MemoryType::CudaManaged,
    MemoryType::Rocm,
    MemoryType::RocmManaged,
];

/// `None` if the type is to be detected. Each version of UCX has its own number for "unknown", so
/// that is any number but ours and that of a device that the CPU cannot read.
#[inline(always)]
pub(crate) fn memory_type(number: ucs_memory_type_t) -> Result<Option<MemoryType>> {
    match MEMORY_TYPES.get(number as usize) {
        None if number == UCS_MEMORY_TYPE_ZE_DEVICE => {
            Err(refusal!(UNSUPPORTED, "UCS_MEMORY_TYPE_ZE_DEVICE is unsupported"))
        }
        known => Ok(known.copied()),
    }
}
