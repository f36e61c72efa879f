//! The protocols side by side, and what concerns several of them: a link's start, its turn to send,
//! and its end.

use tagwire_ucs::{Error, ErrorKind};
use tagwire_uct::{Interface, LinkId, LinkInfo, Path, WorkerId};

use super::Domain;
use crate::am::Arrivals;
use crate::completion::{Awaited, Event, Events, Outcome, Waits};
use crate::conn::{ByLink, Connection, Connections, Kind, Lane, Wait, Winding};
use crate::inbox::Inbox;
use crate::report::{Counters, Survey};
use crate::rma::{Action, Direct, Initiator, Operation, Responder, Turn};
use crate::rndv::{Outgoing, Rendezvous};
use crate::stream::{Below, Streams};
use crate::tag::Tags;
use crate::wire::{Label, Request};

/// It has no state of its own. Each part keeps its own private, and is lent those below it.
pub(super) struct Protocols {
    /// First, so that the GPU has stopped copying before anything else is dropped.
    pub(super) rndv: Rendezvous,
    pub(super) tags: Tags,
    pub(super) arrivals: Arrivals,
    pub(super) streams: Streams,
    pub(super) initiators: ByLink<Initiator>,
    pub(super) direct: ByLink<Direct>,
    pub(super) responder: Responder,
    pub(super) inbox: Inbox,
    pub(super) conns: Connections,
    pub(super) events: Events,
    pub(super) waits: Waits,
}

impl Protocols {
    pub(super) fn new(local: WorkerId, domain: &Domain) -> Self {
        Self {
            rndv: Rendezvous::new(domain.config()),
            tags: Tags::default(),
            arrivals: Arrivals::default(),
            streams: Streams::default(),
            initiators: ByLink::default(),
            direct: ByLink::default(),
            responder: Responder::new(domain.regions().serve(local)),
            inbox: Inbox::default(),
            conns: Connections::new(local, domain.config().unmatched_budget),
            events: Events::default(),
            waits: Waits::default(),
        }
    }

    /// Takes in a new link. It `is_ours` if we made it.
    pub(super) fn add_link(&mut self, link: LinkId, info: LinkInfo, is_ours: bool) {
        self.conns.open((link, info.remote), info.transport, info.caps, is_ours);
        self.rndv.add_link(link, info.zero_copy, info.staging);
        self.initiators.insert(link, Initiator::new(link));
        self.direct.insert(link, Direct::new(link, info.direct));
    }

    /// Fails all that needs `link`, which has ended. `is_news` unless our user asked for that.
    pub(super) fn fail_link(&mut self, link: LinkId, cause: Error, is_news: bool) {
        let (conns, initiator) = (&mut self.conns, &mut self.initiators[link]);
        if conns[link].is_live() {
            let cause = match conns[link].sockets() {
                Some(sockets) if is_news && cause.kind() == ErrorKind::PeerLost => {
                    let message =
                        format!("the connection with {} has ended ({cause})", sockets.remote);
                    Error::new(cause.kind(), message)
                }
                _ => cause,
            };
            let may_have_lost_puts =
                initiator.has_unconfirmed_puts() && !conns[link].caps().sees_reads;
            conns.fail(link, cause.clone(), is_news, may_have_lost_puts);
            self.rndv.fail_link(conns, link, &cause);
            initiator.fail_all(conns, &cause);
            self.responder.forget(link);
            self.direct[link].stop((self.rndv.gpu(), conns), None, &cause);
            let (remote, (streams, below)) = (conns[link].remote(), &mut self.streams());
            streams.on_link_ended(below, remote);
            self.end_waits(Awaited::Loss(link), Some(&cause));
            if !self.conns[link].has_allowance() {
                self.drop_headers(link);
            }
        }
    }

    /// Forgets the unmatched messages of an ended link whose bytes never came, so whose sends failed.
    fn drop_headers(&mut self, link: LinkId) {
        for place in self.rndv.unfinished_places(link) {
            if let Some(message) = self.tags.remove(place) {
                self.inbox.drop_message((&mut self.rndv, &mut self.conns), message, None);
            }
        }
    }

    /// The streams, and what they work with.
    #[inline]
    pub(super) fn streams(&mut self) -> (&mut Streams, Below<'_>) {
        let Self { streams, inbox, rndv, conns, events, .. } = self;
        (streams, Below { inbox, rndv, conns, events })
    }

