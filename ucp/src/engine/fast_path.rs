//! The fast path: a small message in host memory, when nothing is in its way, and its completion;
//! and likewise an access to memory that we have mapped.
//!
//! Every value here is `Copy` and made of whole words, so that it stays in registers. One that has a
//! destructor goes through the stack, and reading it back waits for the store to the ring before it.

use tagwire_ucs::memory::{Region, Span};
use tagwire_uct::{Frame, Interface, LinkId, Path, Sent};

use super::protocols::Protocols;
use super::{
    Action, Arrival, ClaimId, Direction, EndpointId, Engine, Envelope, Event, Handle, Outcome,
    Quick, RemoteKey, Token, order_direct_accesses,
};
use crate::completion::Completion;
use crate::conn::{Connection, Connections};
use crate::inbox::Message;
use crate::matcher::Match;
use crate::rma::Direct;
use crate::rma::shortcut::{DIRECT_BUDGET, Shortcut};
use crate::wire::{Addressee, AtomicOp};
use crate::{conn, rma, wire};

impl Engine {
    /// A standard [`send`](Self::send), if it is of the commonest kind. Otherwise nothing happens.
    #[inline(always)]
    pub fn try_send(
        &mut self,
        peer: EndpointId,
        tag: u64,
        region: Region,
        token: Token,
    ) -> Option<Quick> {
        let body = Span::of(region)?;
        if self.try_send_tiny(peer, tag, body)? {
            let sender = self.protocols.conns.local();
            return Some(Quick::Done(Envelope { tag, length: body.len(), sender }));
        }
        let sent = self.send_small(peer.link, tag, body, token);
        self.quick_send(sent, tag, body.len())
    }

    /// The shortest way of all, for a message that fits one cell of a ring. Gives `None` if no fast
    /// path applies, and otherwise whether the message has left.
    #[inline(always)]
    pub fn try_send_tiny(&mut self, peer: EndpointId, tag: u64, body: Span<'_>) -> Option<bool> {
        let frame = Frame { kind: wire::EAGER, word: tag, body };
        self.origin.is_here().then_some(())?;
        self.protocols.conns.send_tiny(&mut self.io, peer.link, frame)
    }

    /// As [`try_send`](Self::try_send), for a synchronous send.
    #[inline]
    pub fn try_send_synchronous(
        &mut self,
        peer: EndpointId,
        tag: u64,
        region: Region,
        token: Token,
    ) -> Option<Quick> {
        self.eager_way(peer, region.len()).filter(|conn| !conn.is_at_header_limit())?;
        let Protocols { rndv, conns, .. } = &mut self.protocols;
        let id = rndv.send_synchronous((&mut self.io, conns), peer, (tag, region), token)?;
        self.note_activity();
        Some(Quick::Pending(Handle::outgoing(peer.link, id)))
    }

    /// As [`try_send`](Self::try_send), for [`send_active`](Self::send_active).
    #[inline(always)]
    pub fn try_send_active(
        &mut self,
        peer: EndpointId,
        (id, flags): (u16, u8),
        header: &[u8],
        payload: Region,
        token: Token,
    ) -> Option<Quick> {
        let word = Addressee { id, flags, origin: peer.number }.to_word(header.len())?;
        let frame = Frame { kind: wire::ACTIVE, word, body: Span::of(payload)? };
        self.eager_way(peer, header.len() + payload.len())?;
        let sent = send_frame(
            (&mut self.io, &mut self.protocols.conns),
            peer.link,
            header,
            frame,
            (0, token),
        );
        self.quick_send(sent, 0, payload.len())
    }

    /// As [`try_send`](Self::try_send), for [`write_stream`](Self::write_stream).
    #[inline(always)]
    pub fn try_write_stream(
        &mut self,
        peer: EndpointId,
        region: Region,
        token: Token,
    ) -> Option<Quick> {
        let body = Span::of(region).filter(|body| !body.is_empty())?;
        let id = (self.eager_way(peer, body.len())?.remote(), peer.number);
        let (Protocols { streams, conns, .. }, io) = (&mut self.protocols, &mut self.io);
        let mut sent = Sent::Full;
        streams.try_write(
            id,
            #[inline(always)]
            |position| {
                let frame = Frame { kind: wire::STREAM, word: position.to_word(), body };
                sent = match conns.send_tiny(io, peer.link, frame) {
                    Some(true) => Sent::Done,
                    _ => send_frame((io, conns), peer.link, &[], frame, (0, token)),
                };
                sent != Sent::Full
            },
        );
        self.quick_send(sent, 0, body.len())
    }

