//! The one protocol engine, under both the Rust API and the C ABI.
//!
//! It never calls its user's code, and blocks only to shut down. An operation either finishes at
//! once or is reported later as an [`Event`], which the caller acts on after letting go of the engine.
//!
//! This file and `sockets.rs` have the entry points. Each checks its arguments and hands over to one protocol.

mod dispatch;
mod domain;
mod fast_path;
mod progress;
mod protocols;
mod sockets;

use std::sync::Arc;
use std::sync::atomic::{self, Ordering};
use std::time::{Duration, Instant};

use tagwire_ucs::config::Transport;
use tagwire_ucs::memory::MemoryType;
use tagwire_ucs::sys::fork::Origin;
use tagwire_ucs::{Error, ErrorKind, Result};
pub use tagwire_uct::cm::{ListenerId, Request as ConnectionRequest, Sockets};
pub use tagwire_uct::direct::{Direction, MappedRegion};
use tagwire_uct::{Address, Interface, LinkId, Path, Sent, WorkerId};

pub use self::domain::Domain;
use self::progress::Stall;
use self::protocols::Protocols;
pub use crate::completion::{
    Arrival, ClaimId, EndpointId, Envelope, Event, Handle, Outcome, Quick, Started, Token,
    Withdrawal,
};
use crate::completion::{Awaited, Completion, Operation, cancelled};
use crate::conn::{Connection, Connections, Kind, Lane};
pub use crate::conn::{Flush, Statistics};
pub use crate::datatype::{Buffer, Pipe};
use crate::matcher::Match;
use crate::report::{Age, Call, Dialect, HangWatch, Report, Survey, Timeline, Verdict, Wait};
pub use crate::rma::shortcut::Shortcut;
use crate::rma::{self, Start};
pub use crate::rma::{Action, Block, Registration, RemoteKey};
pub use crate::rndv::SendMode;
use crate::rndv::{Outgoing, Rendezvous, Route};
pub use crate::stream::Until;
pub use crate::wire::Addressee;
use crate::wire::{self, Label, Reason};
use crate::{am, inbox};

/// A worker without the safe wrapper: no lock, no waiting, and raw [`Buffer`]s.
///
/// Every buffer must stay valid until its operation has been reported done, or until
/// [`shut_down`](Self::shut_down) has returned true.
pub struct Engine {
    /// Apart from the links, which hand it frames while they are borrowed.
    protocols: Protocols,
    io: Interface,
    origin: Origin,
    stall: Stall,
    /// How many more small direct accesses may be made before one makes progress in passing.
    direct_budget: isize,
    is_shut_down: bool,
    timeline: Timeline,
    dialect: Option<Arc<dyn Dialect>>,
    hang_after: Option<Duration>,
    hang_watch: HangWatch,
}

/// How much each link had been given at some moment.
pub(crate) struct Marks(Vec<(LinkId, u64)>);

/// The worker.
impl Engine {
    /// Makes a worker with an address of its own.
    pub fn new(domain: &impl AsRef<Domain>) -> Result<Self> {
        Ok(Self::with_interface(domain, Interface::new(domain.as_ref().config())?))
    }

    /// Makes a worker on the transports of `io`.
    pub fn with_interface(domain: &impl AsRef<Domain>, io: Interface) -> Self {
        let protocols = Protocols::new(io.address().id(), domain.as_ref());
        Self {
            protocols,
            io,
            origin: Origin::here(),
            stall: Stall::default(),
            direct_budget: 0,
            is_shut_down: false,
            timeline: Timeline::new(),
            dialect: None,
            hang_after: domain.as_ref().config().hang_after,
            hang_watch: HangWatch::default(),
        }
    }

    /// How peers reach this worker.
    pub fn address(&self) -> &Address {
        self.io.address()
    }

    /// What this worker has carried so far.
    pub fn statistics(&self) -> Statistics {
        self.protocols.conns.statistics()
    }

    /// Fails in a forked child, where no operation of this engine will ever complete.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.origin.check()
    }

    /// Notes that the helper thread drives this engine while its owner is away.
    pub(crate) fn note_attended(&mut self) {
        self.protocols.responder.note_attended();
    }

    /// Loads what copies in the GPU context of `near` need. That waits for the kernels running
    /// there, so doing it early spares the first transfer.
    pub fn warm_up(&mut self, near: &Buffer) -> Result<()> {
        self.check()?;
        self.protocols.rndv.warm_up(near)
    }
}

