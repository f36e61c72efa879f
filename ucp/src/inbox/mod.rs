//! Messages that have arrived before their receives: their bytes, and the claims on them.
//!
//! A [`Held`] message holds credit and keeps its connection's record. Whoever has one, in the
//! unexpected queue or as a claim, must give it back through exactly one call here.

mod held;

use slab::Slab;
use tagwire_ucs::memory::{Region, Span};
use tagwire_ucs::{Error, ErrorKind, Result};
use tagwire_uct::LinkId;

use self::held::Payloads;
pub(crate) use self::held::{Header, Held};
use crate::completion::{ClaimId, Envelope, Handle, Outcome, Started, Token};
use crate::conn::Connections;
use crate::datatype::Buffer;
use crate::matcher::Stamp;
use crate::rndv::{Rendezvous, Target};
use crate::wire::{Body, Reason};

#[derive(Default)]
pub(crate) struct Inbox {
    payloads: Payloads,
    claims: Slab<Message>,
}

/// A message that is waiting, and what it is matched by.
pub(crate) type Message = (Stamp, Held);

/// A message that has just arrived.
pub(crate) struct Incoming<'a> {
    pub(crate) link: LinkId,
    /// The sender's id for it, or zero if the sender has finished with it.
    pub(crate) id: u64,
    /// The credit that the sender has spent on it.
    pub(crate) cost: usize,
    pub(crate) body: Body<'a>,
}

/// Holding messages, and giving them to receives.
impl Inbox {
    /// Keeps the bytes of an eager message, whose record is already in its place.
    #[inline(always)]
    pub(crate) fn keep(&mut self, conns: &mut Connections, message: &mut Held, bytes: Span<'_>) {
        conns.hold(message.link(), message.cost());
        self.payloads.keep(bytes, message);
    }

    /// Keeps whatever came with the header of any message.
    #[inline(always)]
    pub(crate) fn hold(&mut self, conns: &mut Connections, incoming: &Incoming<'_>) -> Held {
        // Bytes that follow their header are stored apart, and hold their credit there.
        let (bytes, cost) = match incoming.body {
            Body::Inline(bytes) => (bytes, incoming.cost),
            _ => (Span::EMPTY, 0),
        };
        let mut message = Held::new(incoming.link, incoming.id, incoming.body.len(), cost);
        self.keep(conns, &mut message, bytes);
        message
    }

    /// Copies a [settled](Held::is_settled) message into host memory that has room for it. Returns
    /// whether its link may now have something to send.
    #[inline(always)]
    pub(crate) fn copy_out(
        &mut self,
        conns: &mut Connections,
        message: &Held,
        target: Region,
    ) -> bool {
        self.payloads.bytes_of(message).copy_to_host(target);
        self.release(conns, message)
    }

    /// The same into `storage`, whose old contents are dropped.
    #[inline(always)]
    pub(crate) fn move_out(
        &mut self,
        conns: &mut Connections,
        message: &Held,
        storage: &mut Vec<u8>,
    ) -> bool {
        self.payloads.move_to(message, storage);
        conns.release(message.link(), message.cost())
    }

    /// Starts receiving any message. Without a token, it is discarded.
    pub(crate) fn deliver(
        &mut self,
        (rndv, conns): (&mut Rendezvous, &mut Connections),
        (stamp, message): Message,
        buffer: Buffer,
        token: Option<Token>,
    ) -> Started {
        let (envelope, bytes) =
            (Envelope::new(stamp, message.len()), self.payloads.bytes_of(&message));
        let started = if message.is_settled() && buffer.is_immediate() {
            Started::Done(land(envelope, bytes, &buffer))
        } else {
            let target = Target::receive(buffer, envelope, token);
            rndv.receive_held(conns, message.link(), target, message.id(), bytes);
            Started::Pending(Handle::default())
        };
        self.release(conns, &message);
        started
    }

    /// Forgets a message, and if there is a `reason`, declines it with that.
    #[inline(always)]
    pub(crate) fn drop_message(
        &mut self,
        (rndv, conns): (&mut Rendezvous, &mut Connections),
        message: Held,
        reason: Option<Reason>,
    ) {
        if !message.is_settled() {
            rndv.drop_held(conns, message.link(), message.id(), reason);
        }
        self.release(conns, &message);
    }

    #[inline(always)]
    fn release(&mut self, conns: &mut Connections, message: &Held) -> bool {
        self.payloads.free(message);
        conns.release(message.link(), message.cost())
    }
}

/// Reading a message where it lies, for a receiver that takes it bit by bit.
impl Inbox {
    /// The bytes of one that is [settled](Held::is_settled).
    #[inline(always)]
    pub(crate) fn settled_bytes<'a>(&'a self, message: &'a Held) -> Span<'a> {
        self.payloads.bytes_of(message)
    }

