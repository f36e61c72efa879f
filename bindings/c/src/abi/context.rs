//! Versions, settings and contexts.

use std::ffi::{c_char, c_int, c_uint, c_void};

use super::ucs_thread_mode_t;

/// The major version of the UCP interface that this library offers.
pub const UCP_API_MAJOR: c_uint = 1;
/// Its minor version.
pub const UCP_API_MINOR: c_uint = 22;

/// The room for a name, with its final zero.
pub const UCP_ENTITY_NAME_MAX: usize = 32;

/// Settings and registered memory, shared by workers.
pub type ucp_context_h = *mut super::ucp_context;
/// Settings on their way to a context.
pub type ucp_config_t = super::ucp_config;
/// What to print of the settings, as `UCS_CONFIG_PRINT_*` bits.
pub type ucs_config_print_flags_t = c_uint;
/// Prepares the client's area of a request, once, before its first use.
pub type ucp_request_init_callback_t = Option<unsafe extern "C" fn(request: *mut c_void)>;
/// Undoes that, when the worker is destroyed.
pub type ucp_request_cleanup_callback_t = Option<unsafe extern "C" fn(request: *mut c_void)>;

/// The values.
pub const UCS_CONFIG_PRINT_CONFIG: ucs_config_print_flags_t = 1 << 0;
/// The title.
pub const UCS_CONFIG_PRINT_HEADER: ucs_config_print_flags_t = 1 << 1;
/// The help of each setting.
pub const UCS_CONFIG_PRINT_DOC: ucs_config_print_flags_t = 1 << 2;

/// Tagged messages.
pub const UCP_FEATURE_TAG: u64 = 1 << 0;
/// Put and get.
pub const UCP_FEATURE_RMA: u64 = 1 << 1;
/// Atomics on 32 bits.
pub const UCP_FEATURE_AMO32: u64 = 1 << 2;
/// Atomics on 64 bits.
pub const UCP_FEATURE_AMO64: u64 = 1 << 3;
/// Sleeping until a worker has something to do.
pub const UCP_FEATURE_WAKEUP: u64 = 1 << 4;
/// Streams. Asking is allowed, but their functions are unsupported.
pub const UCP_FEATURE_STREAM: u64 = 1 << 5;
/// Active messages.
pub const UCP_FEATURE_AM: u64 = 1 << 6;

/// What a context is made from.
#[repr(C)]
pub struct ucp_params_t {
    /// Which fields are in use, as `UCP_PARAM_FIELD_*` bits.
    pub field_mask: u64,
    /// `UCP_FEATURE_*` bits. Required.
    pub features: u64,
    /// The bytes at each request that belong to the client.
    pub request_size: usize,
    /// Prepares those bytes.
    pub request_init: ucp_request_init_callback_t,
    /// Undoes `request_init`.
    pub request_cleanup: ucp_request_cleanup_callback_t,
    /// Ignored: every mask is fast.
    pub tag_sender_mask: u64,
    /// Ignored: threads may always share a context.
    pub mt_workers_shared: c_int,
    /// Ignored.
    pub estimated_num_eps: usize,
    /// Ignored.
    pub estimated_num_ppn: usize,
    /// A name for printouts.
    pub name: *const c_char,
    /// Ignored.
    pub node_local_id: usize,
}

/// Selects `features`.
pub const UCP_PARAM_FIELD_FEATURES: u64 = 1 << 0;
/// Selects `request_size`.
pub const UCP_PARAM_FIELD_REQUEST_SIZE: u64 = 1 << 1;
/// Selects `request_init`.
pub const UCP_PARAM_FIELD_REQUEST_INIT: u64 = 1 << 2;
/// Selects `request_cleanup`.
pub const UCP_PARAM_FIELD_REQUEST_CLEANUP: u64 = 1 << 3;
/// Selects `tag_sender_mask`.
pub const UCP_PARAM_FIELD_TAG_SENDER_MASK: u64 = 1 << 4;
/// Selects `mt_workers_shared`.
pub const UCP_PARAM_FIELD_MT_WORKERS_SHARED: u64 = 1 << 5;
/// Selects `estimated_num_eps`.
pub const UCP_PARAM_FIELD_ESTIMATED_NUM_EPS: u64 = 1 << 6;
/// Selects `estimated_num_ppn`.
pub const UCP_PARAM_FIELD_ESTIMATED_NUM_PPN: u64 = 1 << 7;
/// Selects `name`.
pub const UCP_PARAM_FIELD_NAME: u64 = 1 << 8;
/// Selects `node_local_id`.
pub const UCP_PARAM_FIELD_NODE_LOCAL_ID: u64 = 1 << 9;

/// What can be asked of a context.
#[repr(C)]
pub struct ucp_context_attr_t {
    /// Which fields are in use, as `UCP_ATTR_FIELD_*` bits.
    pub field_mask: u64,
    /// The bytes that must lie before a request that the client supplies.
    pub request_size: usize,
    /// Always `UCS_THREAD_MODE_MULTI`.
    pub thread_mode: ucs_thread_mode_t,
    /// A bit for each memory type that transfers accept.
    pub memory_types: u64,
    /// Its name.
    pub name: [c_char; UCP_ENTITY_NAME_MAX],
    /// Always zero.
    pub device_counter_size: usize,
}

/// Selects `request_size`.
pub const UCP_ATTR_FIELD_REQUEST_SIZE: u64 = 1 << 0;
/// Selects `thread_mode`.
pub const UCP_ATTR_FIELD_THREAD_MODE: u64 = 1 << 1;
/// Selects `memory_types`.
pub const UCP_ATTR_FIELD_MEMORY_TYPES: u64 = 1 << 2;
/// Selects `name`.
pub const UCP_ATTR_FIELD_NAME: u64 = 1 << 3;
/// Selects `device_counter_size`.
pub const UCP_ATTR_FIELD_DEVICE_COUNTER_SIZE: u64 = 1 << 4;

/// What can be asked of the library.
#[repr(C)]
pub struct ucp_lib_attr_t {
    /// Which fields are in use, as `UCP_LIB_ATTR_FIELD_*` bits.
    pub field_mask: u64,
    /// Always `UCS_THREAD_MODE_MULTI`.
    pub max_thread_level: ucs_thread_mode_t,
}

/// Selects `max_thread_level`.
pub const UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL: u64 = 1 << 0;
