//! One link's direct accesses: which operations need no message, and when it is their turn.
//!
//! A direct access never overtakes a put that has completed here, nor anything in the send queue. If
//! either is in its way, it joins that queue, and is made once the peer has applied all before it.

use std::time::Instant;

use tagwire_ucs::memory::Span;
use tagwire_ucs::{Error, Result};
use tagwire_uct::direct::{DirectAccess, Direction, MappedRegion, Unpinned};
use tagwire_uct::gpu_copy::GpuCopies;
use tagwire_uct::{Interface, LinkId, Path};

use super::polling::Polling;
use super::{Action, Initiator, Operation, RemoteKey};
use crate::completion::{Completion, EndpointId, Envelope, Outcome, cancelled};
use crate::conn::{Booking, Connections, Kind, Lane, Operations, Wait};
use crate::datatype::Buffer;
use crate::report::{self, Finding, List, Stage, Subject, Survey};
use crate::rndv::SendMode;
use crate::wire::AtomicOp;

pub(crate) struct Direct {
    link: LinkId,
    /// Absent if the link has none, or has ended.
    access: Option<Box<DirectAccess>>,
    /// Those that are queued, and those that the GPU is copying.
    pending: Operations<Pending>,
    polling: Polling,
    awaits_pong: bool,
}

struct Pending {
    operation: Operation,
    booking: Booking,
    is_copying: bool,
}

/// How an operation begins.
pub(crate) enum Start {
    /// It has been made, by this path.
    Done(Path, Result<()>),
    /// It has this id, and is in the send queue or with the GPU.
    Pending(u64),
    ByMessage(Operation),
}

/// What comes of a queued operation's turn.
pub(crate) enum Turn {
    Taken,
    Wait,
    /// It cannot be made directly after all, and a message must take its place in the queue.
    ByMessage(Operation),
}

/// The fast path: memory that is mapped already, when nothing is in the way.
impl Direct {
    #[inline(always)]
    pub(crate) fn unpinned(&self, key: &RemoteKey) -> Option<&Unpinned> {
        self.access.as_ref()?.unpinned(key.id())
    }

    /// Gives the word's old value.
    #[inline(always)]
    pub(crate) fn try_atomic(
        &self,
        key: &RemoteKey,
        word: (u64, usize),
        operation: AtomicOp,
    ) -> Option<u64> {
        self.access.as_ref()?.atomic(
            key.id(),
            word,
            #[inline(always)]
            |word| operation.apply(word),
        )
    }

    #[inline(always)]
    pub(crate) fn is_possible(&self) -> bool {
        self.access.is_some()
    }
}

/// Starting.
impl Direct {
    pub(crate) fn new(link: LinkId, access: Option<Box<DirectAccess>>) -> Self {
        let pending = Operations::new(Kind::Access);
        Self { link, access, pending, polling: Polling::default(), awaits_pong: false }
    }

    /// The region of `key`, if it can be mapped.
    pub(crate) fn map(&mut self, key: &RemoteKey) -> Option<MappedRegion> {
        let access = self.access.as_mut()?;
        access.attach(key.id(), Direction::Get)?;
        access.mapping(key.id())
    }

    pub(crate) fn start(
        &mut self,
        io: &mut Interface,
        (gpu, conns): (&mut GpuCopies, &mut Connections),
        initiator: &mut Initiator,
        operation: Operation,
    ) -> Start {
        let Some(path) = self.path_of(&operation) else { return Start::ByMessage(operation) };
        let mut is_behind = initiator.has_unapplied_puts() || !conns[self.link].is_unblocked();
        if path == Path::Cma {
            // Messages reach the same bytes, so every one of them comes first.
            is_behind |= self.has_messages_outstanding(conns);
            let is_small = operation.buffer.len() <= conns[self.link].caps().eager_limit;
            if is_small && self.prefers_message(io, conns, is_behind) {
                return Start::ByMessage(operation);
            }
        }
        if !is_behind && operation.buffer.is_immediate() {
            return match self.make(conns, path, &operation) {
                Some(result) => Start::Done(path, result),
                None => Start::ByMessage(operation),
            };
        }
        if operation.action == Action::Put(SendMode::Immediate) {
            return Start::ByMessage(operation);
        }
        initiator.confirm_puts(conns, None);
        let endpoint = EndpointId::new(self.link, operation.endpoint);
        let booking = conns.book_outgoing(endpoint, operation.buffer.len());
        let pending = Pending { operation, booking, is_copying: false };
        let id = self.pending.insert(conns.next_serial(), |_| pending);
        let is_submitted = !is_behind && path == Path::GpuIpc && self.submit(gpu, conns, id);
        if !is_submitted {
            conns[self.link].enqueue(Lane::Ordered, id);
        }
        Start::Pending(id)
    }

