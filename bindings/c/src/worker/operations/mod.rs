//! The engine, and the requests by which a client follows the operations in it.
//!
//! This file has the operations on whole links: flush, fence and close. `start.rs` starts an
//! operation, and `complete.rs` ends it.

mod complete;
mod completions;
mod flushes;
mod start;

use std::ptr;

use tagwire::WorkerId;
use tagwire::engine::{EndpointId, Flush, Handle, Started};
use tagwire::progress::{Attended, EngineGuard};
use tagwire_ucs::sys::fork::Origin;

pub(super) use self::complete::{Fetched, summarise};
use self::completions::Completions;
pub(super) use self::completions::OnComplete;
use self::flushes::Flushes;
pub(crate) use self::flushes::Scope;
use crate::abi::*;
use crate::boundary::{Result, check, first_failure};
use crate::options::Options;
use crate::pool::{ClientArea, Pool};
use crate::request::{EndpointKey, Request};

pub(crate) struct Operations {
    /// First, as it points into the buffers that `completions` keeps.
    engine: Attended,
    completions: Completions,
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
        let is_armed = self.engine().arm();
        is_armed && self.may_sleep()
    }

    /// Whether the engine is armed, and no callback waits for a progress call.
    pub(super) fn may_sleep(&self) -> bool {
        let engine = self.engine();
        engine.is_armed() && !engine.has_events() && !self.has_deferred()
    }

    /// Waits until every buffer is back.
    pub(super) fn shut_down(&self) {
        while !self.engine().shut_down() {}
        // This calls the `finish` of generic datatypes, which may look at the client's requests.
        self.completions.drop_actions();
    }

    /// Flushes every link in `scope` under one request.
    pub(crate) fn flush(&self, scope: Scope, options: &Options) -> Result<ucs_status_ptr_t> {
        self.engine().check()?;
        let request = self.next_request(options)?;
        let (mut remaining, mut status) = (0, UCS_OK);
        for peer in self.flushes.links(scope) {
            match self.engine().flush(peer, Flush::Departed, request.token()) {
                Started::Pending(_) => remaining += 1,
                Started::Done(outcome) => status = first_failure(status, summarise(outcome).0),
            }
        }
        if remaining == 0 {
            check(self.flushes.end(&self.engine(), scope, status))?;
            return self.skip(options);
        }
        let action = OnComplete::Flush { scope, remaining, status };
        Ok(self.follow(request, *options, Started::Pending(Handle::default()), Some(action)))
    }

    /// Has each peer see our later operations after our earlier ones.
    pub(crate) fn fence(&self) {
        for peer in self.flushes.links(Scope::Worker) {
            self.engine().fence(peer);
        }
    }

    /// Has flushes cover a new endpoint.
    pub(super) fn add_endpoint(&self, endpoint: EndpointKey, peer: EndpointId) {
        self.flushes.add(endpoint, peer);
    }

    /// Starts the close of an endpoint under `request`, which is the [next](Self::next_request).
    /// Force cuts the link, unless another endpoint of ours shares it.
    pub(super) fn close_endpoint(
        &self,
        request: Request,
        (endpoint, peer): (EndpointKey, EndpointId),
        is_forced: bool,
        is_shared: bool,
        options: &Options,
    ) -> ucs_status_ptr_t {
        if is_forced {
            // The operations that it cancels must not fail a flush of the worker.
            self.flushes.remove(endpoint);
        }
        let started = if is_forced && is_shared {
            self.done()
        } else {
            let mut engine = self.engine();
            if is_forced {
                engine.abort(peer);
            }
            engine.flush(peer, Flush::Completed, request.token())
        };
        let action = OnComplete::Close { endpoint, peer, is_forced };
        self.follow(request, *options, started, Some(action))
    }
}
