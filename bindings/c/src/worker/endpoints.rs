//! Endpoints: making and closing them, and telling them of a lost peer.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::{self, NonNull};

use rustc_hash::FxHashMap;
use tagwire::engine::{ClaimId, Flush, PeerId};
use tagwire::{Address, Transport, WorkerId};

use super::{Entered, Epilogue, Worker};
use crate::abi::*;
use crate::boundary::{Failure, INVALID, Result, borrow, explain};
use crate::options::Options;

/// A worker's way to one peer. All endpoints to that peer share one link.
pub struct Endpoint {
    worker: NonNull<Worker>,
    pub(crate) peer: PeerId,
    pub(crate) id: EndpointId,
    pub(crate) transport: Transport,
    pub(crate) profile: Profile,
}

/// Names an endpoint of a worker, even after it is closed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct EndpointId {
    pub(crate) remote: WorkerId,
    serial: u64,
}

/// What the client says about an endpoint.
#[derive(Default)]
pub(crate) struct Profile {
    /// Taken when it is called.
    pub(crate) on_error: Cell<Option<ucp_err_handler_t>>,
    pub(crate) user_data: Option<*mut c_void>,
    pub(crate) name: Option<String>,
}

/// Owns a worker's open endpoints. They are raw pointers because the client holds them too.
#[derive(Default)]
pub(super) struct Endpoints {
    by_remote: FxHashMap<WorkerId, Vec<NonNull<Endpoint>>>,
    /// How many there have been, by transport.
    pub(super) made: [u64; Transport::ALL.len()],
}

impl Endpoint {
    /// The result outlives the endpoint, which a callback may close.
    #[inline(always)]
    pub(crate) fn worker<'a>(&self) -> &'a Worker {
        // SAFETY: by the C contract, a worker outlives every call on its endpoints.
        unsafe { self.worker.as_ref() }
    }

    /// Enters the worker of `handle`, and gives the link to use there.
    ///
    /// # Safety
    /// The C contract.
    #[inline(always)]
    pub(crate) unsafe fn enter<'a>(handle: ucp_ep_h) -> Result<(Entered<'a>, PeerId)> {
        // SAFETY: the caller's promise.
        let endpoint = unsafe { borrow(handle) }?;
        Ok((endpoint.worker().enter()?, endpoint.peer))
    }

    pub(crate) fn name(&self) -> String {
        let EndpointId { remote, serial } = self.id;
        self.profile.name.clone().unwrap_or_else(|| format!("{remote}-{serial}"))
    }
}

impl Entered<'_> {
    pub(crate) fn connect(&self, address: &Address, profile: Profile) -> Result<ucp_ep_h> {
        let peer = self.engine.borrow_mut().connect(address).map_err(explain)?;
        self.adopt(peer, profile)
    }

    /// Makes an endpoint to the sender of an active message, unless we have one that works.
    pub(super) fn keep_reply_endpoint(&self, sender: WorkerId, claim: ClaimId) {
        let works = |it: &Endpoint| self.engine.borrow().status(it.peer).is_ok();
        if self.endpoints.borrow().to(sender).any(works) {
            return;
        }
        let Ok(peer) = self.engine.borrow_mut().sender_of(claim) else { return };
        let is_known = self.endpoints.borrow().to(sender).any(|it| it.peer == peer);
        if is_known || self.adopt(peer, Profile::default()).is_err() {
            self.engine.borrow_mut().release(peer);
        }
    }

    /// The oldest endpoint to `remote` that works, or else the oldest.
    pub(super) fn endpoint_to(&self, remote: WorkerId) -> Option<ucp_ep_h> {
        let (engine, endpoints) = (self.engine.borrow(), self.endpoints.borrow());
        let best = endpoints.to(remote).min_by_key(|it| engine.status(it.peer).is_err());
        best.map(|endpoint| ptr::from_ref(endpoint).cast_mut())
    }

    /// Closes an endpoint. Force cuts the link only if no other endpoint of ours is using it.
    pub(crate) fn close(
        &self,
        endpoint: EndpointId,
        is_forced: bool,
        options: &Options,
    ) -> Result<ucs_status_ptr_t> {
        let request = self.next_request(options)?;
        let peer = self.endpoints.borrow_mut().remove(endpoint).ok_or(INVALID)?.peer;
        let is_shared = self.endpoints.borrow().to(endpoint.remote).any(|other| other.peer == peer);
        if is_forced {
            // What it cancels must not fail a flush of the worker.
            self.ledger.borrow_mut().close(endpoint);
        }
        let mut engine = self.engine.borrow_mut();
        let started = match (is_forced, is_shared) {
            (true, true) => self.done(),
            _ => {
                if is_forced {
                    engine.abort(peer);
                }
                engine.flush(peer, Flush::Completed, request.token())
            }
        };
        drop(engine);
        Ok(self.follow(
            request,
            *options,
            started,
            Some(Epilogue::Close { endpoint, peer, is_forced }),
        ))
    }

    /// A handler may close or make any endpoint, so each is looked for afresh.
    #[cold]
    pub(super) fn on_peer_lost(&self, peer: PeerId, failure: Failure) {
        let next = || {
            let engine = self.engine.borrow();
            let (remote, _) = engine.describe(peer).filter(|_| engine.status(peer).is_err())?;
            let endpoints = self.endpoints.borrow();
            let mut lost = endpoints.to(remote).filter(|endpoint| endpoint.peer == peer);
            lost.find_map(|it| Some((ptr::from_ref(it).cast_mut(), it.profile.on_error.take()?)))
        };
        while let Some((endpoint, handler)) = next() {
            if let Some(call) = handler.cb {
                // SAFETY: the C contract.
                unsafe { call(handler.arg, endpoint, failure.0) }
            }
        }
    }

    fn adopt(&self, peer: PeerId, profile: Profile) -> Result<ucp_ep_h> {
        let (remote, transport) = self.engine.borrow().describe(peer).ok_or(INVALID)?;
        let mut endpoints = self.endpoints.borrow_mut();
        let id = EndpointId { remote, serial: endpoints.made.iter().sum() };
        let endpoint = Endpoint { worker: self.worker.into(), peer, id, transport, profile };
        let endpoint = NonNull::from(Box::leak(Box::new(endpoint)));
        self.ledger.borrow_mut().open(id, peer);
        endpoints.made[transport as usize] += 1;
        endpoints.by_remote.entry(remote).or_default().push(endpoint);
        Ok(endpoint.as_ptr())
    }
}

impl Endpoints {
    fn to(&self, remote: WorkerId) -> impl Iterator<Item = &Endpoint> {
        // SAFETY: an endpoint lives as long as it is listed.
        self.by_remote
            .get(&remote)
            .into_iter()
            .flatten()
            .map(|endpoint| unsafe { endpoint.as_ref() })
    }

    fn remove(&mut self, id: EndpointId) -> Option<Box<Endpoint>> {
        let index = self.to(id.remote).position(|endpoint| endpoint.id == id)?;
        let siblings = self.by_remote.get_mut(&id.remote)?;
        let removed = siblings.remove(index);
        if siblings.is_empty() {
            self.by_remote.remove(&id.remote);
        }
        // SAFETY: `adopt` leaked it, and it is listed no longer.
        Some(unsafe { Box::from_raw(removed.as_ptr()) })
    }
}

impl Drop for Endpoints {
    fn drop(&mut self) {
        for endpoint in self.by_remote.drain().flat_map(|(_, siblings)| siblings) {
            // SAFETY: as in `remove`.
            drop(unsafe { Box::from_raw(endpoint.as_ptr()) });
        }
    }
}
