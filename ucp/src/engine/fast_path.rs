//! The fast path: a small message in host memory, when nothing is in its way, and its completion;
//! and likewise an access to memory that we have mapped.
//!
//! Every value here is `Copy` and made of whole words, so that it stays in registers. One that has a
//! destructor goes through the stack, and reading it back waits for the store to the ring before it.

use tagwire_ucs::memory::{Region, Span};
use tagwire_uct::{Frame, LinkId, Path, Sent};

use super::protocols::Protocols;
use super::{
    Direction, EndpointId, Engine, Envelope, Event, Handle, Outcome, Quick, RemoteKey, Token,
    order_direct_accesses,
};
use crate::completion::Completion;
use crate::matcher::Match;
use crate::rma::Direct;
use crate::wire::AtomicOp;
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

    /// A put or a get, if it is a plain copy with memory that is mapped. Returns whether it was made.
    #[inline(always)]
    pub fn try_copy(
        &mut self,
        peer: EndpointId,
        direction: Direction,
        (key, offset): (&RemoteKey, u64),
        ours: Region,
    ) -> bool {
        let is_made = ours.memory_type().is_host()
            && self.clear_way(peer).is_some_and(|it| it.try_copy(key, direction, offset, ours));
        if is_made {
            self.protocols.conns.statistics_mut().count_access(direction, Path::Mapped);
            self.count_direct(1, ours.len());
        }
        is_made
    }

    /// An atomic on the word of `width` bytes at `offset`, if that is mapped. Gives its old value.
    #[inline(always)]
    pub fn try_atomic(
        &mut self,
        peer: EndpointId,
        (key, offset): (&RemoteKey, u64),
        width: usize,
        operation: AtomicOp,
    ) -> Option<u64> {
        let old = self.clear_way(peer)?.try_atomic(key, (offset, width), operation)?;
        self.count_direct(1, 0);
        Some(old)
    }

    /// A [`flush`](Self::flush), if only direct accesses came before it. Returns whether it is over.
    #[inline]
    pub fn try_flush(&mut self, peer: EndpointId) -> bool {
        // An operation that is over must be reported before the flush that covers it.
        let is_flushed = self.clear_way(peer).is_some_and(Direct::is_possible)
            && !self.has_events()
            && self.protocols.conns[peer.link].is_flushed(&self.io);
        if is_flushed {
            order_direct_accesses();
            self.count_direct(1, 0);
        }
        is_flushed
    }

    /// The direct accesses to `peer`, unless a new one would have to wait its turn.
    #[inline(always)]
    fn clear_way(&self, EndpointId { link, .. }: EndpointId) -> Option<&Direct> {
        let Protocols { conns, initiators, direct, .. } = &self.protocols;
        let conn = conns.get(link).filter(|_| self.origin.is_here())?;
        let is_clear =
            conn.is_live() && conn.is_unblocked() && !initiators.get(link)?.has_unapplied_puts();
        direct.get(link).filter(|_| is_clear)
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
