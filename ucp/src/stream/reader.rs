//! The reading half of one stream: the pieces that have arrived, and the reads that take them.
//!
//! A piece that is still with its sender goes straight into a read that has room for it all, by any
//! path. Otherwise it is stored here first: for a read that wants part of it, or because nobody is
//! reading, so that a write need not wait for its read.

use std::collections::VecDeque;

use tagwire_ucs::memory::{Region, Span};
use tagwire_ucs::{Error, ErrorKind, Result};
use tagwire_uct::{LinkId, WorkerId};

use super::read::Read;
use crate::completion::{Envelope, Events, Outcome, Started, landing};
use crate::conn::Connections;
use crate::inbox::{Held, Inbox, Incoming};
use crate::matcher::Stamp;
use crate::report::{List, Survey};
use crate::rndv::{Rendezvous, Target};
use crate::wire::{Body, Reason};

/// What streams work with.
pub(crate) struct Below<'a> {
    pub(crate) inbox: &'a mut Inbox,
    pub(crate) rndv: &'a mut Rendezvous,
    pub(crate) conns: &'a mut Connections,
    pub(crate) events: &'a mut Events,
}

pub(super) struct Reader {
    /// Only the first is being filled.
    reads: VecDeque<Read>,
    arrived: Arrived,
    /// Whether a read has ended since [`store_unread`](Self::store_unread) was last called.
    was_read: bool,
}

/// Why a reader has to be looked at again.
pub(super) enum Need {
    Nothing,
    /// Pieces from this link lie unread with their sender.
    Look(LinkId),
    /// A read waits for a piece to be stored.
    Fragments,
}

struct Arrived {
    remote: WorkerId,
    /// The stream's key, by which its landings come back.
    key: usize,
    pieces: VecDeque<Piece>,
    /// How much of the first has been read.
    offset: usize,
    /// How many of the last have not been offered storage.
    unoffered: usize,
    next_sequence: u32,
    /// Whether nobody will ever read it again.
    is_closed: bool,
}

enum Piece {
    Bytes(Held),
    /// The end of the stream or a gap in it, and whether a read has reported that.
    End(Error, bool),
}

impl Reader {
    pub(super) fn new(remote: WorkerId, key: usize) -> Self {
        let (pieces, offset, unoffered, next_sequence, is_closed) = Default::default();
        let arrived = Arrived { remote, key, pieces, offset, unoffered, next_sequence, is_closed };
        Self { reads: VecDeque::new(), arrived, was_read: false }
    }

    #[inline(always)]
    pub(super) fn on_piece(
        &mut self,
        below: &mut Below<'_>,
        sequence: u32,
        incoming: Incoming<'_>,
    ) {
        self.arrived.check_sequence(sequence, sequence.wrapping_add(1));
        if let (Body::Inline(bytes), 0) = (&incoming.body, incoming.id)
            && let Some(read) = self.reads.front_mut().filter(|_| self.arrived.pieces.is_empty())
            && read.wants_more()
            && read.is_immediate()
            && bytes.len() <= read.room()
        {
            read.copy(*bytes);
        } else {
            self.arrived.push(below, incoming);
        }
    }

    pub(super) fn on_end(&mut self, sequence: u32) {
        self.arrived.check_sequence(sequence, 0);
        self.arrived.push_end(Error::new(ErrorKind::EndOfStream, "the peer has ended the stream"));
    }

    /// Adds a read. Gives its outcome instead if it is over at once.
    #[inline]
    pub(super) fn start(&mut self, below: &mut Below<'_>, mut read: Read) -> Option<Outcome> {
        if self.reads.is_empty() {
            self.arrived.fill(below, &mut read);
            if read.is_over() {
                self.was_read = true;
                return Some(read.finish(self.arrived.remote).outcome);
            }
        }
        self.reads.push_back(read);
        None
    }

