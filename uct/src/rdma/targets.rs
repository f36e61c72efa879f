//! One link's receive buffers: posting them in pieces, and checking each piece that arrives.
//!
//! A posted piece takes one message, so no late or faulty peer reaches a buffer a second time.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use tagwire_ucs::memory::Region;
use tagwire_ucs::{Error, Result};

use super::registrar::{Lease, Registrar};
use super::verbs::{Failure, QueuePair};
use super::wire::{PIECES, Work};
use crate::zcopy::Event;

#[derive(Default)]
pub(super) struct Targets {
    by_number: FxHashMap<u64, Target>,
    latest_number: u64,
    /// Those that have pieces to post, oldest first. One that has been revoked is skipped.
    line: VecDeque<u64>,
    posted: VecDeque<Piece>,
    events: Vec<Event>,
}

struct Target {
    /// The caller's number for it, and the sender's.
    id: u64,
    ticket: u64,
    /// What has not been posted yet.
    rest: Region,
    /// How many of its pieces the adapter may be writing.
    in_flight: usize,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Filling,
    /// One side could not do its part.
    Failed,
    Revoked,
}

struct Piece {
    target: u64,
    length: usize,
    _lease: Lease,
}

impl Targets {
    /// Queues `buffer` for the peer's `ticket`, and gives its number.
    pub(super) fn add(&mut self, id: u64, ticket: u64, buffer: Region) -> u64 {
        self.latest_number += 1;
        let target = Target { id, ticket, rest: buffer, in_flight: 0, state: State::Filling };
        self.by_number.insert(self.latest_number, target);
        self.line.push_back(self.latest_number);
        self.latest_number
    }

    /// Registers and posts the next piece, of at most `longest` bytes, if there is room for one. Gives
    /// its ticket and length, which must be granted before any other's.
    pub(super) fn post_next(
        &mut self,
        pair: &QueuePair,
        registrar: &Registrar,
        longest: usize,
    ) -> Result<Option<(u64, usize)>, Failure> {
        while let Some(&number) = self.line.front().filter(|_| self.posted.len() < PIECES) {
            let Some(target) = self.by_number.get_mut(&number).filter(|it| it.wants_more()) else {
                self.line.pop_front();
                continue;
            };
            let piece = target.rest.take(longest);
            match registrar.lease(piece, true) {
                Ok(lease) => {
                    let (entry, length) = (lease.entry(piece), piece.len());
                    (target.rest, target.in_flight) =
                        (target.rest.skip(length), target.in_flight + 1);
                    self.posted.push_back(Piece { target: number, length, _lease: lease });
                    pair.receive(Work::PieceIn.id(), entry)?;
                    return Ok(Some((target.ticket, length)));
                }
                // Their registrations may be what fills the limit.
                Err(_) if !self.posted.is_empty() => break,
                Err(failure) => {
                    registrar.report(failure);
                    target.state = State::Failed;
                    self.events.push(Event::Failed(target.id));
                }
            }
        }
        Ok(None)
    }

    /// Checks the message that has filled the oldest piece. An error is the peer's fault.
    pub(super) fn on_arrival(&mut self, length: usize, immediate: Option<u32>) -> Result<()> {
        let Some((piece, target)) = self.pop_piece() else { return Ok(()) };
        if immediate != Some(target.ticket as u32) || ![0, piece.length].contains(&length) {
            // The pieces behind it must not finish the message.
            target.state = State::Revoked;
            return Err(Error::protocol("a piece other than the one that was granted"));
        }
        if length == 0 && target.state == State::Filling {
            target.state = State::Failed;
        }
        let event = match target.state {
            _ if target.in_flight > 0 => None,
            State::Filling => target.rest.is_empty().then_some(Event::Finished(target.id)),
            State::Failed => Some(Event::Failed(target.id)),
            State::Revoked => None,
        };
        self.events.extend(event);
        Ok(())
    }

    #[inline]
    pub(super) fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    pub(super) fn take_events(&mut self, events: &mut Vec<Event>) {
        events.append(&mut self.events);
    }

    /// Drops every piece, once the queue pair has gone.
    pub(super) fn abandon(&mut self) {
        self.line.clear();
        while self.pop_piece().is_some() {}
    }

    /// Posts no more of a buffer. Returns whether it is free, and then forgets it.
    pub(super) fn revoke(&mut self, number: u64) -> bool {
        if let Some(target) = self.by_number.get_mut(&number).filter(|it| it.in_flight > 0) {
            target.state = State::Revoked;
            return false;
        }
        self.by_number.remove(&number);
        true
    }

    /// A target stays for as long as it has a piece posted.
    fn pop_piece(&mut self) -> Option<(Piece, &mut Target)> {
        let piece = self.posted.pop_front()?;
        let target = self.by_number.get_mut(&piece.target)?;
        target.in_flight -= 1;
        Some((piece, target))
    }
}

impl Target {
    fn wants_more(&self) -> bool {
        self.state == State::Filling && !self.rest.is_empty()
    }
}
