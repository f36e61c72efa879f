//! What the engine knows of each link.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;
use tagwire_ucs::Error;
use tagwire_ucs::config::{Transport, Transports};
use tagwire_uct::{LinkId, LinkInfo, Neighbour, WorkerId};

use super::farewell::Farewell;
use super::flush::{Flushes, Nudges};
use super::partner::PartnerId;
use super::relay::Relay;
use super::store::Stored;
use super::{Flush, Outcome, Token};
use crate::credit::{ALLOWANCE, Account};
use crate::matcher::Place;
use crate::path::{self, Reach};
use crate::wire::{Control, Offer};

pub(super) struct Peer {
    pub(super) remote: WorkerId,
    pub(super) partner: PartnerId,
    pub(super) transport: Transport,
    detour: Option<&'static str>,
    pub(super) eager_limit: usize,
    pub(super) max_bulk: usize,

    /// What we may still send unasked. Zero once the link has failed.
    pub(super) credit: usize,
    /// Whether the peer has said that no more is coming.
    pub(super) is_dry: bool,
    /// What the peer may send us.
    pub(super) account: Account,

    /// Operations whose first frame has not been sent, in order.
    pub(super) sends: VecDeque<Queued>,
    /// Answers to the peer's gets, which must not wait behind our own operations.
    pub(super) replies: VecDeque<Queued>,
    /// Frames to send, each perhaps holding back a completion until it has left.
    pub(super) control: VecDeque<(Control, Option<Parked>)>,
    /// Transfers whose bytes are to go over the link, by number.
    pub(super) streams: VecDeque<u64>,
    /// Completions that wait for the link to write up to a mark.
    pub(super) unwritten: VecDeque<(u64, Parked)>,
    pub(super) flushes: Flushes,
    /// The peer's transfers, by its numbers.
    pub(super) offers: FxHashMap<u64, Inbound>,
    /// Those that it wants us to keep, and whether each wants a receipt.
    pub(super) handovers: VecDeque<(u64, bool)>,
    /// The link's mark after the last send that has completed.
    pub(super) completed_mark: u64,

    pub(super) counts: Counts,
    pub(super) nudges: Nudges,
    pub(super) farewell: Farewell,
    pub(super) failure: Option<Error>,
    /// Whether the failure took any send with it.
    pub(super) lost_sends: bool,
    /// Whether the target may not yet have applied every put that has completed here.
    pub(super) has_unconfirmed_puts: bool,
    /// The refusal of such a put, which the next flush reports.
    pub(super) refused_put: Option<Error>,

    pub(super) is_attended: bool,
    /// Whether it waits for something that no descriptor reports.
    pub(super) needs_polling: bool,
    pub(super) has_warned: bool,
    pub(super) is_read_denied: bool,
    pub(super) is_write_denied: bool,

    /// Before `neighbour`, whose memory it may have pinned.
    pub(super) relay: Relay,
    pub(super) neighbour: Option<Neighbour>,
}

/// What keeps a link, or its record, alive.
#[derive(Default)]
pub(super) struct Counts {
    pub(super) endpoints: usize,
    /// Its messages that are unexpected or claimed.
    pub(super) messages: usize,
    /// Those of them that are claimed, to which our user may yet reply.
    pub(super) claims: usize,
    /// Transfers in either direction.
    pub(super) transfers: usize,
    /// Those that our user started.
    pub(super) outgoing: usize,
    /// Those of them that are synchronous, and are with the peer, waiting only for their match.
    pub(super) unmatched: usize,
    /// Those of them that the peer has heard of, by [weight](crate::credit::weight).
    pub(super) announced: usize,
    /// Those of them that are one-sided.
    pub(super) accesses: usize,
}

#[derive(Clone, Copy)]
pub(super) enum Queued {
    Transfer(u64),
    Flush(Token, Flush),
    /// What follows waits for the accesses before it.
    Fence,
    /// What follows waits until the peer has read what we sent it on other links.
    Handover,
}

pub(super) enum Inbound {
    /// No receive has it yet. A claimed message has no place.
    Waiting(Offer, Option<Place>),
    /// Its sender took it back after it was claimed. It counts toward the limit until the claim ends.
    Withdrawn,
    Stored(Box<Stored>),
    Moving(usize),
}

