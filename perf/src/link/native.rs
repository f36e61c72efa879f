//! Tagwire, through its safe Rust API.

#![forbid(unsafe_code)]

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::mpsc;

use tagwire::buffer::Chunk;
use tagwire::{
    Allocation, AtomicOp, Block, Claimed, Context, Endpoint, Local, Match, MemoryType, Mode, Path,
    RemoteKey, Result, Shared, Window, Worker,
};

use super::{Library, Link, Pattern, Style, Windows};
use crate::case::Route;

const HANDLER: u16 = 1;

/// An endpoint, its context, and what takes the oldest payload that the handler of [`HANDLER`]
/// has been given.
pub(crate) struct Native<M: Mode>(
    pub(crate) Endpoint<M>,
    pub(crate) Context,
    pub(crate) Payloads<M>,
);

pub(crate) type Payloads<M> = Box<dyn Fn() -> Option<Claimed<M>>>;

struct NativeWindows<'e, M: Mode> {
    peer: &'e Endpoint<M>,
    ours: Window,
    theirs: RemoteKey,
}

/// Has the handler queue its payloads, as the handler of a `libucp` does.
pub(crate) fn queue_payloads(worker: &Worker) -> Payloads<Local> {
    let queue = Rc::new(RefCell::new(VecDeque::new()));
    let kept = queue.clone();
    worker.on_message(HANDLER, move |message| kept.borrow_mut().push_back(message.payload));
    Box::new(move || queue.borrow_mut().pop_front())
}

/// The same for a worker whose handlers may run on any thread.
pub(crate) fn send_payloads(worker: &Worker<Shared>) -> Payloads<Shared> {
    let (sender, receiver) = mpsc::channel();
    worker.on_message(HANDLER, move |message| _ = sender.send(message.payload));
    Box::new(move || receiver.try_recv().ok())
}

impl<M: Mode> Native<M> {
    /// Naming the sender makes its loss fail the receive.
    fn matching(&self, Pattern(tag, mask): Pattern) -> Match {
        Match::masked(tag, mask).from(&self.0)
    }
}

impl<M: Mode> Link for Native<M> {
    #[inline]
    fn send(&self, tag: u64, buffer: &Chunk<'_>, is_sync: bool) -> Result<()> {
        if is_sync { self.0.send_sync(tag, buffer) } else { self.0.send(tag, buffer) }
    }

    #[inline]
    fn recv(&self, pattern: Pattern, buffer: &mut Chunk<'_>) -> Result<()> {
        self.0.worker().recv(self.matching(pattern), buffer).map(drop)
    }

    fn probe(&self, pattern: Pattern) -> Result<()> {
        self.0.worker().probe(self.matching(pattern)).map(drop)
    }

    fn batch<'a, 'b: 'a>(
        &self,
        receives: impl Iterator<Item = (Pattern, &'a mut Chunk<'b>)>,
        sends: impl Iterator<Item = (u64, &'a Chunk<'b>)>,
        style: Style,
    ) -> Result<()> {
        self.0.worker().try_scope(|scope| {
            for (pattern, buffer) in receives {
                if style.probes {
                    self.probe(pattern)?;
                }
                scope.irecv(self.matching(pattern), buffer);
            }
            for (tag, buffer) in sends {
                if style.is_sync {
                    scope.isend_sync(&self.0, tag, buffer);
                } else {
                    scope.isend(&self.0, tag, buffer);
                }
            }
            Ok(())
        })
    }

    fn trace(&self) -> impl FnOnce(u64) -> Option<Route> {
        let before = self.0.worker().statistics();
        move |messages| {
            let after = self.0.worker().statistics();
            let total = |of: &tagwire::Statistics, path| of.received(path) + of.sent(path);
            let count = |path| total(&after, path) - total(&before, path);
            // The benchmark's own control messages are eager too, so the count of eager messages
            // proves nothing.
            let others =
                Path::ALL.into_iter().filter(|&path| path != Path::Eager && count(path) > 0);
            let mut paths: Vec<Path> = others.collect();
            let refusal = after.last_refusal().filter(|_| !paths.is_empty()).map(String::from);
            if paths.iter().map(|&path| count(path)).sum::<u64>() < messages {
                paths.insert(0, Path::Eager);
            }
            let names: Vec<&str> = paths.into_iter().map(Path::name).collect();
            let transport = self.0.route("", MemoryType::Host).ok()?.transport;
            Some(Route { path: format!("{transport}/{}", names.join("+")), refusal })
        }
    }
}

impl<M: Mode> Library for Native<M> {
    fn send_active<'a, 'b: 'a>(&self, payloads: impl Iterator<Item = &'a Chunk<'b>>) -> Result<()> {
        self.0.worker().scope(|scope| {
            for payload in payloads {
                scope.isend_active(&self.0, HANDLER, &[], payload);
            }
        })
    }

    fn recv_active(&self, buffer: &mut Chunk<'_>) -> Result<()> {
        let mut payload = None;
        self.0.worker().wait_until(None, || {
            payload = self.2();
            payload.is_some()
        });
        payload.map_or(Ok(()), |payload| payload.recv(buffer).map(drop))
    }

    fn windows(
        &self,
        memory: MemoryType,
        bytes: usize,
        exchange: impl FnOnce(Vec<u8>) -> Result<Vec<u8>>,
    ) -> Result<impl Windows> {
        let ours = Window::new(&self.1, memory, bytes)?;
        let theirs = RemoteKey::from_bytes(&exchange(ours.key().to_bytes().into())?)?;
        Ok(NativeWindows { peer: &self.0, ours, theirs })
    }

    fn progress(&self) {
        self.0.worker().progress();
    }
}

impl<M: Mode> Windows for NativeWindows<'_, M> {
    fn read_ours(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.ours.read(offset, bytes)
    }

    fn write_ours(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.ours.write(offset, bytes)
    }

    fn put(&self, blocks: &[Block], source: &Allocation) -> Result<()> {
        self.peer.put_blocks(self.theirs, blocks, source)
    }

    /// A put is over only when it has been applied.
    fn flush(&self) -> Result<()> {
        Ok(())
    }

    fn get(&self, blocks: &[Block], target: &mut Allocation) -> Result<()> {
        self.peer.get_blocks(self.theirs, blocks, target)
    }

    fn fetch_add(&self) -> Result<u64> {
        self.peer.atomic(self.theirs, 0, AtomicOp::Add(1))
    }
}