    /// Fills the host memory `room` from the first piece, if that is here and has enough, and no read
    /// comes first. Returns whether it did.
    #[inline(always)]
    pub(super) fn try_fill(&mut self, below: &mut Below<'_>, room: Region) -> bool {
        let arrived = &mut self.arrived;
        let Some(&Piece::Bytes(first)) = arrived.pieces.front() else { return false };
        let is_possible = self.reads.is_empty()
            && first.is_settled()
            && room.len() <= first.len() - arrived.offset;
        if is_possible {
            below.inbox.settled_bytes(&first).skip(arrived.offset).copy_to_host(room);
            arrived.consume(below, first, room.len());
            self.was_read = true;
        }
        is_possible
    }

    #[inline(always)]
    pub(super) fn has_reads(&self) -> bool {
        !self.reads.is_empty()
    }

    /// Fills and completes as many reads as it can. Returns whether it completed any.
    #[inline]
    pub(super) fn advance(&mut self, below: &mut Below<'_>) -> bool {
        let before = self.reads.len();
        while let Some(read) = self.reads.front_mut() {
            self.arrived.fill(below, read);
            let Some(read) = self.reads.pop_front_if(|read| read.is_over()) else { break };
            below.events.complete(read.finish(self.arrived.remote));
            self.was_read = true;
        }
        self.reads.len() != before
    }

    pub(super) fn on_landed(&mut self, error: Option<Error>) {
        if let Some(read) = self.reads.front_mut() {
            read.end_landing();
            self.arrived.break_off(read, error);
        }
    }

    /// Offers `take` the bytes that are here, piece by piece, until it takes fewer than it is given.
    /// Returns how many it took in all. With none here, it fails if none will come.
    pub(super) fn take(
        &mut self,
        below: &mut Below<'_>,
        mut take: impl FnMut(Span<'_>) -> usize,
    ) -> Result<usize> {
        let (arrived, mut total) = (&mut self.arrived, 0);
        while self.reads.is_empty() {
            let Some(held) = arrived.first(below, total == 0)? else { break };
            match below.inbox.bytes_of((below.rndv, below.conns), &held) {
                Ok(Some(bytes)) => {
                    let rest = bytes.skip(arrived.offset);
                    let (offered, taken) = (rest.len(), take(rest).min(rest.len()));
                    arrived.consume(below, held, taken);
                    total += taken;
                    if taken < offered {
                        break;
                    }
                }
                Ok(None) => match Inbox::fetch((below.rndv, below.conns), &held) {
                    Ok(()) => break,
                    Err(error) => arrived.lose_first(below, held, error),
                },
                Err(error) => arrived.lose_first(below, held, error),
            }
        }
        self.was_read = true;
        Ok(total)
    }

    /// Ends the read `id` with `cause`, if it has taken nothing. Returns whether it did.
    pub(super) fn cancel(&mut self, below: &mut Below<'_>, id: u64, cause: Error) -> bool {
        let index = self.reads.iter().position(|read| read.id() == id && read.is_untouched());
        let Some(mut read) = index.and_then(|index| self.reads.remove(index)) else { return false };
        read.stop(Some(cause));
        below.events.complete(read.finish(self.arrived.remote));
        true
    }

    /// Stops every read. If it `is_final`, also drops what has arrived and what is yet to.
    pub(super) fn close(&mut self, below: &mut Below<'_>, is_final: bool) {
        for read in self.reads.iter_mut().filter(|read| !read.has_enough()) {
            read.stop(Some(Error::new(ErrorKind::Cancelled, "the endpoint was closed")));
        }
        let arrived = &mut self.arrived;
        arrived.is_closed |= is_final;
        while let Some(piece) =
            arrived.pieces.pop_front_if(|piece| is_final || matches!(piece, Piece::End(_, true)))
        {
            if let Piece::Bytes(held) = piece {
                below.inbox.drop_message((below.rndv, below.conns), held, Some(Reason::Cancelled));
            }
        }
    }

    /// Offers to store the pieces that are with their sender, unless a reader is at work. One that
    /// has just been served will most likely post its next read before its next progress call.
    /// Returns whether it got any further.
    pub(super) fn store_unread(&mut self, below: &mut Below<'_>) -> bool {
        if !matches!(self.need(), Need::Look(_)) {
            return false;
        }
        if !std::mem::take(&mut self.was_read) {
            let (pieces, count) =
                (&self.arrived.pieces, std::mem::take(&mut self.arrived.unoffered));
            for piece in pieces.range(pieces.len().saturating_sub(count)..) {
                if let Piece::Bytes(held) = piece {
                    Inbox::offer_storage((below.rndv, below.conns), held);
                }
            }
        }
        true
    }

    #[inline]
    pub(super) fn need(&self) -> Need {
        let Arrived { pieces, unoffered, .. } = &self.arrived;
        match pieces.front() {
            Some(Piece::Bytes(_)) if !self.reads.is_empty() => Need::Fragments,
            Some(Piece::Bytes(held)) if *unoffered > 0 => Need::Look(held.link()),
            _ => Need::Nothing,
        }
    }

    #[inline]
    pub(super) fn has_bytes(&self) -> bool {
        matches!(self.arrived.pieces.front(), Some(Piece::Bytes(_)))
    }

    pub(super) fn survey(&self, conns: &Connections, survey: &mut Survey<'_>) {
        for read in &self.reads {
            survey.add(List::Posted, read.finding(conns, self.arrived.remote));
        }
    }
}

/// Adding.
impl Arrived {
    /// Checks that no piece is missing before the one at `sequence`, and expects `next` after it.
    #[inline]
    fn check_sequence(&mut self, sequence: u32, next: u32) {
        if std::mem::replace(&mut self.next_sequence, next) != sequence {
            let message = "the stream has a gap: a write failed at the peer, or a link was lost";
            self.push_end(Error::new(ErrorKind::PeerLost, message));
        }
    }