/// Explaining a hang.
impl Engine {
    /// What this worker holds that is not finished.
    pub fn report(&mut self) -> Report {
        let worker = self.address().id();
        self.survey(None).report(worker)
    }

    /// Notes that all operations so far began before now, which is how reports know their ages.
    /// Call it wherever a few nanoseconds do not count. It reads the clock only if there are new ones.
    pub fn note_time(&mut self) {
        self.timeline.note(self.protocols.counters(), Instant::now);
    }

    /// For a caller that waits in a loop of its own, and has found nothing to do for a while or has just
    /// [armed](Self::arm) the engine. Warns once if it has waited long beside an unmatched message.
    pub fn watch_for_hang(&mut self) {
        self.note_time();
        let is_possible = self.protocols.tags.has_unexpected() && !self.hang_watch.has_warned();
        let Some(hang_after) = self.hang_after.filter(|_| is_possible) else { return };
        let activity = self.protocols.activity();
        match self.hang_watch.on_idle((Instant::now(), hang_after), activity, self.is_armed()) {
            Some(Verdict::Wait(delay)) if self.is_armed() => self.io.wake_within(delay),
            Some(Verdict::Look(waited)) => {
                let wait = self.describe_wait(&Call::Loop);
                if wait.is_suspect(hang_after / 2) {
                    self.hang_watch.note_warned();
                    let (worker, waited) = (wait.worker(), Age(waited));
                    tagwire_ucs::warn(format_args!("{worker} has waited {waited} in {wait}"));
                }
            }
            _ => {}
        }
    }

    /// A report from the viewpoint of a blocking call.
    pub(crate) fn describe_wait(&mut self, call: &Call) -> Wait {
        let worker = self.address().id();
        self.survey(Some(call)).wait(worker, call)
    }

    /// How long a blocking call waits before it counts as a possible hang, if it ever does.
    pub fn hang_after(&self) -> Option<Duration> {
        self.hang_after
    }

    pub(crate) fn set_dialect(&mut self, dialect: Arc<dyn Dialect>) {
        self.dialect = Some(dialect);
    }

    pub(crate) fn dialect(&self) -> Option<Arc<dyn Dialect>> {
        self.dialect.clone()
    }

    /// Shows the dialect an active message that is leaving the engine, whose handler may not run soon.
    #[inline(always)]
    pub(crate) fn overhear(&self, Arrival { envelope, id, header, .. }: &Arrival) {
        if let Some(dialect) = &self.dialect {
            dialect.overhear(envelope.sender, *id, header);
        }
    }

    /// How many tagged messages have ever come before their receives.
    pub(crate) fn unexpected_so_far(&self) -> u64 {
        self.protocols.counters().unexpected
    }

    pub(crate) fn marks(&self) -> Marks {
        let links = self.protocols.conns.live_links().into_iter();
        Marks(links.map(|link| (link, self.io.mark(link))).collect())
    }

    /// Whether all before `marks` is with the peers' hosts, on the links that still work.
    pub(crate) fn is_delivered_until(&mut self, Marks(marks): &Marks) -> bool {
        self.note_activity();
        marks.iter().all(|&(link, mark)| {
            // Another link may have taken the number, and been given less.
            !self.is_live(link)
                || self.protocols.conns[link]
                    .is_delivered_until(&self.io, mark.min(self.io.mark(link)))
        })
    }

    fn survey<'a>(&'a mut self, call: Option<&'a Call>) -> Survey<'a> {
        self.note_time();
        let mut survey = Survey::new(&self.timeline, self.dialect.as_deref(), call);
        self.protocols.survey(&mut survey);
        survey
    }
}

/// Endpoints.
impl Engine {
    /// An endpoint to `address`. A link is made if there is none, without waiting for the peer.
    ///
    /// All endpoints to one worker share a link, so all our messages to it stay in order.
    pub fn connect(&mut self, address: &Address) -> Result<EndpointId> {
        self.connect_as(address, EndpointId::COMMON)
    }

