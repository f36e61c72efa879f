//! Streams.

use std::ffi::{c_uint, c_void};

use super::{ucp_ep_h, ucs_status_t};

/// In the `flags` of a stream's receive: complete only once the buffer is full.
pub const UCP_STREAM_RECV_FLAG_WAITALL: u32 = 1 << 0;

/// Hears that `ucp_stream_recv_nb` is over.
pub type ucp_stream_recv_callback_t =
    Option<unsafe extern "C" fn(request: *mut c_void, status: ucs_status_t, length: usize)>;
/// Hears that `ucp_stream_recv_nbx` is over.
pub type ucp_stream_recv_nbx_callback_t = Option<
    unsafe extern "C" fn(
        request: *mut c_void,
        status: ucs_status_t,
        length: usize,
        user_data: *mut c_void,
    ),
>;

/// An endpoint whose stream has bytes.
#[repr(C)]
pub struct ucp_stream_poll_ep_t {
    /// The endpoint.
    pub ep: ucp_ep_h,
    /// What it was made with.
    pub user_data: *mut c_void,
    /// Zero.
    pub flags: c_uint,
    /// Zeros.
    pub reserved: [u8; 16],
}
