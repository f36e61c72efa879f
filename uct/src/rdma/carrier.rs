//! A link that is on RDMA: sending, handing over what arrives, and the last words on its socket.
//!
//! Its marks are the numbers of its frames. The connection is never locked during a call to the sink,
//! which may use the link's zero-copy.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use tagwire_ucs::config::Transport;
use tagwire_ucs::memory::Span;
use tagwire_ucs::sys::fork::Origin;
use tagwire_ucs::{Error, Result, lock};

use super::connection::Connection;
use super::receive_pool::{Arrival, ReceivePool};
use super::send_queue::SendQueue;
use super::slots::SLOT_BYTES;
use super::verbs::QueuePair;
use super::wire::socket::{CLOSE, LAST_FRAME, VERDICT};
use super::wire::{GRANT, Header};
use super::zcopy::RdmaZeroCopy;
use crate::burst::Burst;
use crate::events::LinkWatcher;
use crate::transport::{Fault, Link, Received};
use crate::{Caps, Frame, LinkId, LinkInfo, Sent, Sink, WorkerId};

const CAPS: Caps = Caps {
    eager_limit: 8 << 10,
    max_body: SLOT_BYTES - Header::BYTES,
    max_bulk: SLOT_BYTES - Header::BYTES,
    defers_sends: true,
    overlaps_copies: false,
    sees_reads: false,
};

pub(super) struct Carrier {
    connection: Arc<Mutex<Connection>>,
    receive_pool: Arc<ReceivePool>,
    stamp: u64,
    batch: Vec<Arrival>,
    burst: Burst,
    /// The number of the last frame that a flush waits for.
    mark: u64,
    /// How many of the peer's frames we have read.
    read: u64,
    /// The frames that the peer sent again by the socket as it closed, with their numbers.
    last_frames: Vec<(u64, Vec<u8>)>,
    origin: Origin,
}

impl Carrier {
    pub(super) fn new(connection: Connection, id: LinkId) -> Self {
        let (receive_pool, stamp) = (connection.receive_pool().clone(), connection.offer().stamp);
        connection.adapter().alarms().enrol(stamp, id);
        Self {
            connection: Arc::new(Mutex::new(connection)),
            receive_pool,
            stamp,
            batch: Vec::new(),
            burst: Burst::default(),
            mark: 0,
            read: 0,
            last_frames: Vec::new(),
            origin: Origin::here(),
        }
    }

    pub(super) fn info(&self, remote: WorkerId) -> LinkInfo {
        let (transport, zero_copy) = (Transport::Rdma, RdmaZeroCopy::of(&self.connection));
        LinkInfo { remote, transport, caps: CAPS, zero_copy, staging: None, direct: None }
    }

    pub(super) fn send(&mut self, head: &[u8], frame: Frame<'_>) -> Sent {
        let mut connection = lock(&self.connection);
        let Some(number) = connection.push(head, frame) else {
            connection.post();
            return Sent::Full;
        };
        let is_vital = frame.kind < Frame::FIRST_ADVISORY;
        if is_vital {
            self.mark = number;
        }
        if (is_vital && self.burst.count_send(Instant::now))
            || connection.send_queue().gathered() >= QueuePair::LONGEST_CHAIN
        {
            connection.post();
        }
        Sent::Gathered(number)
    }

    pub(super) fn flush(&mut self) -> bool {
        self.burst.count_flush(Instant::now);
        let mut connection = lock(&self.connection);
        connection.post();
        // Progress does not poll an armed link, and its event takes longer than this look.
        if connection.is_armed() {
            connection.poll();
        }
        connection.is_shut()
            || connection.send_queue().acknowledged() == connection.send_queue().last()
    }

    pub(super) fn written(&self) -> u64 {
        lock(&self.connection).send_queue().acknowledged()
    }

    pub(super) fn mark(&self) -> u64 {
        self.mark
    }

    pub(super) fn arm(&mut self) {
        lock(&self.connection).arm();
    }

