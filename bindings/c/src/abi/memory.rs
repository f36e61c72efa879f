//! Memory types, registered memory and atomics.

use std::ffi::{c_uint, c_void};

/// Where a buffer lives.
pub type ucs_memory_type_t = c_uint;

/// Ordinary memory.
pub const UCS_MEMORY_TYPE_HOST: ucs_memory_type_t = 0;
/// NVIDIA device memory.
pub const UCS_MEMORY_TYPE_CUDA: ucs_memory_type_t = 1;
/// NVIDIA managed memory.
pub const UCS_MEMORY_TYPE_CUDA_MANAGED: ucs_memory_type_t = 2;
/// AMD device memory.
pub const UCS_MEMORY_TYPE_ROCM: ucs_memory_type_t = 3;
/// AMD managed memory.
pub const UCS_MEMORY_TYPE_ROCM_MANAGED: ucs_memory_type_t = 4;
/// Intel device memory. Unsupported.
pub const UCS_MEMORY_TYPE_ZE_DEVICE: ucs_memory_type_t = 7;
/// To be detected, as is any value not named here.
pub const UCS_MEMORY_TYPE_UNKNOWN: ucs_memory_type_t = 10;

/// Memory that is open to one-sided access.
pub type ucp_mem_h = *mut super::ucp_mem;
/// What reaches one such region of a peer.
pub type ucp_rkey_h = *mut super::ucp_rkey;

/// In `flags`: makes no difference, as nothing is pinned.
pub const UCP_MEM_MAP_NONBLOCK: c_uint = 1 << 0;
/// In `flags`: allocate the memory.
pub const UCP_MEM_MAP_ALLOCATE: c_uint = 1 << 1;
/// In `flags`: allocate host memory at exactly `address`, a page's, in place of whatever is there.
pub const UCP_MEM_MAP_FIXED: c_uint = 1 << 2;
/// In `flags`: makes no difference, as no network card needs the pages. Excludes `NONBLOCK`.
pub const UCP_MEM_MAP_LOCK: c_uint = 1 << 4;
/// In `prot`: makes no difference.
pub const UCP_MEM_MAP_PROT_LOCAL_READ: c_uint = 1 << 0;
/// In `prot`: makes no difference.
pub const UCP_MEM_MAP_PROT_LOCAL_WRITE: c_uint = 1 << 1;
/// In `prot`: peers may get.
pub const UCP_MEM_MAP_PROT_REMOTE_READ: c_uint = 1 << 8;
/// In `prot`: peers may put.
pub const UCP_MEM_MAP_PROT_REMOTE_WRITE: c_uint = 1 << 9;

/// What to register or allocate.
#[repr(C)]
pub struct ucp_mem_map_params_t {
    /// Which fields are in use, as `UCP_MEM_MAP_PARAM_FIELD_*` bits.
    pub field_mask: u64,
    /// The first byte, unless it is to be allocated.
    pub address: *mut c_void,
    /// The length in bytes. Required.
    pub length: usize,
    /// `UCP_MEM_MAP_*` bits.
    pub flags: c_uint,
    /// `UCP_MEM_MAP_PROT_*` bits; all by default.
    pub prot: c_uint,
    /// Where it lives, or is to be allocated.
    pub memory_type: ucs_memory_type_t,
    /// Unsupported, unless it is null.
    pub exported_memh_buffer: *const c_void,
}

/// Selects `address`.
pub const UCP_MEM_MAP_PARAM_FIELD_ADDRESS: u64 = 1 << 0;
/// Selects `length`.
pub const UCP_MEM_MAP_PARAM_FIELD_LENGTH: u64 = 1 << 1;
/// Selects `flags`.
pub const UCP_MEM_MAP_PARAM_FIELD_FLAGS: u64 = 1 << 2;
/// Selects `prot`.
pub const UCP_MEM_MAP_PARAM_FIELD_PROT: u64 = 1 << 3;
/// Selects `memory_type`.
pub const UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE: u64 = 1 << 4;
/// Selects `exported_memh_buffer`.
pub const UCP_MEM_MAP_PARAM_FIELD_EXPORTED_MEMH_BUFFER: u64 = 1 << 5;

/// What can be asked of registered memory.
#[repr(C)]
pub struct ucp_mem_attr_t {
    /// Which fields are in use, as `UCP_MEM_ATTR_FIELD_*` bits.
    pub field_mask: u64,
    /// The first byte.
    pub address: *mut c_void,
    /// The length in bytes.
    pub length: usize,
    /// Where it lives.
    pub mem_type: ucs_memory_type_t,
}

