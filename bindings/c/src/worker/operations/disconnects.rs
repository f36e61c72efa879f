//! `ucp_disconnect_nb`: a close that its client need not see to the end.
//!
//! An MPI library disconnects as it finalizes, and only then lets its peers finalize. If they have no
//! room for messages that they will never receive, a close would wait for ever. So the client's request
//! completes once the peer says so. The close goes on under a request of our own, and destroying the
//! worker waits for it, unless nothing moves for `TAGWIRE_HANG_AFTER`.

use std::cell::RefCell;
use std::time::Instant;

use rustc_hash::FxHashMap;
use tagwire::Match;
use tagwire::engine::{EndpointId, Event, Flush, Handle, Started, Token};
use tagwire::progress::{Backoff, NAP};

use super::Operations;
use super::completions::OnComplete;
use crate::abi::*;
use crate::boundary::{Result, first_failure};
use crate::options::Options;
use crate::request::Request;

/// The unfinished closes by their tokens, each with its client's request until that has completed.
#[derive(Default)]
pub(super) struct Disconnects(RefCell<FxHashMap<Token, Option<Request>>>);

impl Operations {
    /// Starts one under the client's `request`, which is the [next](Self::next_request).
    pub(super) fn disconnect(
        &self,
        request: Request,
        peer: EndpointId,
        options: &Options,
    ) -> Result<ucs_status_ptr_t> {
        let returned = self.follow(request, *options, Started::Pending(Handle::default()), None);
        let own = self.next_request(&Options::IMPLICIT)?;
        self.disconnects.0.borrow_mut().insert(own.token(), Some(request));
        let started = self.engine().flush(peer, Flush::Completed, own.token());
        self.follow(own, Options::IMPLICIT, started, Some(OnComplete::Disconnect(peer)));
        Ok(returned)
    }

    /// Acts on an [`Event::HeldUp`].
    pub(crate) fn on_held_up(&self, token: Token) {
        if self.disconnects.0.borrow().contains_key(&token) {
            // Open MPI frees its datatypes' state before it destroys the worker.
            for piped in self.completions.all_piped() {
                let pipe = piped.pack_rest();
                self.engine().resume(pipe);
            }
            self.answer_disconnect(token, UCS_OK);
        }
    }

    /// Completes the client's request for the close `token`, unless that has been done.
    fn answer_disconnect(&self, token: Token, status: ucs_status_t) {
        let request = self.disconnects.0.borrow_mut().get_mut(&token).and_then(Option::take);
        if let Some(request) = request {
            self.conclude(request, status, ucp_tag_recv_info_t { sender_tag: 0, length: 0 });
        }
    }

    pub(super) fn end_disconnect(
        &self,
        own: Request,
        peer: EndpointId,
        status: ucs_status_t,
    ) -> ucs_status_t {
        self.answer_disconnect(own.token(), first_failure(status, self.release_endpoint(peer)));
        self.disconnects.0.borrow_mut().remove(&own.token());
        status
    }

    /// Waits for the closes whose clients take them to be over. No callback runs.
    pub(super) fn finish_disconnects(&self) {
        let mut unfinished = self.disconnects.0.take();
        unfinished.retain(|_, request| request.is_none());
        let hang_after = self.engine().hang_after();
        let (mut backoff, mut last_moved) = (Backoff::default(), Instant::now());
        while !unfinished.is_empty() {
            if self.engine().progress() {
                (backoff, last_moved) = (Backoff::default(), Instant::now());
            } else if hang_after.is_some_and(|limit| last_moved.elapsed() > limit) {
                // The receiver may be a worker that this thread is to destroy next.
                return tagwire_ucs::warn(format_args!(
                    "worker {} is destroyed with sends that its peers have not received within \
                     TAGWIRE_HANG_AFTER, and have no room for; they are cancelled",
                    self.id
                ));
            } else if !backoff.snooze() {
                std::thread::sleep(NAP);
            }
            // Nothing will be received any more, and the peers may be waiting here too.
            let refuse = |claim| self.engine().reject(claim, UCS_ERR_CONNECTION_RESET);
            let unmatched = std::iter::from_fn(|| self.engine().claim(Match::ANY).ok()?);
            unmatched.for_each(|(claim, _)| refuse(claim));
            for event in std::iter::from_fn(|| self.engine().next_event()) {
                match event {
                    Event::Done(token, _) => _ = unfinished.remove(&token),
                    Event::Arrived(arrival) => refuse(arrival.claim),
                    Event::Stalled(_)
                    | Event::HeldUp(_)
                    | Event::PeerLost(..)
                    | Event::Called(_) => {}
                }
            }
        }
    }
}
