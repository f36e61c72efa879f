//! The initiator's side on one link: requests that await their answers, and puts that have none.

use tagwire_ucs::memory::Span;
use tagwire_ucs::{Error, Result};
use tagwire_uct::{Interface, LinkId, Path};

use super::direct::write_word;
use crate::completion::{Completion, EndpointId, Envelope, Outcome, Token, cancelled};
use crate::conn::{Booking, Connections, Kind, Lane, Operations, Wait};
use crate::datatype::Buffer;
use crate::inbox::Incoming;
use crate::report::{Direction, Finding, List, Stage, Subject, Survey};
use crate::rndv::{Rendezvous, Target};
use crate::wire::{self, Body, Control, Reason, Request};

pub(crate) struct Initiator {
    link: LinkId,
    requests: Operations<Pending>,
    /// The endpoint whose puts have completed here, and may not yet have been applied.
    unconfirmed_puts: Option<u32>,
    /// How many echoes are queued or on their way, to confirm such puts.
    echoes: usize,
    /// The refusal of such a put, which the next flush reports.
    refused_put: Option<Error>,
}

struct Pending {
    request: Request,
    /// Where the answer goes.
    buffer: Buffer,
    /// Absent for an echo, which only a flush waits for.
    token: Option<Token>,
    booking: Booking,
    is_asked: bool,
}

/// Starting.
impl Initiator {
    pub(crate) fn new(link: LinkId) -> Self {
        let requests = Operations::new(Kind::Request);
        Self { link, requests, unconfirmed_puts: None, echoes: 0, refused_put: None }
    }

    /// Books a get or an atomic, which the caller must queue or [ask](Self::ask). Returns its id.
    pub(crate) fn add(
        &mut self,
        conns: &mut Connections,
        endpoint: u32,
        request: Request,
        buffer: Buffer,
        token: Option<Token>,
    ) -> u64 {
        let booking = conns.book_outgoing(EndpointId::new(self.link, endpoint), buffer.len());
        let pending = Pending { request, buffer, token, booking, is_asked: false };
        self.requests.insert(conns.next_serial(), |_| pending)
    }

    /// Sends the request `id`, whose turn it is. Returns false if it has to wait.
    pub(crate) fn ask(&mut self, io: &mut Interface, conns: &mut Connections, id: u64) -> bool {
        let Some(pending) = self.requests.get_mut(id) else { return true };
        if !conns[self.link].may_announce() {
            return false;
        }
        match pending.buffer.is_ready() {
            Ok(true) => {}
            Ok(false) => {
                conns[self.link].wait_for(Wait::Device);
                return false;
            }
            Err(error) => {
                self.end(conns, id, Some(error));
                return true;
            }
        }
        let encode = |head: &mut _| pending.request.encode(head);
        pending.is_asked = conns.send_header(io, self.link, (wire::REQUEST, id), encode);
        if pending.is_asked {
            conns[self.link].announce(&mut pending.booking, 0);
            conns[self.link].begin_access(&mut pending.booking);
        }
        pending.is_asked
    }

    /// Notes a put of `endpoint` that may complete before the target has applied it.
    pub(crate) fn note_unconfirmed_put(&mut self, conns: &mut Connections, endpoint: u32) {
        if self.unconfirmed_puts != Some(endpoint) {
            // A refusal names no put, so an echo goes between those of different endpoints.
            self.confirm_puts(conns, None);
            self.unconfirmed_puts = Some(endpoint);
            conns.note_unflushed(self.link);
        }
    }

    pub(crate) fn has_unconfirmed_puts(&self) -> bool {
        self.unconfirmed_puts.is_some()
    }

    /// Whether a put that has completed here may not yet have been applied, flushed or not.
    #[inline(always)]
    pub(crate) fn has_unapplied_puts(&self) -> bool {
        self.unconfirmed_puts.is_some() || self.echoes > 0
    }

    /// Has the next flush wait until such puts `of` one endpoint, or of any, have been applied.
    pub(crate) fn confirm_puts(&mut self, conns: &mut Connections, of: Option<u32>) {
        if let Some(endpoint) = self.unconfirmed_puts.take_if(|it| of.is_none_or(|of| of == *it)) {
            let echo = self.add(conns, endpoint, Request::Echo, Buffer::EMPTY, None);
            conns[self.link].enqueue(Lane::Ordered, echo);
            self.echoes += 1;
        }
    }
}

/// Reporting.
impl Initiator {
    pub(crate) fn survey(&self, conns: &Connections, survey: &mut Survey<'_>) {
        for (id, &Pending { ref request, token, is_asked, .. }) in self.requests.iter() {
            let (direction, subject, length) = match request {
                Request::Get(access, _) => (Direction::In, Subject::Get, access.length),
                Request::Atomic(word, _) => (Direction::Out, Subject::Atomic, word.length),
                // It shows as its flush.
                Request::Echo => continue,
            };
            let (sequence, peer) = (conns.sequence_of(id), Some(conns[self.link].remote()));
            let stage = if is_asked { Stage::Asked } else { Stage::Queued };
            let finding = Finding { sequence, token, direction, peer, subject, length, stage };
            survey.add(List::Transfers, finding);
        }
    }
}

