//! Our end of one link.

use tagwire_ucs::config::Transport;
use tagwire_ucs::{Error, Result};
use tagwire_uct::cm::Sockets;
use tagwire_uct::{Caps, Interface, LinkId, WorkerId};

use super::close::Closing;
use super::credit::{Account, Credit, HEADER_LIMIT, Pool};
use super::delivery::Pings;
use super::endpoints::Endpoints;
use super::flush::{Flushes, Waiter};
use super::ledger::Ledger;
use super::send_queue::{DeferredCompletion, Queued, SendQueue};
use super::{Booking, Flush, Lane};
use crate::completion::{Completion, EndpointId, Event, Events, Outcome, Token};
use crate::report::{Backlog, Peer};
use crate::wire::{Control, END_OF_STREAM};

/// The state of one link that all protocols share. Whoever changes it has had it
/// [marked dirty](super::Connections), so whatever is queued here is sent by the next progress.
pub(crate) struct Connection {
    link: LinkId,
    remote: WorkerId,
    transport: Transport,
    caps: Caps,
    credit: Credit,
    account: Account,
    queue: SendQueue,
    ledger: Ledger,
    flushes: Flushes,
    pings: Pings,
    closing: Closing,
    /// Present if it was made through a listener, and so joins one pair of endpoints alone.
    sockets: Option<Box<Sockets>>,
    /// Whether we have dialled, and have yet to be accepted.
    awaits_accept: bool,
    /// Whether our messages to this worker have gone by this link, so that later ones must too.
    is_route: bool,
    /// The ping whose answer shows that the peer has read our last message on this link.
    last_ping: u64,
    endpoints: Endpoints,
    /// Its messages that no receive has taken.
    messages: usize,
    /// Those of them that are claimed, to which our user may yet reply.
    claims: usize,
    failure: Option<Failure>,
    wait: Option<Wait>,
    has_warned: bool,
}

/// Something to wait for that no descriptor reports, so that a sleeper has to poll.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Wait {
    /// The peer's acknowledgement, or the end of its copy. It may have stalled for long.
    Peer,
    /// A GPU, an adapter or a short timer, which will not be long.
    Device,
}

struct Failure {
    cause: Error,
    /// Whether a frame that we sent, for whichever endpoint, is known not to have arrived.
    has_lost_frames: bool,
    /// Whether any operation's bytes were still here.
    has_lost_operations: bool,
    /// Whether the queue has been emptied, which needs the link's last mark.
    is_settled: bool,
    is_news: bool,
    /// Whether a flush of the whole link has reported it.
    is_flushed: bool,
}

/// What the link is, and how it is doing.
impl Connection {
    pub(super) fn new(
        (link, remote): (LinkId, WorkerId),
        transport: Transport,
        caps: Caps,
        is_ours: bool,
    ) -> Self {
        Self {
            link,
            remote,
            transport,
            caps,
            credit: Credit::new(),
            account: Account::new(),
            queue: SendQueue::default(),
            ledger: Ledger::default(),
            flushes: Flushes::default(),
            pings: Pings::default(),
            closing: Closing::new(is_ours),
            sockets: None,
            awaits_accept: false,
            is_route: false,
            last_ping: 0,
            endpoints: Endpoints::default(),
            messages: 0,
            claims: 0,
            failure: None,
            wait: None,
            has_warned: false,
        }
    }

    pub(crate) fn link(&self) -> LinkId {
        self.link
    }

    #[inline(always)]
    pub(crate) fn remote(&self) -> WorkerId {
        self.remote
    }

    pub(crate) fn transport(&self) -> Transport {
        self.transport
    }

    #[inline(always)]
    pub(crate) fn caps(&self) -> &Caps {
        &self.caps
    }

    /// The ends of its TCP connection, if it was made through a listener.
    pub(crate) fn sockets(&self) -> Option<Sockets> {
        self.sockets.as_deref().copied()
    }

    /// Whether it was made so, and ends with either of its two endpoints.
    #[inline]
    pub(crate) fn is_paired(&self) -> bool {
        self.sockets.is_some()
    }