    /// As [`connect`](Self::connect), for the endpoint with this [number](EndpointId::number).
    pub fn connect_as(&mut self, address: &Address, number: u32) -> Result<EndpointId> {
        self.check()?;
        self.io.disarm();
        // The peer may have called first, and its link serves both ways.
        self.io.accept(&mut self.protocols);
        let link = match self.protocols.conns.usable_link(address.id()) {
            Some(link) => link,
            None => {
                let (link, info) = self.io.connect(address)?;
                self.protocols.add_link(link, info, true);
                link
            }
        };
        let endpoint = self.protocols.conns[link].add_endpoint(number);
        Ok(self.reopened(endpoint))
    }

    /// An endpoint for replying to the sender of a claimed message.
    pub fn sender_of(&mut self, claim: ClaimId) -> Result<EndpointId> {
        self.check()?;
        let link = self.protocols.inbox.link_of(claim).ok_or_else(inbox::no_such_claim)?;
        self.protocols.conns.reply_by(link).map(|endpoint| self.reopened(endpoint))
    }

    /// An endpoint for replying to `sender`, by a link that it still has to us.
    pub fn link_from(&mut self, sender: WorkerId) -> Result<EndpointId> {
        self.check()?;
        self.protocols.conns.reply_to(sender).map(|endpoint| self.reopened(endpoint))
    }

    /// Counts one more use of an endpoint, which needs a [`release`](Self::release) of its own.
    pub fn retain(&mut self, EndpointId { link, number }: EndpointId) {
        if self.protocols.conns.get(link).is_some() {
            self.protocols.conns[link].add_endpoint(number);
        }
    }

    /// Gives up an endpoint. Operations go on, and the link closes once neither side needs it.
    pub fn release(&mut self, peer @ EndpointId { link, number }: EndpointId) {
        if self.connection(link).is_ok() {
            self.close_stream(peer);
            let conn = &mut self.protocols.conns[link];
            conn.remove_endpoint(number);
            if conn.awaits_accept() && conn.references() == 0 && !conn.has_operations() {
                self.cut(link);
            }
            // The request to close goes now, as our user may never make progress again.
            self.protocols.attend(&mut self.io, link);
            self.io.flush();
            self.note_activity();
        }
    }

    /// The worker at the other end, and what carries frames to it.
    pub fn describe(&self, EndpointId { link, .. }: EndpointId) -> Option<(WorkerId, Transport)> {
        self.protocols.conns.get(link).map(|conn| (conn.remote(), conn.transport()))
    }

    /// Why the link has failed, if it has.
    pub fn status(&self, EndpointId { link, .. }: EndpointId) -> Result<()> {
        self.connection(link)?.check()
    }

    /// Starts waiting until the link ends. The operation then fails with the cause.
    pub fn await_loss(&mut self, peer: EndpointId, token: Token) -> Started {
        match self.status(peer) {
            Ok(()) => Started::Pending(self.protocols.waits.add(Awaited::Loss(peer.link), token)),
            Err(error) => self.refuse(error),
        }
    }

    /// The route that `buffer` would take to a plain allocation of `target` memory at the peer,
    /// if the peer's settings are like ours.
    pub fn route(&self, peer: EndpointId, buffer: &Buffer, target: MemoryType) -> Result<Route> {
        self.status(peer)?;
        Ok(self.protocols.rndv.route(&self.protocols.conns[peer.link], buffer, target))
    }

    /// Holds back every later message and access until the earlier accesses have been applied.
    pub fn fence(&mut self, EndpointId { link, .. }: EndpointId) {
        order_direct_accesses();
        if self.connection(link).is_ok_and(Connection::needs_fence) {
            self.protocols.conns[link].fence();
        }
    }

    /// Does so on every link. It visits only those that have had an operation since the last time.
    pub fn fence_all(&mut self) {
        order_direct_accesses();
        if self.origin.is_here() {
            self.protocols.conns.fence_all();
        }
    }

