//! What operations take: datatypes, callbacks and parameters.

use std::ffi::{c_char, c_void};

use super::{ucp_mem_h, ucp_rkey_h, ucs_memory_type_t, ucs_status_t};

/// A message's tag, or a mask over tags.
pub type ucp_tag_t = u64;
/// A message that a probe has found.
pub type ucp_tag_message_h = *mut super::ucp_recv_desc;
/// How a buffer is laid out: a class in the low bits, and its detail above them.
pub type ucp_datatype_t = u64;

/// Elements end to end. The detail is their size.
pub const UCP_DATATYPE_CONTIG: ucp_datatype_t = 0;
/// An array of `ucp_dt_iov_t`.
pub const UCP_DATATYPE_IOV: ucp_datatype_t = 2;
/// The blocks of one put: a `ucp_dt_local_sgl_t`, with a `ucp_dt_remote_sgl_t` as `remote`.
pub const UCP_DATATYPE_SGL: ucp_datatype_t = 4;
/// Packed and unpacked by the client's functions.
pub const UCP_DATATYPE_GENERIC: ucp_datatype_t = 7;
/// How many bits the class takes.
pub const UCP_DATATYPE_SHIFT: ucp_datatype_t = 3;
/// Those bits.
pub const UCP_DATATYPE_CLASS_MASK: ucp_datatype_t = 7;

/// One piece of a scatter-gather list.
#[repr(C)]
pub struct ucp_dt_iov_t {
    /// The first byte.
    pub buffer: *mut c_void,
    /// The length in bytes.
    pub length: usize,
}

/// Our side of a put of many blocks. Its arrays are read during the call.
#[repr(C)]
pub struct ucp_dt_local_sgl_t {
    /// Which fields are in use, as `UCP_DT_LOCAL_SGL_FIELD_*` bits.
    pub field_mask: u64,
    /// Each block's first byte. Required.
    pub buffers: *const *mut c_void,
    /// Each block's length in bytes. Required.
    pub lengths: *const usize,
    /// Ignored: buffers need no registration.
    pub memhs: *const ucp_mem_h,
    /// Unsupported.
    pub counts: *const usize,
    /// Ignored without `counts`.
    pub strides: *const usize,
}

/// Selects `buffers`.
pub const UCP_DT_LOCAL_SGL_FIELD_BUFFERS: u64 = 1 << 0;
/// Selects `lengths`.
pub const UCP_DT_LOCAL_SGL_FIELD_LENGTHS: u64 = 1 << 1;
/// Selects `memhs`.
pub const UCP_DT_LOCAL_SGL_FIELD_MEMHS: u64 = 1 << 2;
/// Selects `counts`.
pub const UCP_DT_LOCAL_SGL_FIELD_COUNTS: u64 = 1 << 3;
/// Selects `strides`.
pub const UCP_DT_LOCAL_SGL_FIELD_STRIDES: u64 = 1 << 4;

/// The peer's side of such a put. All fields are required.
#[repr(C)]
pub struct ucp_dt_remote_sgl_t {
    /// Which fields are in use, as `UCP_DT_REMOTE_SGL_FIELD_*` bits.
    pub field_mask: u64,
    /// Where each block goes.
    pub remote_addrs: *const u64,
    /// The same lengths as ours.
    pub lengths: *const usize,
    /// The key to each block's region.
    pub rkeys: *const ucp_rkey_h,
}

/// Selects `remote_addrs`.
pub const UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS: u64 = 1 << 0;
/// Selects `lengths`.
pub const UCP_DT_REMOTE_SGL_FIELD_LENGTHS: u64 = 1 << 1;
/// Selects `rkeys`.
pub const UCP_DT_REMOTE_SGL_FIELD_RKEYS: u64 = 1 << 2;

