//! What stands between the end of an operation and the completion of its request.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use tagwire::WorkerId;
use tagwire::engine::{EndpointId, Outcome, Token};

use super::flushes::Scope;
use crate::generic::{Piped, Staged};
use crate::request::Request;

/// A step to take when an operation ends, before its request completes.
pub(crate) enum OnComplete {
    /// Unpack a generic datatype.
    Unpack(Staged),
    /// Report the failures that were kept for a flush.
    Flush(Scope),
    /// Let go of a closed endpoint's link. What a forced close cancels is no failure.
    Close { peer: EndpointId, is_forced: bool },
    /// The same for a [disconnect](super::Operations::disconnect).
    Disconnect(EndpointId),
    /// Report that the payload of one of this sender's active messages has arrived.
    Deliver(WorkerId),
}

impl OnComplete {
    fn piped(&self) -> Option<Rc<Piped>> {
        if let Self::Unpack(Staged::Piped(piped)) = self { Some(piped.clone()) } else { None }
    }
}

#[derive(Default)]
pub(super) struct Completions {
    /// Operations that were done at once, but whose callbacks must wait for the call to return.
    deferred: RefCell<VecDeque<(Request, Outcome)>>,
    /// A request that is listed here has `has_action` set, which spares all others the look-up.
    actions: RefCell<FxHashMap<Token, OnComplete>>,
}

impl Completions {
    pub(super) fn defer(&self, request: Request, outcome: Outcome) {
        self.deferred.borrow_mut().push_back((request, outcome));
    }

    #[inline(always)]
    pub(super) fn deferred_count(&self) -> usize {
        self.deferred.borrow().len()
    }

    pub(super) fn pop_deferred(&self) -> Option<(Request, Outcome)> {
        self.deferred.borrow_mut().pop_front()
    }

    pub(super) fn set_action(&self, request: Request, action: OnComplete) {
        request.header().has_action.set(true);
        self.actions.borrow_mut().insert(request.token(), action);
    }

    pub(super) fn take_action(&self, request: Request) -> Option<OnComplete> {
        let has_action = request.header().has_action.replace(false);
        has_action.then(|| self.actions.borrow_mut().remove(&request.token()))?
    }

    /// The generic datatype of the operation `token`, if that is unfinished and goes in pieces.
    pub(super) fn piped(&self, token: Token) -> Option<Rc<Piped>> {
        self.actions.borrow().get(&token)?.piped()
    }

    pub(super) fn all_piped(&self) -> Vec<Rc<Piped>> {
        self.actions.borrow().values().filter_map(OnComplete::piped).collect()
    }

    pub(super) fn drop_actions(&self) {
        drop(self.actions.take());
    }
}