    #[inline(always)]
    fn push(&mut self, below: &mut Below<'_>, incoming: Incoming<'_>) {
        let held = below.inbox.hold(below.conns, &incoming);
        if !held.is_settled() {
            let message = (incoming.id, incoming.cost);
            below.rndv.hold(below.conns, incoming.link, message, incoming.body, None);
        }
        if self.is_closed {
            return below.inbox.drop_message(
                (below.rndv, below.conns),
                held,
                Some(Reason::Cancelled),
            );
        }
        self.unoffered = self.unoffered.min(self.pieces.len());
        self.unoffered += usize::from(self.unoffered > 0 || !held.is_settled());
        self.pieces.push_back(Piece::Bytes(held));
    }

    /// Ends take no credit, so one that adds nothing to the one before it is dropped.
    #[cold]
    fn push_end(&mut self, cause: Error) {
        let is_clean = |end: &Error| end.kind() == ErrorKind::EndOfStream;
        let is_news = match self.pieces.back() {
            Some(Piece::End(last, _)) => is_clean(last) && !is_clean(&cause),
            _ => true,
        };
        if is_news && !self.is_closed {
            self.unoffered += usize::from(self.unoffered > 0);
            self.pieces.push_back(Piece::End(cause, false));
        }
    }
}

/// Taking.
impl Arrived {
    /// Gives `read` what it can take now, or has it wait.
    #[inline]
    fn fill(&mut self, below: &mut Below<'_>, read: &mut Read) {
        while read.wants_more() {
            let held = match self.first(below, !read.has_enough() && !read.is_peek()) {
                Ok(Some(held)) => held,
                Ok(None) if read.is_peek() && self.has_ended(below) => return read.stop(None),
                Ok(None) => return,
                Err(error) => return read.stop(Some(error)),
            };
            match below.inbox.bytes_of((below.rndv, below.conns), &held) {
                Ok(Some(_)) if read.is_peek() => return read.stop(None),
                Ok(Some(bytes)) if read.is_immediate() => {
                    let length = read.copy(bytes.skip(self.offset));
                    self.consume(below, held, length);
                }
                // What follows can fail, and would take the bytes that the read has with it.
                _ if read.has_enough() => return,
                Ok(Some(bytes)) => {
                    let bytes = bytes.skip(self.offset).take(read.room()).to_vec();
                    self.land_bytes(below, read, held.link(), &bytes);
                    self.consume(below, held, bytes.len());
                }
                Ok(None) if held.len() <= read.room() => self.land_first(below, read, held),
                Ok(None) => match Inbox::fetch((below.rndv, below.conns), &held) {
                    Ok(()) => return,
                    Err(error) => self.lose_first(below, held, error),
                },
                Err(error) => self.lose_first(below, held, error),
            }
        }
    }

