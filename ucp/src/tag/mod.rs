//! Tagged receives: the posted and the unexpected queue, and what happens when the two meet.
//!
//! A tagged send needs nothing of its own: it is a message whose [label](crate::wire::Label) is a tag.

use std::num::NonZeroUsize;

use slab::Slab;
use tagwire_ucs::memory::{Region, Span};
use tagwire_ucs::{Error, Result};
use tagwire_uct::{LinkId, WorkerId};

use crate::completion::{
    Completion, Envelope, Event, Events, Handle, Outcome, Quick, Started, Token,
};
use crate::conn::{self, Connections};
use crate::datatype::Buffer;
use crate::inbox::{self, Held, Inbox, Incoming};
use crate::matcher::{Match, Miss, Place, Posted, Stamp, Unexpected};
use crate::report::{Direction, Finding, List, Sequence, Stage, Subject, Survey};
use crate::rndv::{Rendezvous, Target};
use crate::wire::{Body, Control};

#[derive(Default)]
pub(crate) struct Tags {
    posted: Posted<Receive>,
    unexpected: Unexpected<Held>,
    /// The buffers of posted receives that are more than a plain region.
    stashed: Slab<Buffer>,
}

/// A receive that has no message yet. It is `Copy`, so that the fast path keeps it in registers.
#[derive(Clone, Copy)]
pub(crate) struct Receive {
    /// Its memory, unless its buffer is stashed.
    region: Region,
    token: Token,
    /// One more than its buffer's key in the stash, or else [`PROBE`].
    stash: Option<NonZeroUsize>,
}

/// Marks a receive that only waits to hear of a message, and leaves it to others.
const PROBE: NonZeroUsize = NonZeroUsize::MAX;

/// The fast path: a small message, and a plain region of host memory.
impl Tags {
    /// Matches or posts a receive, unless it meets a message that needs more than one copy. Also
    /// gives the link of that message, if it may now have something to send.
    #[inline(always)]
    pub(crate) fn try_recv(
        &mut self,
        (inbox, conns): (&mut Inbox, &mut Connections),
        pattern: Match,
        region: Region,
        token: Token,
    ) -> Option<(Quick, Option<LinkId>)> {
        let is_plain = move |message: &Held| message.is_copy_to(region);
        match self.unexpected.take_if(pattern, is_plain) {
            Ok((stamp, message)) => {
                let has_output = inbox.copy_out(conns, &message, region);
                let envelope = Envelope::new(stamp, message.len());
                Some((Quick::Done(envelope), has_output.then_some(message.link())))
            }
            Err(Miss::Unwanted) => None,
            // The sender that it names may be lost.
            Err(Miss::Absent) if conns.has_failures() && pattern.sender().is_some() => None,
            Err(Miss::Absent) => {
                let place = self.posted.push(pattern, Receive { region, token, stash: None });
                Some((Quick::Pending(Handle::posted(place)), None))
            }
        }
    }

    /// Matches or holds an eager message, unless it meets a receive that needs more than one copy.
    /// Returns whether it did.
    #[inline(always)]
    pub(crate) fn try_eager(
        &mut self,
        (inbox, conns, events): (&mut Inbox, &mut Connections, &mut Events),
        link: LinkId,
        stamp: Stamp,
        bytes: Span<'_>,
    ) -> bool {
        let length = bytes.len();
        let is_plain = move |it: &Receive| it.stash.is_none() && it.region.holds_on_host(length);
        match self.posted.take_if(stamp, is_plain) {
            Ok(Receive { region, token, .. }) => {
                bytes.copy_to_host(region);
                events.push_success(token, Envelope::new(stamp, length));
            }
            Err(Miss::Absent) => {
                let held = Held::new(link, 0, length, conn::cost(length));
                inbox.keep(conns, self.unexpected.push(stamp, held).1, bytes);
            }
            Err(Miss::Unwanted) => return false,
        }
        true
    }
}

/// Any receive, and any message.
impl Tags {
    /// Takes the oldest message that `pattern` accepts. It fails if there is none, and the one
    /// sender that `pattern` names is lost.
    #[inline(always)]
    pub(crate) fn take(
        &mut self,
        conns: &Connections,
        pattern: Match,
    ) -> Result<Option<inbox::Message>> {
        let found = self.unexpected.take(pattern);
        found.map_or_else(|| check_sender(conns, pattern).map(|()| None), |found| Ok(Some(found)))
    }

    /// As [`take`](Self::take), but leaves the message where it is.
    pub(crate) fn probe(
        &mut self,
        conns: &Connections,
        pattern: Match,
    ) -> Result<Option<Envelope>> {
        match self.unexpected.find(pattern) {
            Some((stamp, message)) => Ok(Some(Envelope::new(stamp, message.len()))),
            None => check_sender(conns, pattern).map(|()| None),
        }
    }

    /// The sequence number of the message that [`probe`](Self::probe) would find.
    pub(crate) fn sequence_of(&mut self, pattern: Match) -> Option<u64> {
        self.unexpected.sequence_of(pattern)
    }

    /// Posts a receive for which [`take`](Self::take) has found nothing.
    pub(crate) fn post(&mut self, pattern: Match, buffer: Buffer, token: Token) -> Started {
        let receive = match buffer.as_region() {
            Some(region) => Receive { region, token, stash: None },
            None => {
                let stash = NonZeroUsize::new(self.stashed.insert(buffer) + 1);
                Receive { region: Region::EMPTY, token, stash }
            }
        };
        Started::Pending(Handle::posted(self.posted.push(pattern, receive)))
    }

