//! Endpoints: making and closing them, and telling them of a lost peer.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::net::SocketAddr;
use std::ptr::{self, NonNull};

use rustc_hash::FxHashMap;
use tagwire::engine::{ClaimId, ConnectionRequest, EndpointId, Engine};
use tagwire::{Address, Transport, WorkerId};

use super::operations::{Close, Operations};
use crate::abi::*;
use crate::boundary::{Failure, Handle, INVALID, Result, explain};
use crate::options::Options;

/// What an endpoint handle points to.
pub(crate) struct Endpoint {
    worker: ucp_worker_h,
    peer: Cell<EndpointId>,
    /// Absent if we made it, for the replies to active messages.
    profile: Option<Box<Profile>>,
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

/// A worker's endpoints.
#[derive(Default)]
pub(crate) struct Endpoints(RefCell<Table>);

#[derive(Default)]
struct Table {
    /// By worker and number. The last part is `None` only as the bound of a range.
    open: BTreeMap<(WorkerId, u32, Option<EndpointId>), Owned>,
    /// The reply endpoints of peers that have gone. The client may still use their handles.
    lost: Vec<Owned>,
    /// How many the client has made from each worker's address. As in UCX, its nth to a worker is
    /// paired with that worker's nth to us.
    numbers: FxHashMap<WorkerId, u32>,
    /// How many are no longer open, by transport.
    ended: [u64; Transport::ALL.len()],
}

/// An endpoint on the heap. It is no `Box`, because the client has its address too.
struct Owned(NonNull<Endpoint>);

impl Endpoint {
    #[inline(always)]
    pub(super) fn worker(&self) -> ucp_worker_h {
        self.worker
    }

    /// It may change, so ask only inside the worker.
    #[inline(always)]
    pub(crate) fn peer(&self) -> EndpointId {
        self.peer.get()
    }

    pub(crate) fn user_data(&self) -> *mut c_void {
        self.profile.as_ref().and_then(|profile| profile.user_data).unwrap_or_default()
    }

    pub(crate) fn name(&self) -> String {
        let given = self.profile.as_ref().and_then(|profile| profile.name.clone());
        given.unwrap_or_else(|| format!("{:p}", ptr::from_ref(self)))
    }
}

impl Endpoints {
    pub(crate) fn connect(
        &self,
        operations: &Operations,
        address: &Address,
        profile: Profile,
    ) -> Result<ucp_ep_h> {
        let made = self.0.borrow().numbers.get(&address.id()).copied().unwrap_or(0);
        let number = made % u32::MAX + 1;
        let peer = operations.engine().connect_as(address, number).map_err(explain)?;
        self.0.borrow_mut().numbers.insert(address.id(), number);
        self.insert(operations, peer, Some(profile))
    }

    pub(crate) fn dial(
        &self,
        operations: &Operations,
        (to, client_id): (SocketAddr, u64),
        profile: Profile,
    ) -> Result<ucp_ep_h> {
        let peer = operations.engine().dial(to, &[], client_id).map_err(explain)?;
        self.insert(operations, peer, Some(profile))
    }

    pub(crate) fn accept(
        &self,
        operations: &Operations,
        request: ConnectionRequest,
        profile: Profile,
    ) -> Result<ucp_ep_h> {
        let peer = operations.engine().accept(request).map_err(explain)?;
        self.insert(operations, peer, Some(profile))
    }

    /// Up to `most` endpoints whose streams have got bytes since they were last given here.
    pub(crate) fn readable(&self, engine: &mut Engine, most: usize) -> Vec<ucp_stream_poll_ep_t> {
        let (table, mut found) = (self.0.borrow(), Vec::new());
        engine.poll_streams(|remote, number| {
            let Some(owned) = table.numbered(remote, number).filter(|_| found.len() < most) else {
                return false;
            };
            let (ep, user_data) = (owned.handle(), owned.get().user_data());
            found.push(ucp_stream_poll_ep_t { ep, user_data, flags: 0, reserved: [0; 16] });
            true
        });
        found
    }

    pub(crate) fn close(
        &self,
        operations: &Operations,
        peer: EndpointId,
        close: Close,
        options: &Options,
    ) -> Result<ucs_status_ptr_t> {
        if peer == EndpointId::LOST {
            return operations.skip(options);
        }
        let request = operations.next_request(options)?;
        self.0.borrow_mut().remove(&operations.engine(), peer).ok_or(INVALID)?;
        operations.close_endpoint(request, peer, close, options)
    }

    /// How many endpoints there have been, by transport.
    pub(super) fn made(&self, engine: &Engine) -> [u64; Transport::ALL.len()] {
        let table = self.0.borrow();
        let mut made = table.ended;
        for (_, transport) in table.open.values().filter_map(|it| engine.describe(it.get().peer()))
        {
            made[transport as usize] += 1;
        }
        made
    }

