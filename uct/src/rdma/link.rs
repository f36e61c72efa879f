//! A link that opened over TCP, and has moved to RDMA, may yet, or has stayed where it was.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tagwire_ucs::Result;
use tagwire_ucs::memory::{Region, Span};

use super::carrier::Carrier;
use super::handshake::Handshake;
use crate::events::{Event, Interest, LinkWatcher};
use crate::transport::{Fault, Link, Received};
use crate::{Frame, LinkId, LinkInfo, Sent, Sink, WorkerId};

static MADE: AtomicU64 = AtomicU64::new(0);
static REFUSED: AtomicU64 = AtomicU64::new(0);

/// How this process's attempts to move a link to RDMA have ended. Each end counts its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Upgrades {
    /// The link moved.
    pub made: u64,
    /// It stayed on TCP.
    pub refused: u64,
}

/// The counts so far, over all workers.
pub fn upgrades() -> Upgrades {
    Upgrades { made: MADE.load(Relaxed), refused: REFUSED.load(Relaxed) }
}

pub(super) struct RdmaLink {
    stage: Stage,
    socket: Box<dyn Link>,
    remote: WorkerId,
    /// Whether the socket has had an event since it was last read to its end.
    may_read_socket: bool,
    /// Why the socket has ended. What came by RDMA is handed over first.
    socket_fault: Option<Fault>,
}

enum Stage {
    Opening(Box<Handshake>),
    Rdma(Carrier),
    Tcp,
}

/// What the socket's frames go to. One read may bring the end of the handshake and what follows it.
struct Reader<'a> {
    stage: &'a mut Stage,
    names: (LinkId, WorkerId),
    sink: &'a mut dyn Sink,
    /// What the handshake has to say, once the socket is free.
    replies: Vec<(u8, u64, Vec<u8>)>,
}

impl RdmaLink {
    pub(super) fn new(socket: Box<dyn Link>, remote: WorkerId, handshake: Handshake) -> Self {
        let stage = Stage::Opening(Box::new(handshake));
        Self { stage, socket, remote, may_read_socket: true, socket_fault: None }
    }

    /// Reads the socket, and takes the handshake as far as it can go. Returns whether anything happened.
    #[inline(never)]
    fn read_socket(&mut self, id: LinkId, scratch: &mut Vec<u8>, sink: &mut dyn Sink) -> bool {
        let (stage, names) = (&mut self.stage, (id, self.remote));
        let mut reader = Reader { stage, names, sink, replies: Vec::new() };
        let mut is_any = reader.settle();
        match self.socket.receive(id, scratch, &mut reader) {
            Ok(received) => {
                is_any |= received.is_any;
                self.may_read_socket = received.may_have_more;
            }
            Err(fault) => self.socket_fault = Some(fault),
        }
        if let Stage::Opening(handshake) = reader.stage {
            is_any |= handshake.poll();
            is_any |= reader.settle();
        }
        let replies = reader.replies;
        self.say(replies);
        is_any
    }

    fn say(&mut self, frames: Vec<(u8, u64, Vec<u8>)>) {
        for (kind, word, body) in frames {
            // A new socket has room for these few bytes. A broken one is reported by its next read.
            self.socket.send(&[], Frame { kind, word, body: Span::new(&body) });
            self.socket.flush();
        }
    }
}

impl Link for RdmaLink {
    fn watch(&mut self, watcher: LinkWatcher<'_>) {
        self.socket.watch(watcher);
        if let Stage::Opening(handshake) = &mut self.stage {
            if let Some(connection) = handshake.connection() {
                watcher.take_over(connection.completions(), Interest::READABLE);
            }
            let replies = handshake.take_replies();
            self.say(replies);
        }
    }

    fn send(&mut self, head: &[u8], frame: Frame<'_>) -> Sent {
        match &mut self.stage {
            Stage::Opening(_) => Sent::Full,
            Stage::Rdma(carrier) => carrier.send(head, frame),
            Stage::Tcp => self.socket.send(head, frame),
        }
    }

    fn flush(&mut self) -> bool {
        match &mut self.stage {
            Stage::Rdma(carrier) => carrier.flush(),
            _ => self.socket.flush(),
        }
    }

    fn written(&self) -> u64 {
        match &self.stage {
            Stage::Opening(_) => 0,
            Stage::Rdma(carrier) => carrier.written(),
            Stage::Tcp => self.socket.written(),
        }
    }

    fn mark(&self) -> u64 {
        match &self.stage {
            Stage::Rdma(carrier) => carrier.mark(),
            _ => self.socket.mark(),
        }
    }

