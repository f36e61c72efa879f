//! Sending: at once if the message is small and nothing is in its way, and otherwise in its turn.

use tagwire_ucs::memory::{MemoryType, Span};
use tagwire_ucs::{Error, ErrorKind, Result};
use tagwire_uct::local::Shown;
use tagwire_uct::{Frame, Interface, LinkId, Sent, gpu};

use super::lent::Lending;
use super::peer::{Peer, Queued};
use super::transfer::Stage;
use super::{Buffer, Core, Engine, Envelope, Handle, Outcome, PeerId, Started, Token};
use crate::credit::{self, OFFER_LIMIT};
use crate::path::{End, Exposure, PROMPT_BYTES, Reach};
use crate::wire::{self, Label, MAX_ACTIVE_HEADER, Offer, Site};
use crate::{Path, Route};

/// When a send completes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendMode {
    /// As soon as its buffer is free.
    Standard,
    /// The same, and up to 256 KiB without waiting for its receive, while the peer has room for it.
    /// That is sooner done, but takes more copying.
    Prompt,
    /// Before the call returns, or else it fails as [`WouldBlock`](ErrorKind::WouldBlock).
    Immediate,
    /// Not before the peer has matched it, or applied it.
    Synchronous,
    /// The payload stays here until the peer asks for it, however small it is.
    Rendezvous,
}

impl Engine {
    /// The longest header of an active message.
    pub const MAX_ACTIVE_HEADER: usize = MAX_ACTIVE_HEADER;

    /// Starts a tagged send.
    pub fn send(
        &mut self,
        peer: PeerId,
        tag: u64,
        buffer: Buffer,
        mode: SendMode,
        token: Token,
    ) -> Started {
        let region =
            buffer.as_region().filter(|_| matches!(mode, SendMode::Standard | SendMode::Prompt));
        match region.and_then(|region| self.try_send(peer, tag, region, token)) {
            Some(quick) => quick.into(),
            None => self.enqueue(peer.0, buffer, Stage::Queued(Label::Tag(tag), mode), Some(token)),
        }
    }

    /// Starts an active message for the peer's handler `id`. The header is copied at once.
    pub fn send_active(
        &mut self,
        PeerId(link): PeerId,
        (id, flags): (u16, u8),
        header: &[u8],
        payload: Buffer,
        mode: SendMode,
        token: Token,
    ) -> Started {
        if header.len() > MAX_ACTIVE_HEADER {
            let message = format!(
                "a header of {} bytes is over the limit of {MAX_ACTIVE_HEADER}",
                header.len()
            );
            return self.refuse(Error::invalid(message));
        }
        self.enqueue(
            link,
            payload,
            Stage::Queued(Label::Active { id, flags, header: header.to_vec() }, mode),
            Some(token),
        )
    }

    /// The route that `buffer` would take to a plain allocation of `target` memory at the peer,
    /// if the peer's settings are like ours.
    pub fn route(&self, peer: PeerId, buffer: &Buffer, target: MemoryType) -> Result<Route> {
        let peer = self.live_peer(peer.0)?;
        let (reach, memory) =
            (peer.reach(self.core.context.config().transports), buffer.memory_type());
        if memory.is_host() && buffer.len() <= peer.eager_limit {
            return Ok(Route { transport: peer.transport, path: Path::Eager, refusal: None });
        }
        let exposure = buffer.contiguous().map_or(Exposure::Indirect, |region| {
            Site::of(region, || gpu::export(region).ok()).exposure()
        });
        let theirs = if target.is_managed() { Exposure::Private } else { Exposure::Open };
        let mut route =
            reach.rendezvous(End { memory, exposure }, End { memory: target, exposure: theirs });
        if route.path == Path::DeviceRelay {
            route.path = crate::path::relay_for(
                buffer.len(),
                buffer.len(),
                memory.is_managed() || target.is_managed(),
            );
        }
        Ok(route)
    }

