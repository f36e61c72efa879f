//! Active messages.

use std::ffi::{c_uint, c_void};

use super::{ucp_ep_h, ucs_status_t};

/// Give the handler an endpoint to reply on.
pub const UCP_AM_SEND_FLAG_REPLY: u32 = 1 << 0;
/// Call the handler only once the payload is there.
pub const UCP_AM_SEND_FLAG_EAGER: u32 = 1 << 1;
/// Keep the payload until the handler asks for it.
pub const UCP_AM_SEND_FLAG_RNDV: u32 = 1 << 2;
/// Makes no difference: the header is always copied at once.
pub const UCP_AM_SEND_FLAG_COPY_HEADER: u32 = 1 << 3;
/// For a handler. Makes no difference: messages are always whole.
pub const UCP_AM_FLAG_WHOLE_MSG: u32 = 1 << 0;
/// For a handler. Makes no difference: payloads may always be kept.
pub const UCP_AM_FLAG_PERSISTENT_DATA: u32 = 1 << 1;

/// Selects `reply_ep`.
pub const UCP_AM_RECV_ATTR_FIELD_REPLY_EP: u64 = 1 << 0;
/// `data` is the payload, which returning `UCS_INPROGRESS` keeps.
pub const UCP_AM_RECV_ATTR_FLAG_DATA: u64 = 1 << 16;
/// `data` only names the payload, for `ucp_am_recv_data_nbx`.
pub const UCP_AM_RECV_ATTR_FLAG_RNDV: u64 = 1 << 17;

/// Tells a `ucp_am_callback_t` that returning `UCS_INPROGRESS` keeps the payload.
pub const UCP_CB_PARAM_FLAG_DATA: c_uint = 1 << 0;

/// What a handler is told about a message.
#[repr(C)]
pub struct ucp_am_recv_param_t {
    /// `UCP_AM_RECV_ATTR_*` bits.
    pub recv_attr: u64,
    /// An endpoint to the sender.
    pub reply_ep: ucp_ep_h,
}

/// Handles a message. Unless it returns `UCS_INPROGRESS`, a payload it has not taken is dropped,
/// and the send of a rendezvous ends with the status that it returns.
pub type ucp_am_recv_callback_t = Option<
    unsafe extern "C" fn(
        arg: *mut c_void,
        header: *const c_void,
        header_length: usize,
        data: *mut c_void,
        length: usize,
        param: *const ucp_am_recv_param_t,
    ) -> ucs_status_t,
>;
/// The older form, which gets no header and always gets the payload itself.
pub type ucp_am_callback_t = Option<
    unsafe extern "C" fn(
        arg: *mut c_void,
        data: *mut c_void,
        length: usize,
        reply_ep: ucp_ep_h,
        flags: c_uint,
    ) -> ucs_status_t,
>;

/// A handler to set.
#[repr(C)]
pub struct ucp_am_handler_param_t {
    /// Which fields are in use, as `UCP_AM_HANDLER_PARAM_FIELD_*` bits.
    pub field_mask: u64,
    /// The messages it is for, up to 65,535. Required.
    pub id: c_uint,
    /// `UCP_AM_FLAG_*` bits.
    pub flags: u32,
    /// The function, or null to remove it. Required.
    pub cb: ucp_am_recv_callback_t,
    /// Its first argument.
    pub arg: *mut c_void,
}

/// Selects `id`.
pub const UCP_AM_HANDLER_PARAM_FIELD_ID: u64 = 1 << 0;
/// Selects `flags`.
pub const UCP_AM_HANDLER_PARAM_FIELD_FLAGS: u64 = 1 << 1;
/// Selects `cb`.
pub const UCP_AM_HANDLER_PARAM_FIELD_CB: u64 = 1 << 2;
/// Selects `arg`.
pub const UCP_AM_HANDLER_PARAM_FIELD_ARG: u64 = 1 << 3;