    /// Completes the operations that wait for `awaited`.
    pub(super) fn end_waits(&mut self, awaited: Awaited, error: Option<&Error>) {
        for token in self.waits.end(awaited) {
            let outcome = Outcome::without_message(self.conns.local(), error.cloned());
            self.events.push(Event::Done(token, outcome));
        }
    }

    /// Ends every receive, send and request, and leaves the links as they are.
    pub(super) fn stop_all(&mut self, cause: &Error) {
        self.tags.fail_all((&self.conns, &mut self.events), None, cause);
        let (streams, below) = &mut self.streams();
        streams.stop_all(below);
        for link in self.conns.iter().map(|conn| conn.link()).collect::<Vec<_>>() {
            self.rndv.stop_all(&mut self.conns, link, cause);
            self.initiators[link].fail_all(&mut self.conns, cause);
            self.direct[link].stop((self.rndv.gpu(), &mut self.conns), None, cause);
        }
    }

    /// Fails the receives that name a worker from which nothing more can come.
    #[inline]
    pub(super) fn fail_orphaned_receives(&mut self) {
        while let Some((remote, cause)) = self.conns.next_lost() {
            self.tags.fail_all((&self.conns, &mut self.events), Some(remote), &cause);
        }
    }

    /// Sends the first frame of the operation `id`, whose turn it is. Returns false if it has to wait.
    #[inline]
    pub(super) fn announce(&mut self, io: &mut Interface, link: LinkId, id: u64) -> bool {
        match Kind::of(id) {
            Kind::Request => self.initiators[link].ask(io, &mut self.conns, id),
            Kind::Access => self.access_in_turn(io, link, id),
            _ => self.rndv.announce(io, &mut self.conns, link, id),
        }
    }

    /// Books a one-sided operation as a message, which must be queued or announced. Returns its id.
    pub(super) fn add_message(&mut self, link: LinkId, operation: Operation) -> u64 {
        let Operation { action, access, buffer, endpoint, token, .. } = operation;
        let request = match action {
            Action::Get => Request::Get(access, buffer.memory_type()),
            Action::Atomic(_, operation) => Request::Atomic(access, operation),
            Action::Put(mode) => {
                let label = Label::Put { key: access.key, offset: access.offset };
                let message = Outgoing { label, buffer, mode, owner: Some((endpoint, token)) };
                return self.rndv.add_send(&mut self.conns, link, message);
            }
        };
        self.initiators[link].add(&mut self.conns, endpoint, request, buffer, Some(token))
    }

    #[inline(never)]
    fn access_in_turn(&mut self, io: &mut Interface, link: LinkId, id: u64) -> bool {
        match self.direct[link].take_turn(self.rndv.gpu(), &mut self.conns, id) {
            Turn::Taken => true,
            Turn::Wait => false,
            Turn::ByMessage(operation) => {
                let message = self.add_message(link, operation);
                self.conns[link].pass_turn_to(message);
                self.announce(io, link, message)
            }
        }
    }

    /// Sends what is queued for `link`, as far as the link takes it, and reports what is over.
    /// Returns whether anything moved.
    pub(super) fn pump(&mut self, io: &mut Interface, link: LinkId) -> bool {
        let mut worked = self.rndv.prepare_output(&mut self.conns, link);
        worked |= self.conns.begin_pump(io, link);
        worked |= self.direct[link].collect(self.rndv.gpu(), &mut self.conns);
        if self.responder.holds(link) {
            worked |= self.responder.release_if_overdue(&mut self.conns, link, io.now());
        }
        for lane in [Lane::Replies, Lane::Ordered] {
            while let Some(id) = self.conns.first_queued(io, link, lane)
                && self.announce(io, link, id)
            {
                self.conns[link].dequeue(lane);
                worked = true;
            }
        }
        worked |= self.rndv.send_output(io, &mut self.conns, link);
        worked |= self.conns.end_pump(io, link, &mut self.events);
        self.take_landed();
        worked
    }

