//! One end of a shared-memory link.

use std::cell::Cell;
use std::io::{self, ErrorKind, Read};
use std::net::Shutdown;
use std::sync::Arc;

use mio::net::UnixStream;
use nix::sys::eventfd::EventFd;
use tagwire_ucs::Result;
use tagwire_ucs::config::Transport;
use tagwire_ucs::sys::socket;

use super::bell::Bell;
use super::handshake::{CANNOT_MAP, Greeting, RING};
use super::ring::{Reader, Writer};
use super::{RingMemory, Segment, Side};
use crate::link::Fault;
use crate::local_peer::LocalPeer;
use crate::zcopy::SameHostPeers;
use crate::{Address, Caps, Frame, LinkId, LinkInfo, Sent, Sink, WorkerId};

pub(crate) struct ShmLink {
    writer: Writer<RingMemory>,
    reader: Reader<RingMemory>,
    segment: Segment,
    bell: Bell,
    /// Until this is sent the peer cannot have the memory, so nothing counts as sent.
    greeting: Option<Box<Greeting>>,
    /// The position after the last frame that a flush answers for.
    vital_end: u64,
    wants_room: bool,
    peer: Arc<LocalPeer>,
    /// In place of a socket, on a worker's link to itself: another thread or task may be asleep.
    own_bell: Option<EventFd>,
    /// Why the bell could not be rung.
    bell_error: Cell<Option<io::Error>>,
}

impl ShmLink {
    pub(crate) fn new(segment: Segment) -> Self {
        Self {
            writer: Writer::new(segment.ring(Side::Ours)),
            reader: Reader::new(segment.ring(Side::Theirs)),
            peer: Arc::new(LocalPeer::new(segment.is_looped())),
            segment,
            bell: Bell::default(),
            greeting: None,
            vital_end: 0,
            wants_room: false,
            own_bell: None,
            bell_error: Cell::new(None),
        }
    }

    /// A worker's link to itself, which wakes the worker through `own_bell`.
    pub(crate) fn looped(ring_bytes: usize, own_bell: EventFd) -> io::Result<Self> {
        Ok(Self { own_bell: Some(own_bell), ..Self::new(Segment::looped(ring_bytes)?) })
    }

    /// A link that `from` has yet to offer to `to`.
    pub(crate) fn calling(from: WorkerId, to: &Address, ring_bytes: usize) -> io::Result<Self> {
        let (segment, memory) = Segment::create(ring_bytes)?;
        let greeting = Some(Box::new(Greeting::new(from, to, &segment, memory)));
        Ok(Self { greeting, ..Self::new(segment) })
    }

    /// A frame that `is_reply` is probably awaited, and probably has none behind it.
    #[inline(always)]
    pub(crate) fn send(&mut self, head: &[u8], frame: Frame<'_>, is_reply: bool) -> Sent {
        let start = self.writer.position();
        self.wants_room = self.greeting.is_some() || !self.writer.try_write(head, frame);
        if self.wants_room {
            return Sent::Full;
        }
        if is_reply && frame.kind != Frame::BULK {
            self.writer.hand_over(start);
        }
        self.after_write(frame.kind);
        Sent::Done
    }

    /// Returns whether the frame was tiny, and has been sent.
    #[inline(always)]
    pub(crate) fn send_tiny(&mut self, frame: Frame<'_>) -> bool {
        let is_sent = self.greeting.is_none() && self.writer.try_write_tiny(frame);
        if is_sent {
            self.after_write(frame.kind);
        }
        is_sent
    }

    #[inline(always)]
    pub(crate) fn expect_send(&self) {
        self.writer.expect_write();
    }

    #[inline(always)]
    pub(crate) fn is_ready(&self) -> bool {
        self.reader.is_ready()
    }

