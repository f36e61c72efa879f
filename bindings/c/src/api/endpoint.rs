//! Endpoints.

use std::ffi::{c_char, c_uint};

use libc::FILE;
use tagwire::Transport;

use crate::abi::*;
use crate::boundary::*;
use crate::context::ucx_name;
use crate::options::{Kind, Options};
use crate::sockaddr;
use crate::worker::{Close, Profile, Worker};

/// Makes an endpoint from a worker's address, a listener's socket address or a connection request.
/// It does not wait for the peer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_create(
    worker: ucp_worker_h,
    params: *const ucp_ep_params_t,
    ep: *mut ucp_ep_h,
) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe {
        let flags = field!(params.flags, UCP_EP_PARAM_FIELD_FLAGS).unwrap_or(0);
        let out = given(ep)?;
        let user_data = field!(params.user_data, UCP_EP_PARAM_FIELD_USER_DATA);
        let on_error = field!(params.err_handler, UCP_EP_PARAM_FIELD_ERR_HANDLER)
            .map(|handler| ucp_err_handler_t { arg: user_data.unwrap_or(handler.arg), ..handler });
        let profile = Profile {
            on_error: on_error.into(),
            user_data,
            name: field!(params.name, UCP_EP_PARAM_FIELD_NAME).and_then(|name| text(name)),
        };
        let worker = borrow(worker)?;
        let state = worker.enter()?;
        let (endpoints, operations) = (&state.endpoints, &state.operations);
        let address = field!(params.address, UCP_EP_PARAM_FIELD_REMOTE_ADDRESS);
        out.write(if flags & UCP_EP_PARAMS_FLAGS_CLIENT_SERVER != 0 {
            let to = field!(params.sockaddr, UCP_EP_PARAM_FIELD_SOCK_ADDR).ok_or_else(|| {
                refusal!(INVALID, "UCP_EP_PARAMS_FLAGS_CLIENT_SERVER needs `sockaddr`")
            })?;
            let tells_id = flags & UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID != 0;
            let client_id = if tells_id { worker.client_id } else { 0 };
            endpoints.dial(operations, (sockaddr::import(to)?, client_id), profile)?
        } else if let Some(request) = field!(params.conn_request, UCP_EP_PARAM_FIELD_CONN_REQUEST) {
            endpoints.accept(operations, *take_back(request)?, profile)?
        } else if let Some(address) = address {
            endpoints.connect(operations, &super::worker::import(address)?, profile)?
        } else {
            return Err(refusal!(
                INVALID,
                "ucp_ep_create needs `address`, `conn_request`, or `sockaddr` with \
                 UCP_EP_PARAMS_FLAGS_CLIENT_SERVER"
            ));
        });
        Ok(())
    })
}

/// Closes an endpoint, whose handle is dead from this call on. The request completes once the peer
/// has the bytes of every send, received or not. `UCP_EP_CLOSE_FLAG_FORCE` cancels them instead.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_close_nbx(
    ep: ucp_ep_h,
    param: *const ucp_request_param_t,
) -> ucs_status_ptr_t {
    // SAFETY: the C contract.
    to_pointer(|| unsafe { close(ep, &Options::read(Kind::Send, param)?) })
}

/// As `ucp_ep_close_nbx`, in a `UCP_EP_CLOSE_MODE_*`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_close_nb(ep: ucp_ep_h, mode: c_uint) -> ucs_status_ptr_t {
    // SAFETY: the C contract.
    to_pointer(|| unsafe {
        let mut options = Options::plain(Kind::Send);
        if mode == UCP_EP_CLOSE_MODE_FORCE {
            options.flags = UCP_EP_CLOSE_FLAG_FORCE;
        }
        close(ep, &options)
    })
}

/// As `ucp_ep_close_nbx` without force, but it does not wait for the receives of messages that the peer
/// has no room for. Their sends go on, and `ucp_worker_destroy` waits for them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_disconnect_nb(ep: ucp_ep_h) -> ucs_status_ptr_t {
    // SAFETY: the C contract.
    to_pointer(|| unsafe {
        let ((worker, peer), options) = (Worker::enter_through(ep)?, Options::plain(Kind::Send));
        worker.endpoints.close(&worker.operations, peer, Close::Disconnect, &options)
    })
}