    /// Pumps `link`, and takes it a step toward its end if nobody needs it. Returns whether anything
    /// moved.
    pub(super) fn attend(&mut self, io: &mut Interface, link: LinkId) -> bool {
        let conn = &self.conns[link];
        let may_send = conn.has_output() || conn.wait().is_some() || conn.has_new_close();
        let worked = (may_send || self.rndv.has_output(link)) && self.pump(io, link);
        self.take_landed();
        if self.rndv.has_output(link) {
            return worked;
        }
        match self
            .conns
            .wind_down(io, link, || self.rndv.is_owed(link) || self.responder.holds(link))
        {
            Winding::Open => worked,
            Winding::Moved => true,
            Winding::Closed(cause) => {
                io.flush();
                io.end(link);
                self.fail_link(link, cause, false);
                true
            }
            Winding::Spent => self.free_link(io, link) || worked,
        }
    }

    /// Attends to every dirty link. Returns whether anything moved.
    #[inline(always)]
    pub(super) fn attend_all(&mut self, io: &mut Interface) -> bool {
        let mut worked = false;
        // Most have nothing to do but send a receipt or report a completion.
        while let Some(&link) = self.conns.dirty().first() {
            let is_simple = self.conns.get(link).is_some_and(Connection::is_steady)
                && !self.rndv.is_busy(link)
                && !self.direct[link].is_copying();
            if is_simple {
                worked |= self.conns.settle(io, link, &mut self.events);
            }
            if !is_simple || self.conns[link].has_queued() || self.events.has_landed() {
                return self.attend_fully(io) | worked;
            }
            self.conns.mark_clean(0);
        }
        worked
    }

    #[inline(never)]
    fn attend_fully(&mut self, io: &mut Interface) -> bool {
        let (mut worked, mut index) = (false, 0);
        while let Some(&link) = self.conns.dirty().get(index) {
            worked |= self.conns.get(link).is_some() && self.attend(io, link);
            let is_busy = self.conns.get(link).is_some_and(|conn| {
                conn.has_output() || conn.wait().is_some() || self.rndv.is_busy(link)
            });
            if is_busy {
                index += 1;
            } else {
                self.conns.mark_clean(index);
            }
        }
        worked
    }

    /// The most urgent thing that any link is waiting for and that no descriptor reports.
    pub(super) fn wait(&self) -> Option<Wait> {
        let wait_of = |&link: &LinkId| self.conns.get(link)?.wait().max(self.rndv.wait(link));
        self.conns.dirty().iter().filter_map(wait_of).max()
    }

    /// How far the sequence numbers of all that a report lists have come.
    pub(super) fn counters(&self) -> Counters {
        let (posted, unexpected) = self.tags.latest();
        Counters { posted, unexpected, operations: self.conns.latest_serial() }
    }

    /// A number that grows with each operation that begins, and each message that leaves or comes.
    pub(super) fn activity(&self) -> u64 {
        let (Counters { posted, unexpected, operations }, counts) =
            (self.counters(), self.conns.counts());
        let messages: u64 = Path::ALL.iter().map(|&it| counts.sent(it) + counts.received(it)).sum();
        posted + unexpected + operations + messages
    }

    /// Has each protocol add what it holds.
    pub(super) fn survey(&self, survey: &mut Survey<'_>) {
        self.arrivals.survey(&self.inbox, survey);
        self.tags.survey(survey);
        self.streams.survey(&self.conns, survey);
        for conn in self.conns.iter() {
            self.rndv.survey(&self.conns, conn.link(), survey);
            self.initiators[conn.link()].survey(&self.conns, survey);
            self.direct[conn.link()].survey(&self.conns, survey);
            if let Some(backlog) = conn.backlog() {
                survey.add_backlog(backlog);
            }
        }
    }

    #[inline(always)]
    fn take_landed(&mut self) {
        if self.events.has_landed() {
            let (streams, below) = &mut self.streams();
            streams.take_landed(below);
        }
    }

    /// Frees the descriptors and memory of a link that has ended, and its records if our user can no
    /// longer name it. Returns whether it is gone.
    fn free_link(&mut self, io: &mut Interface, link: LinkId) -> bool {
        self.fail_orphaned_receives();
        self.rndv.drop_paths(link);
        self.direct[link].drop_access();
        let remote = self.conns[link].remote();
        let is_gone = self.conns.remove_if_unused(link, self.rndv.inbound_count(link));
        if is_gone {
            if self.conns.links_to(remote).is_empty() {
                self.streams.forget(remote);
            }
            self.rndv.remove_link(link);
            self.initiators.remove(link);
            self.direct.remove(link);
            io.remove(link);
        }
        is_gone
    }
}
