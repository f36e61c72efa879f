//! Byte streams: ordered bytes between two endpoints with the same number.
//!
//! A write is cut into pieces, each a message whose [label](crate::wire::Label) is its position, so it
//! takes the paths of any other. This file has the table and the writing half; `reader` has the rest.

mod read;
mod reader;

use std::collections::{BTreeMap, BTreeSet};

use slab::Slab;
use tagwire_ucs::memory::{Region, Span};
use tagwire_ucs::{Error, Result};
use tagwire_uct::{LinkId, WorkerId};

use self::read::Read;
pub use self::read::Until;
pub(crate) use self::reader::Below;
use self::reader::{Need, Reader};
use crate::completion::{Handle, Started, Token, cancelled};
use crate::conn::Connections;
use crate::datatype::Buffer;
use crate::inbox::Incoming;
use crate::report::Survey;
use crate::wire::{MAX_PIECE, Position};

/// The worker at a stream's other end, and its endpoints' number.
pub(crate) type StreamId = (WorkerId, u32);

/// The streams that have been used. They outlast any one link, as the order of messages does.
#[derive(Default)]
pub(crate) struct Streams {
    keys: BTreeMap<StreamId, usize>,
    /// The last of those that was looked up, which spares a burst the search.
    recent: Option<(StreamId, usize)>,
    all: Slab<Stream>,
    /// Those that [`attend`](Self::attend) has to look at.
    watched: Vec<usize>,
    /// Those that have got bytes with no read waiting, since they were last [polled](Self::poll).
    readable: BTreeSet<StreamId>,
}

struct Stream {
    id: StreamId,
    reader: Reader,
    /// How many pieces we have written.
    written: u64,
    is_shut_down: bool,
    is_watched: bool,
    is_readable: bool,
}

/// Writing, and ending.
impl Streams {
    /// Takes the positions of `count` pieces, and gives the first.
    #[inline]
    pub(crate) fn reserve(&mut self, id: StreamId, count: usize) -> Result<Position> {
        let key = self.key(id);
        let stream = &mut self.all[key];
        if stream.is_shut_down {
            return Err(Error::invalid("the stream has been shut down for writing"));
        }
        let first = stream.position();
        stream.written += count as u64;
        Ok(first)
    }

    /// Offers `send` the position of the next piece, and takes that if it returns true.
    #[inline(always)]
    pub(crate) fn try_write(&mut self, id: StreamId, send: impl FnOnce(Position) -> bool) {
        let key = self.key(id);
        let stream = &mut self.all[key];
        if !stream.is_shut_down && send(stream.position()) {
            stream.written += 1;
        }
    }

    /// Ends our half. Gives the position that the peer must be told, unless it has been.
    pub(crate) fn shut_down(&mut self, id: StreamId) -> Option<Position> {
        let key = self.key(id);
        let stream = &mut self.all[key];
        (!std::mem::replace(&mut stream.is_shut_down, true)).then(|| stream.position())
    }

    /// Cancels the reads of a stream whose last endpoint is going, and [ends](Self::shut_down) our half
    /// if the peer could be waiting for that. Unless it `is_final`, a later endpoint can read what is
    /// left, and write afresh.
    pub(crate) fn close(
        &mut self,
        below: &mut Below<'_>,
        id: StreamId,
        (is_paired, is_final): (bool, bool),
    ) -> Option<Position> {
        let key = if is_paired { self.key(id) } else { *self.keys.get(&id)? };
        let end = (is_paired || self.all[key].written > 0).then(|| self.shut_down(id)).flatten();
        let stream = &mut self.all[key];
        if !is_final {
            (stream.written, stream.is_shut_down) = (0, false);
        }
        stream.reader.close(below, is_final);
        self.advance(below, key);
        end
    }

    /// Cancels every read.
    pub(crate) fn stop_all(&mut self, below: &mut Below<'_>) {
        for (_, stream) in &mut self.all {
            stream.reader.close(below, true);
            stream.reader.advance(below);
        }
    }

    /// Fails the reads that wait for `remote`, if the link that has just ended was its last.
    pub(crate) fn on_link_ended(&mut self, below: &mut Below<'_>, remote: WorkerId) {
        for key in self.keys_to(remote) {
            self.advance(below, key);
        }
    }

    /// Forgets the streams to a worker to which no link is left.
    pub(crate) fn forget(&mut self, remote: WorkerId) {
        self.recent = None;
        for key in self.keys_to(remote) {
            let Stream { id, is_watched, .. } = self.all.remove(key);
            self.keys.remove(&id);
            self.readable.remove(&id);
            if is_watched {
                self.watched.retain(|&other| other != key);
            }
        }
    }
}

/// Reading.
impl Streams {
    /// Takes a piece that has arrived. An error is the peer's fault.
    #[inline(always)]
    pub(crate) fn on_piece(
        &mut self,
        below: &mut Below<'_>,
        position: Position,
        incoming: Incoming<'_>,
    ) -> Result<()> {
        if !(1..=MAX_PIECE).contains(&incoming.body.len()) {
            return Err(Error::protocol("a piece of a stream that is empty, or too long"));
        }
        let key = self.key_of_arrival(below.conns, incoming.link, position)?;
        self.all[key].reader.on_piece(below, position.sequence, incoming);
        self.after_arrival(below, key);
        Ok(())
    }

    /// Takes the end of the peer's half. An error is the peer's fault.
    pub(crate) fn on_end(
        &mut self,
        below: &mut Below<'_>,
        link: LinkId,
        position: Position,
    ) -> Result<()> {
        let key = self.key_of_arrival(below.conns, link, position)?;
        self.all[key].reader.on_end(position.sequence);
        self.after_arrival(below, key);
        Ok(())
    }