    /// Starts a flush. If the link fails, it completes once every buffer is back, and fails only if
    /// something that we sent did not reach the peer.
    pub fn flush(&mut self, peer: EndpointId, flush: Flush, token: Token) -> Started {
        if let Err(error) = self.connection(peer.link) {
            return self.refuse(error);
        }
        if flush == Flush::Completed {
            self.close_stream(peer);
        }
        order_direct_accesses();
        self.flush_link(peer.link, Some(peer.number), flush, token);
        Started::Pending(Handle::default())
    }

    /// Starts a flush of every endpoint, which visits only the links that have anything outstanding.
    /// A link that has already failed is left out, unless it `reports_losses`: then once.
    pub fn flush_all(&mut self, reports_losses: bool, token: Token) -> Started {
        if let Err(error) = self.check() {
            return self.refuse(error);
        }
        order_direct_accesses();
        self.count_direct(1, 0);
        let Protocols { conns, initiators, events, .. } = &mut self.protocols;
        let links = conns.unflushed(|conn| match conn.is_live() {
            true => !initiators[conn.link()].has_unconfirmed_puts() && conn.is_flushed(&self.io),
            false => !reports_losses || conn.is_flushed(&self.io),
        });
        let outcome = Outcome::without_message(conns.local(), None);
        if links.is_empty() {
            return Started::Done(outcome);
        }
        let part = events.split(token, outcome.envelope, links.len());
        for link in links {
            self.flush_link(link, None, Flush::Departed, part);
        }
        Started::Pending(Handle::default())
    }

    /// Cancels the operations of one endpoint, and completes once their buffers are back. If it is
    /// the last to its worker, it also [ends the link](Self::abort).
    pub fn close_by_force(&mut self, peer: EndpointId, token: Token) -> Started {
        let (link, remote) = match self.connection(peer.link) {
            Ok(conn) => (peer.link, conn.remote()),
            Err(error) => return self.refuse(error),
        };
        self.close_stream(peer);
        let Protocols { conns, initiators, direct, rndv, .. } = &mut self.protocols;
        if conns.references_to(remote) == 1 {
            self.abort(peer);
        } else if conns[link].has_operations_of(peer.number) {
            rndv.stop_endpoint(conns, peer, &closed_by_force());
            initiators[link].stop_endpoint(conns, peer.number, &closed_by_force());
            direct[link].stop((rndv.gpu(), conns), Some(peer.number), &closed_by_force());
        }
        self.protocols.conns[link].await_buffers(token, peer.number);
        self.send_now(link);
        Started::Pending(Handle::default())
    }

    /// Ends the link now, for both sides and every endpoint. Its unfinished operations fail, each
    /// as soon as the peer has stopped copying its buffer.
    pub fn abort(&mut self, peer: EndpointId) {
        if self.status(peer).is_ok() {
            // Two workers that connect at once get a link each. While one lived, the receives that
            // name the other side would wait for ever.
            self.io.accept(&mut self.protocols);
            let conns = &self.protocols.conns;
            for link in conns.links_to(conns[peer.link].remote()).to_vec() {
                self.cut(link);
            }
        }
    }

    /// Ends every link so.
    pub fn abort_all(&mut self) {
        for link in self.protocols.conns.live_links() {
            self.cut(link);
        }
    }

    fn flush_link(&mut self, link: LinkId, endpoint: Option<u32>, flush: Flush, token: Token) {
        let Protocols { conns, initiators, .. } = &mut self.protocols;
        if conns[link].is_live() {
            initiators[link].confirm_puts(conns, endpoint);
        }
        conns[link].flush(&self.io, token, endpoint, flush);
        self.send_now(link);
    }

    /// Tells the peer at once if a new endpoint has taken back our request to close its link.
    fn reopened(&mut self, endpoint: EndpointId) -> EndpointId {
        if !self.protocols.conns[endpoint.link].is_unblocked() {
            self.send_now(endpoint.link);
        }
        endpoint
    }

    fn is_live(&self, link: LinkId) -> bool {
        self.connection(link).is_ok_and(Connection::is_live)
    }

    /// The connection of an endpoint, even if it has failed.
    #[inline]
    fn connection(&self, link: LinkId) -> Result<&Connection> {
        self.check()?;
        self.protocols.conns.get(link).ok_or_else(|| match link == EndpointId::LOST.link {
            true => Error::new(ErrorKind::PeerLost, "the peer has gone"),
            false => Error::invalid("the endpoint has been released"),
        })
    }
}