    /// Puts an operation in the link's queue, and sends its first frame if it is the first there.
    pub(super) fn enqueue(
        &mut self,
        link: LinkId,
        buffer: Buffer,
        stage: Stage,
        token: Option<Token>,
    ) -> Started {
        if let Err(error) = self.live_peer(link) {
            return self.refuse(error);
        }
        let (tag, is_put, is_access) = match stage {
            Stage::Queued(Label::Tag(tag), _) => (tag, false, false),
            Stage::Queued(Label::Put { .. }, _) => (0, true, true),
            _ => (0, false, matches!(stage, Stage::Unasked(_))),
        };
        let envelope = Envelope { tag, length: buffer.len(), sender: self.core.id };
        if let Stage::Queued(label, SendMode::Immediate) = &stage {
            let error = self.send_now(link, label, &buffer).err();
            return Started::Done(Outcome { envelope, error });
        }
        let key = self.core.start_transfer(link, token, buffer, envelope, stage);
        let (transfer, peer) = (&mut self.core.transfers[key], &mut self.core.peers[link]);
        (transfer.traits.is_outgoing, transfer.traits.awaits_receipt, transfer.traits.is_access) =
            (true, is_put, is_access);
        peer.counts.outgoing += 1;
        let partner = &mut self.core.partners[peer.partner];
        partner.outgoing_bytes += envelope.length;
        if partner.incoming > 0 {
            partner.exchange.overlap(partner.outgoing_bytes);
        }
        let (id, is_first) = (transfer.id, peer.sends.is_empty());
        if !(peer.sends.is_empty() && self.core.announce(&mut self.io, key)) {
            self.core.peers[link].sends.push_back(Queued::Transfer(id));
            if is_first {
                self.kick(link);
            }
        } else if !self.core.transfers.contains(key) || self.core.peers[link].is_attended {
            // More than its first frame is due: its bytes, or what its end has queued.
            self.kick(link);
        }
        self.io.disarm();
        Started::Pending(Handle::send(id))
    }

    /// Sends a whole message in one frame, unless it would have to wait for anything.
    fn send_now(&mut self, link: LinkId, label: &Label, buffer: &Buffer) -> Result<()> {
        let (core, io) = (&mut self.core, &mut self.io);
        let (peer, size) = (&core.peers[link], buffer.len() + label.header_length());
        let cost = if label.may_wait() { credit::cost(size) } else { 0 };
        let may_go = peer.sends.is_empty()
            && buffer.is_immediate()
            && size <= peer.eager_limit
            && cost <= peer.credit;
        if !may_go || write_inline(io, link, &mut core.head, label, 0, buffer)? == Sent::Full {
            return Err(Error::new(ErrorKind::WouldBlock, "the message cannot be sent at once"));
        }
        io.flush();
        let peer = &mut core.peers[link];
        (peer.credit, peer.completed_mark) = (peer.credit - cost, io.mark(link));
        core.statistics.sent[Path::Eager as usize] += 1;
        Ok(())
    }

    #[cold]
    pub(super) fn refuse(&self, error: Error) -> Started {
        Started::Done(self.core.without_message(Some(error)))
    }
}

impl Core {
    /// Sends the first frame of a queued transfer. Returns false if it has to wait.
    pub(super) fn announce(&mut self, io: &mut Interface, key: usize) -> bool {
        let transfer = &self.transfers[key];
        let peer = &mut self.peers[transfer.link];
        if transfer.traits.is_outgoing && peer.counts.announced >= OFFER_LIMIT {
            if !std::mem::replace(&mut peer.has_warned, true) {
                let remote = peer.remote;
                tagwire_ucs::warn(format_args!(
                    "worker {remote} has all the unmatched messages from us that it may ({OFFER_LIMIT} headers); later ones wait here until it receives some"
                ));
            }
            return false;
        }
        let is_ready = self.prepare(key);
        let Some(is_ready) = self.or_give_up(key, is_ready) else { return true };
        let transfer = &self.transfers[key];
        let peer = &mut self.peers[transfer.link];
        if !is_ready {
            peer.needs_polling = true;
            return false;
        }
        let Stage::Queued(label, mode) = &transfer.stage else { return self.ask(io, key) };
        let size = transfer.length + label.header_length();
        let is_small = size <= peer.eager_limit
            && *mode != SendMode::Rendezvous
            && transfer.buffer.memory_type().is_host();
        let cost = if label.may_wait() { credit::cost(size) } else { 0 };
        let is_prompt =
            *mode == SendMode::Prompt && label.may_wait() && transfer.length <= PROMPT_BYTES;
        let is_on_host = transfer.buffer.memory_type().is_host();
        match (is_small, cost <= peer.credit) {
            (true, true) => self.send_inline(io, key, cost),
            // Credit is on its way. An offer would make a small send wait for its receive.
            (true, false) if !peer.is_dry => false,
            (false, true) if is_prompt && is_on_host => self.send_following(io, key, cost),
            _ => {
                let is_in_haste = is_prompt || peer.flushes.is_closing();
                let is_sent = self.send_offer(io, key);
                if is_sent && is_in_haste {
                    self.hand_over(key);
                }
                is_sent
            }
        }
    }

