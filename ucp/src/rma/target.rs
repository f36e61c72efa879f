//! The target's side: applying the peer's puts, and answering its requests.

use std::time::Instant;

use tagwire_ucs::Result;
use tagwire_ucs::memory::MemoryType;
use tagwire_uct::{LinkId, Path};

use super::arbiter::{Arbiter, Atomic};
use super::region::Served;
use crate::completion::Envelope;
use crate::conn::{Connections, Lane, Wait};
use crate::inbox::Incoming;
use crate::rndv::{Outgoing, Rendezvous, SendMode, Target};
use crate::wire::{Access, Body, Control, Label, Reason, Request};

/// The regions that one worker serves, and the order in which its peers' atomics reach them.
pub(crate) struct Responder {
    regions: Served,
    arbiter: Arbiter,
}

impl Responder {
    pub(crate) fn new(regions: Served) -> Self {
        Self { regions, arbiter: Arbiter::default() }
    }

    pub(crate) fn has_regions(&self) -> bool {
        !self.regions.is_empty()
    }

    /// See [`Served::note_attended`].
    pub(crate) fn note_attended(&mut self) {
        self.regions.note_attended();
    }

    /// Whether an atomic of `link` is being held back, for a rival's sake.
    #[inline]
    pub(crate) fn holds(&self, link: LinkId) -> bool {
        self.arbiter.holds(link)
    }

    /// Drops what is held of a link that has ended.
    pub(crate) fn forget(&mut self, link: LinkId) {
        self.arbiter.release(link);
    }

    /// Applies a put at `offset` of the region with `key`.
    pub(crate) fn on_put(
        &mut self,
        (rndv, conns): (&mut Rendezvous, &mut Connections),
        (key, offset): (u64, u64),
        Incoming { link, id, body, .. }: Incoming<'_>,
    ) {
        self.release(conns, link);
        let access = Access { key, offset, length: body.len() };
        let memory = if let Body::Rts(rts) = &body { rts.memory } else { MemoryType::Host };
        let applied = match body {
            Body::Inline(bytes) => self
                .regions
                .write(access, bytes)
                .map(|()| (id != 0).then_some(Control::Received(id))),
            _ => self.regions.open(access, memory, rndv.has_staging(link)).map(|buffer| {
                let envelope =
                    Envelope { tag: 0, length: access.length, sender: conns[link].remote() };
                rndv.receive(conns, link, Target::put(buffer, envelope), (id, 0), body);
                None
            }),
        };
        if let Some(answer) =
            applied.unwrap_or_else(|it| Some(Control::Decline(id, Reason::of(&it))))
        {
            conns[link].send_control(answer);
        }
    }

    /// Answers the peer's request `id`.
    pub(crate) fn on_request(
        &mut self,
        (rndv, conns): (&mut Rendezvous, &mut Connections),
        link: LinkId,
        id: u64,
        request: Request,
    ) {
        self.release(conns, link);
        let old = match request {
            Request::Echo => Ok(0),
            Request::Atomic(word, operation) => {
                let atomic = Atomic { link, id, word, operation };
                if self.arbiter.hold(atomic) {
                    return conns[link].wait_for(Wait::Device);
                }
                return self.apply(conns, atomic);
            }
            Request::Get(access, _)
                if request.is_short_get()
                    && let Some(word) = self.regions.read_word(access) =>
            {
                conns.statistics_mut().count_sent(Path::Eager);
                Ok(word)
            }
            Request::Get(access, memory) => {
                match self.regions.open(access, memory, rndv.has_staging(link)) {
                    Ok(buffer) => {
                        let (label, mode) = (Label::Reply(id), SendMode::Standard);
                        let reply = rndv.add_send(
                            conns,
                            link,
                            Outgoing { label, buffer, mode, owner: None },
                        );
                        return conns[link].enqueue(Lane::Replies, reply);
                    }
                    Err(error) => Err(error),
                }
            }
        };
        answer(conns, (link, id), old);
    }

    /// Applies the atomic of `link` that is [held](Self::holds), once it is overdue. Returns whether
    /// it did.
    #[cold]
    pub(crate) fn release_if_overdue(
        &mut self,
        conns: &mut Connections,
        link: LinkId,
        now: Instant,
    ) -> bool {
        let is_overdue = self.arbiter.is_overdue(now);
        if is_overdue {
            self.release(conns, link);
        } else {
            conns[link].wait_for(Wait::Device);
        }
        is_overdue
    }

    /// Applies the atomic of `link` that is held, if any, so that no later access overtakes it.
    #[inline]
    fn release(&mut self, conns: &mut Connections, link: LinkId) {
        if let Some(atomic) = self.arbiter.release(link) {
            self.apply(conns, atomic);
        }
    }

    /// Applies `atomic`, and then the one that was held for its sake.
    #[inline]
    fn apply(&mut self, conns: &mut Connections, atomic: Atomic) {
        let mut next = Some(atomic);
        while let Some(atomic) = next {
            let old = self.regions.atomic(atomic.word, atomic.operation);
            next = old.as_ref().ok().and_then(|&old| self.arbiter.record(atomic, old));
            answer(conns, (atomic.link, atomic.id), old);
        }
    }
}

#[inline]
fn answer(conns: &mut Connections, (link, id): (LinkId, u64), old: Result<u64>) {
    conns[link].send_control(match old {
        Ok(old) => Control::Fetched(id, old),
        Err(error) => Control::Decline(id, Reason::of(&error)),
    });
}