/// Sending, and one-sided access.
impl Engine {
    /// The longest header of an active message.
    pub const MAX_ACTIVE_HEADER: usize = wire::MAX_ACTIVE_HEADER;

    /// Starts a tagged send.
    pub fn send(
        &mut self,
        peer: EndpointId,
        tag: u64,
        buffer: Buffer,
        mode: SendMode,
        token: Token,
    ) -> Started {
        self.start_send(peer, Ok(Label::Tag(tag)), buffer, mode, token)
    }

    /// Starts an active message for the peer's handler `id`. The header is copied at once.
    pub fn send_active(
        &mut self,
        peer: EndpointId,
        (id, flags): (u16, u8),
        header: &[u8],
        payload: Buffer,
        mode: SendMode,
        token: Token,
    ) -> Started {
        self.start_send(peer, am::label(id, flags, peer.number, header), payload, mode, token)
    }

    /// A pipe for sending `length` bytes to `peer`.
    pub fn pipe_to(&self, peer: EndpointId, length: usize) -> Result<Pipe> {
        Ok(Pipe::for_sending(length, Rendezvous::piece_bytes(self.connection(peer.link)?)))
    }

    /// Has the send or receive of `pipe` go on at the next progress, now that its owner has acted.
    pub fn resume(&mut self, pipe: &Pipe) {
        if let Some(transfer) = pipe.unpark().filter(|&(link, _)| self.is_live(link)) {
            self.protocols.rndv.resume(&mut self.protocols.conns, transfer);
            self.note_activity();
        }
    }

    /// Starts a put, a get or an atomic on a region of the peer.
    pub fn access(
        &mut self,
        peer: EndpointId,
        action: Action,
        block: Block,
        token: Token,
    ) -> Started {
        let (Block { key, offset, buffer }, link) = (block, peer.link);
        if self.protocols.direct.get_mut(link).is_some_and(rma::Direct::take_awaits_pong) {
            self.progress_in_passing();
        }
        let access = match self.status(peer).and_then(|()| action.access(&key, offset, &buffer)) {
            Ok(access) => access,
            Err(error) => return self.refuse(error),
        };
        let Protocols { direct, initiators, rndv, conns, .. } = &mut self.protocols;
        let envelope = Envelope { tag: 0, length: buffer.len(), sender: conns.local() };
        let operation =
            rma::Operation { action, key, access, buffer, endpoint: peer.number, token };
        match direct[link].start(
            &mut self.io,
            (rndv.gpu(), conns),
            &mut initiators[link],
            operation,
        ) {
            Start::Done(path, result) => {
                self.count_direct(if path == Path::Cma { 16 } else { 1 }, envelope.length);
                Started::Done(Outcome { envelope, error: result.err() })
            }
            Start::Pending(id) => {
                self.send_now(link);
                Started::Pending(Handle::outgoing(link, id))
            }
            Start::ByMessage(rma::Operation { action: Action::Put(mode), buffer, .. }) => {
                if mode != SendMode::Synchronous {
                    initiators[link].note_unconfirmed_put(conns, peer.number);
                }
                self.start_send(
                    peer,
                    Ok(Label::Put { key: access.key, offset }),
                    buffer,
                    mode,
                    token,
                )
            }
            Start::ByMessage(operation) => {
                let id = self.protocols.add_message(link, operation);
                self.take_turn(link, id)
            }
        }
    }

    /// Starts one `action` on many blocks. It ends when all have, with the first failure among them.
    pub fn access_all(
        &mut self,
        peer: EndpointId,
        action: Action,
        blocks: Vec<Block>,
        token: Token,
    ) -> Started {
        let length = blocks.iter().fold(0, |sum, block| block.buffer.len().saturating_add(sum));
        let envelope = Envelope { tag: 0, length, sender: self.protocols.conns.local() };
        let fits =
            |Block { key, offset, buffer }: &Block| action.access(key, *offset, buffer).map(drop);
        let error = self.status(peer).and_then(|()| blocks.iter().try_for_each(fits)).err();
        if error.is_some() || blocks.is_empty() {
            return Started::Done(Outcome { envelope, error });
        }
        let part = self.protocols.events.split(token, envelope, blocks.len());
        for block in blocks {
            if let Started::Done(outcome) = self.access(peer, action, block, part) {
                self.protocols.events.complete(Completion { token: part, outcome });
            }
        }
        Started::Pending(Handle::default())
    }