    pub(crate) fn awaits_accept(&self) -> bool {
        self.awaits_accept
    }

    pub(super) fn pair(&mut self, sockets: Sockets, awaits_accept: bool) {
        (self.sockets, self.awaits_accept) = (Some(Box::new(sockets)), awaits_accept);
        if awaits_accept {
            self.credit.void();
        }
    }

    /// Notes that our call has been accepted, and what carries the link.
    pub(crate) fn on_accepted(&mut self, sockets: Sockets, transport: Transport, caps: Caps) {
        self.pair(sockets, false);
        self.set_carrier(transport, caps);
    }

    /// Notes what carries a link on which nothing has been sent yet.
    pub(crate) fn set_carrier(&mut self, transport: Transport, caps: Caps) {
        (self.transport, self.caps) = (transport, caps);
    }

    #[inline(always)]
    pub(crate) fn is_live(&self) -> bool {
        self.failure.is_none()
    }

    /// Why the link has ended, if it has.
    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        self.failure.as_ref().map_or(Ok(()), |failure| Err(failure.cause.clone()))
    }

    /// Asks for another look soon. It holds until the next [`pump`](Self::begin_pump).
    pub(crate) fn wait_for(&mut self, wait: Wait) {
        self.wait = self.wait.max(Some(wait));
    }

    pub(crate) fn wait(&self) -> Option<Wait> {
        self.wait
    }

    /// Whether anything is left to send, to report or to look at again.
    #[inline]
    pub(crate) fn has_output(&self) -> bool {
        let has_news = self.failure.as_ref().is_some_and(|failure| !failure.is_settled);
        self.has_queued() || !self.flushes.is_empty() || has_news
    }

    /// Whether it works, will stay open, and has no operation, flush or wait to see to.
    #[inline(always)]
    pub(crate) fn is_steady(&self) -> bool {
        let may_close =
            || self.is_paired() || self.closing.is_our_move() || self.closing.is_agreed();
        self.is_live()
            && self.wait.is_none()
            && !self.queue.has_operations()
            && self.flushes.is_empty()
            && !self.has_new_close()
            && (self.references() > 0 || !may_close())
    }

    /// Whether any frame or completion is queued.
    #[inline(always)]
    pub(crate) fn has_queued(&self) -> bool {
        !self.queue.is_empty()
    }

    /// What waits for the link to drain, if anything does.
    pub(crate) fn backlog(&self) -> Option<Backlog> {
        let (unwritten, flushes) = (self.queue.deferred(), self.flushes.len());
        let (peer, transport) = (Peer::Worker(self.remote), self.transport);
        (unwritten + flushes > 0).then_some(Backlog { peer, transport, unwritten, flushes })
    }

    /// Whether the peer has to receive some of our messages before it hears of any more.
    pub(crate) fn is_at_header_limit(&self) -> bool {
        self.ledger.is_at_limit()
    }

    /// Ends it. `is_news` if our user did not ask for that, and should be told. `has_lost` if the
    /// caller knows of something that did not arrive.
    pub(super) fn fail(&mut self, cause: Error, is_news: bool, has_lost: bool, pool: &mut Pool) {
        self.failure = Some(Failure {
            cause,
            has_lost_frames: has_lost || self.awaits_accept,
            has_lost_operations: self.ledger.has_undelivered(),
            is_settled: false,
            is_news,
            is_flushed: false,
        });
        self.endpoints.note_losses();
        self.credit.void();
        self.account.close(pool);
        for lane in [Lane::Replies, Lane::Ordered] {
            while let Some(queued) = self.queue.pop(lane) {
                if let Queued::Flush(token, endpoint, flush) = queued {
                    self.flushes.push(token, endpoint, flush);
                }
            }
        }
    }
}

/// Sending.
impl Connection {
    /// Whether a frame with `size` bytes, which takes `cost` of our credit, may go at once.
    #[inline(always)]
    pub(crate) fn may_send_eager(&self, size: usize, cost: usize) -> bool {
        size <= self.caps.eager_limit && self.credit.covers(cost) && self.is_unblocked()
    }

