//! The fast path: a small message in host memory, when nothing is in its way.
//!
//! Every value here is `Copy` and made of whole words, so that it stays in registers. One that has a
//! destructor goes through the stack, and reading it back waits for the store to the ring before it.

use tagwire_ucs::Result;
use tagwire_ucs::memory::{Region, Span};
use tagwire_uct::{Frame, LinkId, Sent};

use super::message::Message;
use super::peer::Parked;
use super::receive::Receive;
use super::{Core, Engine, Envelope, Handle, Outcome, PeerId, Started, Token};
use crate::matcher::{Miss, Stamp};
use crate::{Match, Path, credit, wire};

/// As [`Started`], for an operation that has not failed.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub enum Quick {
    /// It has succeeded, and no event will come.
    Done(Envelope),
    /// Exactly one event will come with the operation's token.
    Pending(Handle),
}

impl From<Quick> for Started {
    #[inline(always)]
    fn from(quick: Quick) -> Self {
        match quick {
            Quick::Done(envelope) => Self::Done(Outcome { envelope, error: None }),
            Quick::Pending(handle) => Self::Pending(handle),
        }
    }
}

impl Engine {
    /// A standard [`send`](Self::send), if it is of the commonest kind. Otherwise nothing happens.
    #[inline(always)]
    pub fn try_send(
        &mut self,
        PeerId(link): PeerId,
        tag: u64,
        region: Region,
        token: Token,
    ) -> Option<Quick> {
        let (body, peer) = (Span::of(region)?, self.core.peers.get_mut(link)?);
        let cost = credit::cost(body.len());
        if body.len() > peer.eager_limit
            || cost > peer.credit
            || !peer.sends.is_empty()
            || !self.origin.is_here()
        {
            return None;
        }
        peer.credit -= cost;
        self.core.statistics.sent[Path::Eager as usize] += 1;
        let is_tiny = self.io.send_tiny(link, Frame { kind: wire::EAGER, word: tag, body });
        match if is_tiny { Sent::Done } else { self.send_paid(link, tag, body, token) } {
            Sent::Done => {
                Some(Quick::Done(Envelope { tag, length: body.len(), sender: self.core.id }))
            }
            Sent::Gathered(_) => Some(Quick::Pending(Handle::default())),
            Sent::Full => None,
        }
    }

    /// A [`recv`](Self::recv), if it is of the commonest kind. Otherwise nothing happens.
    #[inline(always)]
    pub fn try_recv(&mut self, pattern: Match, region: Region, token: Token) -> Option<Quick> {
        let core = &mut self.core;
        if !self.origin.is_here() {
            return None;
        }
        let is_plain = move |message: &Message| message.offer == 0 && fits(message.length, region);
        let (stamp, message) = match core.unexpected.take_if(pattern, is_plain) {
            Ok(found) => found,
            Err(Miss::Unwanted) => return None,
            // The sender that it names may be lost.
            Err(Miss::Absent) if core.peers.failed > 0 && pattern.sender().is_some() => {
                return None;
            }
            Err(Miss::Absent) => {
                let place = core.posted.push(pattern, Receive::plain(region, token));
                return Some(Quick::Pending(Handle::posted(place)));
            }
        };
        core.payloads.bytes_of(&message).copy_to_host(region);
        core.payloads.free(message.kept());
        if core.release_credit(message.link, message.cost) {
            self.kick(message.link);
        }
        Some(Quick::Done(Envelope::new(stamp, message.length)))
    }

    /// Sends a message that has been booked, and takes the booking back if the link is full.
    #[inline(never)]
    fn send_paid(&mut self, link: LinkId, tag: u64, body: Span<'_>, token: Token) -> Sent {
        let sent = self.io.send(link, &[], Frame { kind: wire::EAGER, word: tag, body });
        match sent {
            Sent::Done => self.core.peers[link].completed_mark = self.io.mark(link),
            Sent::Gathered(mark) => {
                let outcome = Outcome {
                    envelope: Envelope { tag, length: body.len(), sender: self.core.id },
                    error: None,
                };
                self.core.peers[link]
                    .unwritten
                    .push_back((mark, Parked { token, outcome, needs_link: true }));
                self.core.attend(link);
                self.io.disarm();
            }
            Sent::Full => {
                self.core.peers[link].credit += credit::cost(body.len());
                self.core.statistics.sent[Path::Eager as usize] -= 1;
            }
        }
        sent
    }
}

impl Core {
    #[inline(always)]
    pub(super) fn on_eager(&mut self, link: LinkId, tag: u64, payload: Span<'_>) -> Result<()> {
        let (cost, length) = (credit::cost(payload.len()), payload.len());
        let peer = &mut self.peers[link];
        let (stamp, is_low) = (Stamp { tag, sender: peer.remote }, peer.account.spend(cost)?);
        self.statistics.received[Path::Eager as usize] += 1;
        match self.posted.take(stamp) {
            Some(Receive { region, token, stash: None }) if fits(length, region) => {
                payload.copy_to_host(region);
                self.events.push_success(token, Envelope::new(stamp, length));
            }
            Some(Receive { region, token, stash }) => {
                self.land_eager(link, tag, payload, Receive { region, token, stash })
            }
            None => {
                let message = peer.hold(link, 0, length, cost);
                self.payloads.keep(payload, self.unexpected.push(stamp, message).1);
            }
        }
        if is_low {
            self.grant_credit(link);
        }
        Ok(())
    }
}

/// Whether the CPU can copy `length` bytes to `region`.
#[inline(always)]
fn fits(length: usize, region: Region) -> bool {
    region.memory_type().is_host() && length <= region.len()
}
