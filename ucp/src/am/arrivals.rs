//! The active messages that have come, and whose events have yet to be taken.

use std::collections::VecDeque;

use tagwire_ucs::memory::Span;
use tagwire_uct::{LinkId, WorkerId};

use crate::completion::{Arrival, Envelope};
use crate::conn::Connections;
use crate::inbox::{Header, Held, Inbox};
use crate::matcher::Stamp;
use crate::report::Survey;
use crate::wire::Addressee;

/// In the order of their arrival. Each counts as a claim, which keeps its link open for a reply.
#[derive(Default)]
pub(crate) struct Arrivals(VecDeque<Waiting>);

#[derive(Clone, Copy)]
struct Waiting {
    to: Addressee,
    sender: WorkerId,
    header: Header,
    payload: Held,
    /// The sequence number of the latest unexpected message that came before it.
    after: u64,
}

impl Arrivals {
    /// Adds a message, and gives the record of its `payload`, whose bytes may still have to be
    /// [kept](Inbox::keep). The caller marks its turn among the events.
    ///
    /// Short bytes are written where they stay, since moving a record just after that would stall.
    #[inline(always)]
    pub(crate) fn push(
        &mut self,
        (inbox, conns): (&mut Inbox, &mut Connections),
        (to, bytes): (Addressee, Span<'_>),
        payload: Held,
        after: u64,
    ) -> &mut Held {
        let link = payload.link();
        conns.begin_claim(link);
        let (sender, header) = (conns[link].remote(), Header::new(link, bytes.len()));
        let waiting = self.0.push_back_mut(Waiting { to, sender, header, payload, after });
        inbox.keep_header(&mut waiting.header, bytes);
        &mut waiting.payload
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether one of them came before the unexpected message with this `sequence` number.
    pub(crate) fn precede(&self, sequence: u64) -> bool {
        self.0.front().is_some_and(|oldest| oldest.after < sequence)
    }

    /// Describes the oldest, if its payload is here and its sender waits for nothing.
    #[inline(always)]
    pub(crate) fn oldest_settled(&self) -> Option<(Addressee, Envelope)> {
        let oldest = self.0.front().filter(|oldest| oldest.payload.is_settled())?;
        Some((oldest.to, Envelope::new(oldest.stamp(), oldest.payload.len())))
    }

    /// Takes [that one](Self::oldest_settled), and leaves its bytes in `header` and `payload`. Gives
    /// its link, if that may now have something to send.
    #[inline(always)]
    pub(crate) fn pop_settled(
        &mut self,
        (inbox, conns): (&mut Inbox, &mut Connections),
        header: &mut Vec<u8>,
        payload: &mut Vec<u8>,
    ) -> Option<LinkId> {
        let oldest = self.0.front()?;
        let link = oldest.payload.link();
        inbox.move_header(&oldest.header, header);
        conns.end_claim(link);
        let has_output = inbox.move_out(conns, &oldest.payload, payload);
        self.0.pop_front();
        has_output.then_some(link)
    }

    /// Takes the oldest, with a claim on its payload.
    #[inline(always)]
    pub(crate) fn pop(&mut self, inbox: &mut Inbox, conns: &mut Connections) -> Option<Arrival> {
        let oldest @ Waiting { to: Addressee { id, flags, origin }, payload, .. } =
            self.0.pop_front()?;
        let claim = inbox.claim(conns, oldest.stamp(), payload);
        conns.end_claim(payload.link());
        let (header, envelope) =
            (inbox.take_header(&oldest.header), Envelope::new(oldest.stamp(), payload.len()));
        Some(Arrival { id, flags, origin, header, envelope, claim })
    }

    pub(crate) fn survey(&self, inbox: &Inbox, survey: &Survey<'_>) {
        for Waiting { to, sender, header, .. } in &self.0 {
            survey.overhear(*sender, to.id, inbox.header(header));
        }
    }
}

impl Waiting {
    #[inline(always)]
    fn stamp(&self) -> Stamp {
        Stamp { tag: self.to.id.into(), sender: self.sender }
    }
}
