//! Waiting until what was sent is with the peer's host.

use std::collections::VecDeque;

use tagwire_ucs::Error;
use tagwire_uct::{Interface, LinkId};

use super::connection::released;
use super::peer::Queued;
use super::transfer::Stage;
use super::{Buffer, Core, Engine, Event, Handle, PeerId, Started, Token};
use crate::wire::{Control, Request};

/// What a [flush](Engine::flush) waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flush {
    /// Every earlier message is with the peer's host, but for the bytes of those that wait for a
    /// receive; and every earlier one-sided operation has been applied.
    Departed,
    /// That, and the bytes of the others too: the peer keeps those that it has no receive for, as
    /// far as its budget allows. A synchronous send still completes only when it is matched.
    Completed,
}

/// The flushes of one link that have had their turn in its queue. None but a close waits for what
/// was started after it, or a busy thread could hold up another's for ever.
#[derive(Default)]
pub(super) struct Flushes {
    /// Those that wait for accesses.
    accessing: VecDeque<Waiting>,
    /// The number of the first of those, counting from the link's first flush.
    first: u32,
    /// What the next flush will wait for.
    later: Debts,
    /// Each with the mark that must be with the peer's host.
    departing: VecDeque<(Waiting, u64)>,
    closes: Vec<Waiting>,
    /// How many of them all are closes.
    closing: usize,
}

struct Waiting {
    token: Token,
    flush: Flush,
    debts: Debts,
}

/// The accesses between one flush and the one before it.
#[derive(Default)]
struct Debts {
    unanswered: usize,
    /// Why the target refused one that had already completed here.
    refusal: Option<Error>,
}

impl Flushes {
    pub(super) fn is_empty(&self) -> bool {
        self.accessing.is_empty() && self.departing.is_empty() && self.closes.is_empty()
    }

    pub(super) fn is_closing(&self) -> bool {
        self.closing > 0
    }

    pub(super) fn push(&mut self, token: Token, flush: Flush) {
        self.closing += usize::from(flush == Flush::Completed);
        self.accessing.push_back(Waiting { token, flush, debts: std::mem::take(&mut self.later) });
    }

    /// Books an access that the peer has heard of. Returns the number of the flush after it.
    pub(super) fn begin_access(&mut self) -> u32 {
        self.later.unanswered += 1;
        self.first.wrapping_add(self.accessing.len() as u32)
    }

    pub(super) fn end_access(&mut self, flush: u32) {
        self.debts_of(flush).unanswered -= 1;
    }

    /// Has a flush that still waits for an access fail with `refusal`, if there is one.
    pub(super) fn blame(&mut self, flush: u32, refusal: Option<Error>) {
        self.debts_of(flush).refusal = refusal;
    }

    fn debts_of(&mut self, flush: u32) -> &mut Debts {
        let waiting = self.accessing.get_mut(flush.wrapping_sub(self.first) as usize);
        waiting.map_or(&mut self.later, |waiting| &mut waiting.debts)
    }

    /// Has those whose accesses have all been answered wait for `mark`.
    fn depart(&mut self, mark: u64) {
        while let Some(waiting) = self.accessing.pop_front_if(|it| it.debts.unanswered == 0) {
            self.first = self.first.wrapping_add(1);
            match waiting.flush {
                Flush::Departed => self.departing.push_back((waiting, mark)),
                Flush::Completed => self.closes.push(waiting),
            }
        }
    }

    fn take_all(&mut self) -> Vec<Waiting> {
        self.depart(0);
        self.closing = 0;
        self.departing.drain(..).map(|(waiting, _)| waiting).chain(self.closes.drain(..)).collect()
    }
}

/// Our requests that the peer say something at once, and its answers.
#[derive(Default)]
pub(super) struct Nudges {
    pub(super) sent: u64,
    pub(super) answered: u64,
    /// The link's mark when each of the unanswered ones was sent.
    marks: VecDeque<u64>,
    /// The peer has read up to this mark, whatever our kernel can tell us.
    confirmed: u64,
}