    /// Hands over the frames that start within the next `CELLS`.
    #[inline(always)]
    pub(crate) fn receive<const CELLS: u64>(
        &mut self,
        id: LinkId,
        sink: &mut impl Sink,
    ) -> Result<()> {
        self.reader.read(
            CELLS,
            #[inline(always)]
            |frame| sink.frame(id, frame),
        )?;
        if self.bell.after_read(self.segment.ticket(Side::Theirs)) {
            self.ring_bell();
        }
        Ok(())
    }

    /// Returns whether a second look is needed.
    pub(crate) fn arm(&mut self) -> bool {
        self.bell.arm(self.segment.ticket(Side::Ours), self.wants_room)
    }

    pub(crate) fn disarm(&mut self) {
        self.bell.disarm(self.segment.ticket(Side::Ours));
    }

    /// Empties the socket of rings of the bell. Gives the reason if the link is over.
    pub(crate) fn hang_up(&self) -> Option<Fault> {
        if let Some(error) = self.bell_error.take() {
            return Some(Fault::Broken(error));
        }
        let (mut socket, mut bytes) = (self.socket()?, [0; 256]);
        // More than the socket holds, so that a peer that never stops ringing cannot keep us here.
        for _ in 0..4096 {
            match socket.read(&mut bytes) {
                Ok(0) => return Some(Fault::Closed),
                Ok(_) if bytes[0] == CANNOT_MAP => return Some(Fault::Unmapped),
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) if socket::is_closed(&error) => return Some(Fault::Closed),
                Err(error) => return Some(Fault::Broken(error)),
            }
        }
        None
    }

    /// Sends the hello if it is due. Returns whether the link is now usable.
    pub(crate) fn greet(&mut self) -> io::Result<bool> {
        if let Some((greeting, socket)) = self.greeting.as_ref().zip(self.socket())
            && greeting.try_send(socket)?
        {
            self.greeting = None;
        }
        Ok(self.greeting.is_none())
    }

    /// Whether the peer has read every frame that a flush answers for.
    pub(crate) fn was_read(&self) -> bool {
        self.writer.consumed() >= self.vital_end
    }

    pub(crate) fn info(&self, remote: WorkerId, peers: &mut SameHostPeers) -> LinkInfo {
        let caps = Caps {
            eager_limit: 8 << 10,
            max_body: self.segment.ring_bytes() / 4 - super::ring::LINE,
            // Whole lines, and enough of them in the ring for writer and reader to overlap.
            max_bulk: self.segment.ring_bytes() / 8 - super::ring::LINE,
            defers_sends: false,
            overlaps_copies: true,
            sees_reads: true,
        };
        let transport = if self.segment.is_looped() { Transport::Loopback } else { Transport::Shm };
        let (zero_copy, staging) = peers.paths(remote, &self.segment, &self.peer);
        LinkInfo { remote, transport, caps, zero_copy: Ok(zero_copy), staging: Some(staging) }
    }

    pub(crate) fn peer(&self) -> &LocalPeer {
        &self.peer
    }

    pub(crate) fn socket(&self) -> Option<&UnixStream> {
        self.peer.socket()
    }

    #[inline(always)]
    fn after_write(&mut self, kind: u8) {
        if kind < Frame::FIRST_ADVISORY {
            self.vital_end = self.writer.position();
        }
        if self.bell.after_write(self.segment.ticket(Side::Theirs)) {
            self.ring_bell();
        }
    }

    #[cold]
    fn ring_bell(&self) {
        // A full socket already holds a ring, and a closed one reports itself.
        if let Some(stream) = self.socket()
            && let Err(error) = socket::send(stream, &[RING])
            && !(error.kind() == ErrorKind::WouldBlock || socket::is_closed(&error))
        {
            // The peer would sleep for ever. This wakes both sides, and ends the link.
            self.bell_error.set(Some(error));
            let _ = stream.shutdown(Shutdown::Both);
        }
        // Each write is an event, so the count is never read.
        let _ = self.own_bell.as_ref().map(|bell| bell.write(1));
    }
}