/// Selects `address`.
pub const UCP_MEM_ATTR_FIELD_ADDRESS: u64 = 1 << 0;
/// Selects `length`.
pub const UCP_MEM_ATTR_FIELD_LENGTH: u64 = 1 << 1;
/// Selects `mem_type`.
pub const UCP_MEM_ATTR_FIELD_MEM_TYPE: u64 = 1 << 2;

/// How to pack a key.
#[repr(C)]
pub struct ucp_memh_pack_params_t {
    /// Which fields are in use, as `UCP_MEMH_PACK_PARAM_FIELD_*` bits.
    pub field_mask: u64,
    /// `UCP_MEMH_PACK_FLAG_*` bits.
    pub flags: u64,
}

/// Selects `flags`.
pub const UCP_MEMH_PACK_PARAM_FIELD_FLAGS: u64 = 1 << 0;

/// Pack the handle for a peer to map. Unsupported.
pub const UCP_MEMH_PACK_FLAG_EXPORT: u64 = 1 << 0;

/// How to free a packed key. It has no fields yet.
#[repr(C)]
pub struct ucp_memh_buffer_release_params_t {
    /// Zero.
    pub field_mask: u64,
}

/// Advice on a part of registered memory. All fields are required.
#[repr(C)]
pub struct ucp_mem_advise_params_t {
    /// Which fields are in use, as `UCP_MEM_ADVISE_PARAM_FIELD_*` bits.
    pub field_mask: u64,
    /// The first byte.
    pub address: *mut c_void,
    /// The length in bytes.
    pub length: usize,
    /// The advice.
    pub advice: c_uint,
}

/// Selects `address`.
pub const UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS: u64 = 1 << 0;
/// Selects `length`.
pub const UCP_MEM_ADVISE_PARAM_FIELD_LENGTH: u64 = 1 << 1;
/// Selects `advice`.
pub const UCP_MEM_ADVISE_PARAM_FIELD_ADVICE: u64 = 1 << 2;

/// An operation of `ucp_atomic_op_nbx`.
pub type ucp_atomic_op_t = c_uint;

/// Adds, wrapping.
pub const UCP_ATOMIC_OP_ADD: ucp_atomic_op_t = 0;
/// Replaces the word.
pub const UCP_ATOMIC_OP_SWAP: ucp_atomic_op_t = 1;
/// If the word equals the operand, replaces it with what the reply buffer holds.
pub const UCP_ATOMIC_OP_CSWAP: ucp_atomic_op_t = 2;
/// Bitwise and.
pub const UCP_ATOMIC_OP_AND: ucp_atomic_op_t = 3;
/// Bitwise or.
pub const UCP_ATOMIC_OP_OR: ucp_atomic_op_t = 4;
/// Bitwise exclusive or.
pub const UCP_ATOMIC_OP_XOR: ucp_atomic_op_t = 5;

/// An operation of `ucp_atomic_post`.
pub type ucp_atomic_post_op_t = c_uint;

/// As `UCP_ATOMIC_OP_ADD`.
pub const UCP_ATOMIC_POST_OP_ADD: ucp_atomic_post_op_t = 0;
/// As `UCP_ATOMIC_OP_AND`.
pub const UCP_ATOMIC_POST_OP_AND: ucp_atomic_post_op_t = 1;
/// As `UCP_ATOMIC_OP_OR`.
pub const UCP_ATOMIC_POST_OP_OR: ucp_atomic_post_op_t = 2;
/// As `UCP_ATOMIC_OP_XOR`.
pub const UCP_ATOMIC_POST_OP_XOR: ucp_atomic_post_op_t = 3;

/// An operation of `ucp_atomic_fetch_nb`.
pub type ucp_atomic_fetch_op_t = c_uint;

/// As `UCP_ATOMIC_OP_ADD`.
pub const UCP_ATOMIC_FETCH_OP_FADD: ucp_atomic_fetch_op_t = 0;
/// As `UCP_ATOMIC_OP_SWAP`.
pub const UCP_ATOMIC_FETCH_OP_SWAP: ucp_atomic_fetch_op_t = 1;
/// As `UCP_ATOMIC_OP_CSWAP`.
pub const UCP_ATOMIC_FETCH_OP_CSWAP: ucp_atomic_fetch_op_t = 2;
/// As `UCP_ATOMIC_OP_AND`.
pub const UCP_ATOMIC_FETCH_OP_FAND: ucp_atomic_fetch_op_t = 3;
/// As `UCP_ATOMIC_OP_OR`.
pub const UCP_ATOMIC_FETCH_OP_FOR: ucp_atomic_fetch_op_t = 4;
/// As `UCP_ATOMIC_OP_XOR`.
pub const UCP_ATOMIC_FETCH_OP_FXOR: ucp_atomic_fetch_op_t = 5;