    /// Maps the whole of a region of the peer, if it is host memory that allows that.
    pub fn map(&mut self, peer: EndpointId, key: &RemoteKey) -> Option<MappedRegion> {
        self.status(peer).ok()?;
        self.protocols.direct[peer.link].map(key)
    }

    fn start_send(
        &mut self,
        peer @ EndpointId { link, number }: EndpointId,
        label: Result<Label>,
        buffer: Buffer,
        mode: SendMode,
        token: Token,
    ) -> Started {
        let message = match label.and_then(|label| self.status(peer).map(|()| label)) {
            Ok(label) => Outgoing { label, buffer, mode, owner: Some((number, token)) },
            Err(error) => return self.refuse(error),
        };
        if let Some(started) = self.send_at_once(link, &message, token) {
            return started;
        }
        if mode == SendMode::Immediate {
            return self.refuse(Error::new(ErrorKind::WouldBlock, "the message cannot go at once"));
        }
        let id = self.protocols.rndv.add_send(&mut self.protocols.conns, link, message);
        self.take_turn(link, id)
    }

    /// Sends a message that needs no answer as one frame, if nothing is in its way.
    fn send_at_once(&mut self, link: LinkId, message: &Outgoing, token: Token) -> Option<Started> {
        let (conns, Outgoing { label, buffer, mode, .. }) = (&mut self.protocols.conns, message);
        let (size, cost) =
            (buffer.len() + label.header_length(), Connections::cost_of(label, buffer.len()));
        let needs_answer = matches!(mode, SendMode::Synchronous | SendMode::Rendezvous);
        let conn = &conns[link];
        let is_one_frame =
            || conn.may_send_eager(0, cost) && self.protocols.rndv.is_one_frame(conn, message);
        if needs_answer
            || !buffer.is_immediate()
            || !(conn.may_send_eager(size, cost) || is_one_frame())
        {
            return None;
        }
        let mut outcome = Outcome { envelope: message.envelope(conns), error: None };
        match conns.send_eager(&mut self.io, link, (label, 0), buffer) {
            Ok(Sent::Full) => return None,
            Ok(Sent::Done) => {}
            Ok(Sent::Gathered(mark)) if *mode == SendMode::Immediate => {
                self.io.flush();
                conns[link].note_completed(mark);
            }
            Ok(Sent::Gathered(mark)) => {
                conns[link].complete_at(mark, Completion { token, outcome });
                self.note_activity();
                return Some(Started::Pending(Handle::default()));
            }
            Err(error) => outcome.error = Some(error),
        }
        Some(Started::Done(outcome))
    }

    /// Sends the first frame of the operation `id` if it is the first in its queue, or else queues it.
    fn take_turn(&mut self, link: LinkId, id: u64) -> Started {
        let protocols = &mut self.protocols;
        let is_first = protocols.conns[link].is_unblocked();
        if !(is_first && protocols.announce(&mut self.io, link, id)) {
            protocols.conns[link].enqueue(Lane::Ordered, id);
        } else if protocols.conns[link].has_output() || protocols.rndv.has_output(link) {
            protocols.pump(&mut self.io, link);
        }
        self.note_activity();
        Started::Pending(Handle::outgoing(link, id))
    }

    #[cold]
    fn refuse(&self, error: Error) -> Started {
        Started::Done(Outcome::without_message(self.protocols.conns.local(), Some(error)))
    }
}

/// Receiving.
impl Engine {
    /// Starts a receive of the oldest message that `pattern` accepts.
    pub fn recv(&mut self, pattern: Match, buffer: Buffer, token: Token) -> Started {
        match self.take_message(pattern) {
            Ok(Some(message)) => self.deliver(message, buffer, Some(token)),
            Ok(None) => self.protocols.tags.post(pattern, buffer, token),
            Err(error) => self.refuse(error),
        }
    }

