//! One-sided access. A put is a message that the target matches by key, and the answer to a get is
//! a message that the initiator matches by number, so both take the paths that tags take.

use tagwire_ucs::memory::Span;
use tagwire_ucs::{Error, Result};
use tagwire_uct::{Frame, Interface, LinkId, Sent};

use super::peer::Queued;
use super::transfer::Stage;
use super::{Buffer, Core, Engine, Envelope, PeerId, RemoteKey, SendMode, Started, Token};
use crate::wire::{self, Access, AtomicOp, Control, Label, Offer, Reason, Request, Site};

impl Engine {
    /// Starts writing `buffer` at `offset` of a region of the peer.
    ///
    /// A [standard](SendMode::Standard) put may complete before the target has applied it; if
    /// the target then refuses it, the next [flush](Self::flush) fails.
    pub fn put(
        &mut self,
        PeerId(link): PeerId,
        key: RemoteKey,
        offset: u64,
        buffer: Buffer,
        mode: SendMode,
        token: Token,
    ) -> Started {
        match key
            .access(offset, buffer.len())
            .and_then(|access| self.live_peer(link).map(|_| access))
        {
            Ok(Access { key, offset, .. }) => {
                self.core.peers[link].has_unconfirmed_puts |= mode != SendMode::Synchronous;
                self.enqueue(
                    link,
                    buffer,
                    Stage::Queued(Label::Put { key, offset }, mode),
                    Some(token),
                )
            }
            Err(error) => self.refuse(error),
        }
    }

    /// Starts filling `buffer` from `offset` of a region of the peer.
    pub fn get(
        &mut self,
        PeerId(link): PeerId,
        key: RemoteKey,
        offset: u64,
        buffer: Buffer,
        token: Token,
    ) -> Started {
        match key.access(offset, buffer.len()) {
            Ok(access) => {
                self.enqueue(link, buffer, Stage::Unasked(Request::Get(access)), Some(token))
            }
            Err(error) => self.refuse(error),
        }
    }

    /// Starts an atomic operation on the aligned word of `width` bytes, 4 or 8, at `offset` of a
    /// region of the peer. The word's old value goes to `old`, which may be empty.
    pub fn atomic(
        &mut self,
        PeerId(link): PeerId,
        key: RemoteKey,
        (offset, width): (u64, usize),
        operation: AtomicOp,
        old: Buffer,
        token: Token,
    ) -> Started {
        if !matches!(width, 4 | 8) {
            return self
                .refuse(Error::invalid(format!("an atomic's word has 4 or 8 bytes, not {width}")));
        }
        match key.access(offset, width) {
            Ok(access) => self.enqueue(
                link,
                old,
                Stage::Unasked(Request::Atomic(access, operation)),
                Some(token),
            ),
            Err(error) => self.refuse(error),
        }
    }

    /// Holds back every later message and access until the earlier accesses have been applied.
    pub fn fence(&mut self, PeerId(link): PeerId) {
        let Ok(peer) = self.live_peer(link) else { return };
        // A put that has already completed is applied on arrival, ahead of any later frame.
        let is_needed = match peer.sends.back() {
            None => peer.counts.accesses > 0,
            Some(last) => !matches!(last, Queued::Fence),
        };
        if is_needed {
            self.core.peers[link].sends.push_back(Queued::Fence);
            self.core.attend(link);
        }
    }
}

impl Core {
    /// Sends a queued request. Returns false if it has to wait.
    pub(super) fn ask(&mut self, io: &mut Interface, key: usize) -> bool {
        let transfer = &self.transfers[key];
        let Stage::Unasked(request) = transfer.stage else { return true };
        self.head.clear();
        request.encode(&mut self.head);
        let is_sent = io.send(
            transfer.link,
            &self.head,
            Frame { kind: wire::REQUEST, word: transfer.id, body: Span::EMPTY },
        ) != Sent::Full;
        if is_sent {
            self.await_answer(key, Stage::Asked(request));
        }
        is_sent
    }

    /// As the target, answers the peer's request numbered `id`.
    pub(super) fn serve(&mut self, link: LinkId, id: u64, request: Request) {
        let answer = match request {
            Request::Echo => Ok(0),
            Request::Atomic(access, operation) => self.context.windows().atomic(access, operation),
            Request::Get(access) => match self.context.windows().open(access) {
                Ok(buffer) => {
                    let envelope = Envelope { tag: 0, length: access.length, sender: self.id };
                    let key = self.start_transfer(
                        link,
                        None,
                        buffer,
                        envelope,
                        Stage::Queued(Label::Reply(id), SendMode::Standard),
                    );
                    self.peers[link].replies.push_back(Queued::Transfer(self.transfers[key].id));
                    return self.attend(link);
                }
                Err(error) => Err(error),
            },
        };
        self.queue_control(
            link,
            answer.map_or_else(
                |error| Control::Decline(id, Reason::of(&error)),
                |old| Control::Fetched(id, old),
            ),
        );
    }

    /// As the target, applies the peer's put numbered `id`.
    pub(super) fn on_put(
        &mut self,
        link: LinkId,
        id: u64,
        access: Access,
        offer: Offer,
        payload: Span<'_>,
    ) {
        let applied = if matches!(offer.site, Site::Inline) {
            let written = self.context.windows().write(access, payload);
            written.map(|()| {
                if id != 0 {
                    self.queue_control(link, Control::Received(id))
                }
            })
        } else {
            self.context.windows().open(access).map(|buffer| {
                let envelope =
                    Envelope { tag: 0, length: access.length, sender: self.peers[link].remote };
                let key = self.start_transfer(link, None, buffer, envelope, Stage::Offered);
                self.transfers[key].traits.awaits_receipt = true;
                self.match_up(key, id, offer, Vec::new());
            })
        };
        if let Err(error) = applied {
            self.queue_control(link, Control::Decline(id, Reason::of(&error)));
        }
    }

    /// Takes the peer's message numbered `id` as the answer to our request numbered `get`.
    pub(super) fn on_reply(
        &mut self,
        link: LinkId,
        id: u64,
        get: u64,
        offer: Offer,
        payload: Span<'_>,
    ) -> Result<()> {
        let Some(key) = self.announced(link, get) else {
            if id != 0 {
                self.queue_control(link, Control::Decline(id, Reason::Cancelled));
            }
            return Ok(());
        };
        if !matches!(self.transfers[key].stage, Stage::Asked(Request::Get(access)) if access.length == offer.length)
        {
            return Err(Error::protocol("an answer to a get that we did not make"));
        }
        let bytes = self.payloads.copy_of(payload);
        self.match_up(key, id, offer, bytes);
        Ok(())
    }

    pub(super) fn on_fetched(&mut self, key: usize, old: u64) -> Result<()> {
        let transfer = &self.transfers[key];
        let written = match transfer.stage {
            Stage::Asked(Request::Echo) => {
                // Answers come in order, so a refusal was of a put before this echo's flush.
                let peer = &mut self.peers[transfer.link];
                peer.flushes.blame(transfer.next_flush, peer.refused_put.take());
                Ok(())
            }
            Stage::Asked(Request::Atomic(Access { length: 4, .. }, _)) => {
                transfer.buffer.write(0, Span::new(&(old as u32).to_ne_bytes()))
            }
            Stage::Asked(Request::Atomic(..)) => {
                transfer.buffer.write(0, Span::new(&old.to_ne_bytes()))
            }
            _ => return Err(Error::protocol("a value that we did not ask for")),
        };
        self.conclude(key, written.err(), None);
        Ok(())
    }
}