    fn is_delivered_until(&self, mark: u64) -> bool {
        match &self.stage {
            Stage::Rdma(carrier) => carrier.written() >= mark,
            _ => self.socket.is_delivered_until(mark),
        }
    }

    fn receive(
        &mut self,
        id: LinkId,
        scratch: &mut Vec<u8>,
        sink: &mut dyn Sink,
    ) -> Result<Received, Fault> {
        let reads_socket = match self.stage {
            Stage::Opening(_) => true,
            Stage::Rdma(_) => self.may_read_socket && self.socket_fault.is_none(),
            Stage::Tcp => return self.socket.receive(id, scratch, sink),
        };
        let is_any = reads_socket && self.read_socket(id, scratch, sink);
        let Stage::Rdma(carrier) = &mut self.stage else {
            let received = Received { is_any, may_have_more: self.may_read_socket };
            return self.socket_fault.take().map_or(Ok(received), Err);
        };
        if self.socket_fault.is_some() {
            carrier.shut();
        }
        match carrier.receive(id, sink) {
            Ok(received) => Ok(Received {
                is_any: is_any || received.is_any,
                may_have_more: self.may_read_socket || received.may_have_more,
            }),
            Err(Fault::Closed) => Err(self.socket_fault.take().unwrap_or(Fault::Closed)),
            Err(fault) => Err(fault),
        }
    }

    /// It cannot tell which of its two descriptors the event is of.
    fn on_event(&mut self, event: Event) -> Result<bool, Fault> {
        self.may_read_socket = true;
        let has_completion = match &mut self.stage {
            Stage::Opening(handshake) => handshake.connection().is_some_and(|it| it.on_event()),
            Stage::Rdma(carrier) => carrier.on_event(),
            Stage::Tcp => false,
        };
        Ok(self.socket.on_event(event)? || has_completion)
    }

    fn arm(&mut self) -> bool {
        if let Stage::Rdma(carrier) = &mut self.stage {
            carrier.arm();
        }
        self.socket.arm()
    }

    fn disarm(&mut self) {
        self.socket.disarm();
    }

    fn is_polled(&self) -> bool {
        matches!(self.stage, Stage::Rdma(_))
    }

    fn needs_checks(&self) -> bool {
        self.socket.needs_checks()
    }

    fn check_peer(&mut self) -> Result<(), Fault> {
        self.socket.check_peer()
    }

    fn close(&mut self, watcher: LinkWatcher<'_>) -> bool {
        let by_rdma = match &mut self.stage {
            Stage::Rdma(carrier) => carrier.close(&mut *self.socket, watcher),
            _ => true,
        };
        self.socket.close(watcher) && by_rdma
    }
}

impl Reader<'_> {
    /// Moves on to the next stage if the handshake is over. Returns whether it did.
    fn settle(&mut self) -> bool {
        let Stage::Opening(handshake) = self.stage else { return false };
        self.replies.extend(handshake.take_replies());
        let Some(outcome) = handshake.take_outcome() else { return false };
        let (id, remote) = self.names;
        match outcome {
            Ok(connection) => {
                tagwire_ucs::debug(format_args!("the link to worker {remote} has moved to RDMA"));
                MADE.fetch_add(1, Relaxed);
                let carrier = Carrier::new(connection, id);
                self.sink.upgraded(id, Ok(carrier.info(remote)));
                *self.stage = Stage::Rdma(carrier);
            }
            Err(reason) => {
                tagwire_ucs::debug(format_args!(
                    "the link to worker {remote} stays on TCP: {reason}"
                ));
                REFUSED.fetch_add(1, Relaxed);
                self.sink.upgraded(id, Err(reason));
                *self.stage = Stage::Tcp;
            }
        }
        true
    }
}

impl Sink for Reader<'_> {
    fn opened(&mut self, link: LinkId, info: LinkInfo) {
        self.sink.opened(link, info);
    }

    fn frame(&mut self, link: LinkId, frame: Frame<'_>) -> Result<()> {
        match self.stage {
            Stage::Opening(handshake) => handshake.on_frame(frame)?,
            Stage::Rdma(carrier) => carrier.on_socket_frame(frame)?,
            Stage::Tcp => self.sink.frame(link, frame)?,
        }
        self.settle();
        Ok(())
    }

    /// Only the handshake's last read can bring bulk bytes here, and those are copied.
    fn window(&mut self, _: LinkId, _: u64) -> Option<Region> {
        None
    }

    fn filled(&mut self, link: LinkId, word: u64, length: usize) -> Result<()> {
        self.sink.filled(link, word, length)
    }

    fn ended(&mut self, link: LinkId, cause: tagwire_ucs::Error) {
        self.sink.ended(link, cause);
    }
}