    /// Whether no earlier operation of our user's is still waiting for its turn.
    #[inline(always)]
    pub(crate) fn is_unblocked(&self) -> bool {
        self.queue.lane(Lane::Ordered).is_empty()
    }

    pub(crate) fn has_credit(&self, cost: usize) -> bool {
        self.credit.covers(cost)
    }

    /// Whether the peer has said that no more credit is coming for now.
    pub(crate) fn is_credit_refused(&self) -> bool {
        self.credit.is_refused()
    }

    #[inline(always)]
    pub(crate) fn spend_credit(&mut self, cost: usize) {
        self.credit.spend(cost);
    }

    /// Whether the peer has room for one more of our headers. The first refusal prints a warning.
    #[inline]
    pub(crate) fn may_announce(&mut self) -> bool {
        if self.ledger.is_at_limit() && !std::mem::replace(&mut self.has_warned, true) {
            tagwire_ucs::warn(format_args!(
                "worker {} has all the unmatched messages from us that it may ({HEADER_LIMIT} \
                 headers); later ones wait here until it receives some",
                self.remote
            ));
        }
        !self.ledger.is_at_limit()
    }

    /// Queues the operation `id` for its turn.
    #[inline]
    pub(crate) fn enqueue(&mut self, lane: Lane, id: u64) {
        self.queue.push(lane, Queued::Operation(id));
    }

    /// Gives the turn that has come in the ordered lane to the operation `id`.
    pub(crate) fn pass_turn_to(&mut self, id: u64) {
        self.queue.replace_first(Lane::Ordered, Queued::Operation(id));
    }

    /// Ends the turn of the operation that [`first_queued`](super::Connections::first_queued) gave.
    #[inline]
    pub(crate) fn dequeue(&mut self, lane: Lane) {
        self.queue.pop(lane);
    }

    #[inline]
    pub(crate) fn send_control(&mut self, control: Control) {
        if self.is_live() {
            self.queue.push_control(control, None);
        }
    }

    /// Asks the peer to store the message `id`, for which it may have no receive.
    pub(crate) fn hand_over(&mut self, id: u64, wants_receipt: bool) {
        self.flushes.set_peer_full(false);
        self.send_control(Control::HandOver(id, wants_receipt));
    }

    /// How many frames the peer's own frames have made us queue.
    #[inline]
    pub(crate) fn queued_answers(&self) -> usize {
        self.queue.answers()
    }

    /// Whether a [`fence`](Self::fence) would hold anything back.
    #[inline]
    pub(crate) fn needs_fence(&self) -> bool {
        // A put that has already completed is applied on arrival, ahead of any later frame.
        let is_needed = match self.queue.lane(Lane::Ordered).back() {
            None => self.ledger.has_accesses(),
            Some(last) => !matches!(last, Queued::Fence),
        };
        is_needed && self.is_live()
    }

    /// Holds back every later operation until the earlier accesses have been applied.
    pub(crate) fn fence(&mut self) {
        self.queue.push(Lane::Ordered, Queued::Fence);
    }

    /// Queues a frame with no body behind the messages, and ahead of later ones.
    pub(crate) fn send_in_order(&mut self, control: &Control) {
        if self.is_live() {
            let (kind, word) = control.encode(&mut Vec::new());
            self.queue.push(Lane::Ordered, Queued::Notice(kind, word));
        }
    }

    /// Starts a flush of one endpoint, or of them all.
    pub(crate) fn flush(&mut self, io: &Interface, token: Token, of: Option<u32>, flush: Flush) {
        let counts = of.map(|endpoint| self.endpoints.get(endpoint));
        if let Some(endpoint) = of {
            self.endpoints.update(endpoint, |counts| counts.flushes += 1);
        }
        let last = self.queue.lane(Lane::Ordered).back();
        let must_queue = self.is_paired() || matches!(last, Some(Queued::Notice(END_OF_STREAM, _)));
        if !self.is_live() {
            self.flushes.push(token, of, flush);
        } else if !must_queue
            && counts.is_some_and(|counts| counts.operations + counts.flushes == 0)
        {
            // The link has all its frames, so it need not wait behind other endpoints' operations.
            self.flushes.push_departing(token, of, io.mark(self.link));
        } else {
            self.queue.push(Lane::Ordered, Queued::Flush(token, of, flush));
        }
    }

