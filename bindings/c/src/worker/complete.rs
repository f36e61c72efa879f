//! Progress: turning the engine's events into completed requests and calls of the client.

use std::ffi::c_uint;

use tagwire::WorkerId;
use tagwire::engine::{Event, Outcome, PeerId};

use super::{EndpointId, Entered, Scope};
use crate::abi::*;
use crate::boundary::{Failure, first_failure};
use crate::generic::Staged;
use crate::request::{Owner, Request, Stage};

/// What remains to be done between the end of an operation and the completion of its request.
pub(crate) enum Epilogue {
    Unpack(Box<Staged>),
    /// Wait for the other flushes that share the request.
    Flush {
        scope: Scope,
        remaining: usize,
        status: ucs_status_t,
    },
    /// Let go of a closed endpoint's link. What a forced close cancels is no failure.
    Close {
        endpoint: EndpointId,
        peer: PeerId,
        is_forced: bool,
    },
    /// Call the handlers of this sender's active messages, which waited for a payload.
    Deliver(WorkerId),
}

impl Entered<'_> {
    /// Returns zero if nothing happened.
    #[inline(always)]
    pub(crate) fn progress(&self) -> c_uint {
        let mut worked = self.engine.borrow_mut().progress();
        if !self.deferred.borrow().is_empty() {
            self.finish_deferred();
            worked = true;
        }
        if worked {
            self.dispatch();
        }
        self.patience.count(worked);
        worked.into()
    }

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
        if !std::ptr::eq(header.worker, self.worker) || !handle.is_receive() {
            return;
        }
        let mut engine = self.engine.borrow_mut();
        let outcome = engine.cancel(handle).then(|| engine.take_outcome(request.token()));
        drop(engine);
        if let Some(outcome) = outcome.flatten() {
            self.finish(request, outcome);
        }
    }

    /// The request's status after its epilogue, if it has one: `UCS_INPROGRESS` if it goes on.
    #[inline(always)]
    pub(super) fn run_epilogue(
        &self,
        request: Request,
        status: ucs_status_t,
        length: usize,
    ) -> ucs_status_t {
        if request.header().has_epilogue.get() {
            self.epilogue(request, status, length)
        } else {
            status
        }
    }

    #[inline(always)]
    fn dispatch(&self) {
        while self.engine.borrow().has_events() {
            let success = self.engine.borrow_mut().next_success();
            let Some((token, envelope)) = success else {
                self.dispatch_other();
                continue;
            };
            let info = ucp_tag_recv_info_t { sender_tag: envelope.tag, length: envelope.length };
            // SAFETY: every token that the engine gets is a request's, and ends once.
            self.conclude(unsafe { Request::from_token(token) }, UCS_OK, info);
        }
    }

    #[inline(never)]
    fn dispatch_other(&self) {
        let event = self.engine.borrow_mut().next_event();
        match event {
            Some(Event::Done(token, outcome)) => {
                // SAFETY: every token that the engine gets is a request's, and ends once.
                self.finish(unsafe { Request::from_token(token) }, outcome)
            }
            Some(Event::Arrived(arrival)) => self.on_arrival(*arrival),
            Some(Event::PeerLost(peer, cause)) => self.on_peer_lost(peer, cause.into()),
            None => {}
        }
    }

    fn finish(&self, request: Request, outcome: Outcome) {
        let (status, info) = summarise(outcome);
        self.conclude(request, status, info);
    }

    #[inline(always)]
    fn conclude(&self, request: Request, status: ucs_status_t, info: ucp_tag_recv_info_t) {
        let status = self.run_epilogue(request, status, info.length);
        if status == UCS_INPROGRESS {
            return;
        }
        let is_released = request.header().owner.get() == Owner::Worker;
        if status != UCS_OK
            && is_released
            && let Stage::Accessing(endpoint) = request.header().stage.get()
        {
            self.ledger.borrow_mut().record(endpoint, status);
        }
        request.complete(status, info);
        if is_released {
            self.pool.put(request);
        }
    }

    /// Those that these callbacks defer in turn wait for the next call, which keeps this one finite.
    #[cold]
    fn finish_deferred(&self) {
        let count = self.deferred.borrow().len();
        let deferred = std::iter::from_fn(|| self.deferred.borrow_mut().pop_front());
        deferred.take(count).for_each(|(request, outcome)| self.finish(request, outcome));
    }

    #[inline(never)]
    fn epilogue(&self, request: Request, status: ucs_status_t, length: usize) -> ucs_status_t {
        let Some(epilogue) = self.epilogues.borrow_mut().remove(&request.token()) else {
            return status;
        };
        match epilogue {
            Epilogue::Unpack(staged) if matches!(status, UCS_OK | UCS_ERR_MESSAGE_TRUNCATED) => {
                staged
                    .unpack(length)
                    .map_or_else(|failure| first_failure(status, failure.0), |()| status)
            }
            Epilogue::Unpack(_) => status,
            Epilogue::Flush { scope, remaining, status: earlier } => {
                let status = first_failure(earlier, status);
                if remaining <= 1 {
                    return self.end_flush(scope, status);
                }
                let rest = Epilogue::Flush { scope, remaining: remaining - 1, status };
                self.epilogues.borrow_mut().insert(request.token(), rest);
                UCS_INPROGRESS
            }
            Epilogue::Close { endpoint, peer, is_forced } => {
                self.engine.borrow_mut().release(peer);
                let unreported = self.ledger.borrow_mut().close(endpoint);
                if is_forced { UCS_OK } else { first_failure(status, unreported) }
            }
            Epilogue::Deliver(sender) => {
                self.on_fetched(sender, request, status);
                status
            }
        }
    }
}

#[inline(always)]
pub(super) fn summarise(
    Outcome { envelope, error }: Outcome,
) -> (ucs_status_t, ucp_tag_recv_info_t) {
    let info = ucp_tag_recv_info_t { sender_tag: envelope.tag, length: envelope.length };
    (error.map_or(UCS_OK, |error| Failure::from(error).0), info)
}