    pub(super) fn on_event(&mut self) -> bool {
        lock(&self.connection).on_event()
    }

    /// Acts on a frame from the socket. An error is the peer's fault.
    pub(super) fn on_socket_frame(&mut self, frame: Frame<'_>) -> Result<()> {
        match frame.kind {
            // The peer's first frames have overtaken it.
            VERDICT if frame.word == 0 => {}
            LAST_FRAME
                if self.last_frames.len() < SendQueue::DEPTH && frame.body.len() <= SLOT_BYTES =>
            {
                self.last_frames.push((frame.word, frame.body.to_vec()));
            }
            CLOSE => lock(&self.connection).on_peer_closed(frame.word),
            _ => return Err(Error::protocol("a frame by TCP on an RDMA link")),
        }
        Ok(())
    }

    /// Stops the queue pairs, as the socket has ended.
    pub(super) fn shut(&mut self) {
        lock(&self.connection).shut();
    }

    /// As [`Link::receive`]. It fails as [closed](Fault::Closed) if it was shut for no fault of its own.
    pub(super) fn receive(&mut self, id: LinkId, sink: &mut dyn Sink) -> Result<Received, Fault> {
        let mut connection = lock(&self.connection);
        let is_any = connection.poll() || connection.has_arrivals();
        if connection.has_arrivals() {
            connection.take_arrivals(&mut self.batch);
            drop(connection);
            let delivered = self.batch.iter().try_for_each(|&arrival| {
                self.read += 1;
                let frame = Header::open(self.receive_pool.read(arrival), self.stamp)?;
                match frame.kind {
                    GRANT => lock(&self.connection).on_grant(frame),
                    _ => sink.frame(id, frame),
                }
            });
            connection = lock(&self.connection);
            self.batch.drain(..).for_each(|arrival| connection.recycle(arrival));
            delivered.map_err(Fault::Refused)?;
        }
        let may_have_more = is_any || !connection.is_armed();
        let has_copied = connection.targets().has_events();
        let is_over = connection.is_shut() && !connection.has_arrivals();
        let fault = is_over.then(|| connection.take_fault().unwrap_or(Fault::Closed));
        drop(connection);
        if has_copied {
            sink.copied(id);
        }
        let Some(fault) = fault else { return Ok(Received { is_any, may_have_more }) };
        self.deliver_last_frames(id, sink).map_err(Fault::Refused)?;
        Err(fault)
    }

    /// Ends it, and returns whether all before its mark reached the peer.
    ///
    /// Nobody waits for advisory frames to leave, and they would go with the queue pair. So they go
    /// again by the `socket`, which delivers after we have gone.
    pub(super) fn close(&mut self, socket: &mut dyn Link, watcher: LinkWatcher<'_>) -> bool {
        let mut connection = lock(&self.connection);
        watcher.forget(connection.completions());
        connection.shut();
        for (word, body) in connection.send_queue().unacknowledged_after(self.mark) {
            socket.send(&[], Frame { kind: LAST_FRAME, word, body });
        }
        socket.send(&[], Frame { kind: CLOSE, word: self.read, body: Span::EMPTY });
        socket.flush();
        connection.close();
        connection.send_queue().acknowledged() >= self.mark
    }

    /// Hands over those that follow, with no gap, on what came by RDMA.
    fn deliver_last_frames(&mut self, id: LinkId, sink: &mut dyn Sink) -> Result<()> {
        for (number, message) in std::mem::take(&mut self.last_frames) {
            if number == self.read + 1 {
                self.read = number;
                let frame = Header::open(Span::new(&message), self.stamp)?;
                if frame.kind != GRANT {
                    sink.frame(id, frame)?;
                }
            }
        }
        Ok(())
    }
}

impl Drop for Carrier {
    /// The zero-copy may keep the connection for longer, and the peer must not go on reaching it.
    fn drop(&mut self) {
        if self.origin.is_here() {
            lock(&self.connection).close();
        }
    }
}
