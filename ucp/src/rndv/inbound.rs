//! The peer's messages on one link with which the peer has not finished, by its ids for them.
//!
//! A large message's bytes normally stay with its sender until it is matched. They are *stored* here
//! instead if they follow their header unasked, or if a sender that is closing hands them over.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use tagwire_ucs::memory::Span;
use tagwire_ucs::{Error, Result};
use tagwire_uct::Path;

use super::transfer::Context;
use crate::conn;
use crate::matcher::Place;
use crate::wire::{Control, Reason, Rts};

#[derive(Default)]
pub(super) struct Inbound {
    entries: FxHashMap<u64, Entry>,
    /// The messages that the peer wants us to store, and whether each wants a receipt.
    handovers: VecDeque<(u64, bool)>,
    /// Whether the peer has heard, since the last of those came, that there is no room for them.
    has_said_no_room: bool,
}

struct Entry {
    /// Absent once a receive has taken the bytes over, or the sender has withdrawn them.
    bytes: Option<Bytes>,
    holder: Holder,
}

/// Where an unmatched message's bytes are.
enum Bytes {
    /// They came with the header, and the inbox has them. The sender waits only for the match.
    Inline,
    WithSender(Rts),
    Stored(Box<Stored>),
}

struct Stored {
    bytes: Vec<u8>,
    length: usize,
    /// What it holds of the budget.
    cost: usize,
    wants_receipt: bool,
}

/// Who has a message.
#[derive(Clone, Copy)]
pub(super) enum Holder {
    /// The unexpected queue; or with no place, whoever claimed it on arrival.
    Inbox(Option<Place>),
    /// The receive with this id of ours.
    Receive(u64),
}

/// What a receive gets when it takes a message over.
pub(super) enum Taken {
    Inline,
    WithSender(Rts),
    /// With whether the sender wants a receipt.
    Stored(Vec<u8>, bool),
    /// The bytes are still arriving. Ask again when [`Inbound::store`] names the receive.
    Arriving,
    Withdrawn,
}

