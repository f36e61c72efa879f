//! One end of a connection.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tagwire_ucs::config::Transport;
use tagwire_ucs::memory::Span;
use tagwire_ucs::{Result, lock};
use tagwire_uct::events::{Event, Interest, LinkWatcher, Watcher};
use tagwire_uct::transport::{Fault, Link, Received};
use tagwire_uct::{Caps, Frame, LinkId, LinkInfo, Sent, Sink, WorkerId};

use crate::pipe::{Packet, Pipe};
use crate::time::{Doorbell, Time, doorbell};
use crate::zcopy::{DoubleZeroCopy, Grants};

const CAPS: Caps = Caps {
    eager_limit: 8 << 10,
    max_body: 32 << 10,
    max_bulk: 24 << 10,
    defers_sends: true,
    overlaps_copies: false,
    sees_reads: false,
};

pub(crate) struct DoubleLink {
    time: Time,
    doorbell: Doorbell,
    outgoing: Arc<Mutex<Pipe>>,
    incoming: Arc<Mutex<Pipe>>,
    grants: Arc<Mutex<Grants>>,
    mark: u64,
}

impl DoubleLink {
    /// Both ends of a connection that carries nothing before `opens_at`.
    pub(crate) fn pair(time: &Time, opens_at: Duration) -> Result<[Self; 2]> {
        let (doorbells, grants) = ([doorbell()?, doorbell()?], Arc::<Mutex<_>>::default());
        let pipes = [[0, 1], [1, 0]].map(|ends| {
            let ends = ends.map(|end: usize| doorbells[end].clone());
            Arc::new(Mutex::new(Pipe::new(time.clone(), ends, opens_at)))
        });
        Ok([0, 1].map(|end| Self {
            time: time.clone(),
            doorbell: doorbells[end].clone(),
            outgoing: pipes[end].clone(),
            incoming: pipes[1 - end].clone(),
            grants: grants.clone(),
            mark: 0,
        }))
    }

    /// It goes by the name of the transport within one process.
    pub(crate) fn info(&self, remote: WorkerId) -> LinkInfo {
        let zero_copy = Box::new(DoubleZeroCopy::new(self.time.clone(), self.grants.clone()));
        let transport = Transport::Loopback;
        LinkInfo {
            remote,
            transport,
            caps: CAPS,
            zero_copy: Ok(zero_copy),
            staging: None,
            direct: None,
        }
    }

    /// Puts its doorbell in the epoll set, to be taken over when it opens.
    pub(crate) fn reserve_watch(&self, watcher: Watcher<'_>) -> Result<()> {
        watcher.watch(&self.doorbell, 0, Interest::READABLE)
    }

    pub(crate) fn outgoing(&self) -> Weak<Mutex<Pipe>> {
        Arc::downgrade(&self.outgoing)
    }

    /// A bulk frame goes into a window as far as there is one, and now and then in two pieces.
    fn deliver(&self, id: LinkId, packet: &Packet, sink: &mut dyn Sink) -> Result<()> {
        let Packet { kind, word, .. } = *packet;
        let mut body = Span::new(&packet.body);
        if kind == Frame::BULK && !body.is_empty() {
            let length = self.time.choose(|random| random.usize(1..=2 * body.len()));
            let mut piece = body.take(length);
            match sink.window(id, word).filter(|window| !window.is_empty()) {
                Some(window) => {
                    piece = piece.take(window.len());
                    piece.copy_to_host(window);
                    sink.filled(id, word, piece.len())?;
                }
                None => sink.frame(id, Frame { kind, word, body: piece })?,
            }
            body = body.skip(piece.len());
            if body.is_empty() {
                return Ok(());
            }
        }
        sink.frame(id, Frame { kind, word, body })
    }
}

impl Link for DoubleLink {
    fn watch(&mut self, watcher: LinkWatcher<'_>) {
        watcher.take_over(&self.doorbell, Interest::READABLE);
    }

    fn send(&mut self, head: &[u8], Frame { kind, word, body }: Frame<'_>) -> Sent {
        let most = if kind == Frame::BULK { CAPS.max_bulk } else { CAPS.max_body };
        assert!(head.len() + body.len() <= most, "a frame is longer than its link allows");
        let mut pipe = lock(&self.outgoing);
        if !pipe.has_room() {
            return Sent::Full;
        }
        let mut bytes = head.to_vec();
        body.append_to(&mut bytes);
        let end = pipe.push(Packet { kind, word, body: bytes });
        if kind < Frame::FIRST_ADVISORY {
            self.mark = end;
        }
        Sent::Gathered(end)
    }

    fn flush(&mut self) -> bool {
        let pipe = lock(&self.outgoing);
        pipe.left() == pipe.sent()
    }

    fn written(&self) -> u64 {
        lock(&self.outgoing).left()
    }

    fn mark(&self) -> u64 {
        self.mark
    }

    fn is_delivered_until(&self, mark: u64) -> bool {
        lock(&self.outgoing).arrived() >= mark
    }

    fn receive(
        &mut self,
        id: LinkId,
        _: &mut Vec<u8>,
        sink: &mut dyn Sink,
    ) -> Result<Received, Fault> {
        if lock(&self.incoming).is_at_end() {
            return Err(Fault::Closed);
        }
        let mut is_any = false;
        for _ in 0..self.time.choose(|random| random.u8(1..=8)) {
            let Some(packet) = lock(&self.incoming).pop() else { break };
            self.deliver(id, &packet, sink).map_err(Fault::Refused)?;
            is_any = true;
        }
        Ok(Received { is_any, may_have_more: is_any })
    }

    fn on_event(&mut self, _: Event) -> Result<bool, Fault> {
        Ok(true)
    }

    fn close(&mut self, watcher: LinkWatcher<'_>) -> bool {
        watcher.forget(&self.doorbell);
        self.is_delivered_until(self.mark)
    }
}

impl Drop for DoubleLink {
    /// The peer sees what it would if our process had exited.
    fn drop(&mut self) {
        lock(&self.outgoing).finish();
        lock(&self.incoming).break_off();
    }
}
