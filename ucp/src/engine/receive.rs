//! Receiving: posting, probing and claiming, and what happens once a message matches.

use std::num::NonZeroUsize;

use tagwire_ucs::memory::{Region, Span};
use tagwire_ucs::{Error, Result};
use tagwire_uct::{LinkId, WorkerId};

use super::message::Message;
use super::peer::Inbound;
use super::transfer::{Stage, Turn};
use super::{
    Buffer, ClaimId, Core, Engine, Envelope, Event, Handle, Outcome, PeerId, Started, Token,
};
use crate::matcher::Stamp;
use crate::wire::{Control, Offer, Reason, Site};
use crate::{Match, Path};

/// A receive that has no message yet.
#[derive(Clone, Copy)]
pub(super) struct Receive {
    /// Its memory, unless its buffer is stashed.
    pub(super) region: Region,
    pub(super) token: Token,
    /// One more than its buffer's key in the stash.
    pub(super) stash: Option<NonZeroUsize>,
}

impl Receive {
    #[inline(always)]
    pub(super) fn plain(region: Region, token: Token) -> Self {
        Self { region, token, stash: None }
    }
}

impl Engine {
    /// Starts a receive of the oldest message that `pattern` accepts.
    pub fn recv(&mut self, pattern: Match, buffer: Buffer, token: Token) -> Started {
        if let Err(error) = self.check() {
            return self.refuse(error);
        }
        if let Some((stamp, message)) = self.core.unexpected.take(pattern) {
            return self.deliver(stamp, message, buffer, token);
        }
        if let Err(error) = self.check_sender(pattern) {
            return self.refuse(error);
        }
        let receive = match buffer.as_region() {
            Some(region) => Receive::plain(region, token),
            None => Receive {
                region: Region::EMPTY,
                token,
                stash: NonZeroUsize::new(self.core.stashed.insert(buffer) + 1),
            },
        };
        Started::Pending(Handle::posted(self.core.posted.push(pattern, receive)))
    }

    /// The oldest message that `pattern` accepts, which stays where it is. It fails if there is
    /// none and the one sender that `pattern` names is lost.
    pub fn probe(&mut self, pattern: Match) -> Result<Option<Envelope>> {
        self.check()?;
        match self.core.unexpected.find(pattern) {
            Some((stamp, message)) => Ok(Some(Envelope::new(stamp, message.length))),
            None => self.check_sender(pattern).map(|()| None),
        }
    }

    /// As [`probe`](Self::probe), but sets the message aside so that no other receive gets it.
    pub fn claim(&mut self, pattern: Match) -> Result<Option<(ClaimId, Envelope)>> {
        self.check()?;
        match self.core.unexpected.take(pattern) {
            Some((stamp, message)) => {
                let envelope = Envelope::new(stamp, message.length);
                Ok(Some((self.core.set_aside(stamp, message), envelope)))
            }
            None => self.check_sender(pattern).map(|()| None),
        }
    }

    /// Starts the receive of a claimed message, which ends the claim.
    pub fn recv_claimed(&mut self, claim: ClaimId, buffer: Buffer, token: Token) -> Started {
        match self.check().and_then(|()| self.core.end_claim(claim).ok_or_else(no_such_claim)) {
            Ok((stamp, message)) => self.deliver(stamp, message, buffer, token),
            Err(error) => self.refuse(error),
        }
    }

    /// The bytes of a claimed message, if they are here and its sender waits for nothing.
    /// Taking them ends the claim.
    pub fn take_claimed(&mut self, claim: ClaimId) -> Option<Vec<u8>> {
        self.core.claimed.get(claim.0).filter(|(_, message)| message.offer == 0)?;
        let (_, message) = self.core.end_claim(claim)?;
        self.core.release_credit(message.link, message.cost);
        Some(self.core.payloads.take(&message))
    }

    /// Ends a claim without taking the bytes. The sender completes as if they had been received.
    pub fn discard(&mut self, claim: ClaimId) {
        if self.origin.is_here()
            && let Some((stamp, message)) = self.core.end_claim(claim)
        {
            if message.offer != 0 {
                self.core.start_receive(stamp, message, Buffer::EMPTY, None);
            } else if !self.core.forget(&message) && !self.core.peers[message.link].is_attended {
                return;
            }
            self.kick(message.link);
        }
    }