impl Inbound {
    /// How many of the peer's frames we are keeping something for.
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.entries.len() + self.handovers.len()
    }

    #[inline]
    pub(super) fn holder(&self, id: u64) -> Option<Holder> {
        self.entries.get(&id).map(|entry| entry.holder)
    }

    /// Where those whose bytes are not all here are in the unexpected queue.
    pub(super) fn unfinished_places(&self) -> impl Iterator<Item = Place> {
        self.entries.values().filter_map(|entry| match (entry.holder, &entry.bytes) {
            (_, Some(Bytes::Stored(stored))) if stored.is_whole() => None,
            (Holder::Inbox(place), _) => place,
            (Holder::Receive(_), _) => None,
        })
    }

    /// Whether the peer still waits for us to do anything about a message.
    pub(super) fn is_owed(&self) -> bool {
        self.entries.values().any(|entry| match &entry.bytes {
            Some(Bytes::Stored(stored)) => !stored.is_whole() || stored.wants_receipt,
            _ => true,
        })
    }

    /// Records a message that a receive has met on arrival.
    #[inline]
    pub(super) fn add_matched(&mut self, id: u64, receive: u64) {
        self.entries.insert(id, Entry { bytes: None, holder: Holder::Receive(receive) });
    }

    /// Records an unmatched message. Without an RTS, its bytes came with its header.
    pub(super) fn add_waiting(&mut self, id: u64, rts: Option<Rts>, holder: Holder) {
        let bytes = Some(rts.map_or(Bytes::Inline, Bytes::WithSender));
        self.entries.insert(id, Entry { bytes, holder });
    }

    /// Records a message whose `length` bytes follow unasked, and on which the peer has spent `cost`.
    pub(super) fn add_following(
        &mut self,
        cx: &mut Context<'_>,
        id: u64,
        (length, cost): (usize, usize),
        holder: Holder,
    ) {
        cx.conns.reserve(cx.link, cost);
        let stored =
            Stored { bytes: Vec::with_capacity(length), length, cost, wants_receipt: false };
        self.entries.insert(id, Entry { bytes: Some(Bytes::Stored(Box::new(stored))), holder });
    }

    /// Gives the message `id` to `receive`.
    pub(super) fn take(&mut self, cx: &mut Context<'_>, id: u64, receive: u64) -> Taken {
        let Some(entry) = self.entries.get_mut(&id) else { return Taken::Withdrawn };
        entry.holder = Holder::Receive(receive);
        if matches!(&entry.bytes, Some(Bytes::Stored(stored)) if !stored.is_whole()) {
            return Taken::Arriving;
        }
        match entry.bytes.take() {
            None => Taken::Withdrawn,
            Some(Bytes::Inline) => Taken::Inline,
            Some(Bytes::WithSender(rts)) => Taken::WithSender(rts),
            Some(Bytes::Stored(stored)) => {
                cx.conns.unreserve(cx.link, stored.cost);
                Taken::Stored(stored.bytes, stored.wants_receipt)
            }
        }
    }

    /// Stops storing the message `id`, which is [arriving](Taken::Arriving), if the rest can go straight
    /// to a receive with this much `room`. Gives the bytes so far.
    pub(super) fn divert(&mut self, cx: &mut Context<'_>, id: u64, room: usize) -> Option<Vec<u8>> {
        let fits = |bytes: &mut Bytes| matches!(bytes, Bytes::Stored(stored) if stored.length <= room && !stored.wants_receipt);
        let Bytes::Stored(stored) = self.entries.get_mut(&id)?.bytes.take_if(fits)? else {
            return None;
        };
        cx.conns.unreserve(cx.link, stored.cost);
        Some(stored.bytes)
    }

    /// Drops what we have of an unmatched message. Its record stays, and counts toward the peer's
    /// limit, until whoever has claimed it lets go.
    pub(super) fn withdraw(&mut self, cx: &mut Context<'_>, id: u64) {
        if let Some(entry) = self.entries.get_mut(&id) {
            release(cx, entry.bytes.take());
        }
    }

    /// Forgets a message. Returns whether there was one.
    #[inline]
    pub(super) fn remove(&mut self, cx: &mut Context<'_>, id: u64) -> bool {
        self.entries.remove(&id).map(|entry| release(cx, entry.bytes)).is_some()
    }

    /// Notes that the peer wants us to store its message `id`, if that is still unmatched.
    pub(super) fn on_hand_over(&mut self, cx: &mut Context<'_>, id: u64, wants_receipt: bool) {
        if let Some(Entry { bytes: Some(Bytes::WithSender(_)), .. }) = self.entries.get(&id) {
            self.handovers.push_back((id, wants_receipt));
        }
        // The peer has forgotten our last answer, which may hold for its earlier messages still.
        self.has_said_no_room = false;
        cx.conns.mark_dirty(cx.link);
    }

    #[inline]
    pub(super) fn has_handovers(&self) -> bool {
        !self.handovers.is_empty()
    }

    pub(super) fn forget_handovers(&mut self) {
        self.handovers.clear();
    }

    /// Asks for the messages that the peer wants to hand over, while the budget has room for them.
    /// Returns whether it got any further.
    pub(super) fn accept_handovers(&mut self, cx: &mut Context<'_>) -> bool {
        let before = self.handovers.len();
        while let Some(&(id, wants_receipt)) = self.handovers.front() {
            if let Some(length) = self.length_with_sender(id) {
                let cost = conn::cost(length);
                if !cx.conns.has_room(cx.link, cost) || !self.ask_for(cx, id, cost, wants_receipt) {
                    if !std::mem::replace(&mut self.has_said_no_room, true) {
                        cx.conn().send_control(Control::NoRoom);
                    }
                    break;
                }
            }
            self.handovers.pop_front();
        }
        self.handovers.len() != before
    }

    /// Asks for the message `id` to be stored at `cost` to the budget, if it is with its sender.
    /// Returns false if there is no memory for it.
    pub(super) fn ask_for(
        &mut self,
        cx: &mut Context<'_>,
        id: u64,
        cost: usize,
        wants_receipt: bool,
    ) -> bool {
        let Some((length, entry)) = self.length_with_sender(id).zip(self.entries.get_mut(&id))
        else {
            return true;
        };
        let mut bytes = Vec::new();
        if bytes.try_reserve_exact(length).is_err() {
            return false;
        }
        cx.conns.reserve(cx.link, cost);
        entry.bytes = Some(Bytes::Stored(Box::new(Stored { bytes, length, cost, wants_receipt })));
        cx.conn().send_control(Control::Store(id));
        true
    }

    /// The bytes of the message `id`, if they are all stored. It fails if they never will be.
    pub(super) fn stored(&self, id: u64) -> Result<Option<&[u8]>> {
        match self.entries.get(&id).and_then(|entry| entry.bytes.as_ref()) {
            Some(Bytes::Stored(stored)) => Ok(stored.is_whole().then_some(&stored.bytes)),
            Some(Bytes::WithSender(_)) => Ok(None),
            Some(Bytes::Inline) | None => Err(Reason::Cancelled.to_error()),
        }
    }

    fn length_with_sender(&self, id: u64) -> Option<usize> {
        match self.entries.get(&id)?.bytes.as_ref()? {
            Bytes::WithSender(rts) => Some(rts.length),
            _ => None,
        }
    }

    /// Adds a fragment to the message `id`, if we are storing that. If that makes it whole, gives
    /// the receive that is waiting for it. An error is the peer's fault.
    pub(super) fn store(
        &mut self,
        cx: &mut Context<'_>,
        id: u64,
        fragment: Span<'_>,
    ) -> Result<Option<u64>> {
        let Some(Entry { bytes: Some(Bytes::Stored(stored)), holder }) = self.entries.get_mut(&id)
        else {
            return Ok(None);
        };
        if fragment.len() > stored.length - stored.bytes.len() {
            return Err(Error::protocol("more bytes than its message has"));
        }
        fragment.append_to(&mut stored.bytes);
        if !stored.is_whole() {
            return Ok(None);
        }
        cx.conns.statistics_mut().count_received(Path::Stream);
        // The link may have stayed open only for this.
        cx.conns.mark_dirty(cx.link);
        Ok(if let Holder::Receive(receive) = *holder { Some(receive) } else { None })
    }
}

impl Stored {
    fn is_whole(&self) -> bool {
        self.bytes.len() == self.length
    }
}

#[inline]
fn release(cx: &mut Context<'_>, bytes: Option<Bytes>) {
    if let Some(Bytes::Stored(stored)) = bytes {
        cx.conns.unreserve(cx.link, stored.cost);
    }
}
