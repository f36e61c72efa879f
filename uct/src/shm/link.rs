//! One end of a shared-memory link.

use std::cell::Cell;
use std::io::{self, ErrorKind, Read};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Instant;

use mio::net::UnixStream;
use nix::sys::eventfd::EventFd;
use tagwire_ucs::Result;
use tagwire_ucs::config::Transport;
use tagwire_ucs::sys::{Process, socket};

use super::RingMemory;
use super::batch::{Batches, WHOLE_RING};
use super::doorbell::Doorbell;
use super::handshake::{CANNOT_MAP, RING, unmapped};
use super::ring::{Reader, Writer};
use super::shared_socket::SharedSocket;
use crate::direct::DirectAccess;
use crate::events::{Event, Interest, LinkWatcher, Watcher};
use crate::same_host::LocalPeer;
use crate::transport::{Fault, Link, Received};
use crate::zcopy::SameHostPeers;
use crate::{Caps, Frame, LinkId, LinkInfo, Segment, Sent, Side, Sink, WorkerId};

pub(crate) struct ShmLink {
    writer: Writer<RingMemory>,
    reader: Reader<RingMemory>,
    batches: Batches,
    segment: Segment,
    doorbell: Doorbell,
    /// The position after the last frame that a flush waits for.
    vital_end: u64,
    wants_room: bool,
    peer: Arc<LocalPeer>,
    /// Present if other links use its socket too.
    shared_socket: Option<Arc<SharedSocket>>,
    /// In place of a socket, on a worker's link to itself: another thread or task may be asleep.
    own_doorbell: Option<EventFd>,
    /// Why the doorbell could not be rung.
    doorbell_error: Cell<Option<io::Error>>,
}

/// The fast path, which the interface inlines.
impl ShmLink {
    /// A frame that `is_reply` is probably awaited, and probably has none behind it.
    #[inline(always)]
    pub(crate) fn write(&mut self, head: &[u8], frame: Frame<'_>, is_reply: bool) -> Sent {
        let start = self.writer.position();
        self.wants_room = !self.writer.try_write(head, frame);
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
    pub(crate) fn write_tiny(&mut self, frame: Frame<'_>) -> bool {
        let is_sent = self.writer.try_write_tiny(frame);
        if is_sent {
            self.after_write(frame.kind);
        }
        is_sent
    }

    pub(crate) fn unread(&self) -> usize {
        self.writer.unread()
    }

    #[inline(always)]
    pub(crate) fn expect_write(&self) {
        self.writer.expect_write();
    }

    #[inline(always)]
    pub(crate) fn is_ready(&self) -> bool {
        self.reader.is_ready()
    }

    /// Hands over the first frame if it `IS_ALONE`, and otherwise a [batch](Batches). Returns whether a
    /// batch may have left behind frames that were there when it began.
    #[inline(always)]
    pub(crate) fn read<const IS_ALONE: bool>(
        &mut self,
        id: LinkId,
        sink: &mut (impl Sink + ?Sized),
    ) -> Result<bool> {
        let cells = if IS_ALONE { 1 } else { self.batches.begin(Instant::now) };
        let is_full = self.reader.read(
            cells,
            #[inline(always)]
            |frame| sink.frame(id, frame),
        )?;
        if self.doorbell.after_read(self.segment.ticket(Side::Theirs)) {
            self.ring_doorbell();
        }
        let is_cut = !IS_ALONE && is_full && self.is_ready();
        if is_cut {
            self.batches.cut(Instant::now());
        }
        Ok(is_cut && cells != WHOLE_RING)
    }
}

impl Link for ShmLink {
    fn watch(&mut self, watcher: LinkWatcher<'_>) {
        if let Some(socket) = self.own_socket() {
            watcher.take_over(socket, Interest::READABLE);
        }
        if let Some(doorbell) = &self.own_doorbell {
            watcher.take_over(doorbell, Interest::READABLE);
        }
    }

    fn send(&mut self, head: &[u8], frame: Frame<'_>) -> Sent {
        self.write(head, frame, false)
    }

    fn receive(
        &mut self,
        id: LinkId,
        _: &mut Vec<u8>,
        sink: &mut dyn Sink,
    ) -> Result<Received, Fault> {
        let is_any = self.is_ready();
        self.read::<false>(id, sink).map_err(Fault::Refused)?;
        Ok(Received { is_any, may_have_more: true })
    }

    /// The peer rings only once for a ticket, so even with an empty ring we must arm again. Counting
    /// the event as progress sees to that.
    fn on_event(&mut self, _: Event) -> Result<bool, Fault> {
        self.check_socket().map(|()| true)
    }

    fn shared_keys(&self) -> Vec<u64> {
        let pid = self.peer.process().map(|process| process.pid() as u64);
        pid.into_iter().chain(self.shared_socket().map(|socket| socket.key())).collect()
    }

    fn on_shared_event(&mut self, key: u64) -> Result<(), Fault> {
        let is_socket = self.shared_socket().is_some_and(|socket| socket.key() == key);
        if is_socket { self.check_socket() } else { self.check_peer() }
    }

    fn arm(&mut self) -> bool {
        self.doorbell.arm(self.segment.ticket(Side::Ours), self.wants_room)
    }

    fn disarm(&mut self) {
        self.doorbell.disarm(self.segment.ticket(Side::Ours));
    }

    fn needs_checks(&self) -> bool {
        self.peer.process().is_some_and(|process| process.pidfd().is_none())
    }