    /// A [`read_stream`](Self::read_stream), if one plain copy fills `room`. Otherwise nothing happens.
    #[inline(always)]
    pub fn try_read_stream(&mut self, peer: EndpointId, room: Region) -> Option<Quick> {
        let is_plain = room.memory_type().is_host() && !room.is_empty() && self.origin.is_here();
        let sender = self.protocols.conns.get(peer.link).filter(|_| is_plain)?.remote();
        let (streams, below) = &mut self.protocols.streams();
        streams.try_fill(below, (sender, peer.number), room).then_some(())?;
        self.after_reading(peer.link);
        Some(Quick::Done(Envelope { tag: 0, length: room.len(), sender }))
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

    /// A [`recv_claimed`](Self::recv_claimed), if one plain copy does it. Otherwise nothing happens.
    #[inline(always)]
    pub fn try_recv_claimed(&mut self, claim: ClaimId, region: Region) -> Option<Quick> {
        let Protocols { inbox, conns, .. } = &mut self.protocols;
        inbox.claimed(claim).filter(|(_, it)| it.is_copy_to(region) && self.origin.is_here())?;
        let message = inbox.end_claim(conns, claim).ok()?;
        Some(self.copy_out(message, region))
    }

    /// The same, but the claim stays, on no bytes, and so keeps its link open for a reply.
    #[inline(always)]
    pub(crate) fn try_empty_claim(&mut self, claim: ClaimId, region: Region) -> Option<Quick> {
        let Protocols { inbox, conns, .. } = &mut self.protocols;
        inbox.claimed(claim).filter(|(_, it)| it.is_copy_to(region) && self.origin.is_here())?;
        let message = inbox.empty_claim(conns, claim)?;
        Some(self.copy_out(message, region))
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
        let Some(direct) = self.clear_way(peer) else { return false };
        let Some(memory) = direct.unpinned(key) else { return false };
        let is_made = ours.memory_type().is_host() && memory.copy(direction, offset, ours);
        if is_made {
            self.protocols.conns.statistics_mut().count_accesses(direction, Path::Mapped, 1);
            self.count_direct(1, ours.len());
        }
        is_made
    }

    /// The same for many blocks, each an offset and our memory. If one is absent or lies outside the
    /// region, none is copied.
    #[inline]
    pub(crate) fn try_copy_all(
        &mut self,
        peer: EndpointId,
        direction: Direction,
        key: &RemoteKey,
        blocks: impl ExactSizeIterator<Item = Option<(u64, Region)>> + Clone,
    ) -> Option<Quick> {
        let (memory, count) = (self.clear_way(peer)?.unpinned(key)?, blocks.len());
        let length = blocks.clone().try_fold(0usize, |sum, block| {
            let (offset, ours) = block?;
            let fits = ours.memory_type().is_host() && key.covers(offset, ours.len());
            fits.then(|| sum.saturating_add(ours.len()))
        })?;
        blocks.flatten().all(|(offset, ours)| memory.copy(direction, offset, ours)).then_some(())?;
        self.protocols.conns.statistics_mut().count_accesses(direction, Path::Mapped, count as u64);
        self.count_direct(count, length);
        self.quick_send(Sent::Done, 0, length)
    }

    /// An [`access`](Self::access), if [`try_copy`](Self::try_copy) or
    /// [`try_atomic`](Self::try_atomic) makes it. Otherwise nothing happens.
    #[inline(always)]
    pub(crate) fn try_access(
        &mut self,
        peer: EndpointId,
        action: Action,
        theirs: (&RemoteKey, u64),
        ours: Region,
    ) -> Option<Quick> {
        if let Action::Atomic(width, operation) = action {
            ours.holds_on_host(width).then_some(())?;
            let old = self.try_atomic(peer, theirs, width, operation)?;
            rma::write_word(&ours.into(), width, old).ok()?;
        } else {
            self.try_copy(peer, action.direction(), theirs, ours).then_some(())?;
        }
        self.quick_send(Sent::Done, 0, ours.len())
    }

    /// A quicker way to [`try_copy`](Self::try_copy) with a region that is [mapped](Self::map).
    pub fn shortcut(&mut self, peer: EndpointId, key: &RemoteKey) -> Option<Shortcut> {
        let memory = self.protocols.direct.get(peer.link)?.unpinned(key)?.clone();
        Some(Shortcut::new(memory, self.protocols.conns.gate(peer.link)))
    }

    /// Lets the shortcuts to `peer` be taken again, unless something is in their way.
    pub fn reopen(&mut self, peer: EndpointId, shortcut: &Shortcut) {
        if shortcut.is_spent() {
            self.progress_in_passing();
        }
        if self.clear_way(peer).is_some() {
            self.protocols.conns.open_gate(peer.link, DIRECT_BUDGET);
        }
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

    /// Whether an active message is among them.
    #[inline(always)]
    pub fn has_arrivals(&self) -> bool {
        !self.protocols.arrivals.is_empty()
    }

    /// The oldest event that has not been taken.
    pub fn next_event(&mut self) -> Option<Event> {
        self.next_arrival().map(Event::Arrived).or_else(|| self.protocols.events.pop())
    }

    /// The same, in registers, if it is an active message. Otherwise it stays.
    #[inline(always)]
    pub(crate) fn next_arrival(&mut self) -> Option<Arrival> {
        let Protocols { arrivals, inbox, conns, events, .. } = &mut self.protocols;
        events.is_active_next().then(|| events.drop_oldest())?;
        arrivals.pop(inbox, conns)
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

    /// Describes the oldest event, if it is an active message whose payload is here and whose sender
    /// waits for nothing.
    #[inline(always)]
    pub fn peek_active(&self) -> Option<(Addressee, Envelope)> {
        let Protocols { arrivals, events, .. } = &self.protocols;
        if events.is_active_next() { arrivals.oldest_settled() } else { None }
    }

    /// Takes the event that [`peek_active`](Self::peek_active) describes, if there is one, and leaves
    /// its bytes in `header` and `payload`. Their old storage serves later messages.
    #[inline(always)]
    pub fn take_active(&mut self, header: &mut Vec<u8>, payload: &mut Vec<u8>) {
        if self.peek_active().is_some() {
            let Protocols { arrivals, inbox, conns, events, .. } = &mut self.protocols;
            events.drop_oldest();
            if let Some(link) = arrivals.pop_settled((inbox, conns), header, payload) {
                self.send_now(link);
            }
        }
    }

    /// Receives a message that has left its claim, and needs one plain copy.
    #[inline(always)]
    fn copy_out(&mut self, (stamp, message): Message, region: Region) -> Quick {
        let Protocols { inbox, conns, .. } = &mut self.protocols;
        if inbox.copy_out(conns, &message, region) {
            self.send_now(message.link());
        }
        Quick::Done(Envelope::new(stamp, message.len()))
    }

    /// The connection of `peer`, if an eager message of `length` bytes may go on it at once.
    #[inline(always)]
    fn eager_way(&self, peer: EndpointId, length: usize) -> Option<&Connection> {
        let conn = self.protocols.conns.get(peer.link).filter(|_| self.origin.is_here())?;
        conn.may_send_eager(length, conn::cost(length)).then_some(conn)
    }

    #[inline(never)]
    fn send_small(&mut self, link: LinkId, tag: u64, body: Span<'_>, token: Token) -> Sent {
        let frame = Frame { kind: wire::EAGER, word: tag, body };
        send_frame((&mut self.io, &mut self.protocols.conns), link, &[], frame, (tag, token))
    }

    #[inline(always)]
    fn quick_send(&self, sent: Sent, tag: u64, length: usize) -> Option<Quick> {
        let sender = self.protocols.conns.local();
        match sent {
            Sent::Done => Some(Quick::Done(Envelope { tag, length, sender })),
            Sent::Gathered(_) => Some(Quick::Pending(Handle::default())),
            Sent::Full => None,
        }
    }
}

/// Sends an eager message. If the link only gathers it, its completion is reported later.
#[inline(always)]
fn send_frame(
    (io, conns): (&mut Interface, &mut Connections),
    link: LinkId,
    head: &[u8],
    frame: Frame<'_>,
    (tag, token): (u64, Token),
) -> Sent {
    let length = frame.body.len();
    let sent = conns.send_paid(io, link, head, frame, conn::cost(head.len() + length));
    if let Sent::Gathered(mark) = sent {
        let envelope = Envelope { tag, length, sender: conns.local() };
        let outcome = Outcome { envelope, error: None };
        conns[link].complete_at(mark, Completion { token, outcome });
        io.disarm();
    }
    sent
}