    /// Reports `token` once every operation of `endpoint`, which the caller has stopped, is over.
    pub(crate) fn await_buffers(&mut self, token: Token, endpoint: u32) {
        self.endpoints.update(endpoint, |counts| counts.flushes += 1);
        self.flushes.push_forced(token, endpoint);
    }

    /// Whether a flush of every endpoint would have nothing to wait for, or to report.
    pub(crate) fn is_flushed(&self, io: &Interface) -> bool {
        if let Some(failure) = &self.failure {
            return failure.is_flushed || !failure.is_news || self.endpoints.references() == 0;
        }
        let mark = io.mark(self.link);
        !self.ledger.has_undelivered()
            && !self.endpoints.has_refusals()
            && (self.pings.confirms(mark) || io.is_delivered_until(self.link, mark))
    }

    /// Whether a close is waiting for this operation, which should then not wait for its receive.
    #[inline]
    pub(crate) fn is_closing(&self, booking: &Booking) -> bool {
        self.flushes.is_closing(booking.endpoint())
    }

    /// Whether a close has begun since [`take_new_close`](Self::take_new_close).
    #[inline]
    pub(crate) fn has_new_close(&self) -> bool {
        self.flushes.has_new_close()
    }

    pub(crate) fn take_new_close(&mut self) {
        self.flushes.take_new_close();
    }

    #[inline]
    pub(super) fn begin_pump(&mut self) {
        self.wait = None;
    }

    /// The first entry of `lane` that is not a flush, or a fence that has nothing to wait for.
    #[inline]
    pub(super) fn first_queued(&mut self, lane: Lane) -> Option<Queued> {
        loop {
            match *self.queue.lane(lane).front()? {
                Queued::Flush(..) if self.awaits_accept => return None,
                Queued::Flush(token, endpoint, flush) => self.flushes.push(token, endpoint, flush),
                // It may take back what one of those says.
                Queued::Notice(..) if self.queue.has_control() => return None,
                Queued::Fence if !self.ledger.has_accesses() => {}
                other => return Some(other),
            }
            self.queue.pop(lane);
        }
    }

    #[inline]
    pub(super) fn write_control(&mut self, io: &mut Interface, scratch: &mut Vec<u8>) -> bool {
        self.queue.has_control()
            && self.is_live()
            && self.queue.send_control(io, self.link, scratch)
    }
}

/// Booking operations, and completing them.
impl Connection {
    #[inline(always)]
    pub(super) fn book_outgoing(&mut self, endpoint: u32, length: usize) -> Booking {
        self.endpoints.update(endpoint, |counts| {
            counts.operations += 1;
            counts.undelivered += 1;
        });
        self.ledger.open(Some(length)).of(endpoint)
    }

    /// Books a receive, or something that we do for the peer.
    #[inline]
    pub(crate) fn book(&mut self) -> Booking {
        self.ledger.open(None)
    }

    /// Books that the peer has heard of an operation, and keeps `header_bytes` of the user's for it.
    #[inline]
    pub(crate) fn announce(&mut self, booking: &mut Booking, header_bytes: usize) {
        self.ledger.announce(booking, header_bytes);
    }

    /// Has later flushes and fences wait for an operation.
    pub(crate) fn begin_access(&mut self, booking: &mut Booking) {
        self.ledger.begin_access(booking, self.flushes.begin_access());
    }

    /// Has the next flush that covers an access fail with `refusal`.
    pub(crate) fn blame(&mut self, booking: &Booking, refusal: Error) {
        let Some((flush, endpoint)) = booking.flush().zip(booking.endpoint()) else { return };
        match self.flushes.covering(flush, endpoint) {
            Some(waiter) => waiter.refusal = Some(refusal),
            None => self.endpoints.blame(endpoint, refusal),
        }
    }