    /// Books that the peer has heard of a transfer, which now waits for its answer.
    #[inline(always)]
    pub(super) fn await_answer(&mut self, key: usize, stage: Stage) {
        let transfer = &mut self.transfers[key];
        let Peer { counts, flushes, .. } = &mut self.peers[transfer.link];
        let header = match std::mem::replace(&mut transfer.stage, stage) {
            Stage::Queued(label, mode) => {
                transfer.traits.may_hand_over = label.may_wait();
                transfer.traits.is_sync = label.may_wait() && mode == SendMode::Synchronous;
                label.header_length()
            }
            _ => 0,
        };
        transfer.traits.announced =
            if transfer.traits.is_outgoing { credit::weight(header) } else { 0 };
        counts.announced += usize::from(transfer.traits.announced);
        if transfer.traits.is_access {
            counts.accesses += 1;
            transfer.next_flush = flushes.begin_access();
        }
    }

    fn send_inline(&mut self, io: &mut Interface, key: usize, cost: usize) -> bool {
        let transfer = &mut self.transfers[key];
        let Stage::Queued(label, mode) = &transfer.stage else { return true };
        let wants_receipt = *mode == SendMode::Synchronous;
        let (link, id) = (transfer.link, if wants_receipt { transfer.id } else { 0 });
        match write_inline(io, link, &mut self.head, label, id, &transfer.buffer) {
            Ok(Sent::Full) => return false,
            Ok(Sent::Gathered(mark)) if !wants_receipt => transfer.mark = mark,
            Ok(_) => {}
            Err(error) => {
                self.give_up(key, error);
                return true;
            }
        }
        self.peers[link].credit -= cost;
        self.statistics.sent[Path::Eager as usize] += 1;
        if wants_receipt {
            self.await_answer(key, Stage::Sent);
            self.peers[link].counts.unmatched += usize::from(self.transfers[key].traits.is_sync);
            self.transfers[key].traits.is_unmatched = self.transfers[key].traits.is_sync;
        } else {
            self.sent_until(key, io.mark(link));
        }
        true
    }

    /// Ends a send whose last frame has been given to the link, before `mark`.
    pub(super) fn sent_until(&mut self, key: usize, mark: u64) {
        let transfer = &self.transfers[key];
        if transfer.mark == 0 && transfer.token.is_some() {
            let peer = &mut self.peers[transfer.link];
            peer.completed_mark = peer.completed_mark.max(mark);
        }
        self.succeed(key, None);
    }

    /// Sends the header of a prompt message, and has its bytes follow without an answer.
    fn send_following(&mut self, io: &mut Interface, key: usize, cost: usize) -> bool {
        let transfer = &mut self.transfers[key];
        let Stage::Queued(label, _) = &transfer.stage else { return true };
        let (link, id) = (transfer.link, transfer.id);
        self.head.clear();
        Offer { site: Site::Following, ..Offer::inline(transfer.length) }
            .encode(label, &mut self.head);
        let frame = Frame { kind: wire::OFFER, word: id, body: Span::EMPTY };
        if io.send(link, &self.head, frame) == Sent::Full {
            return false;
        }
        // A flush waits for it as it does for a put, since no receive holds it up.
        (transfer.path, transfer.traits.is_access) = (Path::Stream, true);
        self.await_answer(key, Stage::Streaming);
        self.peers[link].credit -= cost;
        self.peers[link].streams.push_back(id);
        self.attend(link);
        true
    }

