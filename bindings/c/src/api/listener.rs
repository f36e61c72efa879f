//! Listeners and connection requests.

use crate::abi::*;
use crate::boundary::*;
use crate::sockaddr;
use crate::worker::{Listener, OnCall};

/// Listens for anyone who can reach the port. The handler runs inside `ucp_worker_progress`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_listener_create(
    worker: ucp_worker_h,
    params: *const ucp_listener_params_t,
    listener: *mut ucp_listener_h,
) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe {
        let on = field!(params.sockaddr, UCP_LISTENER_PARAM_FIELD_SOCK_ADDR)
            .ok_or_else(|| refusal!(INVALID, "ucp_listener_create needs `sockaddr`"))?;
        let on_endpoint = field!(params.accept_handler, UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER)
            .and_then(|handler| Some(OnCall::Endpoint(handler.cb?, handler.arg)));
        let on_request = field!(params.conn_handler, UCP_LISTENER_PARAM_FIELD_CONN_HANDLER)
            .and_then(|handler| Some(OnCall::Request(handler.cb?, handler.arg)));
        let on_call = on_endpoint.xor(on_request).ok_or_else(|| {
            refusal!(
                INVALID,
                "ucp_listener_create needs one of `conn_handler` and `accept_handler`"
            )
        })?;
        let (out, worker) = (given(listener)?, borrow(worker)?.enter()?);
        out.write(worker.listeners.listen(&worker.operations, sockaddr::import(on)?, on_call)?);
        Ok(())
    })
}

/// Stops listening, and rejects the callers that have not been to the handler. Endpoints go on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_listener_destroy(listener: ucp_listener_h) {
    // SAFETY: the C contract.
    to_nothing(|| unsafe {
        let &Listener { worker, id, .. } = borrow(listener)?;
        let worker = borrow(worker)?.enter()?;
        worker.listeners.destroy(&worker.operations, id);
        Ok(())
    })
}

/// Answers questions about a listener.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_listener_query(
    listener: ucp_listener_h,
    attr: *mut ucp_listener_attr_t,
) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe {
        let address = borrow(listener)?.address;
        answer!(attr { UCP_LISTENER_ATTR_FIELD_SOCKADDR => sockaddr: sockaddr::export(address) });
        Ok(())
    })
}

/// Turns a caller away, whose endpoint fails with `UCS_ERR_REJECTED`. The request is dead afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_listener_reject(
    _listener: ucp_listener_h,
    conn_request: ucp_conn_request_h,
) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe { take_back(conn_request).map(drop) })
}

/// Answers questions about a connection request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_conn_request_query(
    conn_request: ucp_conn_request_h,
    attr: *mut ucp_conn_request_attr_t,
) -> ucs_status_t {
    // SAFETY: the C contract.
    to_status(|| unsafe {
        let request = borrow(conn_request)?;
        answer!(attr {
            UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR => client_address: sockaddr::export(request.client_address()),
            UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID => client_id: request.client_id(),
        });
        Ok(())
    })
}
