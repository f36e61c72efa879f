//! The entry points that do what sockets do: listeners, connections by host and port, and streams.

use std::net::SocketAddr;

use tagwire_ucs::Result;
use tagwire_ucs::memory::Span;
use tagwire_uct::cm::{ListenerId, Request, Sockets};
use tagwire_uct::{LinkId, LinkInfo, WorkerId};

use super::{
    Buffer, EndpointId, Engine, Envelope, Handle, Outcome, SendMode, Started, Token, Until,
};
use crate::completion::{Awaited, Completion};
use crate::stream::StreamId;
use crate::wire::{Control, Label, MAX_PIECE, Position};

/// Listeners and connections. A connection is a pair of endpoints on a link of their own, which
/// ends when either is released.
impl Engine {
    /// Listens for callers that know `secret`. Also gives the address, with its port.
    pub fn listen(&mut self, on: SocketAddr, secret: &[u8]) -> Result<(ListenerId, SocketAddr)> {
        self.check()?;
        self.io.listen(on, secret)
    }

    /// Stops a listener, and rejects the requests that have not been taken. Its connections go on.
    pub fn close_listener(&mut self, listener: ListenerId) {
        if self.origin.is_here() {
            self.io.close_listener(listener);
        }
    }

    /// The oldest request that waits at a listener. Dropping it rejects it.
    pub fn take_request(&mut self, listener: ListenerId) -> Result<Option<Request>> {
        self.check()?;
        Ok(self.io.take_request(listener))
    }

    /// Starts waiting until there is one.
    pub fn await_request(&mut self, listener: ListenerId, token: Token) -> Started {
        if self.io.has_request(listener) {
            return Started::Done(Outcome::without_message(self.protocols.conns.local(), None));
        }
        Started::Pending(self.protocols.waits.add(Awaited::Caller(listener), token))
    }

    /// Accepts a request that came to any worker of this process.
    pub fn accept(&mut self, request: Request) -> Result<EndpointId> {
        self.check()?;
        let accepted = self.io.accept_request(request)?;
        let endpoint = self.add_pair(accepted, false);
        // The client waits for its credit.
        self.send_now(endpoint.link);
        self.io.flush();
        Ok(endpoint)
    }

    /// An endpoint to the listener at `to`. Its operations, and a flush, wait until it is accepted.
    pub fn dial(&mut self, to: SocketAddr, secret: &[u8], client_id: u64) -> Result<EndpointId> {
        self.check()?;
        let dialled = self.io.dial(to, secret, client_id)?;
        Ok(self.add_pair(dialled, true))
    }

    /// The two ends of a connection. An endpoint that was made from an address has none.
    pub fn sockets(&self, peer: EndpointId) -> Option<Sockets> {
        self.protocols.conns.get(peer.link)?.sockets()
    }

    fn add_pair(
        &mut self,
        (link, info, sockets): (LinkId, LinkInfo, Sockets),
        is_ours: bool,
    ) -> EndpointId {
        self.protocols.add_link(link, info, is_ours);
        self.protocols.conns.pair(link, sockets, is_ours);
        self.protocols.conns[link].add_endpoint(EndpointId::COMMON)
    }
}

/// Streams. One runs each way between two endpoints with the same [number](EndpointId::number).
impl Engine {
    /// Starts a write. It cannot be cancelled, as that would leave a gap.
    pub fn write_stream(&mut self, peer: EndpointId, buffer: Buffer, token: Token) -> Started {
        if let Some(quick) =
            buffer.as_region().and_then(|it| self.try_write_stream(peer, it, token))
        {
            return quick.into();
        }
        let count = buffer.len().div_ceil(MAX_PIECE);
        let id = self.status(peer).and_then(|()| self.stream_of(peer));
        let first = match id.and_then(|id| self.protocols.streams.reserve(id, count)) {
            Ok(first) => first,
            Err(error) => return self.refuse(error),
        };
        let envelope =
            Envelope { tag: 0, length: buffer.len(), sender: self.protocols.conns.local() };
        if count == 0 {
            return Started::Done(Outcome { envelope, error: None });
        }
        if count == 1 {
            return self.write_piece(peer, first, buffer, token);
        }
        let token = self.protocols.events.split(token, envelope, count);
        for (index, offset) in (0..buffer.len()).step_by(MAX_PIECE).enumerate() {
            let piece = buffer.clone().part(offset, MAX_PIECE.min(buffer.len() - offset));
            let position =
                Position { sequence: first.sequence.wrapping_add(index as u32), ..first };
            let started = self.write_piece(peer, position, piece.unwrap_or(Buffer::EMPTY), token);
            if let Started::Done(outcome) = started {
                self.protocols.events.complete(Completion { token, outcome });
            }
        }
        Started::Pending(Handle::default())
    }