    /// Whether we have an endpoint to `sender` that works.
    pub(super) fn can_reply(&self, engine: &Engine, sender: WorkerId) -> bool {
        self.0.borrow().from(sender, 0).any(|it| engine.status(it.get().peer()).is_ok())
    }

    /// Makes an endpoint to the sender of an active message, unless we have one that works.
    pub(super) fn keep_reply_endpoint(
        &self,
        operations: &Operations,
        sender: WorkerId,
        claim: ClaimId,
    ) {
        let works = |peer| operations.engine().status(peer).is_ok();
        if self.can_reply(&operations.engine(), sender) {
            return;
        }
        let Ok(peer) = operations.engine().sender_of(claim) else { return };
        if !works(peer) || self.insert(operations, peer, None).is_err() {
            operations.engine().release(peer);
        }
    }

    /// The endpoint for replying to the endpoint `origin` of `sender`: the one that is paired with
    /// it, or else any that works, or else one that fails.
    pub(super) fn reply_to(
        &self,
        operations: &Operations,
        sender: WorkerId,
        origin: u32,
    ) -> ucp_ep_h {
        let (mut table, engine) = (self.0.borrow_mut(), operations.engine());
        let paired = table.numbered(sender, origin);
        let mut candidates = paired.into_iter().chain(table.from(sender, 0));
        let working = candidates.find(|it| engine.status(it.get().peer()).is_ok());
        drop(candidates);
        let any =
            working.or(paired).or_else(|| table.from(sender, 0).next()).or(table.lost.first());
        any.map(Owned::handle).unwrap_or_else(|| {
            table.lost.push(Owned::new(operations.worker(), EndpointId::LOST, None));
            table.lost[0].handle()
        })
    }

    /// Calls the error handler of an endpoint. If we made the endpoint, lets go of its link instead.
    #[cold]
    pub(super) fn on_peer_lost(&self, operations: &Operations, peer: EndpointId, failure: Failure) {
        let (mut table, engine) = (self.0.borrow_mut(), operations.engine());
        // Since the event was queued, a callback may have closed it and made another in its place.
        let Some((remote, _)) = engine.describe(peer).filter(|_| engine.status(peer).is_err())
        else {
            return;
        };
        let Some(owned) = table.open.get(&(remote, peer.number(), Some(peer))) else { return };
        let Some(profile) = &owned.get().profile else {
            owned.get().peer.set(EndpointId::LOST);
            let removed = table.remove(&engine, peer);
            table.lost.extend(removed);
            drop(engine);
            operations.release_endpoint(peer);
            return;
        };
        let (handle, handler) = (owned.handle(), profile.on_error.take());
        drop((table, engine));
        if let Some(ucp_err_handler_t { cb: Some(call), arg }) = handler {
            // SAFETY: the C contract.
            unsafe { call(arg, handle, failure.0) }
        }
    }

    /// Makes an endpoint that takes over a reference to `peer`.
    fn insert(
        &self,
        operations: &Operations,
        peer: EndpointId,
        profile: Option<Profile>,
    ) -> Result<ucp_ep_h> {
        let (remote, _) = operations.engine().describe(peer).ok_or(INVALID)?;
        let owned = Owned::new(operations.worker(), peer, profile);
        let handle = owned.handle();
        self.0.borrow_mut().open.insert((remote, peer.number(), Some(peer)), owned);
        Ok(handle)
    }
}

impl Table {
    /// The open endpoints to `remote`, from the one with `number` on.
    fn from(&self, remote: WorkerId, number: u32) -> impl Iterator<Item = &Owned> {
        let later = self.open.range((remote, number, None)..);
        later.take_while(move |((its, ..), _)| *its == remote).map(|(_, owned)| owned)
    }

    fn numbered(&self, remote: WorkerId, number: u32) -> Option<&Owned> {
        self.from(remote, number).next().filter(|it| it.get().peer().number() == number)
    }

    fn remove(&mut self, engine: &Engine, peer: EndpointId) -> Option<Owned> {
        let (remote, transport) = engine.describe(peer)?;
        let removed = self.open.remove(&(remote, peer.number(), Some(peer)))?;
        self.ended[transport as usize] += 1;
        Some(removed)
    }
}

impl Owned {
    fn new(worker: ucp_worker_h, peer: EndpointId, profile: Option<Profile>) -> Self {
        let endpoint = Endpoint { worker, peer: Cell::new(peer), profile: profile.map(Box::new) };
        Self(NonNull::from(Box::leak(Box::new(endpoint))))
    }

    fn get(&self) -> &Endpoint {
        // SAFETY: it lives until this is dropped, and nobody has a mutable reference.
        unsafe { self.0.as_ref() }
    }

    fn handle(&self) -> ucp_ep_h {
        self.0.as_ptr().cast()
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: `new` leaked it, and by the C contract the client has done with its handle.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}
