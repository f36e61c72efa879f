//! Listeners and connection requests.

use std::ffi::c_void;

use libc::sockaddr_storage;

use super::{ucp_ep_h, ucs_sock_addr_t};

/// A port on which a worker takes connections.
pub type ucp_listener_h = *mut super::ucp_listener;
/// A caller that waits for `ucp_ep_create`, on any worker, or for `ucp_listener_reject`.
pub type ucp_conn_request_h = *mut super::ucp_conn_request;

/// Gets the endpoint of a caller that has been accepted.
pub type ucp_listener_accept_callback_t =
    Option<unsafe extern "C" fn(ep: ucp_ep_h, arg: *mut c_void)>;
/// Gets a caller's request, to be answered now or later.
pub type ucp_listener_conn_callback_t =
    Option<unsafe extern "C" fn(conn_request: ucp_conn_request_h, arg: *mut c_void)>;

/// A handler for a listener that accepts everyone.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_listener_accept_handler_t {
    /// The function.
    pub cb: ucp_listener_accept_callback_t,
    /// Its last argument.
    pub arg: *mut c_void,
}

/// A handler that decides about each caller.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_listener_conn_handler_t {
    /// The function.
    pub cb: ucp_listener_conn_callback_t,
    /// Its last argument.
    pub arg: *mut c_void,
}

/// What a listener is made from. It takes one of the two handlers.
#[repr(C)]
pub struct ucp_listener_params_t {
    /// Which fields are in use, as `UCP_LISTENER_PARAM_FIELD_*` bits.
    pub field_mask: u64,
    /// Where to listen. With port 0, the system chooses one.
    pub sockaddr: ucs_sock_addr_t,
    /// Called with an endpoint to each caller.
    pub accept_handler: ucp_listener_accept_handler_t,
    /// Called with each caller's request.
    pub conn_handler: ucp_listener_conn_handler_t,
}

/// Selects `sockaddr`.
pub const UCP_LISTENER_PARAM_FIELD_SOCK_ADDR: u64 = 1 << 0;
/// Selects `accept_handler`.
pub const UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER: u64 = 1 << 1;
/// Selects `conn_handler`.
pub const UCP_LISTENER_PARAM_FIELD_CONN_HANDLER: u64 = 1 << 2;

/// What can be asked of a listener.
#[repr(C)]
pub struct ucp_listener_attr_t {
    /// Which fields are in use, as `UCP_LISTENER_ATTR_FIELD_*` bits.
    pub field_mask: u64,
    /// Where it listens, with its port.
    pub sockaddr: sockaddr_storage,
}

/// Selects `sockaddr`.
pub const UCP_LISTENER_ATTR_FIELD_SOCKADDR: u64 = 1 << 0;

/// What can be asked of a connection request.
#[repr(C)]
pub struct ucp_conn_request_attr_t {
    /// Which fields are in use, as `UCP_CONN_REQUEST_ATTR_FIELD_*` bits.
    pub field_mask: u64,
    /// Where the call came from.
    pub client_address: sockaddr_storage,
    /// The `client_id` that the caller says it has, or zero.
    pub client_id: u64,
}

/// Selects `client_address`.
pub const UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR: u64 = 1 << 0;
/// Selects `client_id`.
pub const UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID: u64 = 1 << 1;