    /// Tells the peer, behind all that was written, that no more is coming.
    pub fn shut_down_stream(&mut self, peer: EndpointId) -> Result<()> {
        let id = self.stream_of(peer)?;
        let end = self.protocols.streams.shut_down(id);
        self.send_end(peer.link, end);
        Ok(())
    }

    /// Starts a read. At the end of the stream it fails as
    /// [`EndOfStream`](tagwire_ucs::ErrorKind::EndOfStream).
    pub fn read_stream(
        &mut self,
        peer: EndpointId,
        buffer: Buffer,
        until: Until,
        token: Token,
    ) -> Started {
        let room = buffer.as_region().filter(|_| until != Until::Readable);
        if let Some(quick) = room.and_then(|room| self.try_read_stream(peer, room)) {
            return quick.into();
        }
        let id = match self.stream_of(peer) {
            Ok(id) => id,
            Err(error) => return self.refuse(error),
        };
        let (streams, below) = &mut self.protocols.streams();
        let started = streams.read(below, id, (buffer, until), token);
        self.after_reading(peer.link);
        started
    }

    /// Offers `take` the bytes that are here, piece by piece, until it takes fewer than it is given.
    /// Returns how many it took in all. With none here, it fails if none will come.
    pub fn take_stream(
        &mut self,
        peer: EndpointId,
        take: impl FnMut(Span<'_>) -> usize,
    ) -> Result<usize> {
        let id = self.stream_of(peer)?;
        let (streams, below) = &mut self.protocols.streams();
        let taken = streams.take(below, id, take);
        self.after_reading(peer.link);
        taken
    }

    /// Offers `take` each stream that has got bytes since it was last taken here, by its worker and
    /// number. It returns whether it takes that one.
    pub fn poll_streams(&mut self, mut take: impl FnMut(WorkerId, u32) -> bool) {
        self.protocols.streams.poll(|(remote, number)| take(remote, number));
    }

    /// Ends the stream of an endpoint that is closing, unless our user has another reference to it.
    pub(super) fn close_stream(&mut self, peer: EndpointId) {
        let Ok(id @ (remote, number)) = self.stream_of(peer) else { return };
        if self.protocols.conns.references_of(remote, number) != 1 {
            return;
        }
        let is_paired = self.protocols.conns[peer.link].is_paired();
        let is_final = is_paired || number != EndpointId::COMMON;
        let (streams, below) = &mut self.protocols.streams();
        let end = streams.close(below, id, (is_paired, is_final));
        self.send_end(peer.link, end);
    }

    #[inline]
    fn stream_of(&self, peer: EndpointId) -> Result<StreamId> {
        Ok((self.connection(peer.link)?.remote(), peer.number))
    }

    fn write_piece(
        &mut self,
        peer: EndpointId,
        position: Position,
        piece: Buffer,
        token: Token,
    ) -> Started {
        match self.start_send(peer, Ok(Label::Stream(position)), piece, SendMode::Standard, token) {
            Started::Pending(_) => Started::Pending(Handle::default()),
            done => done,
        }
    }

    fn send_end(&mut self, link: LinkId, end: Option<Position>) {
        if let Some(position) = end {
            self.protocols.conns[link].send_in_order(&Control::EndOfStream(position));
            self.send_now(link);
            self.io.flush();
        }
    }

    /// Sends the credit and the requests that a read has led to.
    #[inline(always)]
    pub(super) fn after_reading(&mut self, link: LinkId) {
        if self.protocols.conns.is_dirty(link) {
            self.send_now(link);
        } else if !self.protocols.conns.dirty().is_empty() {
            self.note_activity();
        }
    }
}
