//! Keeping the bytes of a large message that no receive has matched, so that its sender can finish.
//!
//! The bytes of a prompt message follow its header unasked, against credit. Those of any other are
//! asked for when its sender wants to hand it over, as far as the budget allows.

use tagwire_ucs::memory::Span;
use tagwire_ucs::{Error, Result};
use tagwire_uct::LinkId;

use super::Core;
use super::peer::Inbound;
use super::transfer::Stage;
use crate::matcher::Place;
use crate::wire::{Control, Offer};
use crate::{Path, credit};

/// A message whose bytes are arriving, or have arrived, in memory of our own.
pub(super) struct Stored {
    bytes: Vec<u8>,
    length: usize,
    /// What it holds of the budget.
    cost: usize,
    /// Where it waits in the unexpected queue, unless it was claimed on arrival.
    pub(super) place: Option<Place>,
    pub(super) wants_receipt: bool,
    /// The receive that has matched it, and waits for the rest.
    pub(super) receive: Option<usize>,
}

impl Stored {
    /// A prompt message, whose sender has spent `cost` of its credit on it.
    pub(super) fn pushed(length: usize, cost: usize, place: Option<Place>) -> Self {
        let bytes = Vec::with_capacity(length);
        Self { bytes, length, cost, place, wants_receipt: false, receive: None }
    }

    /// Whether its sender has finished with it, so that it needs its link no more.
    pub(super) fn is_settled(&self) -> bool {
        self.is_whole() && !self.wants_receipt
    }

    fn is_whole(&self) -> bool {
        self.bytes.len() == self.length
    }
}

impl Core {
    /// As the sender, asks the peer to keep every message of ours that waits for its receive.
    pub(super) fn hand_over_all(&mut self, link: LinkId) {
        if self.peers[link].counts.outgoing > 0 {
            let on_link = self.transfers.iter().filter(|(_, transfer)| transfer.link == link);
            for key in on_link.map(|(key, _)| key).collect::<Vec<_>>() {
                self.hand_over(key);
            }
        }
    }

    /// The same for one message, unless that has been asked or makes no sense.
    pub(super) fn hand_over(&mut self, key: usize) {
        let transfer = &mut self.transfers[key];
        if matches!(transfer.stage, Stage::Offered)
            && std::mem::take(&mut transfer.traits.may_hand_over)
        {
            let (link, id, is_sync) = (transfer.link, transfer.id, transfer.traits.is_sync);
            self.queue_control(link, Control::HandOver(id, is_sync));
        }
    }

    /// As the sender, streams a message that the peer has agreed to keep.
    pub(super) fn on_store(&mut self, key: usize) -> Result<()> {
        let transfer = &mut self.transfers[key];
        if !matches!(transfer.stage, Stage::Offered) {
            return Err(Error::protocol("a request for a message that was not offered"));
        }
        (transfer.stage, transfer.path) = (Stage::Streaming, Path::Stream);
        transfer.traits.awaits_receipt = transfer.traits.is_sync;
        let link = transfer.link;
        if transfer.length == 0 {
            self.streamed_out(key, 0, 0);
        } else {
            self.peers[link].streams.push_back(transfer.id);
            self.attend(link);
        }
        Ok(())
    }

    /// Asks for the messages that the peer wants to hand over, while the budget has room for them.
    pub(super) fn pump_handovers(&mut self, link: LinkId) -> bool {
        let peer = &mut self.peers[link];
        let before = peer.handovers.len();
        while let Some(&(id, wants_receipt)) = peer.handovers.front() {
            if let Some(&Inbound::Waiting(Offer { length, .. }, place)) = peer.offers.get(&id) {
                let (cost, mut bytes) = (credit::cost(length), Vec::new());
                if !peer.account.has_room(cost, &self.pool)
                    || bytes.try_reserve_exact(length).is_err()
                {
                    break;
                }
                peer.account.reserve(cost, &mut self.pool);
                let stored = Stored { bytes, length, cost, place, wants_receipt, receive: None };
                peer.offers.insert(id, Inbound::Stored(Box::new(stored)));
                peer.control.push_back((Control::Store(id), None));
            }
            peer.handovers.pop_front();
        }
        peer.handovers.len() != before
    }

    /// Adds a piece to the peer's message `id`, if we are keeping that.
    pub(super) fn store_piece(&mut self, link: LinkId, id: u64, piece: Span<'_>) -> Result<()> {
        let Some(Inbound::Stored(stored)) = self.peers[link].offers.get_mut(&id) else {
            return Ok(());
        };
        if piece.len() > stored.length - stored.bytes.len() {
            return Err(Error::protocol("more bytes than its message has"));
        }
        piece.append_to(&mut stored.bytes);
        if stored.is_whole() {
            self.statistics.received[Path::Stream as usize] += 1;
            match stored.receive {
                Some(key) => self.receive_stored(key, id),
                // The link may have waited only for this.
                None => self.attend(link),
            }
        }
        Ok(())
    }

    /// Gives the peer's message `id`, which we are keeping, to a receive as soon as it is whole.
    pub(super) fn receive_stored(&mut self, key: usize, id: u64) {
        let link = self.transfers[key].link;
        let peer = &mut self.peers[link];
        let Some(Inbound::Stored(stored)) = peer.offers.get_mut(&id) else { return };
        if stored.is_whole() {
            let receipt = if stored.wants_receipt { id } else { 0 };
            let (offer, bytes) = (Offer::inline(stored.length), std::mem::take(&mut stored.bytes));
            self.forget_offer(link, id);
            return self.match_up(key, receipt, offer, bytes);
        }
        (stored.receive, self.transfers[key].offer) = (Some(key), id);
        self.transfers[key].stage = Stage::Storing;
        if let Some(failure) = peer.failure.clone() {
            self.conclude(key, Some(failure), None);
        }
    }

    /// Drops our record of the peer's message `id`, with any bytes that we kept of it.
    pub(super) fn forget_offer(&mut self, link: LinkId, id: u64) -> Option<Inbound> {
        let peer = &mut self.peers[link];
        let inbound = peer.offers.remove(&id);
        if let Some(Inbound::Stored(stored)) = &inbound
            && peer.account.release(stored.cost, &mut self.pool)
        {
            self.grant_credit(link);
        }
        inbound
    }
}