/// The functions of a generic datatype.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucp_generic_dt_ops_t {
    /// Makes the state for one send.
    pub start_pack: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            buffer: *const c_void,
            count: usize,
        ) -> *mut c_void,
    >,
    /// Makes the state for one receive.
    pub start_unpack: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            buffer: *mut c_void,
            count: usize,
        ) -> *mut c_void,
    >,
    /// The length of the whole, packed.
    pub packed_size: Option<unsafe extern "C" fn(state: *mut c_void) -> usize>,
    /// Packs some bytes from `offset` on, and returns how many.
    pub pack: Option<
        unsafe extern "C" fn(
            state: *mut c_void,
            offset: usize,
            dest: *mut c_void,
            max_length: usize,
        ) -> usize,
    >,
    /// Unpacks `length` bytes that belong at `offset`.
    pub unpack: Option<
        unsafe extern "C" fn(
            state: *mut c_void,
            offset: usize,
            src: *const c_void,
            length: usize,
        ) -> ucs_status_t,
    >,
    /// Frees the state. It is called once for each start.
    pub finish: Option<unsafe extern "C" fn(state: *mut c_void)>,
}

/// What can be asked of a datatype.
#[repr(C)]
pub struct ucp_datatype_attr_t {
    /// Which fields are in use, as `UCP_DATATYPE_ATTR_FIELD_*` bits.
    pub field_mask: u64,
    /// The length of the buffer, packed.
    pub packed_size: usize,
    /// Given by the caller, unless the type is contiguous.
    pub buffer: *const c_void,
    /// Given by the caller; one by default.
    pub count: usize,
}

/// Selects `packed_size`.
pub const UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE: u64 = 1 << 0;
/// Selects `buffer`.
pub const UCP_DATATYPE_ATTR_FIELD_BUFFER: u64 = 1 << 1;
/// Selects `count`.
pub const UCP_DATATYPE_ATTR_FIELD_COUNT: u64 = 1 << 2;

/// A received message.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ucp_tag_recv_info_t {
    /// Its whole tag.
    pub sender_tag: ucp_tag_t,
    /// Its whole length, even if it was truncated.
    pub length: usize,
}

/// Hears that a send or flush of an `_nb` function is over.
pub type ucp_send_callback_t =
    Option<unsafe extern "C" fn(request: *mut c_void, status: ucs_status_t)>;
/// Hears that a send, one-sided operation, flush or close is over.
pub type ucp_send_nbx_callback_t = Option<
    unsafe extern "C" fn(request: *mut c_void, status: ucs_status_t, user_data: *mut c_void),
>;
/// Hears that a receive of an `_nb` function is over.
pub type ucp_tag_recv_callback_t = Option<
    unsafe extern "C" fn(
        request: *mut c_void,
        status: ucs_status_t,
        info: *mut ucp_tag_recv_info_t,
    ),
>;
/// Hears that a tagged receive is over.
pub type ucp_tag_recv_nbx_callback_t = Option<
    unsafe extern "C" fn(
        request: *mut c_void,
        status: ucs_status_t,
        info: *const ucp_tag_recv_info_t,
        user_data: *mut c_void,
    ),
>;
/// Hears that an active message's payload has been received.
pub type ucp_am_recv_data_nbx_callback_t = Option<
    unsafe extern "C" fn(
        request: *mut c_void,
        status: ucs_status_t,
        length: usize,
        user_data: *mut c_void,
    ),
>;

/// The callback of an operation.
#[repr(C)]
#[derive(Clone, Copy)]
pub union ucp_request_callback_t {
    /// For everything but a receive.
    pub send: ucp_send_nbx_callback_t,
    /// For a tagged receive.
    pub recv: ucp_tag_recv_nbx_callback_t,
    /// For `ucp_stream_recv_nbx`.
    pub recv_stream: super::ucp_stream_recv_nbx_callback_t,
    /// For `ucp_am_recv_data_nbx`.
    pub recv_am: ucp_am_recv_data_nbx_callback_t,
}

/// Where a receive that is done at once describes its message.
#[repr(C)]
#[derive(Clone, Copy)]
pub union ucp_request_recv_info_t {
    /// For `ucp_am_recv_data_nbx`.
    pub length: *mut usize,
    /// For a tagged receive.
    pub tag_info: *mut ucp_tag_recv_info_t,
}

