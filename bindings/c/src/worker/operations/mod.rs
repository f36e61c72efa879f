//! The engine, and the requests by which a client follows the operations in it.
//!
//! This file has the operations on whole endpoints: flush, fence and close. `start.rs` starts an
//! operation, and `complete.rs` ends it.

mod complete;
mod completions;
mod disconnects;
mod flushes;
mod start;

use std::ptr;

use tagwire::WorkerId;
use tagwire::engine::{EndpointId, Flush};
use tagwire::progress::{Attended, EngineGuard};
use tagwire_ucs::sys::fork::Origin;

pub(super) use self::complete::{Fetched, summarise};
use self::completions::Completions;
pub(super) use self::completions::OnComplete;
use self::disconnects::Disconnects;
use self::flushes::Flushes;
pub(crate) use self::flushes::Scope;
use crate::abi::*;
use crate::boundary::Result;
use crate::options::Options;
use crate::pool::{ClientArea, Pool};
use crate::request::Request;

/// How an endpoint is closed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Close {
    Forced,
    Graceful,
    /// See [`disconnects`].
    Disconnect,
}

pub(crate) struct Operations {
    /// First, as it points into the buffers that `completions` keeps.
    engine: Attended,
    completions: Completions,
    disconnects: Disconnects,
    flushes: Flushes,
    pool: Pool,
    /// The worker that this belongs to, as each request records it.
    worker: ucp_worker_h,
    origin: Origin,
    id: WorkerId,
}

impl Operations {
    pub(super) fn new(engine: Attended, client_area: ClientArea) -> Result<Self> {
        let id = engine.enter().address().id();
        Ok(Self {
            id,
            engine,
            completions: Completions::default(),
            disconnects: Disconnects::default(),
            flushes: Flushes::default(),
            pool: Pool::new(client_area)?,
            worker: ptr::null_mut(),
            origin: Origin::here(),
        })
    }

    pub(super) fn set_worker(&mut self, worker: ucp_worker_h) {
        self.worker = worker;
    }

    pub(super) fn worker(&self) -> ucp_worker_h {
        self.worker
    }

    /// The only way to the engine. Drop the result before running any of the client's code.
    /// Between two calls, the helper thread may make progress.
    #[inline(always)]
    pub(crate) fn engine(&self) -> EngineGuard<'_> {
        self.engine.enter()
    }

    pub(super) fn is_engine_borrowed(&self) -> bool {
        self.engine.is_entered()
    }

    /// Arms the engine. Returns false if there is work to do first.
    pub(super) fn arm(&self) -> bool {
        let is_armed = self.engine().arm() && self.may_sleep();
        if is_armed {
            self.engine().watch_for_hang();
        }
        is_armed
    }

    /// Whether the engine is armed, and no callback waits for a progress call.
    pub(super) fn may_sleep(&self) -> bool {
        let engine = self.engine();
        engine.is_armed() && !engine.has_events() && !self.has_deferred()
    }

    /// Waits until every buffer is back.
    pub(super) fn shut_down(&self) {
        self.finish_disconnects();
        while !self.engine().shut_down() {}
        // This calls the `finish` of generic datatypes, which may look at the client's requests.
        self.completions.drop_actions();
    }

    pub(crate) fn flush(&self, scope: Scope, options: &Options) -> Result<ucs_status_ptr_t> {
        let request = self.next_request(options)?;
        let started = match scope {
            Scope::Endpoint(peer) => self.engine().flush(peer, Flush::Departed, request.token()),
            Scope::Worker => self.engine().flush_all(true, request.token()),
        };
        Ok(self.follow(request, *options, started, Some(OnComplete::Flush(scope))))
    }

    /// Flushes an endpoint, if that has nothing to wait for or to report. Returns whether it did.
    #[inline(always)]
    pub(crate) fn try_flush(&self, peer: EndpointId) -> bool {
        !self.flushes.has_failures() && !self.has_deferred() && self.engine().try_flush(peer)
    }

    /// Has each peer see our later operations after our earlier ones.
    pub(crate) fn fence(&self) {
        self.engine().fence_all();
    }

    /// Starts the close of an endpoint under `request`, which is the [next](Self::next_request).
    pub(super) fn close_endpoint(
        &self,
        request: Request,
        peer: EndpointId,
        close: Close,
        options: &Options,
    ) -> Result<ucs_status_ptr_t> {
        let started = match close {
            Close::Forced => self.engine().close_by_force(peer, request.token()),
            Close::Graceful => self.engine().flush(peer, Flush::Completed, request.token()),
            Close::Disconnect => return self.disconnect(request, peer, options),
        };
        let action = OnComplete::Close { peer, is_forced: close == Close::Forced };
        Ok(self.follow(request, *options, started, Some(action)))
    }

    /// Lets go of an endpoint. Gives the failure that no flush has reported, if there is one.
    pub(super) fn release_endpoint(&self, peer: EndpointId) -> ucs_status_t {
        self.engine().release(peer);
        self.flushes.end(Scope::Endpoint(peer), UCS_OK)
    }
}
