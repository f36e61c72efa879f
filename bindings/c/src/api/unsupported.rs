//! Functions that we do not offer. They exist because clients bind every name when they load.
//!
//! They read no argument, so they declare none, which every C calling convention on Linux allows.
//! They are not in our header.

use crate::abi::*;
use crate::boundary::{refusal, status_pointer};

macro_rules! unsupported {
    ($type:ty = $answer:expr; $($name:ident)+) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> $type {
            refusal!($answer, "{} is unsupported", stringify!($name))
        }
    )+};
}

unsupported! {
    ucs_status_t = UCS_ERR_UNSUPPORTED;
    ucp_atomic_add32 ucp_atomic_add64 ucp_atomic_cswap32 ucp_atomic_cswap64
    ucp_atomic_fadd32 ucp_atomic_fadd64 ucp_atomic_swap32 ucp_atomic_swap64
    ucp_device_local_mem_list_create ucp_device_remote_mem_list_create
    ucp_rkey_compare
}

unsupported! {
    ucs_status_ptr_t = status_pointer(UCS_ERR_UNSUPPORTED);
    ucp_ep_modify_nb
}

unsupported! {
    ucs_status_ptr_t = std::ptr::null_mut();
    ucp_request_alloc
}

unsupported! {
    () = ();
    ucp_device_mem_list_release ucp_mem_print_info
}
