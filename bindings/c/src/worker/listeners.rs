//! Listeners, and giving their callers to the client's handlers.

use std::cell::RefCell;
use std::ffi::c_void;
use std::net::SocketAddr;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use tagwire::engine::{ConnectionRequest, ListenerId};

use super::endpoints::{Endpoints, Profile};
use super::operations::Operations;
use crate::abi::*;
use crate::boundary::{Handle, Result, explain, hand_out};

/// What a listener handle points to.
pub(crate) struct Listener {
    pub(crate) worker: ucp_worker_h,
    pub(crate) id: ListenerId,
    pub(crate) address: SocketAddr,
    on_call: OnCall,
}

/// A client's handler and its argument.
#[derive(Clone, Copy)]
pub(crate) enum OnCall {
    /// It decides about a request.
    Request(unsafe extern "C" fn(ucp_conn_request_h, *mut c_void), *mut c_void),
    /// It gets the endpoint of a caller that we have accepted.
    Endpoint(unsafe extern "C" fn(ucp_ep_h, *mut c_void), *mut c_void),
}

impl Handle for ucp_listener {
    type Object = Listener;
}

impl Handle for ucp_conn_request {
    type Object = ConnectionRequest;
}

/// A worker's listeners. Each is counted, as an `Rc` lets the client have its address too.
#[derive(Default)]
pub(crate) struct Listeners(RefCell<FxHashMap<ListenerId, Rc<Listener>>>);

impl Listeners {
    /// UCX's interface has no secret, so this is open to all.
    pub(crate) fn listen(
        &self,
        operations: &Operations,
        on: SocketAddr,
        on_call: OnCall,
    ) -> Result<ucp_listener_h> {
        let (id, address) = operations.engine().listen(on, &[]).map_err(explain)?;
        let listener = Rc::new(Listener { worker: operations.worker(), id, address, on_call });
        let handle = Rc::as_ptr(&listener).cast_mut().cast();
        self.0.borrow_mut().insert(id, listener);
        Ok(handle)
    }

    pub(crate) fn destroy(&self, operations: &Operations, id: ListenerId) {
        operations.engine().close_listener(id);
        self.0.borrow_mut().remove(&id);
    }

    /// Gives each waiting caller to the handler, which may destroy the listener.
    #[cold]
    pub(super) fn on_call(&self, operations: &Operations, endpoints: &Endpoints, id: ListenerId) {
        let next = || {
            let on_call = self.0.borrow().get(&id)?.on_call;
            Some((on_call, operations.engine().take_request(id).ok()??))
        };
        while let Some((on_call, request)) = next() {
            match on_call {
                // SAFETY: the C contract.
                OnCall::Request(call, arg) => unsafe { call(hand_out(request), arg) },
                OnCall::Endpoint(call, arg) => {
                    if let Ok(endpoint) = endpoints.accept(operations, request, Profile::default())
                    {
                        // SAFETY: the C contract.
                        unsafe { call(endpoint, arg) }
                    }
                }
            }
        }
    }
}
