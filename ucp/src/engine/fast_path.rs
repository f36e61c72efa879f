//! The fast path: a small message in host memory, when nothing is in its way, and its completion.
//!
//! Every value here is `Copy` and made of whole words, so that it stays in registers. One that has a
//! destructor goes through the stack, and reading it back waits for the store to the ring before it.

use tagwire_ucs::memory::{Region, Span};
use tagwire_uct::{Frame, LinkId, Sent};

use super::protocols::Protocols;
use super::{EndpointId, Engine, Envelope, Event, Handle, Outcome, Quick, Token};
use crate::completion::Completion;
use crate::matcher::Match;
use crate::{conn, wire};

impl Engine {
    /// A standard [`send`](Self::send), if it is of the commonest kind. Otherwise nothing happens.
    #[inline(always)]
    pub fn try_send(
        &mut self,
        EndpointId { link, .. }: EndpointId,
        tag: u64,
        region: Region,
        token: Token,
    ) -> Option<Quick> {
        let (body, conns) = (Span::of(region)?, &mut self.protocols.conns);
        if !self.origin.is_here() {
            return None;
        }
        let is_tiny =
            conns.send_tiny(&mut self.io, link, Frame { kind: wire::EAGER, word: tag, body })?;
        match if is_tiny { Sent::Done } else { self.send_small(link, tag, body, token) } {
            Sent::Done => {
                let sender = self.protocols.conns.local();
                Some(Quick::Done(Envelope { tag, length: body.len(), sender }))
            }
            Sent::Gathered(_) => Some(Quick::Pending(Handle::default())),
            Sent::Full => None,
        }
    }

    /// Whether a [`try_send`](Self::try_send) to `peer` is never left pending.
    #[inline(always)]
    pub fn sends_at_once(&self, EndpointId { link, .. }: EndpointId) -> bool {
        self.protocols.conns.get(link).is_some_and(|conn| !conn.caps().defers_sends)
    }

    /// A [`recv`](Self::recv), if it is of the commonest kind. Otherwise nothing happens.
    #[inline(always)]
    pub fn try_recv(&mut self, pattern: Match, region: Region, token: Token) -> Option<Quick> {
        if !self.origin.is_here() {
            return None;
        }
        let Protocols { tags, inbox, conns, .. } = &mut self.protocols;
        let (quick, link_with_output) = tags.try_recv((inbox, conns), pattern, region, token)?;
        if let Some(link) = link_with_output {
            self.send_now(link);
        }
        Some(quick)
    }

    /// Whether an event is waiting.
    #[inline(always)]
    pub fn has_events(&self) -> bool {
        !self.protocols.events.is_empty()
    }

    /// The oldest event that has not been taken.
    pub fn next_event(&mut self) -> Option<Event> {
        self.protocols.events.pop()
    }

    /// The same, in registers, if it is the success of an operation. Otherwise it stays.
    #[inline(always)]
    pub fn next_success(&mut self) -> Option<(Token, Envelope)> {
        self.protocols.events.pop_success()
    }

    /// Takes the newest event out of turn, if it is the end of the operation `token`: for a caller
    /// that must know whether the call it has just made has finished that operation.
    #[inline]
    pub fn take_outcome(&mut self, token: Token) -> Option<Outcome> {
        self.protocols.events.pop_newest(token)
    }

    #[inline(never)]
    fn send_small(&mut self, link: LinkId, tag: u64, body: Span<'_>, token: Token) -> Sent {
        let (conns, frame) =
            (&mut self.protocols.conns, Frame { kind: wire::EAGER, word: tag, body });
        let sent = conns.send_paid(&mut self.io, link, &[], frame, conn::cost(body.len()));
        if let Sent::Gathered(mark) = sent {
            let envelope = Envelope { tag, length: body.len(), sender: conns.local() };
            let outcome = Outcome { envelope, error: None };
            conns[link].complete_at(mark, Completion { token, outcome });
            self.io.disarm();
        }
        sent
    }
}