    fn check_peer(&mut self) -> Result<(), Fault> {
        // A shared socket may have rung for its end before this link was accepted.
        if self.peer.has_exited() || self.has_hung_up() { Err(Fault::Closed) } else { Ok(()) }
    }

    fn close(&mut self, watcher: LinkWatcher<'_>) -> bool {
        if let Some(socket) = self.own_socket() {
            watcher.forget(socket);
            let _ = socket.shutdown(Shutdown::Both);
        } else if self.shared_socket.is_some() {
            self.segment.hang_up(Side::Ours).store(1, Release);
            self.ring_doorbell();
        }
        self.writer.consumed() >= self.vital_end
    }
}

impl ShmLink {
    pub(super) fn new(segment: Segment) -> Self {
        Self {
            writer: Writer::new(RingMemory::new(&segment, Side::Ours)),
            reader: Reader::new(RingMemory::new(&segment, Side::Theirs)),
            batches: Batches::default(),
            peer: Arc::new(LocalPeer::new(segment.is_looped())),
            segment,
            doorbell: Doorbell::default(),
            vital_end: 0,
            wants_room: false,
            shared_socket: None,
            own_doorbell: None,
            doorbell_error: Cell::new(None),
        }
    }

    /// A worker's link to itself, which wakes the worker through `doorbell`.
    pub(super) fn looped(ring_bytes: usize, doorbell: EventFd) -> io::Result<Self> {
        Ok(Self { own_doorbell: Some(doorbell), ..Self::new(Segment::looped(ring_bytes)?) })
    }

    /// Puts a future link's descriptor in the epoll set, while a failure can still be reported. Its
    /// events are ignored until the link takes it over.
    pub(super) fn reserve_watch(watcher: Watcher<'_>, descriptor: &impl AsFd) -> Result<()> {
        watcher.watch(descriptor, 0, Interest::READABLE)
    }

    /// Attaches it to a socket that is not its own, and to the process behind that.
    pub(super) fn share_socket(
        &mut self,
        socket: Arc<SharedSocket>,
        process: Option<Arc<Process>>,
    ) {
        self.peer.attach(socket.stream().clone(), process);
        self.shared_socket = Some(socket);
    }

    pub(super) fn shared_socket(&self) -> Option<&Arc<SharedSocket>> {
        self.shared_socket.as_ref()
    }

    /// Fails if the link is over. A socket of its own is emptied of the doorbell's bytes.
    pub(super) fn check_socket(&self) -> Result<(), Fault> {
        if let Some(error) = self.doorbell_error.take() {
            return Err(Fault::Broken(error));
        }
        if let Some(socket) = self.shared_socket() {
            return if self.has_hung_up() { Err(Fault::Closed) } else { socket.check() };
        }
        let Some(mut socket) = self.peer.socket() else { return Ok(()) };
        let mut bytes = [0; 256];
        // More than the socket holds, so that a peer that never stops ringing cannot keep us here.
        for _ in 0..4096 {
            match socket.read(&mut bytes) {
                Ok(0) => return Err(Fault::Closed),
                Ok(_) if bytes[0] == CANNOT_MAP => return Err(unmapped()),
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) if socket::is_closed(&error) => return Err(Fault::Closed),
                Err(error) => return Err(Fault::Broken(error)),
            }
        }
        Ok(())
    }

    pub(super) fn info(&self, remote: WorkerId, peers: &mut SameHostPeers) -> LinkInfo {
        let lap = self.segment.ring_bytes().min(super::SHORT_LAP_BYTES);
        let caps = Caps {
            eager_limit: 8 << 10,
            max_body: lap / 4 - super::ring::LINE,
            // Whole lines, and enough of them in the ring for writer and reader to overlap.
            max_bulk: lap / 8 - super::ring::LINE,
            defers_sends: false,
            overlaps_copies: true,
            sees_reads: true,
        };
        let transport = if self.segment.is_looped() { Transport::Loopback } else { Transport::Shm };
        let (zero_copy, staging) = peers.paths(remote, &self.segment, &self.peer);
        let direct = Some(Box::new(DirectAccess::new(remote, self.peer.clone(), peers.allowed())));
        LinkInfo {
            remote,
            transport,
            caps,
            zero_copy: Ok(zero_copy),
            staging: Some(staging),
            direct,
        }
    }

    pub(super) fn peer(&self) -> &LocalPeer {
        &self.peer
    }

    fn own_socket(&self) -> Option<&UnixStream> {
        self.peer.socket().filter(|_| self.shared_socket.is_none())
    }

    fn has_hung_up(&self) -> bool {
        // Pairs with the release in the peer's `close`, so that all its frames can be read.
        self.segment.hang_up(Side::Theirs).load(Acquire) != 0
    }

    #[inline(always)]
    fn after_write(&mut self, kind: u8) {
        if kind < Frame::FIRST_ADVISORY {
            self.vital_end = self.writer.position();
        }
        if self.doorbell.after_write(self.segment.ticket(Side::Theirs)) {
            self.ring_doorbell();
        }
    }

    #[cold]
    fn ring_doorbell(&self) {
        // A full socket already holds a ring, and a closed one reports itself.
        if let Some(stream) = self.peer.socket()
            && let Err(error) = socket::send(stream, &[RING])
            && !(error.kind() == ErrorKind::WouldBlock || socket::is_closed(&error))
        {
            // The peer would sleep for ever. This wakes both sides, and ends the link.
            self.doorbell_error.set(Some(error));
            let _ = stream.shutdown(Shutdown::Both);
        }
        // Each write is an event, so the count is never read.
        if let Some(doorbell) = &self.own_doorbell {
            let _ = doorbell.write(1);
        }
    }
}
