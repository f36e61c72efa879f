//! What each of a connection's flushes is waiting for.

use std::collections::VecDeque;

use tagwire_ucs::Error;

use crate::completion::Token;

/// What a [flush](crate::engine::Engine::flush) waits for, among the operations of its endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flush {
    /// Every earlier message is with the peer's host, but for the bytes of those that wait for a
    /// receive; and every earlier one-sided operation has been applied.
    Departed,
    /// That, and the bytes of the others too: the peer keeps those that it has no receive for, as
    /// far as its budget allows. A synchronous send still completes only when it is matched.
    Completed,
}

/// One flush on its way.
pub(super) struct Waiter {
    pub(super) token: Token,
    /// Absent if it covers every endpoint of the link.
    pub(super) endpoint: Option<u32>,
    /// Why the target refused an access that had already completed here.
    pub(super) refusal: Option<Error>,
    /// Whether it has been reported to wait for receives.
    is_reported: bool,
}

impl Waiter {
    fn new(token: Token, endpoint: Option<u32>) -> Self {
        Self { token, endpoint, refusal: None, is_reported: false }
    }
}

/// The flushes that have had their turn in the send queue. Each first waits for the accesses before
/// it, and then for the link. Only a close waits for operations that were started after it: if a flush
/// did, a busy thread could hold up another's for ever.
#[derive(Default)]
pub(super) struct Flushes {
    /// Those that wait for accesses, each with how many lie between it and the one before.
    accessing: VecDeque<(Waiter, Flush, usize)>,
    /// The number of the first of those, counting from the link's first flush.
    first: u32,
    /// How many accesses the next flush will wait for.
    later: usize,
    /// The closes that wait for every send of their endpoints.
    closes: Vec<Waiter>,
    /// Those that wait for the link, each with the mark that must be with the peer's host.
    departing: VecDeque<(Waiter, u64)>,
    /// The closes by force, which wait only for their endpoints' buffers.
    forced: Vec<Waiter>,
    /// The endpoint of each close that is accessing, or waits for its sends.
    closing: Vec<Option<u32>>,
    /// Whether one has begun since [`take_new_close`](Self::take_new_close).
    has_new_close: bool,
    /// Whether the peer has said, since we last asked it to store a message, that it has no room.
    is_peer_full: bool,
}

impl Flushes {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.accessing.len() + self.closes.len() + self.departing.len() + self.forced.len()
    }

    #[inline]
    pub(super) fn is_closing(&self, endpoint: Option<u32>) -> bool {
        self.closing.contains(&endpoint)
    }

    #[inline]
    pub(super) fn has_new_close(&self) -> bool {
        self.has_new_close
    }

    pub(super) fn take_new_close(&mut self) {
        self.has_new_close = false;
    }

    pub(super) fn set_peer_full(&mut self, is_full: bool) {
        self.is_peer_full = is_full;
    }

    /// The closes whose accesses are over, and whose sends have to wait for receives. Each is given once.
    pub(super) fn take_held_up(&mut self) -> impl Iterator<Item = Token> {
        let closes = self.closes.iter_mut().filter(|_| self.is_peer_full);
        closes.filter_map(|it| (!std::mem::replace(&mut it.is_reported, true)).then_some(it.token))
    }

    pub(super) fn push(&mut self, token: Token, endpoint: Option<u32>, flush: Flush) {
        if flush == Flush::Completed {
            self.closing.push(endpoint);
            self.has_new_close = true;
        }
        let waiter = Waiter::new(token, endpoint);
        self.accessing.push_back((waiter, flush, std::mem::take(&mut self.later)));
    }

    /// Adds one that waits only for the link to reach `mark`, its latest.
    pub(super) fn push_departing(&mut self, token: Token, endpoint: Option<u32>, mark: u64) {
        self.departing.push_back((Waiter::new(token, endpoint), mark));
    }

    pub(super) fn push_forced(&mut self, token: Token, endpoint: u32) {
        self.forced.push(Waiter::new(token, Some(endpoint)));
    }

    /// Books an access that the peer has heard of. Returns the number of the flush after it.
    pub(super) fn begin_access(&mut self) -> u32 {
        self.later += 1;
        self.first.wrapping_add(self.accessing.len() as u32)
    }

    pub(super) fn end_access(&mut self, flush: u32) {
        let waiting = self.accessing.get_mut(flush.wrapping_sub(self.first) as usize);
        *waiting.map_or(&mut self.later, |(_, _, accesses)| accesses) -= 1;
    }

    /// The flush with this number, if it is waiting and covers `endpoint`.
    pub(super) fn covering(&mut self, flush: u32, endpoint: u32) -> Option<&mut Waiter> {
        let (waiter, ..) = self.accessing.get_mut(flush.wrapping_sub(self.first) as usize)?;
        waiter.endpoint.is_none_or(|its| its == endpoint).then_some(waiter)
    }

    /// Has those that wait for no more accesses or sends wait for the link to reach `mark`.
    pub(super) fn depart(&mut self, mark: u64, has_undelivered: impl Fn(Option<u32>) -> bool) {
        while let Some((waiter, flush, _)) = self.accessing.pop_front_if(|it| it.2 == 0) {
            self.first = self.first.wrapping_add(1);
            match flush {
                Flush::Departed => self.departing.push_back((waiter, mark)),
                Flush::Completed => self.closes.push(waiter),
            }
        }
        for close in self.closes.extract_if(.., |close| !has_undelivered(close.endpoint)) {
            if let Some(index) = self.closing.iter().position(|&it| it == close.endpoint) {
                self.closing.swap_remove(index);
            }
            self.departing.push_back((close, mark));
        }
    }

    /// The mark for which the oldest departing flush waits.
    pub(super) fn next_mark(&self) -> Option<u64> {
        self.departing.front().map(|&(_, mark)| mark)
    }

    pub(super) fn pop_departed(&mut self) -> Option<Waiter> {
        self.departing.pop_front().map(|(waiter, _)| waiter)
    }

    /// Takes the closes by force of the endpoints that are `is_idle`.
    pub(super) fn take_forced(&mut self, is_idle: impl Fn(u32) -> bool) -> Vec<Waiter> {
        self.forced.extract_if(.., |close| close.endpoint.is_none_or(&is_idle)).collect()
    }

    /// Takes them all, once no access is outstanding.
    pub(super) fn take_all(&mut self) -> Vec<Waiter> {
        self.depart(0, |_| false);
        self.departing.drain(..).map(|(waiter, _)| waiter).chain(self.forced.drain(..)).collect()
    }
}
