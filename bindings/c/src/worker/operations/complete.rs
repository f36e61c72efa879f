//! Ending an operation: its last step, its request's status and callback, and the request's reuse.

use tagwire::WorkerId;
use tagwire::engine::{Outcome, Token};

use super::Operations;
use super::completions::OnComplete;
use crate::abi::*;
use crate::boundary::{Failure, first_failure};
use crate::request::{Owner, Request, Stage};

/// The operation that ended was the fetch of a payload from this sender of active messages.
pub(crate) struct Fetched(pub(crate) WorkerId);

impl Operations {
    /// Gives up the client's hold on a request. An unfinished operation goes on.
    #[inline(always)]
    pub(crate) fn release(&self, request: Request) {
        if request.header().owner.get() != Owner::Client {
            return;
        }
        if request.status() == UCS_INPROGRESS {
            request.header().owner.set(Owner::Worker);
        } else {
            self.pool.put(request);
        }
    }

    /// Completes a receive that has no message yet, before returning. Anything else goes on.
    pub(crate) fn cancel(&self, request: Request) {
        let header = request.header();
        let Stage::Pending(handle) = header.stage.get() else { return };
        if header.worker != self.worker || !handle.is_receive() {
            return;
        }
        let mut engine = self.engine();
        let outcome = engine.cancel(handle).then(|| engine.take_outcome(request.token()));
        drop(engine);
        if let Some(outcome) = outcome.flatten() {
            self.conclude_for_client(request, outcome);
        }
    }

    #[inline(always)]
    pub(crate) fn has_deferred(&self) -> bool {
        self.completions.deferred_count() > 0
    }

    /// Completions that these callbacks defer in turn wait for the next call, so that this one ends.
    #[cold]
    pub(crate) fn complete_deferred(&self) {
        let count = self.completions.deferred_count();
        let deferred = std::iter::from_fn(|| self.completions.pop_deferred());
        for (request, outcome) in deferred.take(count) {
            self.conclude_for_client(request, outcome);
        }
    }

    /// Acts on an [`Event::Stalled`](tagwire::engine::Event::Stalled).
    pub(crate) fn on_stalled(&self, token: Token) {
        if let Some(piped) = self.completions.piped(token) {
            let pipe = piped.serve(false);
            self.engine().resume(pipe);
        }
    }

    /// Acts on the end of `request`'s operation.
    #[inline(always)]
    pub(crate) fn conclude(
        &self,
        request: Request,
        status: ucs_status_t,
        info: ucp_tag_recv_info_t,
    ) -> Option<Fetched> {
        if request.header().has_action.get() {
            return self.conclude_with_action(request, status, info);
        }
        self.complete(request, status, info);
        None
    }

    /// Takes the request's [`OnComplete`] step, if it has one.
    pub(super) fn run_action(
        &self,
        request: Request,
        status: ucs_status_t,
        length: usize,
    ) -> (ucs_status_t, Option<Fetched>) {
        let status = match self.completions.take_action(request) {
            Some(OnComplete::Unpack(staged)) => staged.finish(status, length),
            None => status,
            Some(OnComplete::Flush(scope)) => self.flushes.end(scope, status),
            Some(OnComplete::Close { peer, is_forced }) => {
                let unreported = self.release_endpoint(peer);
                if is_forced { UCS_OK } else { first_failure(status, unreported) }
            }
            Some(OnComplete::Disconnect(peer)) => self.end_disconnect(request, peer, status),
            Some(OnComplete::Deliver(sender)) => return (status, Some(Fetched(sender))),
        };
        (status, None)
    }

    /// For an operation that the client started, which therefore is no fetch.
    fn conclude_for_client(&self, request: Request, outcome: Outcome) {
        let (status, info) = summarise(outcome);
        self.conclude(request, status, info);
    }

    #[inline(never)]
    fn conclude_with_action(
        &self,
        request: Request,
        status: ucs_status_t,
        info: ucp_tag_recv_info_t,
    ) -> Option<Fetched> {
        let (status, fetched) = self.run_action(request, status, info.length);
        self.complete(request, status, info);
        fetched
    }

    #[inline(always)]
    fn complete(&self, request: Request, status: ucs_status_t, info: ucp_tag_recv_info_t) {
        let is_released = request.header().owner.get() == Owner::Worker;
        if status != UCS_OK
            && is_released
            && let Stage::Accessing(endpoint) = request.header().stage.get()
        {
            self.flushes.record_failure(endpoint, status);
        }
        request.complete(status, info);
        if is_released {
            self.pool.put(request);
        }
    }
}

/// An outcome as C sees it.
#[inline(always)]
pub(crate) fn summarise(
    Outcome { envelope, error }: Outcome,
) -> (ucs_status_t, ucp_tag_recv_info_t) {
    let info = ucp_tag_recv_info_t { sender_tag: envelope.tag, length: envelope.length };
    (error.map_or(UCS_OK, |error| Failure::from(error).0), info)
}
