//! Where each frame that arrives goes.

use tagwire_ucs::memory::{Region, Span};
use tagwire_ucs::{Error, Result};
use tagwire_uct::{Frame, LinkId, LinkInfo, Loan, Sink};

use super::issuer::Issuer;
use super::peer::Inbound;
use super::store::Stored;
use super::transfer::Stage;
use super::{Arrival, Core, Envelope, Event};
use crate::Path;
use crate::credit::{self, OFFER_LIMIT};
use crate::matcher::{Place, Stamp};
use crate::path::PROMPT_BYTES;
use crate::wire::{self, Control, Label, Offer, Packet, Reason, Site};

impl Sink for Core {
    fn opened(&mut self, link: LinkId, info: LinkInfo) {
        self.add_link(link, info);
    }

    #[inline(always)]
    fn frame(&mut self, link: LinkId, frame: Frame<'_>) -> Result<()> {
        if frame.kind == wire::EAGER {
            self.on_eager(link, frame.word, frame.body)
        } else {
            self.on_other(link, frame.kind, frame.word, frame.body)
        }
    }

    fn window(&mut self, link: LinkId, word: u64) -> Option<Region> {
        self.stream_window(link, word)
    }

    fn filled(&mut self, link: LinkId, word: u64, length: usize) -> Result<()> {
        self.receive_of(link, word).into_iter().for_each(|key| self.streamed_in(key, length));
        Ok(())
    }

    fn ended(&mut self, link: LinkId, cause: Error) {
        let peer = &self.peers[link];
        let has_endpoints = peer.counts.endpoints > 0;
        self.fail_link(link, cause.clone());
        if has_endpoints {
            self.events.push(Event::PeerLost(super::PeerId(link), cause));
        }
    }
}

impl Core {
    #[inline(never)]
    fn on_other(&mut self, link: LinkId, kind: u8, word: u64, body: Span<'_>) -> Result<()> {
        let frame = Frame { kind, word, body };
        if frame.kind == Frame::BULK {
            return self.on_bulk(link, frame.word, frame.body);
        }
        let peer = &self.peers[link];
        // An honest peer stays under the limit for each of these.
        let queued = peer.replies.len() + peer.control.len() + peer.handovers.len();
        if peer.offers.len() + queued > 8 * OFFER_LIMIT {
            return Err(Error::protocol("more requests than it may have outstanding"));
        }
        match Packet::decode(frame)? {
            Packet::Offer(label, offer, payload) => {
                self.on_offer(link, frame.word, label, offer, payload)
            }
            Packet::Request(request) => {
                self.serve(link, frame.word, request);
                Ok(())
            }
            Packet::Control(control) => self.on_control(link, control),
        }
    }

    fn on_offer(
        &mut self,
        link: LinkId,
        id: u64,
        label: Label,
        offer: Offer,
        payload: Span<'_>,
    ) -> Result<()> {
        let peer = &mut self.peers[link];
        let is_inline = matches!(offer.site, Site::Inline);
        if (id == 0 && !is_inline) || peer.offers.contains_key(&id) {
            return Err(Error::protocol("an offer without a number of its own"));
        }
        let is_following = matches!(offer.site, Site::Following);
        if is_following && !(label.may_wait() && (1..=PROMPT_BYTES).contains(&offer.length)) {
            return Err(Error::protocol("bytes unasked that must wait for their receive"));
        }
        let paid = if (is_inline || is_following) && label.may_wait() {
            credit::cost(offer.length + label.header_length())
        } else {
            0
        };
        let is_low = peer.account.spend(paid)? || peer.account.is_dry();
        // Bytes that follow are stored apart from their message, and hold their credit there.
        let cost = if is_inline { paid } else { 0 };
        self.statistics.received[Path::Eager as usize] += u64::from(is_inline);
        let is_withdrawn = offer.loan != 0
            && peer
                .neighbour
                .as_ref()
                .is_some_and(|it| it.loans.is_revoked(&Loan::join(offer.loan)));
        let sender = peer.remote;
        match label {
            _ if is_withdrawn => {}
            Label::Put { key, offset } => self.on_put(
                link,
                id,
                wire::Access { key, offset, length: offer.length },
                offer,
                payload,
            ),
            Label::Reply(get) => self.on_reply(link, id, get, offer, payload)?,
            Label::Tag(tag) => {
                let stamp = Stamp { tag, sender };
                if let Some(receive) = self.posted.take(stamp) {
                    let (envelope, buffer) =
                        (Envelope::new(stamp, offer.length), self.buffer_of(receive));
                    let key = self.start_transfer(
                        link,
                        Some(receive.token),
                        buffer,
                        envelope,
                        Stage::Offered,
                    );
                    let buffer = &self.transfers[key].buffer;
                    if is_following && !(buffer.is_immediate() && offer.length <= buffer.len()) {
                        self.note_offer(link, id, offer, None, paid);
                        self.receive_stored(key, id);
                    } else {
                        let bytes =
                            if is_inline { self.payloads.copy_of(payload) } else { Vec::new() };
                        self.match_up(key, id, offer, bytes);
                    }
                } else {
                    let message = self.hold(link, id, offer.length, payload, cost);
                    let (place, _) = self.unexpected.push(stamp, message);
                    self.note_offer(link, id, offer, Some(place), paid);
                }
            }
            Label::Active { id: handler, flags, header } => {
                let (stamp, message) = (
                    Stamp { tag: handler.into(), sender },
                    self.hold(link, id, offer.length, payload, cost),
                );
                let (envelope, claim) =
                    (Envelope::new(stamp, offer.length), self.set_aside(stamp, message));
                self.note_offer(link, id, offer, None, paid);
                self.events.push(Event::Arrived(Box::new(Arrival {
                    id: handler,
                    flags,
                    header,
                    envelope,
                    claim,
                })));
            }
        }
        if is_low {
            self.grant_credit(link);
        }
        Ok(())
    }