    /// The first piece, if there is one. If none will come and it `may_fail`, why not.
    #[inline]
    fn first(&mut self, below: &Below<'_>, may_fail: bool) -> Result<Option<Held>> {
        // A stream between addresses starts afresh when its writer connects again.
        if self.pieces.len() > 1 {
            let is_past = |piece: &mut _| matches!(piece, Piece::End(it, true) if it.kind() == ErrorKind::EndOfStream);
            self.pieces.pop_front_if(is_past);
        }
        match self.pieces.front_mut() {
            Some(Piece::Bytes(held)) => Ok(Some(*held)),
            _ if !may_fail => Ok(None),
            Some(Piece::End(cause, is_reported)) => {
                *is_reported = true;
                Err(cause.clone())
            }
            None => below.conns.check_any(self.remote).map(|()| None),
        }
    }

    /// Whether no bytes will come, given that none come first.
    fn has_ended(&self, below: &Below<'_>) -> bool {
        !self.pieces.is_empty() || below.conns.check_any(self.remote).is_err()
    }

    #[inline(always)]
    fn consume(&mut self, below: &mut Below<'_>, first: Held, length: usize) {
        self.offset += length;
        if self.offset == first.len() {
            self.offset = 0;
            self.pieces.pop_front();
            below.inbox.drop_message((below.rndv, below.conns), first, None);
        }
    }

    /// Starts moving the whole of the first piece into `read`.
    fn land_first(&mut self, below: &mut Below<'_>, read: &mut Read, first: Held) {
        self.pieces.pop_front();
        let (message, part) =
            ((Stamp { tag: 0, sender: self.remote }, first), read.begin_landing(first.len()));
        let started =
            below.inbox.deliver((below.rndv, below.conns), message, part, Some(landing(self.key)));
        if let Started::Done(outcome) = started {
            read.end_landing();
            self.break_off(read, outcome.error);
        }
    }

    /// Starts copying `bytes` into a read that is on a GPU, or behind a fence.
    fn land_bytes(&mut self, below: &mut Below<'_>, read: &mut Read, link: LinkId, bytes: &[u8]) {
        let envelope = Envelope { tag: 0, length: bytes.len(), sender: self.remote };
        let target =
            Target::receive(read.begin_landing(bytes.len()), envelope, Some(landing(self.key)));
        below.rndv.receive(below.conns, link, target, (0, 0), Body::Inline(Span::new(bytes)));
    }

    #[cold]
    fn lose_first(&mut self, below: &mut Below<'_>, first: Held, cause: Error) {
        (self.pieces[0], self.offset) = (Piece::End(cause, false), 0);
        below.inbox.drop_message((below.rndv, below.conns), first, Some(Reason::Cancelled));
    }

    /// If a landing has failed, fails its read and all later ones: they would miss its bytes.
    fn break_off(&mut self, read: &mut Read, error: Option<Error>) {
        if let Some(cause) = error {
            read.stop(Some(cause.clone()));
            self.pieces.push_front(Piece::End(cause, true));
        }
    }
}