    /// Books that a send's bytes are all with the peer, and only its match is missing.
    #[inline(always)]
    pub(crate) fn deliver(&mut self, booking: &mut Booking) {
        if let Some(endpoint) = booking.endpoint().filter(|_| !booking.is_delivered()) {
            self.endpoints.update(endpoint, |counts| counts.undelivered -= 1);
        }
        self.ledger.deliver(booking);
    }

    /// Has an operation go on without its endpoint, which then neither waits for it nor hears of it.
    pub(crate) fn disown(&mut self, booking: &mut Booking) {
        self.leave_endpoint(booking);
        booking.disown();
    }

    #[inline]
    fn leave_endpoint(&mut self, booking: &Booking) {
        if let Some(endpoint) = booking.endpoint() {
            self.endpoints.update(endpoint, |counts| {
                counts.operations -= 1;
                counts.undelivered -= usize::from(!booking.is_delivered());
            });
        }
    }

    /// How many accesses have begun and are not over.
    #[inline]
    pub(crate) fn accesses(&self) -> usize {
        self.ledger.accesses()
    }

    pub(crate) fn outgoing_bytes(&self) -> usize {
        self.ledger.outgoing_bytes()
    }

    pub(crate) fn has_operations(&self) -> bool {
        !self.ledger.is_empty()
    }

    pub(crate) fn has_undelivered(&self) -> bool {
        self.ledger.has_undelivered()
    }

    /// Ends an operation, whose completion must then go to [`complete`](Self::complete) or one of its
    /// deferred forms.
    #[inline]
    pub(crate) fn unbook(&mut self, booking: Booking) {
        self.leave_endpoint(&booking);
        if let Some(flush) = self.ledger.close(booking) {
            self.flushes.end_access(flush);
        }
    }

    #[inline]
    pub(crate) fn complete(&mut self, completion: Completion) {
        self.queue.push_due(completion);
    }

    /// Reports that the operation `token` is [stalled](Event::Stalled).
    pub(crate) fn stall(&mut self, token: Token) {
        self.queue.push_stalled(token);
    }

    /// Reports `completion` once `notice`, for which the peer is waiting, has left.
    #[inline]
    pub(crate) fn complete_after(&mut self, notice: Control, completion: Completion) {
        if !self.is_live() {
            return self.complete(completion);
        }
        let is_send = !matches!(notice, Control::Received(_));
        self.queue.push_control(notice, Some(DeferredCompletion { completion, is_send }));
    }

    /// Reports the `completion` of a send once the link has written up to `mark`.
    pub(crate) fn complete_at(&mut self, mark: u64, completion: Completion) {
        self.queue.push_unwritten(mark, DeferredCompletion { completion, is_send: true });
    }

    /// Notes that a send has completed whose last frame lies before `mark`.
    #[inline]
    pub(crate) fn note_completed(&mut self, mark: u64) {
        self.queue.note_completed(mark);
    }

    /// The link's mark after the last send that has completed.
    pub(crate) fn completed_mark(&self) -> u64 {
        self.queue.completed_mark()
    }

    /// Whether all before `mark` is with the peer's host. If not, asks the peer to say so soon.
    pub(crate) fn is_delivered_until(&mut self, io: &Interface, mark: u64) -> bool {
        if self.pings.confirms(mark) || io.is_delivered_until(self.link, mark) {
            return true;
        }
        self.wait_for(Wait::Peer);
        if !self.pings.will_confirm(mark) {
            self.ping(io);
        }
        false
    }

    /// Reports the operations and flushes that are over. Returns whether there were any.
    #[inline]
    pub(super) fn report(&mut self, io: &Interface, local: WorkerId, events: &mut Events) -> bool {
        if self.failure.is_some() {
            self.settle_failure(io, events);
        }
        let is_any = self.queue.report(io, self.link, events);
        if self.flushes.is_empty() {
            return is_any;
        }
        let due = self.due_flushes(io);
        let mut is_any = is_any || !due.is_empty();
        for close in self.flushes.take_held_up() {
            events.push(Event::HeldUp(close));
            is_any = true;
        }
        for waiter in due {
            let (token, error) = (waiter.token, self.end_flush(waiter));
            events.complete(Completion { token, outcome: Outcome::without_message(local, error) });
        }
        is_any
    }