    /// Posts a probe, which completes when a message that `pattern` accepts finds no older receive.
    pub(crate) fn post_probe(&mut self, pattern: Match, token: Token) -> Started {
        let probe = Receive { region: Region::EMPTY, token, stash: Some(PROBE) };
        Started::Pending(Handle::posted(self.posted.push(pattern, probe)))
    }

    /// Matches or holds a message with `tag`.
    pub(crate) fn on_message(
        &mut self,
        (inbox, rndv, conns, events): (&mut Inbox, &mut Rendezvous, &mut Connections, &mut Events),
        tag: u64,
        incoming: Incoming<'_>,
    ) {
        let (link, id) = (incoming.link, (incoming.id, incoming.cost));
        let stamp = Stamp { tag, sender: conns[link].remote() };
        let (envelope, oldest) =
            (Envelope::new(stamp, incoming.body.len()), self.posted.take(stamp));
        let Some(receive @ Receive { token, .. }) = self.pass_probes(events, envelope, oldest)
        else {
            let (place, _) = self.unexpected.push(stamp, inbox.hold(conns, &incoming));
            return rndv.hold(conns, link, id, incoming.body, Some(place));
        };
        let buffer = self.buffer_of(receive);
        match incoming.body {
            Body::Inline(bytes) if buffer.is_immediate() => {
                let completion =
                    Completion { token, outcome: inbox::land(envelope, bytes, &buffer) };
                match incoming.id {
                    0 => events.complete(completion),
                    id => conns[link].complete_after(Control::Received(id), completion),
                }
            }
            body => {
                rndv.receive(conns, link, Target::receive(buffer, envelope, Some(token)), id, body)
            }
        }
    }

    /// Takes out the message at `place`, unless it has been claimed.
    pub(crate) fn remove(&mut self, place: Place) -> Option<Held> {
        self.unexpected.remove(place)
    }

    /// Ends the receive at `place` with `outcome`, unless it has met a message. Returns whether it did.
    pub(crate) fn cancel(&mut self, events: &mut Events, place: Place, outcome: Outcome) -> bool {
        let Some(receive) = self.posted.cancel(place) else { return false };
        self.buffer_of(receive);
        events.push(Event::Done(receive.token, outcome));
        true
    }

    /// Fails every posted receive, or those that name one `sender`.
    pub(crate) fn fail_all(
        &mut self,
        (conns, events): (&Connections, &mut Events),
        sender: Option<WorkerId>,
        cause: &Error,
    ) {
        let doomed = match sender {
            Some(sender) => self.posted.cancel_naming(sender),
            None => self.posted.cancel_all(|_| true),
        };
        for receive in doomed {
            self.buffer_of(receive);
            let outcome = Outcome::without_message(conns.local(), Some(cause.clone()));
            events.push(Event::Done(receive.token, outcome));
        }
    }

    /// Takes the buffer of a receive that is no longer posted.
    #[inline]
    fn buffer_of(&mut self, receive: Receive) -> Buffer {
        receive.key().map_or(receive.region.into(), |key| self.stashed.remove(key))
    }

    /// Completes the probes that a message meets, from `oldest` on. Gives the receive behind them.
    #[inline]
    fn pass_probes(
        &mut self,
        events: &mut Events,
        envelope: Envelope,
        mut oldest: Option<Receive>,
    ) -> Option<Receive> {
        while let Some(Receive { token, stash: Some(PROBE), .. }) = oldest {
            events.push_success(token, envelope);
            oldest = self.posted.take(Stamp { tag: envelope.tag, sender: envelope.sender });
        }
        oldest
    }
}

impl Receive {
    /// The key of its buffer, if that is stashed.
    fn key(self) -> Option<usize> {
        self.stash.filter(|&stash| stash != PROBE).map(|stash| stash.get() - 1)
    }
}

/// Reporting.
impl Tags {
    pub(crate) fn has_posted(&self) -> bool {
        self.posted.entries().0 > 0
    }

    pub(crate) fn has_unexpected(&self) -> bool {
        self.unexpected.entries().0 > 0
    }

    /// The sequence numbers of the latest posted receive and the latest unexpected message.
    #[inline]
    pub(crate) fn latest(&self) -> (u64, u64) {
        (self.posted.latest(), self.unexpected.latest())
    }

    pub(crate) fn survey(&self, survey: &mut Survey<'_>) {
        let (count, receives) = self.posted.entries();
        let receives =
            receives.map(|(number, pattern, receive @ Receive { region, token, .. })| {
                let length = receive.key().map_or(region.len(), |key| self.stashed[key].len());
                Finding::of_receive(Sequence::Posted(number), Some(token), pattern, length)
            });
        survey.add_queue(List::Posted, count, receives);

        let (count, messages) = self.unexpected.entries();
        let messages = messages.map(|(number, stamp, message)| Finding {
            sequence: Sequence::Unexpected(number),
            token: None,
            direction: Direction::In,
            peer: Some(stamp.sender),
            subject: Subject::Tag(stamp.tag),
            length: message.len(),
            stage: Stage::Unmatched,
        });
        survey.add_queue(List::Unmatched, count, messages);
    }
}

fn check_sender(conns: &Connections, pattern: Match) -> Result<()> {
    let sender = pattern.sender().filter(|_| conns.has_failures());
    sender.and_then(|sender| conns.loss_of(sender)).map_or(Ok(()), Err)
}