    /// Ends a claim without taking the bytes. A sender that waits for the receive fails as
    /// [rejected](tagwire_ucs::ErrorKind::Rejected), with `code`.
    pub fn reject(&mut self, claim: ClaimId, code: i8) {
        if self.origin.is_here()
            && let Some((_, message)) = self.core.end_claim(claim)
        {
            if self.core.forget_offer(message.link, message.offer).is_some() {
                let decline = Control::Decline(message.offer, Reason::Rejected(code));
                self.core.queue_control(message.link, decline);
            }
            self.core.forget(&message);
            self.kick(message.link);
            self.io.flush();
        }
    }

    /// A claim on no bytes that keeps the link of `claim` open for a reply, until it is discarded.
    pub fn keep_sender(&mut self, claim: ClaimId) -> Option<ClaimId> {
        let &(stamp, Message { link, .. }) = self.core.claimed.get(claim.0)?;
        let empty = self.core.peers[link].hold(link, 0, 0, 0);
        Some(self.core.set_aside(stamp, empty))
    }

    /// A new reference to a link that `sender` still has to us, for replying on.
    pub fn link_from(&mut self, sender: WorkerId) -> Result<PeerId> {
        self.check()?;
        self.core.refer_back_to(&self.io, sender)
    }

    /// A new reference to the link to the sender of a claimed message, for replying on.
    pub fn sender_of(&mut self, claim: ClaimId) -> Result<PeerId> {
        self.check()?;
        let (_, message) = self.core.claimed.get(claim.0).ok_or_else(no_such_claim)?;
        self.core.refer_back(&self.io, message.link)
    }

    fn deliver(&mut self, stamp: Stamp, message: Message, buffer: Buffer, token: Token) -> Started {
        if message.offer != 0 || !buffer.is_immediate() {
            self.core.start_receive(stamp, message, buffer, Some(token));
            self.kick(message.link);
            return Started::Pending(Handle::default());
        }
        let outcome = land(stamp, self.core.payloads.bytes_of(&message), &buffer);
        if self.core.forget(&message) {
            self.kick(message.link);
        }
        Started::Done(outcome)
    }

    fn check_sender(&self, pattern: Match) -> Result<()> {
        match pattern.sender() {
            Some(sender) if self.core.peers.failed > 0 => {
                self.core.loss_of(&self.io, sender).map_or(Ok(()), Err)
            }
            _ => Ok(()),
        }
    }
}

/// Copies a whole message into a buffer that is ready for it.
fn land(stamp: Stamp, bytes: Span<'_>, buffer: &Buffer) -> Outcome {
    let envelope = Envelope::new(stamp, bytes.len());
    let error = buffer.write(0, bytes).err().or_else(|| envelope.truncation(buffer.len()));
    Outcome { envelope, error }
}

impl Core {
    /// Books a message that is kept, and keeps its bytes.
    pub(super) fn hold(
        &mut self,
        link: LinkId,
        offer: u64,
        length: usize,
        payload: Span<'_>,
        cost: usize,
    ) -> Message {
        let mut message = self.peers[link].hold(link, offer, length, cost);
        self.payloads.keep(payload, &mut message);
        message
    }

    /// Frees what a message that was kept took. Returns whether there may now be credit to send.
    pub(super) fn forget(&mut self, message: &Message) -> bool {
        self.payloads.free(message.kept());
        self.release_credit(message.link, message.cost)
    }

    /// Returns whether there may now be credit to send.
    #[inline(always)]
    pub(super) fn release_credit(&mut self, link: LinkId, cost: u32) -> bool {
        let peer = &mut self.peers[link];
        let is_awaited = peer.account.release(cost as usize, &mut self.pool);
        peer.counts.messages -= 1;
        if peer.counts.messages == 0 && peer.counts.endpoints == 0 && peer.is_ending() {
            self.attend(link);
        }
        if is_awaited {
            self.grant_credit(link);
        }
        is_awaited
    }

    /// Takes the buffer of a receive that is no longer posted.
    pub(super) fn buffer_of(&mut self, receive: Receive) -> Buffer {
        receive.stash.map_or(receive.region.into(), |stash| self.stashed.remove(stash.get() - 1))
    }