    /// The same for one that [is steady](Self::is_steady), after sending its control frames.
    #[inline(always)]
    pub(super) fn settle(
        &mut self,
        io: &mut Interface,
        scratch: &mut Vec<u8>,
        events: &mut Events,
    ) -> bool {
        self.write_control(io, scratch) | self.queue.report(io, self.link, events)
    }

    #[cold]
    fn settle_failure(&mut self, io: &Interface, events: &mut Events) {
        let Some(failure) = self.failure.as_mut().filter(|it| !it.is_settled) else { return };
        let mark = io.mark(self.link);
        let is_delivered = io.is_delivered(self.link) || (mark > 0 && self.pings.confirms(mark));
        failure.has_lost_frames |=
            self.queue.abandon(io.written(self.link), &failure.cause) | !is_delivered;
        failure.is_settled = true;
        self.queue.report(io, self.link, events);
        if failure.is_news {
            for number in self.endpoints.held() {
                let endpoint = EndpointId::new(self.link, number);
                events.push(Event::PeerLost(endpoint, failure.cause.clone()));
            }
        }
    }

    fn due_flushes(&mut self, io: &Interface) -> Vec<Waiter> {
        if !self.is_live() {
            // Every buffer must be back first.
            return if self.ledger.is_empty() { self.flushes.take_all() } else { Vec::new() };
        }
        if !self.queue.has_control() {
            self.flushes.depart(io.mark(self.link), |endpoint| match endpoint {
                Some(endpoint) => self.endpoints.get(endpoint).undelivered > 0,
                None => self.ledger.has_undelivered(),
            });
        }
        let mut due = self.flushes.take_forced(|it| self.endpoints.get(it).operations == 0);
        while self.flushes.next_mark().is_some_and(|mark| self.is_delivered_until(io, mark)) {
            due.extend(self.flushes.pop_departed());
        }
        due
    }

    /// Gives the error of a flush that is due, if it has one.
    fn end_flush(&mut self, Waiter { endpoint, refusal, .. }: Waiter) -> Option<Error> {
        let refusal = refusal.or_else(|| self.endpoints.take_refusal(endpoint));
        let loss = self.failure.as_mut().and_then(|failure| {
            failure.is_flushed |= endpoint.is_none();
            let has_lost_operations =
                endpoint.map_or(failure.has_lost_operations, |it| self.endpoints.get(it).has_lost);
            (failure.has_lost_frames || has_lost_operations).then(|| failure.cause.clone())
        });
        if let Some(endpoint) = endpoint {
            self.endpoints.update(endpoint, |counts| counts.flushes -= 1);
        }
        loss.or(refusal)
    }

    /// Whether the peer has answered the ping with this number.
    pub(crate) fn is_answered(&self, ping: u64) -> bool {
        self.pings.is_answered(ping)
    }

    /// Queues a ping, and returns its number.
    pub(crate) fn ping(&mut self, io: &Interface) -> u64 {
        self.send_control(Control::Ping);
        self.pings.send(io.mark(self.link))
    }
}

/// Receiving.
impl Connection {
    /// Books a message's arrival against the peer's credit. Returns whether that is running low.
    #[inline(always)]
    pub(super) fn admit(&mut self, cost: usize) -> Result<bool> {
        self.account.spend(cost)
    }

    /// Whether the peer has ever had credit. If not, only the bytes that it has handed over are here.
    pub(crate) fn has_allowance(&self) -> bool {
        self.account.has_allowance()
    }

    pub(super) fn account(&mut self) -> &mut Account {
        &mut self.account
    }

