//! Endpoints: making and closing them, and telling them of a lost peer.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::ptr::{self, NonNull};

use rustc_hash::FxHashMap;
use tagwire::engine::{ClaimId, EndpointId, Engine};
use tagwire::{Address, Transport, WorkerId};

use super::operations::Operations;
use crate::abi::*;
use crate::boundary::{Failure, Handle, INVALID, Result, explain};
use crate::options::Options;
use crate::request::EndpointKey;

/// What an endpoint handle points to. All endpoints to one peer share a link.
pub(crate) struct Endpoint {
    worker: ucp_worker_h,
    pub(crate) peer: EndpointId,
    pub(crate) key: EndpointKey,
    pub(crate) transport: Transport,
    pub(crate) profile: Profile,
}

impl Handle for ucp_ep {
    type Object = Endpoint;
}

/// What the client says about an endpoint.
#[derive(Default)]
pub(crate) struct Profile {
    /// Taken when it is called.
    pub(crate) on_error: Cell<Option<ucp_err_handler_t>>,
    pub(crate) user_data: Option<*mut c_void>,
    pub(crate) name: Option<String>,
}

/// A worker's open endpoints.
#[derive(Default)]
pub(crate) struct Endpoints(RefCell<Table>);

/// Owns the endpoints. They are raw pointers because the client holds them too.
#[derive(Default)]
struct Table {
    by_remote: FxHashMap<WorkerId, Vec<NonNull<Endpoint>>>,
    made: [u64; Transport::ALL.len()],
}

impl Endpoint {
    #[inline(always)]
    pub(super) fn worker(&self) -> ucp_worker_h {
        self.worker
    }

    fn handle(&self) -> ucp_ep_h {
        ptr::from_ref(self).cast_mut().cast()
    }

    pub(crate) fn name(&self) -> String {
        let EndpointKey { remote, serial } = self.key;
        self.profile.name.clone().unwrap_or_else(|| format!("{remote}-{serial}"))
    }
}

impl Endpoints {
    pub(crate) fn connect(
        &self,
        operations: &Operations,
        address: &Address,
        profile: Profile,
    ) -> Result<ucp_ep_h> {
        let peer = operations.engine().connect(address).map_err(explain)?;
        self.insert(operations, peer, profile)
    }

    /// Closes an endpoint. Force cuts the link only if no other endpoint of ours is using it.
    pub(crate) fn close(
        &self,
        operations: &Operations,
        key: EndpointKey,
        is_forced: bool,
        options: &Options,
    ) -> Result<ucs_status_ptr_t> {
        let request = operations.next_request(options)?;
        let peer = self.0.borrow_mut().remove(key).ok_or(INVALID)?.peer;
        let is_shared = self.0.borrow().to(key.remote).any(|other| other.peer == peer);
        Ok(operations.close_endpoint(request, (key, peer), is_forced, is_shared, options))
    }

    /// How many endpoints there have been, by transport.
    pub(super) fn made(&self) -> [u64; Transport::ALL.len()] {
        self.0.borrow().made
    }

    /// Makes an endpoint to the sender of an active message, unless we have one that works.
    pub(super) fn keep_reply_endpoint(
        &self,
        operations: &Operations,
        sender: WorkerId,
        claim: ClaimId,
    ) {
        let works = |it: &Endpoint| operations.engine().status(it.peer).is_ok();
        if self.0.borrow().to(sender).any(works) {
            return;
        }
        let Ok(peer) = operations.engine().sender_of(claim) else { return };
        let is_known = self.0.borrow().to(sender).any(|it| it.peer == peer);
        if is_known || self.insert(operations, peer, Profile::default()).is_err() {
            operations.engine().release(peer);
        }
    }

    /// The oldest endpoint to `remote` that works, or else the oldest.
    pub(super) fn best_to(&self, engine: &Engine, remote: WorkerId) -> Option<ucp_ep_h> {
        let table = self.0.borrow();
        table.to(remote).min_by_key(|it| engine.status(it.peer).is_err()).map(Endpoint::handle)
    }

    /// Calls the error handler of each endpoint on the link. A handler may close or make any
    /// endpoint, so the search starts again after each call.
    #[cold]
    pub(super) fn on_peer_lost(&self, operations: &Operations, peer: EndpointId, failure: Failure) {
        let next = || {
            let engine = operations.engine();
            let (remote, _) = engine.describe(peer).filter(|_| engine.status(peer).is_err())?;
            let table = self.0.borrow();
            let mut lost = table.to(remote).filter(|endpoint| endpoint.peer == peer);
            lost.find_map(|it| Some((it.handle(), it.profile.on_error.take()?)))
        };
        while let Some((endpoint, handler)) = next() {
            if let Some(call) = handler.cb {
                // SAFETY: the C contract.
                unsafe { call(handler.arg, endpoint, failure.0) }
            }
        }
    }

    /// Makes an endpoint that takes over a reference to `peer`.
    fn insert(
        &self,
        operations: &Operations,
        peer: EndpointId,
        profile: Profile,
    ) -> Result<ucp_ep_h> {
        let (remote, transport) = operations.engine().describe(peer).ok_or(INVALID)?;
        let mut table = self.0.borrow_mut();
        let key = EndpointKey { remote, serial: table.made.iter().sum() };
        let endpoint = Endpoint { worker: operations.worker(), peer, key, transport, profile };
        let endpoint = NonNull::from(Box::leak(Box::new(endpoint)));
        operations.add_endpoint(key, peer);
        table.made[transport as usize] += 1;
        table.by_remote.entry(remote).or_default().push(endpoint);
        Ok(endpoint.as_ptr().cast())
    }
}

impl Table {
    fn to(&self, remote: WorkerId) -> impl Iterator<Item = &Endpoint> {
        // SAFETY: an endpoint lives as long as it is listed.
        self.by_remote
            .get(&remote)
            .into_iter()
            .flatten()
            .map(|endpoint| unsafe { endpoint.as_ref() })
    }

    fn remove(&mut self, key: EndpointKey) -> Option<Box<Endpoint>> {
        let index = self.to(key.remote).position(|endpoint| endpoint.key == key)?;
        let siblings = self.by_remote.get_mut(&key.remote)?;
        let removed = siblings.remove(index);
        if siblings.is_empty() {
            self.by_remote.remove(&key.remote);
        }
        // SAFETY: `Endpoints::insert` leaked it, and it is listed no longer.
        Some(unsafe { Box::from_raw(removed.as_ptr()) })
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        for endpoint in self.by_remote.drain().flat_map(|(_, siblings)| siblings) {
            // SAFETY: as in `remove`.
            drop(unsafe { Box::from_raw(endpoint.as_ptr()) });
        }
    }
}