    /// Gives a small message to a receive that is too short, or is not one piece of host memory.
    #[inline(never)]
    pub(super) fn land_eager(
        &mut self,
        link: LinkId,
        tag: u64,
        payload: Span<'_>,
        receive: Receive,
    ) {
        let (stamp, buffer) =
            (Stamp { tag, sender: self.peers[link].remote }, self.buffer_of(receive));
        if buffer.is_immediate() {
            return self.events.push(Event::Done(receive.token, land(stamp, payload, &buffer)));
        }
        let message =
            self.hold(link, 0, payload.len(), payload, crate::credit::cost(payload.len()));
        self.start_receive(stamp, message, buffer, Some(receive.token));
    }

    pub(super) fn set_aside(&mut self, stamp: Stamp, message: Message) -> ClaimId {
        self.peers[message.link].counts.claims += 1;
        ClaimId(self.claimed.insert((stamp, message)))
    }

    fn end_claim(&mut self, claim: ClaimId) -> Option<(Stamp, Message)> {
        let (stamp, message) = self.claimed.try_remove(claim.0)?;
        let peer = &mut self.peers[message.link];
        peer.counts.claims -= 1;
        if peer.counts.endpoints == 0 && peer.farewell.next_word().is_some() {
            self.attend(message.link);
        }
        Some((stamp, message))
    }

    /// Joins a message and a buffer in a transfer.
    pub(super) fn start_receive(
        &mut self,
        stamp: Stamp,
        message: Message,
        buffer: Buffer,
        token: Option<Token>,
    ) {
        let key = self.start_transfer(
            message.link,
            token,
            buffer,
            Envelope::new(stamp, message.length),
            Stage::Offered,
        );
        self.release_credit(message.link, message.cost);
        let bytes = self.payloads.take(&message);
        let offers = &mut self.peers[message.link].offers;
        if let Some(Inbound::Stored(_)) = offers.get(&message.offer) {
            return self.receive_stored(key, message.offer);
        }
        let offer = match offers.remove(&message.offer) {
            _ if message.offer == 0 => Offer::inline(message.length),
            Some(Inbound::Waiting(offer, _)) => offer,
            _ => {
                return self.conclude(key, Some(Reason::Cancelled.to_error()), None);
            }
        };
        self.match_up(key, message.offer, offer, bytes);
    }

    /// Makes a transfer the receive of the peer's message numbered `id`.
    pub(super) fn match_up(&mut self, key: usize, id: u64, offer: Offer, bytes: Vec<u8>) {
        let transfer = &mut self.transfers[key];
        (transfer.offer, transfer.traits.is_receive) = (id, true);
        self.partners[self.peers[transfer.link].partner].incoming += 1;
        transfer.length = offer.length.min(transfer.buffer.len());
        transfer.stage = Stage::Matched(offer, bytes);
        if id != 0 {
            self.peers[transfer.link].offers.insert(id, Inbound::Moving(key));
        }
        if let Turn::Waiting = self.begin_receive(key) {
            self.make_runnable(key);
        }
    }

    /// Once the buffer may be touched, lands the bytes that came or asks for those that did not.
    pub(super) fn begin_receive(&mut self, key: usize) -> Turn {
        let is_ready = self.prepare(key);
        match self.or_give_up(key, is_ready) {
            Some(true) => {}
            Some(false) => return Turn::Waiting,
            None => return Turn::Worked(0),
        }
        let transfer = &mut self.transfers[key];
        let Stage::Matched(offer, bytes) = std::mem::replace(&mut transfer.stage, Stage::Offered)
        else {
            return Turn::Idle;
        };
        let receipt = (transfer.offer != 0).then_some(Control::Received(transfer.offer));
        if matches!(offer.site, Site::Inline) {
            let written = transfer.buffer.write(0, Span::new(&bytes));
            self.payloads.recycle(bytes);
            if self.or_give_up(key, written).is_some() {
                self.succeed(key, receipt);
            }
        } else if let Some(failure) = self.peers[transfer.link].failure.clone() {
            self.conclude(key, Some(failure), None);
        } else if matches!(offer.site, Site::Following) {
            (transfer.path, transfer.stage) = (Path::Stream, Stage::Streaming);
        } else if transfer.length == 0 {
            self.succeed(key, receipt);
        } else {
            self.choose_path(key, offer);
        }
        Turn::Worked(0)
    }
}

fn no_such_claim() -> Error {
    Error::invalid("the message has already been received or discarded")
}