/// The options of an `_nbx` function.
#[repr(C)]
pub struct ucp_request_param_t {
    /// Which fields are in use, as `UCP_OP_ATTR_FIELD_*` bits.
    pub op_attr_mask: u32,
    /// Bits that belong to the function.
    pub flags: u32,
    /// The end of memory that the client supplies for the request.
    pub request: *mut c_void,
    /// Called when a request that was returned completes.
    pub cb: ucp_request_callback_t,
    /// The buffer's layout; bytes by default.
    pub datatype: ucp_datatype_t,
    /// The callback's last argument.
    pub user_data: *mut c_void,
    /// Where an atomic operation leaves the old value.
    pub reply_buffer: *mut c_void,
    /// Where the buffer lives, which spares detection.
    pub memory_type: ucs_memory_type_t,
    /// Where a receive that is done at once describes its message.
    pub recv_info: ucp_request_recv_info_t,
    /// Ignored: buffers need no registration.
    pub memh: ucp_mem_h,
    /// For a put of an SGL: the same as `datatype`.
    pub remote_datatype: ucp_datatype_t,
    /// For such a put: a `ucp_dt_remote_sgl_t`.
    pub remote: *const c_void,
    /// For such a put: the same as its `count`.
    pub remote_count: usize,
}

/// Selects `flags`.
pub const UCP_OP_ATTR_FIELD_FLAGS: u32 = 1 << 4;
/// Selects `request`.
pub const UCP_OP_ATTR_FIELD_REQUEST: u32 = 1 << 0;
/// Selects `cb`.
pub const UCP_OP_ATTR_FIELD_CALLBACK: u32 = 1 << 1;
/// Selects `datatype`.
pub const UCP_OP_ATTR_FIELD_DATATYPE: u32 = 1 << 3;
/// Selects `user_data`.
pub const UCP_OP_ATTR_FIELD_USER_DATA: u32 = 1 << 2;
/// Selects `reply_buffer`.
pub const UCP_OP_ATTR_FIELD_REPLY_BUFFER: u32 = 1 << 5;
/// Selects `memory_type`.
pub const UCP_OP_ATTR_FIELD_MEMORY_TYPE: u32 = 1 << 6;
/// Selects `recv_info`.
pub const UCP_OP_ATTR_FIELD_RECV_INFO: u32 = 1 << 7;
/// Selects `memh`.
pub const UCP_OP_ATTR_FIELD_MEMH: u32 = 1 << 8;
/// Selects `remote_datatype`.
pub const UCP_OP_ATTR_FIELD_REMOTE_DATATYPE: u32 = 1 << 9;
/// Selects `remote`.
pub const UCP_OP_ATTR_FIELD_REMOTE: u32 = 1 << 10;
/// Selects `remote_count`.
pub const UCP_OP_ATTR_FIELD_REMOTE_COUNT: u32 = 1 << 11;

/// Return a request even if the operation is done at once.
pub const UCP_OP_ATTR_FLAG_NO_IMM_CMPL: u32 = 1 << 16;
/// Send a message of up to 256 KiB without waiting for its receive, while the peer has room.
pub const UCP_OP_ATTR_FLAG_FAST_CMPL: u32 = 1 << 17;
/// Complete at once, or do nothing and give `UCS_ERR_NO_RESOURCE`. It applies to sends that are not
/// synchronous, tagged receives, puts and gets.
pub const UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL: u32 = 1 << 18;
/// A hint, ignored.
pub const UCP_OP_ATTR_FLAG_MULTI_SEND: u32 = 1 << 19;

/// What can be asked of a request.
#[repr(C)]
pub struct ucp_request_attr_t {
    /// Which fields are in use, as `UCP_REQUEST_ATTR_FIELD_*` bits.
    pub field_mask: u64,
    /// Room for a description.
    pub debug_string: *mut c_char,
    /// Given by the caller: the size of that room.
    pub debug_string_size: usize,
    /// As `ucp_request_check_status`.
    pub status: ucs_status_t,
    /// Where the operation's buffer lives.
    pub mem_type: ucs_memory_type_t,
}

/// Selects `debug_string`.
pub const UCP_REQUEST_ATTR_FIELD_INFO_STRING: u64 = 1 << 0;
/// Selects `debug_string_size`.
pub const UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE: u64 = 1 << 1;
/// Selects `status`.
pub const UCP_REQUEST_ATTR_FIELD_STATUS: u64 = 1 << 2;
/// Selects `mem_type`.
pub const UCP_REQUEST_ATTR_FIELD_MEM_TYPE: u64 = 1 << 3;