    /// The oldest message that `pattern` accepts, which stays where it is. It fails if there is
    /// none and the one sender that `pattern` names is lost.
    pub fn probe(&mut self, pattern: Match) -> Result<Option<Envelope>> {
        self.check()?;
        self.protocols.tags.probe(&self.protocols.conns, pattern)
    }

    /// Whether that message came after an active message whose event has yet to be taken. A caller
    /// that runs handlers should not show it to its user before then.
    pub fn is_behind_active(&mut self, pattern: Match) -> bool {
        let Protocols { tags, arrivals, .. } = &mut self.protocols;
        !arrivals.is_empty() && tags.sequence_of(pattern).is_some_and(|it| arrivals.precede(it))
    }

    /// As [`recv`](Self::recv), but the receive of such a message is reported behind that event.
    pub fn recv_in_turn(&mut self, pattern: Match, buffer: Buffer, token: Token) -> Started {
        let is_behind = self.is_behind_active(pattern);
        match self.recv(pattern, buffer, token) {
            Started::Done(outcome) if is_behind => {
                self.protocols.events.push(Event::Done(token, outcome));
                Started::Pending(Handle::default())
            }
            started => started,
        }
    }

    /// Starts waiting until there is such a message. A receive may yet take it before the caller looks.
    pub fn await_message(&mut self, pattern: Match, token: Token) -> Started {
        match self.probe(pattern) {
            Ok(Some(envelope)) => Started::Done(Outcome { envelope, error: None }),
            Ok(None) => self.protocols.tags.post_probe(pattern, token),
            Err(error) => self.refuse(error),
        }
    }

    /// As [`probe`](Self::probe), but sets the message aside so that no other receive gets it.
    #[inline(always)]
    pub fn claim(&mut self, pattern: Match) -> Result<Option<(ClaimId, Envelope)>> {
        let Some((stamp, message)) = self.take_message(pattern)? else { return Ok(None) };
        let claim = self.protocols.inbox.claim(&mut self.protocols.conns, stamp, message);
        Ok(Some((claim, Envelope::new(stamp, message.len()))))
    }

    /// Describes a claimed message.
    pub fn claimed(&self, claim: ClaimId) -> Result<Envelope> {
        let (stamp, message) =
            self.protocols.inbox.claimed(claim).ok_or_else(inbox::no_such_claim)?;
        Ok(Envelope::new(*stamp, message.len()))
    }

    /// Starts the receive of a claimed message, which ends the claim.
    pub fn recv_claimed(&mut self, claim: ClaimId, buffer: Buffer, token: Token) -> Started {
        match self.end_claim(claim) {
            Ok(message) => self.deliver(message, buffer, Some(token)),
            Err(error) => self.refuse(error),
        }
    }

    /// The bytes of a claimed message, if they are here and its sender waits for nothing.
    /// Taking them ends the claim.
    pub fn take_claimed(&mut self, claim: ClaimId) -> Option<Vec<u8>> {
        self.protocols.inbox.take_bytes(&mut self.protocols.conns, claim)
    }

    /// Ends a claim without taking the bytes. The sender completes as if they had been received.
    pub fn discard(&mut self, claim: ClaimId) {
        if self.protocols.inbox.link_of(claim).is_none() {
            return;
        }
        match self.end_claim(claim) {
            Ok((_, message)) if message.is_settled() => {
                let Protocols { inbox, rndv, conns, .. } = &mut self.protocols;
                inbox.drop_message((rndv, conns), message, None);
                self.send_if_dirty(message.link());
            }
            Ok(message) => _ = self.deliver(message, Buffer::EMPTY, None),
            Err(_) => {}
        }
    }

    /// Ends a claim without taking the bytes. A sender that waits for the receive fails as
    /// [rejected](ErrorKind::Rejected), with `code`.
    pub fn reject(&mut self, claim: ClaimId, code: i8) {
        if let Ok((_, message)) = self.end_claim(claim) {
            let Protocols { inbox, rndv, conns, .. } = &mut self.protocols;
            inbox.drop_message((rndv, conns), message, Some(Reason::Rejected(code)));
            self.send_now(message.link());
            self.io.flush();
        }
    }

    /// A claim on no bytes that keeps the link of `claim` open for a reply, until it is discarded.
    pub fn keep_sender(&mut self, claim: ClaimId) -> Option<ClaimId> {
        self.protocols.inbox.keep_sender(&mut self.protocols.conns, claim)
    }

