//! What only the thread inside a worker may touch, and the routing of the engine's events to it.

use tagwire::engine::Event;
use tagwire::progress::{Attended, EngineGuard};

use super::am::AmState;
use super::endpoints::Endpoints;
use super::listeners::Listeners;
use super::operations::{Fetched, Operations, summarise};
use crate::abi::*;
use crate::boundary::Result;
use crate::context::Context;
use crate::request::Request;

pub(crate) struct State {
    /// First, so that the engine is dropped before the payloads that it points into.
    pub(crate) operations: Operations,
    pub(crate) endpoints: Endpoints,
    pub(crate) listeners: Listeners,
    pub(crate) am: AmState,
}

impl State {
    pub(super) fn new(
        engine: Attended,
        context: &Context,
        payload_alignment: usize,
    ) -> Result<Self> {
        Ok(Self {
            operations: Operations::new(engine, context.client_area)?,
            endpoints: Endpoints::default(),
            listeners: Listeners::default(),
            am: AmState::new(context.inner.config().unmatched_budget, payload_alignment),
        })
    }

    /// Moves every operation on, and runs the callbacks. Returns whether anything happened.
    #[inline(always)]
    pub(super) fn progress(&self) -> bool {
        let mut engine = self.operations.engine();
        let worked = engine.progress();
        if self.operations.has_deferred() {
            drop(engine);
            self.complete_deferred();
            return true;
        }
        if worked {
            self.dispatch(engine);
        }
        worked
    }

    #[cold]
    fn complete_deferred(&self) {
        self.operations.complete_deferred();
        self.dispatch(self.operations.engine());
    }

    /// Acts on every event. It leaves the engine only for those that may run the client's code.
    #[inline(always)]
    fn dispatch<'a>(&'a self, mut engine: EngineGuard<'a>) {
        while engine.has_events() {
            let Some((token, envelope)) = engine.next_success() else {
                self.dispatch_other(engine);
                engine = self.operations.engine();
                continue;
            };
            let info = ucp_tag_recv_info_t { sender_tag: envelope.tag, length: envelope.length };
            // SAFETY: every token that the engine gets is a request's, and ends once.
            let request = unsafe { Request::from_token(token) };
            if request.is_silent() {
                self.operations.conclude(request, UCS_OK, info);
            } else {
                drop(engine);
                self.conclude(request, UCS_OK, info);
                engine = self.operations.engine();
            }
        }
    }

    #[inline(never)]
    fn dispatch_other(&self, engine: EngineGuard<'_>) {
        if let Some(engine) = self.am.deliver_small(&self.operations, &self.endpoints, engine) {
            self.dispatch_any(engine);
        }
    }

    #[inline(never)]
    fn dispatch_any(&self, mut engine: EngineGuard<'_>) {
        let Self { operations, endpoints, listeners, am } = self;
        let event = engine.next_event();
        drop(engine);
        match event {
            Some(Event::Done(token, outcome)) => {
                let (status, info) = summarise(outcome);
                // SAFETY: every token that the engine gets is a request's, and ends once.
                self.conclude(unsafe { Request::from_token(token) }, status, info);
            }
            Some(Event::Stalled(token)) => operations.on_stalled(token),
            Some(Event::HeldUp(token)) => operations.on_held_up(token),
            Some(Event::Arrived(arrival)) => am.on_arrival(operations, endpoints, arrival),
            Some(Event::Called(listener)) => listeners.on_call(operations, endpoints, listener),
            Some(Event::PeerLost(peer, cause)) => {
                endpoints.on_peer_lost(operations, peer, cause.into());
            }
            None => {}
        }
    }

    #[inline(always)]
    fn conclude(&self, request: Request, status: ucs_status_t, info: ucp_tag_recv_info_t) {
        if let Some(Fetched(sender)) = self.operations.conclude(request, status, info) {
            self.am.on_fetched(&self.operations, &self.endpoints, sender, request, status);
        }
    }
}