    /// Books a message that waits for its receive.
    #[inline(always)]
    pub(super) fn hold(&mut self, cost: usize) {
        self.account.hold(cost);
        self.messages += 1;
    }

    /// Books that message's departure. Returns whether the connection may now have something to do.
    #[inline(always)]
    pub(super) fn release(&mut self, cost: usize, pool: &mut Pool) -> bool {
        self.messages -= 1;
        self.account.release(cost, pool)
            || (self.messages | self.references() == 0 && self.is_ending())
    }

    #[inline]
    pub(super) fn begin_claim(&mut self) {
        self.claims += 1;
    }

    /// Returns whether the connection may now have something to do.
    #[inline]
    pub(super) fn end_claim(&mut self) -> bool {
        self.claims -= 1;
        self.references() == 0 && self.is_ending()
    }

    /// Acts on a frame that concerns the link itself. Others are ignored.
    pub(crate) fn on_control(&mut self, control: &Control) {
        match *control {
            Control::Credit(bytes) => self.credit.update(Some(bytes)),
            Control::NoCredit => self.credit.update(None),
            Control::NoRoom => self.flushes.set_peer_full(true),
            Control::Ping => self.send_control(Control::Pong),
            Control::Pong => self.pings.on_pong(),
            Control::CloseRequest => self.closing.on_request(),
            Control::CloseAck(request) => self.closing.on_ack(request),
            Control::Reopen => self.closing.on_reopen(),
            _ => {}
        }
    }
}

/// Endpoints, and closing.
impl Connection {
    /// Adds a reference to the endpoint `number`. Our messages to the worker go by this link from
    /// now on.
    pub(crate) fn add_endpoint(&mut self, number: u32) -> EndpointId {
        self.is_route = true;
        if self.is_live() && self.closing.reopen() {
            self.send_in_order(&Control::Reopen);
        }
        self.endpoints.update(number, |counts| counts.references += 1);
        EndpointId::new(self.link, number)
    }

    pub(crate) fn remove_endpoint(&mut self, number: u32) {
        self.endpoints.update(number, |it| it.references = it.references.saturating_sub(1));
    }

    /// How many references our user holds, to any of its endpoints.
    #[inline(always)]
    pub(crate) fn references(&self) -> usize {
        self.endpoints.references()
    }

    pub(super) fn references_of(&self, endpoint: u32) -> usize {
        self.endpoints.get(endpoint).references
    }

    pub(crate) fn has_operations_of(&self, endpoint: u32) -> bool {
        self.endpoints.get(endpoint).operations > 0
    }

    /// Has what we send from now on wait until the peer has read our other links.
    pub(super) fn reroute(&mut self) {
        self.queue.push(Lane::Ordered, Queued::Reroute);
    }

    pub(super) fn is_route(&self) -> bool {
        self.is_route
    }

    pub(super) fn closing(&self) -> &Closing {
        &self.closing
    }

    /// Whether our messages have left this link for another, and the last here may be unread.
    pub(super) fn may_be_unread(&self) -> bool {
        self.is_live() && !self.pings.is_answered(self.last_ping)
    }

    /// Whether our user can still name it.
    pub(super) fn is_referred_to(&self) -> bool {
        self.references() > 0 || self.messages > 0
    }

    /// Whether our user has no use for it. If it `is_newest` of the links to its worker, the user
    /// may yet claim a waiting message and reply on it.
    pub(super) fn is_unused(&self, is_newest: impl Fn() -> bool) -> bool {
        let may_reply = || self.claims > 0 || (self.messages > 0 && is_newest());
        self.references() == 0 && !(self.closing.may_use() && may_reply())
    }

    /// Queues our next frame toward closing it.
    pub(super) fn advance_close(&mut self, io: &Interface) {
        if std::mem::take(&mut self.is_route) {
            self.last_ping = self.ping(io);
        }
        let word = self.closing.advance();
        self.send_control(word);
        // The next step may be due already.
        self.wait_for(Wait::Peer);
    }

    #[inline(always)]
    fn is_ending(&self) -> bool {
        self.failure.is_some() || self.closing.is_our_move()
    }
}