    #[inline(always)]
    fn take_message(&mut self, pattern: Match) -> Result<Option<inbox::Message>> {
        self.check()?;
        self.protocols.tags.take(&self.protocols.conns, pattern)
    }

    #[inline(always)]
    fn end_claim(&mut self, claim: ClaimId) -> Result<inbox::Message> {
        self.check()?;
        self.protocols.inbox.end_claim(&mut self.protocols.conns, claim)
    }

    fn deliver(
        &mut self,
        message: inbox::Message,
        buffer: Buffer,
        token: Option<Token>,
    ) -> Started {
        let (link, Protocols { inbox, rndv, conns, .. }) = (message.1.link(), &mut self.protocols);
        let started = inbox.deliver((rndv, conns), message, buffer, token);
        self.send_if_dirty(link);
        started
    }

    #[inline]
    fn send_if_dirty(&mut self, link: LinkId) {
        if self.protocols.conns.is_dirty(link) {
            self.send_now(link);
        }
    }
}

/// Stopping an operation that is not over.
impl Engine {
    /// Stops a receive that has no message yet, or a send of which the peer has not heard.
    ///
    /// Returns whether it did; the operation then ends as [cancelled](ErrorKind::Cancelled).
    pub fn cancel(&mut self, handle: Handle) -> bool {
        self.stop(handle, false) == Withdrawal::Stopped
    }

    /// As [`cancel`](Self::cancel), but also takes back a send that the peer has heard of and, as
    /// far as we know, has not matched. A receive that matches it before the peer hears of this fails.
    pub fn withdraw(&mut self, handle: Handle) -> Withdrawal {
        self.stop(handle, true)
    }

    /// As [`withdraw`](Self::withdraw), but never waits for the peer's answer. The operation may
    /// then end as cancelled though its message was received.
    pub fn abandon(&mut self, handle: Handle) {
        if self.withdraw(handle) == Withdrawal::Asked
            && let Operation::Outgoing(link, id) = handle.operation()
        {
            self.protocols.rndv.abandon(&mut self.protocols.conns, (link, id));
            self.send_now(link);
        }
    }

    fn stop(&mut self, handle: Handle, may_withdraw: bool) -> Withdrawal {
        let Protocols { tags, initiators, direct, rndv, conns, events, waits, .. } =
            &mut self.protocols;
        let stopped_if =
            |is_stopped| if is_stopped { Withdrawal::Stopped } else { Withdrawal::TooLate };
        match handle.operation() {
            _ if !self.origin.is_here() => Withdrawal::TooLate,
            Operation::Posted(place) => {
                let outcome = Outcome::without_message(conns.local(), Some(cancelled()));
                stopped_if(tags.cancel(events, place, outcome))
            }
            Operation::Waiting(id) if let Some(token) = waits.cancel(id) => {
                let outcome = Outcome::without_message(conns.local(), Some(cancelled()));
                events.push(Event::Done(token, outcome));
                Withdrawal::Stopped
            }
            Operation::Reading(stream, id) => {
                let (streams, below) = &mut self.protocols.streams();
                let is_stopped = streams.cancel(below, stream, id);
                self.note_activity();
                stopped_if(is_stopped)
            }
            Operation::Outgoing(link, id) if conns.get(link).is_some() => {
                let withdrawal = match Kind::of(id) {
                    Kind::Request => stopped_if(initiators[link].cancel(conns, id)),
                    Kind::Access => stopped_if(direct[link].cancel(rndv.gpu(), conns, id)),
                    _ => rndv.stop(conns, (link, id), may_withdraw),
                };
                if withdrawal != Withdrawal::TooLate {
                    self.send_now(link);
                    self.io.flush();
                }
                withdrawal
            }
            _ => Withdrawal::TooLate,
        }
    }
}

/// Has the loads and stores of earlier direct accesses take effect before any later ones.
#[inline(always)]
fn order_direct_accesses() {
    atomic::fence(Ordering::SeqCst);
}

fn closed_by_force() -> Error {
    Error::new(ErrorKind::Cancelled, "the endpoint was closed by force")
}