    fn send_offer(&mut self, io: &mut Interface, key: usize) -> bool {
        let transfer = &mut self.transfers[key];
        let peer = &mut self.peers[transfer.link];
        let (memory, region) = (transfer.buffer.memory_type(), transfer.buffer.contiguous());
        // That we may not read the peer's memory says nothing of whether it may read ours.
        let reach = Reach { is_cma_denied: false, ..peer.reach(self.context.config().transports) };
        if transfer.lending.is_none()
            && let Some((region, path)) = region.zip(reach.direct(memory).ok())
            && let Some(loan) = peer.neighbour.as_mut().and_then(|neighbour| neighbour.loans.open())
        {
            transfer.path = path;
            let shown = (path == Path::LocalCopy).then(|| Shown::new(region));
            transfer.lending = Some(Lending::offered(loan, shown));
        }
        let loan = transfer.lending.as_ref().map_or(0, |lending| lending.loan.ticket());
        let site = match (region, &transfer.lending) {
            (None, _) => Site::Indirect,
            (Some(_), None) => Site::Private,
            (Some(_), Some(Lending { shown: Some(shown), .. })) => Site::Local(shown.key()),
            (Some(region), Some(_)) => self.site_of(key, region),
        };
        let transfer = &self.transfers[key];
        let Stage::Queued(label, _) = &transfer.stage else { return true };
        self.head.clear();
        Offer { length: transfer.length, memory, site, loan }.encode(label, &mut self.head);
        let is_sent = io.send(
            transfer.link,
            &self.head,
            Frame { kind: wire::OFFER, word: transfer.id, body: Span::EMPTY },
        ) != Sent::Full;
        if is_sent {
            self.await_answer(key, Stage::Offered);
        }
        is_sent
    }

    /// Starts our part of a transfer that the receiver has accepted, or moves it to another path.
    pub(super) fn on_accept(&mut self, key: usize, accept: wire::Accept) -> Result<()> {
        let transfer = &mut self.transfers[key];
        let peer = &mut self.peers[transfer.link];
        let is_open = matches!(transfer.stage, Stage::Offered | Stage::Lent | Stage::Relaying(_));
        if !is_open || accept.length == 0 || accept.length > transfer.buffer.len() {
            return Err(Error::protocol("an acceptance of something that was not offered"));
        }
        (transfer.length, transfer.moved, transfer.path) = (accept.length, 0, accept.path);
        match (accept.path, &mut transfer.lending) {
            (Path::Cma | Path::GpuIpc, Some(lending)) => {
                (lending.theirs, lending.their_memory) = (accept.site, accept.memory);
                transfer.stage = Stage::Lent;
                peer.neighbour.iter().for_each(|it| it.loans.expect_claim(&lending.loan));
                if !(accept.path == Path::Cma && peer.is_write_denied) {
                    self.make_runnable(key);
                }
            }
            (Path::DeviceRelay | Path::HostRelay, _)
                if peer.neighbour.is_some() && transfer.buffer.contiguous().is_some() =>
            {
                self.start_relay(key, accept.memory);
            }
            (Path::Stream, _) => {
                transfer.stage = Stage::Streaming;
                peer.streams.push_back(transfer.id);
                let link = transfer.link;
                self.attend(link);
            }
            (path, _) => {
                return Err(Error::protocol(format_args!(
                    "an acceptance by {path}, which was not offered"
                )));
            }
        }
        Ok(())
    }

    /// The outcome of an operation that involves no message.
    pub(super) fn without_message(&self, error: Option<Error>) -> Outcome {
        Outcome { envelope: Envelope { tag: 0, length: 0, sender: self.id }, error }
    }
}

/// Gives a whole message to the link as one frame. It asks for a receipt unless `id` is zero.
fn write_inline(
    io: &mut Interface,
    link: LinkId,
    head: &mut Vec<u8>,
    label: &Label,
    id: u64,
    buffer: &Buffer,
) -> Result<Sent> {
    head.clear();
    let (kind, word) = match label {
        Label::Tag(tag) if id == 0 => (wire::EAGER, *tag),
        _ => {
            Offer::inline(buffer.len()).encode(label, head);
            (wire::OFFER, id)
        }
    };
    let body = buffer.contiguous().and_then(Span::of);
    if body.is_none() {
        buffer.read(0, buffer.len(), head)?;
    }
    Ok(io.send(link, head, Frame { kind, word, body: body.unwrap_or(Span::EMPTY) }))
}
