//! What each of a connection's flushes is waiting for.

use std::collections::VecDeque;

use tagwire_ucs::Error;

use crate::completion::Token;

/// What a [flush](crate::engine::Engine::flush) waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flush {
    /// Every earlier message is with the peer's host, but for the bytes of those that wait for a
    /// receive; and every earlier one-sided operation has been applied.
    Departed,
    /// That, and the bytes of the others too: the peer keeps those that it has no receive for, as
    /// far as its budget allows. A synchronous send still completes only when it is matched.
    Completed,
}

/// The flushes that have had their turn in the send queue. Each first waits for the accesses before
/// it, and then for the link. Only a close waits for operations that were started after it: if a flush
/// did, a busy thread could hold up another's for ever.
#[derive(Default)]
pub(super) struct Flushes {
    /// Those that wait for accesses.
    accessing: VecDeque<(Token, Flush, OutstandingRma)>,
    /// The number of the first of those, counting from the link's first flush.
    first: u32,
    /// What the next flush will wait for.
    later: OutstandingRma,
    /// Those that wait for the link, each with the mark that must be with the peer's host.
    departing: VecDeque<(Due, u64)>,
    /// The closes that wait for every send.
    closes: Vec<Due>,
    /// How many closes there are, here or still accessing.
    closing: usize,
}

/// A flush whose accesses have been answered, and why the target refused one, if it did.
pub(super) type Due = (Token, Option<Error>);

/// The accesses between one flush and the one before it.
#[derive(Default)]
struct OutstandingRma {
    unanswered: usize,
    /// Why the target refused one that had already completed here.
    refusal: Option<Error>,
}

impl Flushes {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.accessing.is_empty() && self.departing.is_empty() && self.closing == 0
    }

    pub(super) fn len(&self) -> usize {
        self.accessing.len() + self.departing.len() + self.closes.len()
    }

    #[inline]
    pub(super) fn is_closing(&self) -> bool {
        self.closing > 0
    }

    pub(super) fn push(&mut self, token: Token, flush: Flush) {
        self.closing += usize::from(flush == Flush::Completed);
        self.accessing.push_back((token, flush, std::mem::take(&mut self.later)));
    }

    /// Books an access that the peer has heard of. Returns the number of the flush after it.
    pub(super) fn begin_access(&mut self) -> u32 {
        self.later.unanswered += 1;
        self.first.wrapping_add(self.accessing.len() as u32)
    }

    pub(super) fn end_access(&mut self, flush: u32) {
        self.outstanding(flush).unanswered -= 1;
    }

    /// Has a flush that still waits for an access fail with `refusal`.
    pub(super) fn blame(&mut self, flush: u32, refusal: Error) {
        self.outstanding(flush).refusal = Some(refusal);
    }

    /// Has those whose accesses have all been answered wait for the link to reach `mark`.
    pub(super) fn depart(&mut self, mark: u64) {
        while let Some((token, flush, rma)) = self.accessing.pop_front_if(|it| it.2.unanswered == 0)
        {
            self.first = self.first.wrapping_add(1);
            match flush {
                Flush::Departed => self.departing.push_back(((token, rma.refusal), mark)),
                Flush::Completed => self.closes.push((token, rma.refusal)),
            }
        }
    }

    /// The mark for which the oldest departing flush waits.
    pub(super) fn next_mark(&self) -> Option<u64> {
        self.departing.front().map(|&(_, mark)| mark)
    }

    pub(super) fn pop_departed(&mut self) -> Option<Due> {
        self.departing.pop_front().map(|(due, _)| due)
    }

    pub(super) fn has_closes_waiting(&self) -> bool {
        !self.closes.is_empty()
    }

    pub(super) fn take_closes(&mut self) -> Vec<Due> {
        self.closing -= self.closes.len();
        std::mem::take(&mut self.closes)
    }

    /// Takes them all, once no access is outstanding.
    pub(super) fn take_all(&mut self) -> Vec<Due> {
        self.depart(0);
        let closes = self.take_closes();
        self.departing.drain(..).map(|(due, _)| due).chain(closes).collect()
    }

    fn outstanding(&mut self, flush: u32) -> &mut OutstandingRma {
        let waiting = self.accessing.get_mut(flush.wrapping_sub(self.first) as usize);
        waiting.map_or(&mut self.later, |(_, _, rma)| rma)
    }
}
