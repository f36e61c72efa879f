//! One link's exposed buffers, and sending their pieces in the order of the peer's grants.
//!
//! The peer cannot take a posted receive back, so every grant is answered. If the buffer has been
//! revoked or cannot be registered, the answer is an empty piece, and so are all its later ones.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use tagwire_ucs::memory::Region;
use tagwire_ucs::{Error, Result};

use super::registrar::{Lease, Registrar};
use super::verbs::sys::ibv_sge;
use super::verbs::{Failure, QueuePair};
use super::wire::{PIECES, Work};

#[derive(Default)]
pub(super) struct Sources {
    by_ticket: FxHashMap<u64, Source>,
    latest_ticket: u64,
    /// The pieces that are granted and not yet posted, each with its ticket.
    granted: VecDeque<(u64, Region)>,
    /// Those that are posted. An empty one has no lease.
    posted: VecDeque<(u64, Option<Lease>)>,
}

struct Source {
    /// What has not been granted yet.
    rest: Region,
    is_touched: bool,
    is_void: bool,
    /// How many of its pieces the adapter may be reading.
    in_flight: usize,
}

impl Sources {
    /// Gives the ticket by which the peer asks for `buffer`. It is never zero.
    pub(super) fn expose(&mut self, buffer: Region) -> u64 {
        self.latest_ticket += 1;
        let source = Source { rest: buffer, is_touched: false, is_void: false, in_flight: 0 };
        self.by_ticket.insert(self.latest_ticket, source);
        self.latest_ticket
    }

    /// Notes that the peer has posted a receive for the next `length` bytes of a buffer.
    pub(super) fn on_grant(&mut self, ticket: u64, length: usize) -> Result<()> {
        if self.granted.len() == PIECES {
            return Err(Error::protocol("more grants than it may have outstanding"));
        }
        let mut piece = Region::EMPTY;
        if let Some(source) = self.by_ticket.get_mut(&ticket) {
            let outside = || Error::protocol("a grant for more bytes than its message has");
            piece = source.rest.part(0, length).ok_or_else(outside)?;
            (source.rest, source.is_touched) = (source.rest.skip(length), true);
        }
        self.granted.push_back((ticket, piece));
        Ok(())
    }

    /// Registers and posts what is granted. Each piece travels while the next is registered.
    pub(super) fn advance(
        &mut self,
        pair: &QueuePair,
        registrar: &Registrar,
    ) -> Result<(), Failure> {
        while let Some(&(ticket, piece)) =
            self.granted.front().filter(|_| self.posted.len() < PIECES)
        {
            let mut lease = None;
            if let Some(source) = self.by_ticket.get_mut(&ticket).filter(|source| !source.is_void) {
                match registrar.lease(piece, false) {
                    Ok(made) => (lease, source.in_flight) = (Some(made), source.in_flight + 1),
                    // Their registrations may be what fills the limit.
                    Err(_) if !self.posted.is_empty() => break,
                    Err(failure) => {
                        registrar.report(failure);
                        source.is_void = true;
                    }
                }
            }
            let entry = lease.as_ref().map_or_else(ibv_sge::default, |lease| lease.entry(piece));
            self.granted.pop_front();
            self.posted.push_back((ticket, lease));
            pair.send(Work::PieceOut.id(), &mut [entry], Some(ticket as u32))?;
        }
        Ok(())
    }

    /// Notes that the adapter is done with the oldest piece.
    pub(super) fn on_sent(&mut self) {
        if let Some((ticket, Some(_))) = self.posted.pop_front()
            && let Some(source) = self.by_ticket.get_mut(&ticket)
        {
            source.in_flight -= 1;
        }
    }

    /// Drops every piece, once the queue pair has gone.
    pub(super) fn abandon(&mut self) {
        self.granted.clear();
        while !self.posted.is_empty() {
            self.on_sent();
        }
    }

    /// Sends nothing of a buffer, if none of it has been granted. Returns whether that is so.
    pub(super) fn revoke_untouched(&mut self, ticket: u64) -> bool {
        let source = self.by_ticket.get_mut(&ticket).filter(|source| !source.is_touched);
        source.map(|source| source.is_void = true).is_some()
    }

    /// Sends no more of a buffer. Returns whether it is free, and then forgets it.
    pub(super) fn revoke(&mut self, ticket: u64) -> bool {
        if let Some(source) = self.by_ticket.get_mut(&ticket).filter(|it| it.in_flight > 0) {
            source.is_void = true;
            return false;
        }
        self.by_ticket.remove(&ticket);
        true
    }
}