/// Ending. An answer to a request that has ended here is normal, and is ignored.
impl Initiator {
    /// Takes the answer to an atomic, a short get or an echo. An error is the peer's fault.
    pub(crate) fn on_fetched(&mut self, conns: &mut Connections, id: u64, old: u64) -> Result<()> {
        let Some(pending) = self.requests.get_mut(id).filter(|it| it.is_asked) else {
            return Ok(());
        };
        let written = match pending.request {
            Request::Get(..) if pending.request.is_short_get() => {
                conns.statistics_mut().count_received(Path::Eager);
                pending.buffer.write(0, Span::new(&old.to_ne_bytes()))
            }
            Request::Get(..) => return Err(Error::protocol("a value that we did not ask for")),
            Request::Atomic(word, _) => write_word(&pending.buffer, word.length, old),
            Request::Echo => {
                // Answers come in order, so a refusal was of a put before this echo's flush.
                if let Some(refusal) = self.refused_put.take() {
                    conns[self.link].blame(&pending.booking, refusal);
                }
                Ok(())
            }
        };
        self.end(conns, id, written.err());
        Ok(())
    }

    /// Takes a message as the answer to the get `id`. An error is the peer's fault.
    pub(crate) fn on_reply(
        &mut self,
        (rndv, conns): (&mut Rendezvous, &mut Connections),
        id: u64,
        incoming: Incoming<'_>,
    ) -> Result<()> {
        let Some(pending) = self.requests.get_mut(id).filter(|it| it.is_asked) else {
            if incoming.id != 0 {
                conns[self.link].send_control(Control::Decline(incoming.id, Reason::Cancelled));
            }
            return Ok(());
        };
        if !matches!(pending.request, Request::Get(access, _) if access.length == incoming.body.len())
        {
            return Err(Error::protocol("an answer to a get that we did not make"));
        }
        if let (Body::Inline(bytes), 0) = (&incoming.body, incoming.id)
            && pending.buffer.is_immediate()
        {
            let written = pending.buffer.write(0, *bytes);
            self.end(conns, id, written.err());
        } else if let Some(Pending { buffer, token: Some(token), booking, .. }) =
            self.requests.remove(id)
        {
            let envelope = Envelope { tag: 0, length: buffer.len(), sender: conns.local() };
            let target = Target::get(buffer, envelope, token, booking);
            rndv.receive(conns, self.link, target, (incoming.id, 0), incoming.body);
        }
        Ok(())
    }

    /// Takes the refusal of the request `id`, or if that is zero, of a put that wanted no receipt.
    pub(crate) fn on_decline(&mut self, conns: &mut Connections, id: u64, reason: Reason) {
        if id == 0 {
            self.refused_put = Some(reason.to_error());
        } else if self.requests.get_mut(id).is_some_and(|pending| pending.is_asked) {
            self.end(conns, id, Some(reason.to_error()));
        }
    }

    /// Stops a request of which the peer has not heard. Returns whether it did.
    pub(crate) fn cancel(&mut self, conns: &mut Connections, id: u64) -> bool {
        let is_unheard = self.requests.get_mut(id).is_some_and(|pending| !pending.is_asked);
        if is_unheard {
            self.end(conns, id, Some(cancelled()));
        }
        is_unheard
    }

    /// Ends the requests of `endpoint`. An echo goes on, as it marks the end of that endpoint's puts.
    pub(crate) fn stop_endpoint(&mut self, conns: &mut Connections, endpoint: u32, cause: &Error) {
        for id in self.requests.ids() {
            let Some(pending) = self.requests.get_mut(id) else { continue };
            if pending.booking.endpoint() != Some(endpoint) {
                continue;
            }
            match pending.request {
                Request::Echo => conns[self.link].disown(&mut pending.booking),
                _ => self.end(conns, id, Some(cause.clone())),
            }
        }
    }

    pub(crate) fn fail_all(&mut self, conns: &mut Connections, cause: &Error) {
        self.requests.ids().into_iter().for_each(|id| self.end(conns, id, Some(cause.clone())));
    }

    fn end(&mut self, conns: &mut Connections, id: u64, error: Option<Error>) {
        let Some(Pending { request, buffer, token, booking, .. }) = self.requests.remove(id) else {
            return;
        };
        self.echoes -= usize::from(request == Request::Echo);
        let envelope = Envelope { tag: 0, length: buffer.len(), sender: conns.local() };
        let conn = &mut conns[self.link];
        conn.unbook(booking);
        if let Some(token) = token {
            conn.complete(Completion { token, outcome: Outcome { envelope, error } });
        }
    }
}