impl Nudges {
    pub(super) fn on_answer(&mut self) {
        if let Some(mark) = self.marks.pop_front() {
            (self.answered, self.confirmed) = (self.answered + 1, mark);
        }
    }
}

impl Engine {
    /// Starts a flush. If the link fails, it completes once every buffer is back, and fails only if
    /// something that we sent did not reach the peer.
    pub fn flush(&mut self, PeerId(link): PeerId, flush: Flush, token: Token) -> Started {
        let peer =
            match self.check().and_then(|()| self.core.peers.get_mut(link).ok_or_else(released)) {
                Ok(peer) => peer,
                Err(error) => return self.refuse(error),
            };
        if peer.failure.is_some() {
            peer.flushes.push(token, flush);
        } else {
            if std::mem::take(&mut peer.has_unconfirmed_puts) {
                let _ = self.enqueue(link, Buffer::EMPTY, Stage::Unasked(Request::Echo), None);
            }
            self.core.peers[link].sends.push_back(Queued::Flush(token, flush));
        }
        self.kick(link);
        Started::Pending(Handle::default())
    }
}

impl Core {
    /// Returns whether any flush completed.
    #[inline]
    pub(super) fn report_flushes(&mut self, io: &mut Interface, link: LinkId) -> bool {
        let peer = &mut self.peers[link];
        let (due, error) = match &peer.failure {
            _ if peer.flushes.is_empty() => return false,
            Some(_) if peer.counts.transfers > 0 => return false,
            Some(failure) => {
                let is_read = (1..=peer.nudges.confirmed).contains(&io.mark(link));
                let has_lost = peer.lost_sends || !(is_read || io.is_delivered(link));
                (peer.flushes.take_all(), has_lost.then(|| failure.clone()))
            }
            None => (self.due_flushes(io, link), None),
        };
        let is_any = !due.is_empty();
        for Waiting { token, debts, .. } in due {
            let outcome = self.without_message(error.clone().or(debts.refusal));
            self.events.push(Event::Done(token, outcome));
        }
        is_any
    }

    /// Whether all that we sent is with the peer's host. If not, asks it to say so soon.
    pub(super) fn is_delivered(&mut self, io: &mut Interface, link: LinkId) -> bool {
        self.is_delivered_until(io, link, io.mark(link))
    }

    /// Asks the peer for a frame, which also shows that it has read all before this one.
    pub(super) fn nudge(&mut self, io: &mut Interface, link: LinkId) {
        let nudges = &mut self.peers[link].nudges;
        nudges.sent += 1;
        nudges.marks.push_back(io.mark(link));
        self.queue_control(link, Control::Nudge);
        self.pump_control(io, link);
    }

    fn due_flushes(&mut self, io: &mut Interface, link: LinkId) -> Vec<Waiting> {
        let peer = &mut self.peers[link];
        if peer.control.is_empty() {
            peer.flushes.depart(io.mark(link));
        }
        let mut due = Vec::new();
        while let Some(&(_, mark)) = self.peers[link].flushes.departing.front()
            && self.is_delivered_until(io, link, mark)
        {
            due.extend(self.peers[link].flushes.departing.pop_front().map(|(waiting, _)| waiting));
        }
        let peer = &self.peers[link];
        let is_quiet = peer.counts.outgoing == peer.counts.unmatched
            && peer.control.is_empty()
            && peer.unwritten.is_empty();
        if is_quiet && !peer.flushes.closes.is_empty() && self.is_delivered(io, link) {
            let flushes = &mut self.peers[link].flushes;
            flushes.closing -= flushes.closes.len();
            due.append(&mut flushes.closes);
        }
        due
    }

    /// The same, for what was sent before `mark`.
    pub(super) fn is_delivered_until(
        &mut self,
        io: &mut Interface,
        link: LinkId,
        mark: u64,
    ) -> bool {
        let peer = &mut self.peers[link];
        let is_delivered = peer.nudges.confirmed >= mark || io.is_delivered_until(link, mark);
        peer.needs_polling |= !is_delivered;
        if !is_delivered && peer.nudges.marks.back().is_none_or(|&latest| latest < mark) {
            self.nudge(io, link);
        }
        is_delivered
    }
}