/// A completion that is held back until a frame has left.
pub(super) struct Parked {
    pub(super) token: Token,
    pub(super) outcome: Outcome,
    /// A receive has its bytes whatever becomes of the link; a send has not arrived.
    pub(super) needs_link: bool,
}

impl Peer {
    pub(super) fn new(info: LinkInfo, partner: PartnerId) -> Self {
        Self {
            remote: info.remote,
            partner,
            transport: info.transport,
            detour: info.detour,
            eager_limit: path::eager_limit(info.transport),
            max_bulk: info.max_bulk,
            credit: ALLOWANCE,
            is_dry: false,
            account: Account::new(),
            sends: VecDeque::new(),
            replies: VecDeque::new(),
            control: VecDeque::new(),
            streams: VecDeque::new(),
            unwritten: VecDeque::new(),
            flushes: Flushes::default(),
            offers: FxHashMap::default(),
            handovers: VecDeque::new(),
            completed_mark: 0,
            counts: Counts::default(),
            nudges: Nudges::default(),
            farewell: Farewell::default(),
            failure: None,
            lost_sends: false,
            has_unconfirmed_puts: false,
            refused_put: None,
            is_attended: false,
            needs_polling: false,
            has_warned: false,
            is_read_denied: false,
            is_write_denied: false,
            relay: Relay::default(),
            neighbour: info.neighbour,
        }
    }

    pub(super) fn reach(&self, allowed: Transports) -> Reach {
        let closeness = self.neighbour.as_ref().map(Neighbour::closeness);
        Reach {
            transport: self.transport,
            closeness,
            allowed,
            is_cma_denied: self.is_read_denied,
            detour: self.detour,
            has_host_relay: self.neighbour.as_ref().is_some_and(Neighbour::may_relay),
        }
    }

    #[inline(always)]
    pub(super) fn is_ending(&self) -> bool {
        self.failure.is_some() || self.farewell.heard || self.farewell.is_ours_to_start
    }

    pub(super) fn has_output(&self) -> bool {
        !(self.sends.is_empty()
            && self.replies.is_empty()
            && self.control.is_empty()
            && self.streams.is_empty()
            && self.handovers.is_empty()
            && self.unwritten.is_empty()
            && self.flushes.is_empty()
            && self.relay.is_idle())
    }
}

/// The peers, by link. The engine indexes it only with links that it knows to be there.
#[derive(Default)]
pub(super) struct Peers {
    table: Vec<Option<(LinkId, Peer)>>,
    count: usize,
    /// How many have failed and are still referred to.
    pub(super) failed: usize,
}

impl Peers {
    pub(super) fn len(&self) -> usize {
        self.count
    }

    #[inline(always)]
    pub(super) fn get(&self, link: LinkId) -> Option<&Peer> {
        self.table.get(link.index())?.as_ref().map(|(_, peer)| peer)
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, link: LinkId) -> Option<&mut Peer> {
        self.table.get_mut(link.index())?.as_mut().map(|(_, peer)| peer)
    }

    pub(super) fn links(&self) -> Vec<LinkId> {
        self.table.iter().flatten().map(|&(link, _)| link).collect()
    }

    pub(super) fn insert(&mut self, link: LinkId, peer: Peer) {
        self.table.resize_with(self.table.len().max(link.index() + 1), || None);
        self.table[link.index()] = Some((link, peer));
        self.count += 1;
    }

    /// Forgets a peer that has failed.
    pub(super) fn remove(&mut self, link: LinkId) {
        self.table[link.index()] = None;
        self.count -= 1;
        self.failed -= 1;
    }
}

impl Index<LinkId> for Peers {
    type Output = Peer;

    #[inline(always)]
    fn index(&self, link: LinkId) -> &Peer {
        self.get(link).expect("a link outlives whatever refers to it")
    }
}

impl IndexMut<LinkId> for Peers {
    #[inline(always)]
    fn index_mut(&mut self, link: LinkId) -> &mut Peer {
        self.get_mut(link).expect("a link outlives whatever refers to it")
    }
}