    /// Whether the answer to a ping is about to come, which only progress would show. Asking clears it.
    #[inline]
    pub(crate) fn take_awaits_pong(&mut self) -> bool {
        std::mem::take(&mut self.awaits_pong)
    }

    /// Makes the queued operation `id`, or has the GPU start on it.
    pub(crate) fn take_turn(
        &mut self,
        gpu: &mut GpuCopies,
        conns: &mut Connections,
        id: u64,
    ) -> Turn {
        let is_behind = self.has_messages_outstanding(conns);
        let Some(Pending { operation, .. }) = self.pending.get_mut(id) else { return Turn::Taken };
        match is_ready(gpu, id, &mut operation.buffer) {
            Ok(true) if is_behind => return Turn::Wait,
            Ok(true) => {}
            Ok(false) => {
                conns[self.link].wait_for(Wait::Device);
                return Turn::Wait;
            }
            Err(error) => {
                self.end(gpu, conns, id, Some(error));
                return Turn::Taken;
            }
        }
        if self.submit(gpu, conns, id) {
            return Turn::Taken;
        }
        let Some(Pending { mut operation, booking, .. }) = self.pending.remove(id) else {
            return Turn::Taken;
        };
        gpu.release(id);
        conns[self.link].unbook(booking);
        let path = self.path_of(&operation).filter(|&path| path != Path::GpuIpc);
        if let Some(result) = path.and_then(|path| self.make(conns, path, &operation)) {
            self.complete(conns, &operation, result.err());
            return Turn::Taken;
        }
        // A flush may be queued behind it already, with no echo to confirm it.
        if let Action::Put(mode) = &mut operation.action {
            *mode = SendMode::Synchronous;
        }
        Turn::ByMessage(operation)
    }

    /// The path by which `operation` can be made directly, if there is one.
    #[inline]
    fn path_of(&mut self, Operation { action, key, buffer, .. }: &Operation) -> Option<Path> {
        let path = self.access.as_mut()?.attach(key.id(), action.direction())?;
        let is_on_host = buffer.memory_type().is_host();
        let is_possible = match (action, path) {
            (Action::Atomic(..), _) => path == Path::Mapped,
            (_, Path::Mapped) => is_on_host,
            // A list would take a system call or a copy for each of its parts.
            _ => is_on_host == (path == Path::Cma) && buffer.contiguous().is_some(),
        };
        is_possible.then_some(path)
    }

    fn has_messages_outstanding(&self, conns: &Connections) -> bool {
        let on_gpu = self.access.as_ref().map_or(0, |access| access.copies_in_flight());
        conns[self.link].accesses() > on_gpu
    }

    fn prefers_message(
        &mut self,
        io: &mut Interface,
        conns: &mut Connections,
        is_in_burst: bool,
    ) -> bool {
        let (link, now) = (self.link, Instant::now());
        self.polling.look(now, |ping| conns[link].is_answered(ping));
        self.awaits_pong = self.polling.count(now, || conns[link].ping(io));
        self.polling.prefers_message(now, is_in_burst)
    }

    /// Makes an operation on host memory. Gives nothing if it has to go by message after all.
    #[inline(always)]
    fn make(
        &mut self,
        conns: &mut Connections,
        path: Path,
        Operation { action, key, access, buffer, .. }: &Operation,
    ) -> Option<Result<()>> {
        if let Action::Atomic(width, operation) = *action {
            let old = self.try_atomic(key, (access.offset, width), operation)?;
            return Some(write_word(buffer, width, old));
        }
        let (direct, direction, mut done) = (self.access.as_mut()?, action.direction(), 0);
        loop {
            let part = buffer.direct(done)?;
            direct.copy(key.id(), direction, access.offset + done as u64, part).then_some(())?;
            done += part.len();
            if done == buffer.len() {
                conns.statistics_mut().count_accesses(direction, path, 1);
                return Some(Ok(()));
            }
        }
    }

    /// Gives the operation `id` to the GPU, if it is a copy between GPU memory that can start now.
    fn submit(&mut self, gpu: &mut GpuCopies, conns: &mut Connections, id: u64) -> bool {
        let (Some(pending), Some(direct)) = (self.pending.get_mut(id), &mut self.access) else {
            return false;
        };
        let Operation { action, key, access, buffer, .. } = &mut pending.operation;
        let theirs = (key.id(), action.direction(), access.offset);
        pending.is_copying = !buffer.memory_type().is_host()
            && is_ready(gpu, id, buffer).unwrap_or(false)
            && buffer.contiguous().is_some_and(|ours| direct.submit(gpu, id, theirs, ours));
        if pending.is_copying {
            let conn = &mut conns[self.link];
            conn.begin_access(&mut pending.booking);
            conn.wait_for(Wait::Device);
        }
        pending.is_copying
    }
}