    /// A frame about a transfer that has ended here is normal, and is ignored.
    fn on_control(&mut self, link: LinkId, control: Control) -> Result<()> {
        match control {
            Control::Accept(id, accept) => {
                return self.announced(link, id).map_or(Ok(()), |key| self.on_accept(key, accept));
            }
            Control::Received(id) => {
                if let Some(key) = self
                    .announced(link, id)
                    .filter(|&key| !matches!(self.transfers[key].stage, Stage::Asked(_)))
                {
                    self.succeed_lent(key, None);
                }
            }
            Control::Decline(0, reason) => self.peers[link].refused_put = Some(reason.to_error()),
            Control::Decline(id, reason) => {
                self.announced(link, id)
                    .into_iter()
                    .for_each(|key| self.conclude(key, Some(reason.to_error()), None));
            }
            Control::Fetched(id, value) => {
                return self.announced(link, id).map_or(Ok(()), |key| self.on_fetched(key, value));
            }
            Control::Pushed(id) => {
                if let Some(key) = self
                    .receive_of(link, id)
                    .filter(|&key| matches!(self.transfers[key].stage, Stage::Lent))
                {
                    self.succeed_lent(key, None);
                }
            }
            Control::HandBack(id) => {
                self.receive_of(link, id).into_iter().for_each(|key| self.make_runnable(key))
            }
            Control::Withdraw(id, reason) => self.on_withdraw(link, id, reason),
            Control::HandOver(id, wants_receipt) => {
                let peer = &mut self.peers[link];
                if let Some(Inbound::Waiting(offer, _)) = peer.offers.get(&id)
                    && !matches!(offer.site, Site::Inline)
                {
                    peer.handovers.push_back((id, wants_receipt));
                    self.attend(link);
                }
            }
            Control::Store(id) => {
                return self.announced(link, id).map_or(Ok(()), |key| self.on_store(key));
            }
            Control::Staged(id, piece) => return self.on_staged(link, id, piece),
            Control::Unstaged(area, offset) => self.on_unstaged(link, area, offset),
            Control::DeviceArea(export) => self.peers[link].relay.their_device_area = Some(export),
            Control::Credit(bytes) => {
                let peer = &mut self.peers[link];
                (peer.credit, peer.is_dry) = (peer.credit.saturating_add(bytes as usize), false);
            }
            Control::Dry => self.peers[link].is_dry = true,
            Control::YourTurn => *self.issuer(link) = Issuer::new(true),
            Control::Nudge => self.queue_control(link, Control::Nod),
            Control::Nod => {
                self.peers[link].nudges.on_answer();
                self.attend(link);
            }
            Control::Bye => {
                self.peers[link].farewell.heard = true;
                self.attend(link);
            }
            Control::Gone => {
                self.peers[link].farewell.heard_gone = true;
                self.attend(link);
            }
        }
        Ok(())
    }

    fn on_withdraw(&mut self, link: LinkId, id: u64, reason: Reason) {
        let (receive, place) = match self.peers[link].offers.get(&id) {
            Some(&Inbound::Moving(key)) => (Some(key), None),
            Some(Inbound::Stored(stored)) => (stored.receive, stored.place),
            Some(&Inbound::Waiting(_, place)) => (None, place),
            Some(Inbound::Withdrawn) | None => return,
        };
        if let Some(key) = receive {
            // A receive that has the whole message goes on, and its receipt is the answer.
            let is_whole = matches!(&self.transfers[key].stage, Stage::Matched(offer, _)
                if matches!(offer.site, Site::Inline) || offer.length == 0);
            if !is_whole {
                self.conclude(key, Some(reason.to_error()), None);
            }
            return;
        }
        self.forget_offer(link, id);
        match place.and_then(|place| self.unexpected.remove(place)) {
            Some(message) => _ = self.forget(&message),
            None => _ = self.peers[link].offers.insert(id, Inbound::Withdrawn),
        }
        // A sender whose whole message is here cannot know otherwise whether it was in time.
        self.queue_control(link, Control::Decline(id, Reason::Cancelled));
    }

    /// Records an unmatched message, if its sender is not done with it. It has `paid` so much credit.
    fn note_offer(
        &mut self,
        link: LinkId,
        id: u64,
        offer: Offer,
        place: Option<Place>,
        paid: usize,
    ) {
        let peer = &mut self.peers[link];
        if matches!(offer.site, Site::Following) {
            peer.account.hold(paid);
            let stored = Stored::pushed(offer.length, paid, place);
            peer.offers.insert(id, Inbound::Stored(Box::new(stored)));
        } else if id != 0 {
            peer.offers.insert(id, Inbound::Waiting(offer, place));
        }
    }

    /// The key of our operation numbered `id`, if `link`'s peer has heard of it and may answer.
    pub(super) fn announced(&self, link: LinkId, id: u64) -> Option<usize> {
        self.key_of(id).filter(|&key| {
            let transfer = &self.transfers[key];
            let is_open = !matches!(
                transfer.stage,
                Stage::Queued(..) | Stage::Unasked(_) | Stage::Ending(..)
            );
            transfer.link == link && !transfer.traits.is_receive && is_open
        })
    }

    #[inline(never)]
    pub(super) fn grant_credit(&mut self, link: LinkId) {
        let links = self.peers.len();
        if let Some(control) = self.peers[link].account.refill(&mut self.pool, links) {
            self.queue_control(link, control);
        }
    }
}
