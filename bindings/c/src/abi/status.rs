//! How calls end.

use std::ffi::{CStr, c_void};

/// `UCS_OK`, `UCS_INPROGRESS` or a negative error.
pub type ucs_status_t = i8;
/// Null if the operation is done, an error cast to a pointer, or else a request.
pub type ucs_status_ptr_t = *mut c_void;

/// Success.
pub const UCS_OK: ucs_status_t = 0;
/// Operation in progress.
pub const UCS_INPROGRESS: ucs_status_t = 1;
/// No message is waiting.
pub const UCS_ERR_NO_MESSAGE: ucs_status_t = -1;
/// The operation cannot start now.
pub const UCS_ERR_NO_RESOURCE: ucs_status_t = -2;
/// Input/output error.
pub const UCS_ERR_IO_ERROR: ucs_status_t = -3;
/// Out of memory.
pub const UCS_ERR_NO_MEMORY: ucs_status_t = -4;
/// Invalid parameter.
pub const UCS_ERR_INVALID_PARAM: ucs_status_t = -5;
/// No allowed transport reaches the peer.
pub const UCS_ERR_UNREACHABLE: ucs_status_t = -6;
/// Invalid address or key.
pub const UCS_ERR_INVALID_ADDR: ucs_status_t = -7;
/// Not implemented.
pub const UCS_ERR_NOT_IMPLEMENTED: ucs_status_t = -8;
/// Message truncated.
pub const UCS_ERR_MESSAGE_TRUNCATED: ucs_status_t = -9;
/// No progress.
pub const UCS_ERR_NO_PROGRESS: ucs_status_t = -10;
/// The buffer is too small.
pub const UCS_ERR_BUFFER_TOO_SMALL: ucs_status_t = -11;
/// No such element.
pub const UCS_ERR_NO_ELEM: ucs_status_t = -12;
/// Some connections failed.
pub const UCS_ERR_SOME_CONNECTS_FAILED: ucs_status_t = -13;
/// No usable transport or device.
pub const UCS_ERR_NO_DEVICE: ucs_status_t = -14;
/// Busy.
pub const UCS_ERR_BUSY: ucs_status_t = -15;
/// Cancelled.
pub const UCS_ERR_CANCELED: ucs_status_t = -16;
/// Shared memory error.
pub const UCS_ERR_SHMEM_SEGMENT: ucs_status_t = -17;
/// Already exists.
pub const UCS_ERR_ALREADY_EXISTS: ucs_status_t = -18;
/// Out of range.
pub const UCS_ERR_OUT_OF_RANGE: ucs_status_t = -19;
/// Timed out.
pub const UCS_ERR_TIMED_OUT: ucs_status_t = -20;
/// A limit on descriptors or memory was reached.
pub const UCS_ERR_EXCEEDS_LIMIT: ucs_status_t = -21;
/// Unsupported operation.
pub const UCS_ERR_UNSUPPORTED: ucs_status_t = -22;
/// Rejected by the peer.
pub const UCS_ERR_REJECTED: ucs_status_t = -23;
/// Not connected.
pub const UCS_ERR_NOT_CONNECTED: ucs_status_t = -24;
/// The peer exited, closed by force or was cut off.
pub const UCS_ERR_CONNECTION_RESET: ucs_status_t = -25;
/// The endpoint timed out.
pub const UCS_ERR_ENDPOINT_TIMEOUT: ucs_status_t = -80;
/// Below every error.
pub const UCS_ERR_LAST: ucs_status_t = -100;

/// The names are part of the interface: clients put them in exceptions, and match them.
pub(crate) fn describe(status: ucs_status_t) -> &'static CStr {
    match status {
        UCS_OK => c"Success",
        UCS_INPROGRESS => c"Operation in progress",
        UCS_ERR_NO_MESSAGE => c"No pending message",
        UCS_ERR_NO_RESOURCE => c"No resources are available to initiate the operation",
        UCS_ERR_IO_ERROR => c"Input/output error",
        UCS_ERR_NO_MEMORY => c"Out of memory",
        UCS_ERR_INVALID_PARAM => c"Invalid parameter",
        UCS_ERR_UNREACHABLE => c"Destination is unreachable",
        UCS_ERR_INVALID_ADDR => c"Address not valid",
        UCS_ERR_NOT_IMPLEMENTED => c"Function not implemented",
        UCS_ERR_MESSAGE_TRUNCATED => c"Message truncated",
        UCS_ERR_NO_PROGRESS => c"No progress",
        UCS_ERR_BUFFER_TOO_SMALL => c"Provided buffer is too small",
        UCS_ERR_NO_ELEM => c"No such element",
        UCS_ERR_SOME_CONNECTS_FAILED => c"Failed to connect some of the requested endpoints",
        UCS_ERR_NO_DEVICE => c"No such device",
        UCS_ERR_BUSY => c"Device is busy",
        UCS_ERR_CANCELED => c"Request canceled",
        UCS_ERR_SHMEM_SEGMENT => c"Shared memory error",
        UCS_ERR_ALREADY_EXISTS => c"Element already exists",
        UCS_ERR_OUT_OF_RANGE => c"Index out of range",
        UCS_ERR_TIMED_OUT => c"Operation timed out",
        UCS_ERR_EXCEEDS_LIMIT => c"User-defined limit was reached",
        UCS_ERR_UNSUPPORTED => c"Unsupported operation",
        UCS_ERR_REJECTED => c"Operation rejected by remote peer",
        UCS_ERR_NOT_CONNECTED => c"Endpoint is not connected",
        UCS_ERR_CONNECTION_RESET => c"Connection reset by remote peer",
        UCS_ERR_ENDPOINT_TIMEOUT => c"Endpoint timeout",
        _ => c"Unknown error",
    }
}
