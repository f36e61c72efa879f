//! Workers and their addresses.

use std::ffi::{c_char, c_int, c_uint, c_ulong, c_void};

use super::UCP_ENTITY_NAME_MAX;

/// What sends, receives and makes progress.
pub type ucp_worker_h = *mut super::ucp_worker;
/// Which threads may use an object.
pub type ucs_thread_mode_t = c_uint;

/// The bytes by which a worker is reached. They carry their own length.
pub struct ucp_address_t(());

/// One thread.
pub const UCS_THREAD_MODE_SINGLE: ucs_thread_mode_t = 0;
/// Any thread, one at a time.
pub const UCS_THREAD_MODE_SERIALIZED: ucs_thread_mode_t = 1;
/// Any threads at once.
pub const UCS_THREAD_MODE_MULTI: ucs_thread_mode_t = 2;

/// In `events`: the client's epoll set reports the worker edge-triggered.
pub const UCP_WAKEUP_EDGE: c_uint = 1 << 16;

/// In `address_flags`: an address that leads only over TCP.
pub const UCP_WORKER_ADDRESS_FLAG_NET_ONLY: u32 = 1 << 0;

/// A set of processors.
#[repr(C)]
pub struct ucs_cpu_set_t {
    /// A bit for each.
    pub ucs_bits: [c_ulong; 16],
}

/// What a worker is made from.
#[repr(C)]
pub struct ucp_worker_params_t {
    /// Which fields are in use, as `UCP_WORKER_PARAM_FIELD_*` bits.
    pub field_mask: u64,
    /// Which threads may use it; one by default.
    pub thread_mode: ucs_thread_mode_t,
    /// Ignored.
    pub cpu_mask: ucs_cpu_set_t,
    /// `UCP_WAKEUP_EDGE` or not. Every kind of event wakes a worker.
    pub events: c_uint,
    /// What `event_fd` reports for this worker.
    pub user_data: *mut c_void,
    /// An epoll set of the client's, to which the worker adds itself.
    pub event_fd: c_int,
    /// Ignored.
    pub flags: u64,
    /// A name for printouts.
    pub name: *const c_char,
    /// The alignment of the payloads that handlers get, a power of two.
    pub am_alignment: usize,
    /// What a listener is told, under `UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID`.
    pub client_id: u64,
}

/// Selects `thread_mode`.
pub const UCP_WORKER_PARAM_FIELD_THREAD_MODE: u64 = 1 << 0;
/// Selects `cpu_mask`.
pub const UCP_WORKER_PARAM_FIELD_CPU_MASK: u64 = 1 << 1;
/// Selects `events`.
pub const UCP_WORKER_PARAM_FIELD_EVENTS: u64 = 1 << 2;
/// Selects `user_data`.
pub const UCP_WORKER_PARAM_FIELD_USER_DATA: u64 = 1 << 3;
/// Selects `event_fd`.
pub const UCP_WORKER_PARAM_FIELD_EVENT_FD: u64 = 1 << 4;
/// Selects `flags`.
pub const UCP_WORKER_PARAM_FIELD_FLAGS: u64 = 1 << 5;
/// Selects `name`.
pub const UCP_WORKER_PARAM_FIELD_NAME: u64 = 1 << 6;
/// Selects `am_alignment`.
pub const UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT: u64 = 1 << 7;
/// Selects `client_id`.
pub const UCP_WORKER_PARAM_FIELD_CLIENT_ID: u64 = 1 << 8;

/// What can be asked of a worker.
#[repr(C)]
pub struct ucp_worker_attr_t {
    /// Which fields are in use, as `UCP_WORKER_ATTR_FIELD_*` bits.
    pub field_mask: u64,
    /// Which threads may use it.
    pub thread_mode: ucs_thread_mode_t,
    /// Given by the caller: which address is wanted.
    pub address_flags: u32,
    /// Its address, for `ucp_worker_release_address`.
    pub address: *mut ucp_address_t,
    /// The length of `address`.
    pub address_length: usize,
    /// The longest header of an active message.
    pub max_am_header: usize,
    /// Its name.
    pub name: [c_char; UCP_ENTITY_NAME_MAX],
    /// The room that a request's description needs.
    pub max_debug_string: usize,
}

/// Selects `thread_mode`.
pub const UCP_WORKER_ATTR_FIELD_THREAD_MODE: u64 = 1 << 0;
/// Selects `address_flags`.
pub const UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS: u64 = 1 << 2;
/// Selects `address`.
pub const UCP_WORKER_ATTR_FIELD_ADDRESS: u64 = 1 << 1;
/// Selects `max_am_header`.
pub const UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER: u64 = 1 << 3;
/// Selects `name`.
pub const UCP_WORKER_ATTR_FIELD_NAME: u64 = 1 << 4;
/// Selects `max_debug_string`.
pub const UCP_WORKER_ATTR_FIELD_MAX_INFO_STRING: u64 = 1 << 5;

/// What can be asked of an address.
#[repr(C)]
pub struct ucp_worker_address_attr_t {
    /// Which fields are in use, as `UCP_WORKER_ADDRESS_ATTR_FIELD_*` bits.
    pub field_mask: u64,
    /// The worker's identity.
    pub worker_uid: u64,
}

/// Selects `worker_uid`.
pub const UCP_WORKER_ADDRESS_ATTR_FIELD_UID: u64 = 1 << 0;
