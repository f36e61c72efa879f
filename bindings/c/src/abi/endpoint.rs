//! Endpoints.

use std::ffi::{c_char, c_uint, c_void};

use libc::{sockaddr, sockaddr_storage, socklen_t};

use super::{UCP_ENTITY_NAME_MAX, ucp_address_t, ucs_status_t};

/// A worker's way to one peer.
pub type ucp_ep_h = *mut super::ucp_ep;
/// How a lost peer is handled. It makes no difference: requests always fail.
pub type ucp_err_handling_mode_t = c_uint;
/// Hears, once, that an endpoint's peer is lost. It may close the endpoint.
pub type ucp_err_handler_cb_t =
    Option<unsafe extern "C" fn(arg: *mut c_void, ep: ucp_ep_h, status: ucs_status_t)>;

/// No guarantee is asked for.
pub const UCP_ERR_HANDLING_MODE_NONE: ucp_err_handling_mode_t = 0;
/// Requests complete even if the peer is lost.
pub const UCP_ERR_HANDLING_MODE_PEER: ucp_err_handling_mode_t = 1;

/// In the `flags` of `ucp_ep_create`: connect to `sockaddr`.
pub const UCP_EP_PARAMS_FLAGS_CLIENT_SERVER: c_uint = 1 << 0;
/// The same: a hint, ignored.
pub const UCP_EP_PARAMS_FLAGS_NO_LOOPBACK: c_uint = 1 << 1;
/// The same: tell the listener the worker's `client_id`.
pub const UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID: c_uint = 1 << 2;

/// In the `flags` of `ucp_ep_close_nbx`: cancel what is unfinished.
pub const UCP_EP_CLOSE_FLAG_FORCE: u32 = 1 << 0;

/// For `ucp_ep_close_nb`: cancel what is unfinished.
pub const UCP_EP_CLOSE_MODE_FORCE: c_uint = 0;
/// For `ucp_ep_close_nb`: wait for what is unfinished.
pub const UCP_EP_CLOSE_MODE_FLUSH: c_uint = 1;

/// An error handler.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_err_handler_t {
    /// The function.
    pub cb: ucp_err_handler_cb_t,
    /// Its first argument, unless the endpoint has `user_data`.
    pub arg: *mut c_void,
}

/// A socket address.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucs_sock_addr_t {
    /// The address.
    pub addr: *const sockaddr,
    /// Its length.
    pub addrlen: socklen_t,
}

/// What an endpoint is made from.
#[repr(C)]
pub struct ucp_ep_params_t {
    /// Which fields are in use, as `UCP_EP_PARAM_FIELD_*` bits.
    pub field_mask: u64,
    /// The peer, unless `sockaddr` or `conn_request` names it.
    pub address: *const ucp_address_t,
    /// Ignored.
    pub err_mode: ucp_err_handling_mode_t,
    /// Called if the peer is lost.
    pub err_handler: ucp_err_handler_t,
    /// For `ucp_ep_query`, and the first argument of the error handler.
    pub user_data: *mut c_void,
    /// `UCP_EP_PARAMS_FLAGS_*` bits.
    pub flags: c_uint,
    /// The listener to connect to.
    pub sockaddr: ucs_sock_addr_t,
    /// The caller to accept. The request is dead afterwards, even if that fails.
    pub conn_request: super::ucp_conn_request_h,
    /// A name for printouts.
    pub name: *const c_char,
    /// Ignored.
    pub local_sockaddr: ucs_sock_addr_t,
}

/// Selects `address`.
pub const UCP_EP_PARAM_FIELD_REMOTE_ADDRESS: u64 = 1 << 0;
/// Selects `err_mode`.
pub const UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE: u64 = 1 << 1;
/// Selects `err_handler`.
pub const UCP_EP_PARAM_FIELD_ERR_HANDLER: u64 = 1 << 2;
/// Selects `user_data`.
pub const UCP_EP_PARAM_FIELD_USER_DATA: u64 = 1 << 3;
/// Selects `flags`.
pub const UCP_EP_PARAM_FIELD_FLAGS: u64 = 1 << 5;
/// Selects `sockaddr`.
pub const UCP_EP_PARAM_FIELD_SOCK_ADDR: u64 = 1 << 4;
/// Selects `conn_request`.
pub const UCP_EP_PARAM_FIELD_CONN_REQUEST: u64 = 1 << 6;
/// Selects `name`.
pub const UCP_EP_PARAM_FIELD_NAME: u64 = 1 << 7;
/// Selects `local_sockaddr`.
pub const UCP_EP_PARAM_FIELD_LOCAL_SOCK_ADDR: u64 = 1 << 8;

/// A transport that an endpoint uses.
#[repr(C)]
pub struct ucp_transport_entry_t {
    /// UCX's name for it.
    pub transport_name: *const c_char,
    /// `memory` or `network`.
    pub device_name: *const c_char,
}

/// Room for the transports that an endpoint uses.
#[repr(C)]
pub struct ucp_transports_t {
    /// The room.
    pub entries: *mut ucp_transport_entry_t,
    /// How many fit; afterwards, how many were written.
    pub num_entries: c_uint,
    /// The size of one entry.
    pub entry_size: usize,
}

/// What can be asked of an endpoint.
#[repr(C)]
pub struct ucp_ep_attr_t {
    /// Which fields are in use, as `UCP_EP_ATTR_FIELD_*` bits.
    pub field_mask: u64,
    /// Its name.
    pub name: [c_char; UCP_ENTITY_NAME_MAX],
    /// This end of a connection. An endpoint to an address gives `UCS_ERR_NOT_CONNECTED`.
    pub local_sockaddr: sockaddr_storage,
    /// The other end, likewise.
    pub remote_sockaddr: sockaddr_storage,
    /// What carries its messages.
    pub transports: ucp_transports_t,
    /// What it was made with.
    pub user_data: *mut c_void,
}

/// Selects `name`.
pub const UCP_EP_ATTR_FIELD_NAME: u64 = 1 << 0;
/// Selects `local_sockaddr`.
pub const UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR: u64 = 1 << 1;
/// Selects `remote_sockaddr`.
pub const UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR: u64 = 1 << 2;
/// Selects `transports`.
pub const UCP_EP_ATTR_FIELD_TRANSPORTS: u64 = 1 << 3;
/// Selects `user_data`.
pub const UCP_EP_ATTR_FIELD_USER_DATA: u64 = 1 << 4;

/// What `ucp_ep_evaluate_perf` is to estimate.
#[repr(C)]
pub struct ucp_ep_evaluate_perf_param_t {
    /// Which fields are in use, as `UCP_EP_PERF_PARAM_FIELD_*` bits.
    pub field_mask: u64,
    /// The bytes of a message. Required.
    pub message_size: usize,
}

/// Selects `message_size`.
pub const UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE: u64 = 1 << 0;

/// Its estimate.
#[repr(C)]
pub struct ucp_ep_evaluate_perf_attr_t {
    /// Which fields are in use, as `UCP_EP_PERF_ATTR_FIELD_*` bits.
    pub field_mask: u64,
    /// How long the message takes, in seconds.
    pub estimated_time: f64,
}

/// Selects `estimated_time`.
pub const UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME: u64 = 1 << 0;