/// As `ucp_ep_close_nbx` without force, and waits for it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_destroy(ep: ucp_ep_h) {
    // SAFETY: the C contract.
    to_nothing(|| unsafe {
        let worker = Worker::of(ep)?;
        worker.block_on(ucp_ep_close_nb(ep, UCP_EP_CLOSE_MODE_FLUSH))
    })
}

/// Answers questions about an endpoint.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_query(ep: ucp_ep_h, attr: *mut ucp_ep_attr_t) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe {
        let ((worker, peer), endpoint) = (Worker::enter_through(ep)?, borrow(ep)?);
        let transport = worker.operations.engine().describe(peer).map(|(_, transport)| transport);
        if has!(attr, UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR | UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR) {
            let sockets = worker.operations.engine().sockets(peer);
            let sockets = sockets.ok_or(Failure(UCS_ERR_NOT_CONNECTED))?;
            answer!(attr {
                UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR => local_sockaddr: sockaddr::export(sockets.local),
                UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR => remote_sockaddr: sockaddr::export(sockets.remote),
            });
        }
        answer!(attr {
            UCP_EP_ATTR_FIELD_NAME => name: name_field(&endpoint.name()),
            UCP_EP_ATTR_FIELD_USER_DATA => user_data: endpoint.user_data(),
        });
        if has!(attr, UCP_EP_ATTR_FIELD_TRANSPORTS) {
            let room = &mut (*attr).transports;
            room.num_entries = room.num_entries.min(transport.is_some().into());
            if let (1, Some(transport)) = (room.num_entries, transport) {
                let is_remote = matches!(transport, Transport::Tcp | Transport::Rdma);
                let device = if is_remote { c"network" } else { c"memory" };
                // An older client's entry may end before its last fields.
                let fields = [ucx_name(transport).as_ptr(), device.as_ptr()];
                let count = fields.len().min(room.entry_size / size_of_val(&fields[0]));
                given(room.entries)?.cast::<*const c_char>().copy_from(fields.as_ptr(), count);
            }
        }
        Ok(())
    })
}

/// Estimates how long a message takes, from typical figures for the endpoint's transport and host
/// memory. Nothing is measured.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_evaluate_perf(
    ep: ucp_ep_h,
    param: *const ucp_ep_evaluate_perf_param_t,
    attr: *mut ucp_ep_evaluate_perf_attr_t,
) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe {
        let bytes = field!(param.message_size, UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE)
            .ok_or_else(|| refusal!(INVALID, "ucp_ep_evaluate_perf needs `message_size`"))?;
        let (worker, peer) = Worker::enter_through(ep)?;
        // In seconds, and bytes a second.
        let (latency, bandwidth) = match worker.operations.engine().describe(peer) {
            Some((_, Transport::Loopback | Transport::Shm)) => (0.3e-6, 15e9),
            _ => (10e-6, 3e9),
        };
        answer!(attr {
            UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME => estimated_time: latency + bytes as f64 / bandwidth,
        });
        Ok(())
    })
}

/// Prints an endpoint's peer and transport.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_ep_print_info(ep: ucp_ep_h, stream: *mut FILE) {
    // SAFETY: the C contract.
    to_nothing(|| unsafe {
        let ((worker, peer), name) = (Worker::enter_through(ep)?, borrow(ep)?.name());
        let route = match worker.operations.engine().describe(peer) {
            Some((remote, transport)) => format!("to worker {remote} over {transport}"),
            None => "its peer has gone".into(),
        };
        print(stream, &format!("# UCP endpoint {name}: {route}\n"))
    })
}

unsafe fn close(ep: ucp_ep_h, options: &Options) -> Result<ucs_status_ptr_t> {
    // SAFETY: the C contract.
    let (worker, peer) = unsafe { Worker::enter_through(ep) }?;
    let is_forced = options.flags & UCP_EP_CLOSE_FLAG_FORCE != 0;
    let close = if is_forced { Close::Forced } else { Close::Graceful };
    worker.endpoints.close(&worker.operations, peer, close, options)
}