    /// Its bytes, if they are all here. It fails if they never will be.
    #[inline]
    pub(crate) fn bytes_of<'a>(
        &'a self,
        (rndv, conns): (&'a Rendezvous, &Connections),
        message: &'a Held,
    ) -> Result<Option<Span<'a>>> {
        if message.is_settled() {
            return Ok(Some(self.settled_bytes(message)));
        }
        match rndv.stored(message.link(), message.id())? {
            Some(bytes) => Ok(Some(Span::new(bytes))),
            None => conns[message.link()].check().map(|()| None),
        }
    }

    /// Brings them here now, outside the budget.
    pub(crate) fn fetch(
        (rndv, conns): (&mut Rendezvous, &mut Connections),
        message: &Held,
    ) -> Result<()> {
        if rndv.store_now(conns, message.link(), message.id()) {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Limit, format!("there is no memory for {} bytes", message.len())))
    }

    /// Brings them here when the budget has room.
    pub(crate) fn offer_storage(
        (rndv, conns): (&mut Rendezvous, &mut Connections),
        message: &Held,
    ) {
        if !message.is_settled() && conns[message.link()].is_live() {
            rndv.offer_storage(conns, message.link(), message.id());
        }
    }
}

/// The headers of active messages. Their credit is held with their payloads.
impl Inbox {
    #[inline(always)]
    pub(crate) fn keep_header(&mut self, Header(header): &mut Header, bytes: Span<'_>) {
        self.payloads.keep(bytes, header);
    }

    pub(crate) fn header<'a>(&'a self, Header(header): &'a Header) -> Span<'a> {
        self.payloads.bytes_of(header)
    }

    /// Makes `storage` hold a header, which is then forgotten here.
    #[inline(always)]
    pub(crate) fn move_header(&mut self, Header(header): &Header, storage: &mut Vec<u8>) {
        self.payloads.move_to(header, storage);
    }

    /// A copy of a header, which is then forgotten here.
    #[inline(always)]
    pub(crate) fn take_header(&mut self, Header(header): &Header) -> Vec<u8> {
        let bytes = self.payloads.bytes_of(header).to_vec();
        self.payloads.free(header);
        bytes
    }
}

/// Claims.
impl Inbox {
    #[inline(always)]
    pub(crate) fn claim(
        &mut self,
        conns: &mut Connections,
        stamp: Stamp,
        message: Held,
    ) -> ClaimId {
        conns.begin_claim(message.link());
        ClaimId(self.claims.insert((stamp, message)))
    }

    #[inline]
    pub(crate) fn claimed(&self, claim: ClaimId) -> Option<&Message> {
        self.claims.get(claim.0)
    }

    /// Takes the message out of a claim.
    #[inline(always)]
    pub(crate) fn end_claim(&mut self, conns: &mut Connections, claim: ClaimId) -> Result<Message> {
        let (stamp, message) = self.claims.try_remove(claim.0).ok_or_else(no_such_claim)?;
        conns.end_claim(message.link());
        Ok((stamp, message))
    }

    /// The same, but leaves a claim on no bytes in its place.
    #[inline(always)]
    pub(crate) fn empty_claim(
        &mut self,
        conns: &mut Connections,
        claim: ClaimId,
    ) -> Option<Message> {
        let (stamp, message) = self.claims.get_mut(claim.0)?;
        conns.hold(message.link(), 0);
        Some((*stamp, std::mem::replace(message, Held::new(message.link(), 0, 0, 0))))
    }

    /// The link that a claimed message came by, if there is such a claim.
    #[inline]
    pub(crate) fn link_of(&self, claim: ClaimId) -> Option<LinkId> {
        self.claims.get(claim.0).map(|(_, message)| message.link())
    }

    /// Ends a claim and gives its bytes, if the message is [settled](Held::is_settled).
    pub(crate) fn take_bytes(
        &mut self,
        conns: &mut Connections,
        claim: ClaimId,
    ) -> Option<Vec<u8>> {
        self.claims.get(claim.0).filter(|(_, message)| message.is_settled())?;
        let (_, message) = self.end_claim(conns, claim).ok()?;
        conns.release(message.link(), message.cost());
        Some(self.payloads.take(&message))
    }

    /// A claim on no bytes that keeps the link of `claim` open for a reply.
    pub(crate) fn keep_sender(
        &mut self,
        conns: &mut Connections,
        claim: ClaimId,
    ) -> Option<ClaimId> {
        let &(stamp, message) = self.claims.get(claim.0)?;
        let mut empty = Held::new(message.link(), 0, 0, 0);
        self.keep(conns, &mut empty, Span::EMPTY);
        Some(self.claim(conns, stamp, empty))
    }
}

/// Copies a whole message into a buffer that is ready for it.
#[inline]
pub(crate) fn land(envelope: Envelope, bytes: Span<'_>, buffer: &Buffer) -> Outcome {
    let error = buffer.write(0, bytes).err().or_else(|| envelope.truncation(buffer.len()));
    Outcome { envelope, error }
}

pub(crate) fn no_such_claim() -> Error {
    Error::invalid("the message has already been received or discarded")
}