    /// Starts a read, behind any others.
    #[inline]
    pub(crate) fn read(
        &mut self,
        below: &mut Below<'_>,
        id: StreamId,
        (buffer, until): (Buffer, Until),
        token: Token,
    ) -> Started {
        let key = self.key(id);
        let read_id = u64::from(below.conns.next_serial()) << 32;
        let outcome = self.all[key].reader.start(below, Read::new(read_id, token, buffer, until));
        self.watch(below, key);
        outcome.map_or(Started::Pending(Handle::reading(key, read_id)), Started::Done)
    }

    /// See [`Reader::try_fill`].
    #[inline(always)]
    pub(crate) fn try_fill(&mut self, below: &mut Below<'_>, id: StreamId, room: Region) -> bool {
        let key = self.key(id);
        let is_full = self.all[key].reader.try_fill(below, room);
        if is_full {
            self.watch(below, key);
        }
        is_full
    }

    /// See [`Reader::take`].
    pub(crate) fn take(
        &mut self,
        below: &mut Below<'_>,
        id: StreamId,
        take: impl FnMut(Span<'_>) -> usize,
    ) -> Result<usize> {
        let key = self.key(id);
        let taken = self.all[key].reader.take(below, take);
        self.watch(below, key);
        taken
    }

    /// Ends a read that has taken no byte. Returns whether it did.
    pub(crate) fn cancel(&mut self, below: &mut Below<'_>, key: usize, read: u64) -> bool {
        let Some(stream) = self.all.get_mut(key) else { return false };
        let is_cancelled = stream.reader.cancel(below, read, cancelled());
        self.advance(below, key);
        is_cancelled
    }

    /// Offers `take` the streams that have become readable. Those that it does not take stay.
    pub(crate) fn poll(&mut self, mut take: impl FnMut(StreamId) -> bool) {
        self.readable.retain(|&id| {
            let Some(stream) = self.keys.get(&id).map(|&key| &mut self.all[key]) else {
                return false;
            };
            stream.is_readable = stream.reader.has_bytes() && !take(id);
            stream.is_readable
        });
    }

    /// Goes on with the reads whose pieces have landed.
    #[inline(never)]
    pub(crate) fn take_landed(&mut self, below: &mut Below<'_>) {
        while let Some((key, error)) = below.events.pop_landed() {
            self.all[key].reader.on_landed(error);
            self.advance(below, key);
        }
    }

    /// Goes on with the reads whose pieces have been stored, and stores the pieces that nobody is
    /// reading. Returns whether anything moved.
    #[inline]
    pub(crate) fn attend(&mut self, below: &mut Below<'_>) -> bool {
        if self.watched.is_empty() {
            return false;
        }
        let mut worked = false;
        for key in std::mem::take(&mut self.watched) {
            let stream = &mut self.all[key];
            stream.is_watched = false;
            worked |= stream.reader.advance(below) | stream.reader.store_unread(below);
            self.watch(below, key);
        }
        worked
    }

    pub(crate) fn survey(&self, conns: &Connections, survey: &mut Survey<'_>) {
        for (_, stream) in &self.all {
            stream.reader.survey(conns, survey);
        }
    }

    #[inline(always)]
    fn after_arrival(&mut self, below: &mut Below<'_>, key: usize) {
        self.advance(below, key);
        let stream = &mut self.all[key];
        if stream.reader.has_bytes() && !std::mem::replace(&mut stream.is_readable, true) {
            self.readable.insert(stream.id);
        }
    }

    #[inline(always)]
    fn advance(&mut self, below: &mut Below<'_>, key: usize) {
        let reader = &mut self.all[key].reader;
        if reader.has_reads() {
            reader.advance(below);
        }
        self.watch(below, key);
    }

    /// Lists a stream for [`attend`](Self::attend), which runs whenever any link is dirty.
    #[inline(always)]
    fn watch(&mut self, below: &mut Below<'_>, key: usize) {
        let stream = &mut self.all[key];
        match stream.reader.need() {
            Need::Nothing => return,
            Need::Look(link) => below.conns.mark_dirty(link),
            // The last fragment makes its link dirty.
            Need::Fragments => {}
        }
        if !std::mem::replace(&mut stream.is_watched, true) {
            self.watched.push(key);
        }
    }

    #[inline(always)]
    fn key_of_arrival(
        &mut self,
        conns: &Connections,
        link: LinkId,
        position: Position,
    ) -> Result<usize> {
        if conns[link].is_paired() && position.stream != 0 {
            return Err(Error::protocol("a second stream on one connection"));
        }
        Ok(self.key((conns[link].remote(), position.stream)))
    }

    #[inline(always)]
    fn key(&mut self, id: StreamId) -> usize {
        match self.recent {
            Some((recent, key)) if recent == id => key,
            _ => self.find_or_add(id),
        }
    }

    #[inline(never)]
    fn find_or_add(&mut self, id: StreamId) -> usize {
        let key = *self.keys.entry(id).or_insert_with(|| {
            let reader = Reader::new(id.0, self.all.vacant_key());
            let (is_shut_down, is_watched, is_readable) = Default::default();
            self.all.insert(Stream {
                id,
                reader,
                written: 0,
                is_shut_down,
                is_watched,
                is_readable,
            })
        });
        self.recent = Some((id, key));
        key
    }

    fn keys_to(&self, remote: WorkerId) -> Vec<usize> {
        self.keys.range((remote, 0)..=(remote, u32::MAX)).map(|(_, &key)| key).collect()
    }
}

impl Stream {
    fn position(&self) -> Position {
        Position { stream: self.id.1, sequence: self.written as u32 }
    }
}