/// Ending. An operation that the GPU has cannot be stopped, and needs nothing more of the peer.
impl Direct {
    /// Ends those that the GPU has finished. Returns whether there were any.
    #[inline]
    pub(crate) fn collect(&mut self, gpu: &mut GpuCopies, conns: &mut Connections) -> bool {
        let mut worked = false;
        while let Some(direct) = self.access.as_mut().filter(|it| it.copies_in_flight() > 0) {
            let Some((id, result)) = direct.next_copied(gpu) else {
                conns[self.link].wait_for(Wait::Device);
                break;
            };
            if let Some(pending) = self.pending.get_mut(id).filter(|_| result.is_ok()) {
                let direction = pending.operation.action.direction();
                conns.statistics_mut().count_accesses(direction, Path::GpuIpc, 1);
            }
            self.end(gpu, conns, id, result.err());
            worked = true;
        }
        worked
    }

    /// Whether [`collect`](Self::collect) has anything to wait for.
    #[inline]
    pub(crate) fn is_copying(&self) -> bool {
        self.access.as_ref().is_some_and(|it| it.copies_in_flight() > 0)
    }

    /// Stops an operation that is queued. Returns whether it did.
    pub(crate) fn cancel(&mut self, gpu: &mut GpuCopies, conns: &mut Connections, id: u64) -> bool {
        let is_queued = self.pending.get_mut(id).is_some_and(|pending| !pending.is_copying);
        if is_queued {
            self.end(gpu, conns, id, Some(cancelled()));
        }
        is_queued
    }

    /// Ends with `cause` the queued operations `of` one endpoint, or of them all.
    pub(crate) fn stop(
        &mut self,
        (gpu, conns): (&mut GpuCopies, &mut Connections),
        of: Option<u32>,
        cause: &Error,
    ) {
        for id in self.pending.ids() {
            if let Some(Pending { operation, is_copying: false, .. }) = self.pending.get_mut(id)
                && of.is_none_or(|endpoint| endpoint == operation.endpoint)
            {
                self.end(gpu, conns, id, Some(cause.clone()));
            }
        }
    }

    /// Unmaps the peer's memory, once the link has ended and nothing is in flight.
    pub(crate) fn drop_access(&mut self) {
        self.access = None;
    }

    fn end(&mut self, gpu: &mut GpuCopies, conns: &mut Connections, id: u64, error: Option<Error>) {
        let Some(Pending { operation, booking, .. }) = self.pending.remove(id) else { return };
        gpu.release(id);
        conns[self.link].unbook(booking);
        self.complete(conns, &operation, error);
    }

    fn complete(&self, conns: &mut Connections, operation: &Operation, error: Option<Error>) {
        let envelope = Envelope { tag: 0, length: operation.buffer.len(), sender: conns.local() };
        let completion =
            Completion { token: operation.token, outcome: Outcome { envelope, error } };
        conns[self.link].complete(completion);
    }
}

/// Reporting.
impl Direct {
    pub(crate) fn survey(&self, conns: &Connections, survey: &mut Survey<'_>) {
        for (id, Pending { operation, is_copying, .. }) in self.pending.iter() {
            let (direction, subject) = match operation.action {
                Action::Put(_) => (report::Direction::Out, Subject::Put),
                Action::Get => (report::Direction::In, Subject::Get),
                Action::Atomic(..) => (report::Direction::Out, Subject::Atomic),
            };
            let (sequence, peer) = (conns.sequence_of(id), Some(conns[self.link].remote()));
            let (token, length) = (Some(operation.token), operation.access.length);
            let stage = if *is_copying { Stage::Moving(Path::GpuIpc) } else { Stage::Queued };
            let finding = Finding { sequence, token, direction, peer, subject, length, stage };
            survey.add(List::Transfers, finding);
        }
    }
}

/// Gives `buffer` the old `value` of an atomic's word of `width` bytes.
#[inline]
pub(crate) fn write_word(buffer: &Buffer, width: usize, value: u64) -> Result<()> {
    match width {
        4 => buffer.write(0, Span::new(&(value as u32).to_ne_bytes())),
        _ => buffer.write(0, Span::new(&value.to_ne_bytes())),
    }
}

/// Whether the buffer of the operation `id` may be touched yet.
fn is_ready(gpu: &mut GpuCopies, id: u64, buffer: &mut Buffer) -> Result<bool> {
    if !buffer.is_ready()? {
        return Ok(false);
    }
    buffer.gpu_regions().next().map_or(Ok(true), |region| gpu.prepare(id, region))
}
