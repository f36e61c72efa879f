//! The part of `<infiniband/verbs.h>` that we use, under its own names.
//!
//! A field whose name starts with `_` stands for others that we never touch. The conformance suite
//! checks every declaration against the real header, and the test double is built on this same file.

#![allow(non_camel_case_types, dead_code, reason = "the header's names, for several users")]

use std::ffi::{c_char, c_int, c_void};

/// Declares structures. The library allocates a `prefix`, which may go on past its last field here.
macro_rules! structures {
    ($($extent:ident $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {
        $(
            #[derive(Clone, Copy)]
            #[repr(C)]
            pub(crate) struct $name { $(pub(crate) $field: $type),* }

            impl Default for $name {
                fn default() -> Self {
                    // SAFETY: every field is a number, a raw pointer or an optional function.
                    unsafe { std::mem::zeroed() }
                }
            }
        )*

        /// Each one's name, extent and size, and each field's name, offset and size.
        #[cfg(test)]
        pub(crate) const STRUCTURES: &[(&str, &str, usize, &[Field])] = &[$(
            (stringify!($name), stringify!($extent), size_of::<$name>(), &[$(
                (stringify!($field), std::mem::offset_of!($name, $field), size_of::<$type>())
            ),*])
        ),*];
    };
}

#[cfg(test)]
type Field = (&'static str, usize, usize);

macro_rules! constants {
    ($($type:ty { $($name:ident = $value:expr),* $(,)? })*) => {
        $($(pub(crate) const $name: $type = $value;)*)*

        #[cfg(test)]
        pub(crate) const CONSTANTS: &[(&str, i64)] = &[$($((stringify!($name), $name as i64),)*)*];
    };
}

macro_rules! functions {
    ($(fn $name:ident($($type:ty),*) -> $result:ty;)*) => {
        /// The functions that the library exports. Posting and polling are in [`ibv_context_ops`].
        pub(crate) struct Api {
            $(pub(crate) $name: unsafe extern "C" fn($($type),*) -> $result,)*
        }

        impl Api {
            /// # Safety
            /// `find` must give the address of the libibverbs function of that name, if there is one.
            pub(crate) unsafe fn new(find: impl Fn(&str) -> Option<*mut c_void>) -> Option<Self> {
                // SAFETY: the caller's promise.
                Some(Self {$($name: unsafe {
                    std::mem::transmute::<*mut c_void, unsafe extern "C" fn($($type),*) -> $result>(
                        find(stringify!($name))?,
                    )
                },)*})
            }
        }

        /// Each one's name, result and arguments.
        #[cfg(test)]
        pub(crate) const FUNCTIONS: &[(&str, &str, &[&str])] =
            &[$((stringify!($name), stringify!($result), &[$(stringify!($type)),*])),*];
    };
}

functions! {
    fn ibv_get_device_list(*mut c_int) -> *mut *mut ibv_device;
    fn ibv_free_device_list(*mut *mut ibv_device) -> ();
    fn ibv_is_fork_initialized() -> u32;
    fn ibv_open_device(*mut ibv_device) -> *mut ibv_context;
    fn ibv_close_device(*mut ibv_context) -> c_int;
    fn ibv_query_device(*mut ibv_context, *mut ibv_device_attr) -> c_int;
    fn ibv_query_port(*mut ibv_context, u8, *mut _compat_ibv_port_attr) -> c_int;
    fn _ibv_query_gid_table(*mut ibv_context, *mut ibv_gid_entry, usize, u32, usize) -> isize;
    fn ibv_get_async_event(*mut ibv_context, *mut ibv_async_event) -> c_int;
    fn ibv_ack_async_event(*mut ibv_async_event) -> ();
    fn ibv_alloc_pd(*mut ibv_context) -> *mut ibv_pd;
    fn ibv_dealloc_pd(*mut ibv_pd) -> c_int;
    fn ibv_reg_mr(*mut ibv_pd, *mut c_void, usize, c_int) -> *mut ibv_mr;
    fn ibv_dereg_mr(*mut ibv_mr) -> c_int;
    fn ibv_create_comp_channel(*mut ibv_context) -> *mut ibv_comp_channel;
    fn ibv_destroy_comp_channel(*mut ibv_comp_channel) -> c_int;
    fn ibv_create_cq(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int) -> *mut ibv_cq;
    fn ibv_destroy_cq(*mut ibv_cq) -> c_int;
    fn ibv_get_cq_event(*mut ibv_comp_channel, *mut *mut ibv_cq, *mut *mut c_void) -> c_int;
    fn ibv_ack_cq_events(*mut ibv_cq, u32) -> ();
    fn ibv_create_srq(*mut ibv_pd, *mut ibv_srq_init_attr) -> *mut ibv_srq;
    fn ibv_destroy_srq(*mut ibv_srq) -> c_int;
    fn ibv_create_qp(*mut ibv_pd, *mut ibv_qp_init_attr) -> *mut ibv_qp;
    fn ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int;
    fn ibv_destroy_qp(*mut ibv_qp) -> c_int;
    fn ibv_wc_status_str(u32) -> *const c_char;
}

/// The first form of the structure, which ends after `flags`.
pub(crate) type _compat_ibv_port_attr = ibv_port_attr;

/// A function that posts a chain of requests to a queue, and names the first that it refused.
pub(crate) type Post<Queue, Request> =
    unsafe extern "C" fn(*mut Queue, *mut Request, *mut *mut Request) -> c_int;

structures! {
    prefix ibv_device {
        _operations: [usize; 2], _node_type: c_int, transport_type: c_int, name: [c_char; 64],
        _verbs_names: [c_char; 320], ibdev_path: [c_char; 256],
    }
    whole ibv_context_ops {
        _a: [usize; 11],
        poll_cq: Option<unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int>,
        req_notify_cq: Option<unsafe extern "C" fn(*mut ibv_cq, c_int) -> c_int>,
        _b: [usize; 7],
        post_srq_recv: Option<Post<ibv_srq, ibv_recv_wr>>,
        _c: [usize; 4],
        post_send: Option<Post<ibv_qp, ibv_send_wr>>,
        post_recv: Option<Post<ibv_qp, ibv_recv_wr>>,
        _d: [usize; 5],
    }
    prefix ibv_context { device: *mut ibv_device, ops: ibv_context_ops, cmd_fd: c_int, async_fd: c_int }
    prefix ibv_pd { context: *mut ibv_context }
    prefix ibv_mr { _owners: [usize; 2], addr: *mut c_void, length: usize, _handle: u32, lkey: u32 }
    prefix ibv_comp_channel { context: *mut ibv_context, fd: c_int }
    prefix ibv_cq { context: *mut ibv_context, channel: *mut ibv_comp_channel, cq_context: *mut c_void }
    prefix ibv_srq { context: *mut ibv_context }
    prefix ibv_qp {
        context: *mut ibv_context, qp_context: *mut c_void, _owners: [usize; 4], _handle: u32, qp_num: u32,
    }
    whole ibv_device_attr {
        _a: [u64; 12], _b: [u32; 29], max_srq: c_int, max_srq_wr: c_int, _c: [u8; 7], phys_port_cnt: u8,
    }
    prefix ibv_port_attr {
        state: u32, _max_mtu: u32, active_mtu: u32, _a: [u32; 2], max_msg_sz: u32, _b: [u16; 5], lid: u16,
        _c: [u8; 10], link_layer: u8, flags: u8,
    }
    whole ibv_gid_entry {
        _aligned: [u64; 0], gid: [u8; 16], gid_index: u32, port_num: u32, gid_type: u32, ndev_ifindex: u32,
    }
    whole ibv_async_event { element: *mut c_void, event_type: u32 }
    whole ibv_srq_attr { max_wr: u32, max_sge: u32, srq_limit: u32 }
    whole ibv_srq_init_attr { srq_context: *mut c_void, attr: ibv_srq_attr }
    whole ibv_qp_cap {
        max_send_wr: u32, max_recv_wr: u32, max_send_sge: u32, max_recv_sge: u32, max_inline_data: u32,
    }
    whole ibv_qp_init_attr {
        qp_context: *mut c_void, send_cq: *mut ibv_cq, recv_cq: *mut ibv_cq, srq: *mut ibv_srq,
        cap: ibv_qp_cap, qp_type: u32, sq_sig_all: c_int,
    }
    whole ibv_global_route {
        _aligned: [u64; 0], dgid: [u8; 16], flow_label: u32, sgid_index: u8, hop_limit: u8, traffic_class: u8,
    }
    whole ibv_ah_attr {
        grh: ibv_global_route, dlid: u16, sl: u8, src_path_bits: u8, static_rate: u8, is_global: u8,
        port_num: u8,
    }
    whole ibv_qp_attr {
        qp_state: u32, _cur_qp_state: u32, path_mtu: u32, _a: [u32; 2], rq_psn: u32, sq_psn: u32,
        dest_qp_num: u32, qp_access_flags: u32, _cap: ibv_qp_cap, ah_attr: ibv_ah_attr,
        _alt_ah_attr: ibv_ah_attr, pkey_index: u16, _b: [u8; 4], max_rd_atomic: u8, max_dest_rd_atomic: u8,
        min_rnr_timer: u8, port_num: u8, timeout: u8, retry_cnt: u8, rnr_retry: u8, _c: [u8; 2],
        _rate_limit: u32,
    }
    whole ibv_sge { addr: u64, length: u32, lkey: u32 }
    whole ibv_send_wr {
        wr_id: u64, next: *mut ibv_send_wr, sg_list: *mut ibv_sge, num_sge: c_int, opcode: u32,
        send_flags: u32, imm_data: u32, _remote: [u64; 11],
    }
    whole ibv_recv_wr { wr_id: u64, next: *mut ibv_recv_wr, sg_list: *mut ibv_sge, num_sge: c_int }
    whole ibv_wc {
        wr_id: u64, status: u32, _opcode: u32, _vendor_err: u32, byte_len: u32, imm_data: u32,
        _queue_pairs: [u32; 2], wc_flags: u32, _source: [u16; 3],
    }
}

constants! {
    c_int {
        IBV_TRANSPORT_IB = 0,
        IBV_ACCESS_LOCAL_WRITE = 1,
        IBV_QP_STATE = 1, IBV_QP_ACCESS_FLAGS = 1 << 3, IBV_QP_PKEY_INDEX = 1 << 4, IBV_QP_PORT = 1 << 5,
        IBV_QP_AV = 1 << 7, IBV_QP_PATH_MTU = 1 << 8, IBV_QP_TIMEOUT = 1 << 9, IBV_QP_RETRY_CNT = 1 << 10,
        IBV_QP_RNR_RETRY = 1 << 11, IBV_QP_RQ_PSN = 1 << 12, IBV_QP_MAX_QP_RD_ATOMIC = 1 << 13,
        IBV_QP_MIN_RNR_TIMER = 1 << 15, IBV_QP_SQ_PSN = 1 << 16, IBV_QP_MAX_DEST_RD_ATOMIC = 1 << 17,
        IBV_QP_DEST_QPN = 1 << 20,
    }
    u8 { IBV_LINK_LAYER_INFINIBAND = 1, IBV_LINK_LAYER_ETHERNET = 2, IBV_QPF_GRH_REQUIRED = 1 }
    u32 {
        IBV_FORK_DISABLED = 0, IBV_FORK_ENABLED = 1, IBV_FORK_UNNEEDED = 2,
        IBV_PORT_DOWN = 1, IBV_PORT_ACTIVE = 4,
        IBV_MTU_256 = 1, IBV_MTU_1024 = 3, IBV_MTU_4096 = 5,
        IBV_GID_TYPE_IB = 0, IBV_GID_TYPE_ROCE_V1 = 1, IBV_GID_TYPE_ROCE_V2 = 2,
        IBV_QPT_RC = 2,
        IBV_QPS_RESET = 0, IBV_QPS_INIT = 1, IBV_QPS_RTR = 2, IBV_QPS_RTS = 3, IBV_QPS_ERR = 6,
        IBV_WR_SEND = 2, IBV_WR_SEND_WITH_IMM = 3,
        IBV_SEND_SIGNALED = 2, IBV_SEND_INLINE = 8,
        IBV_WC_WITH_IMM = 2,
        IBV_WC_SUCCESS = 0, IBV_WC_LOC_LEN_ERR = 1, IBV_WC_WR_FLUSH_ERR = 5, IBV_WC_REM_INV_REQ_ERR = 9,
        IBV_WC_RETRY_EXC_ERR = 12,
        IBV_EVENT_CQ_ERR = 0, IBV_EVENT_QP_FATAL = 1, IBV_EVENT_QP_REQ_ERR = 2, IBV_EVENT_QP_ACCESS_ERR = 3,
        IBV_EVENT_DEVICE_FATAL = 8, IBV_EVENT_PORT_ERR = 10, IBV_EVENT_SRQ_ERR = 14,
    }
}
