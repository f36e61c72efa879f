//! The target's side: applying the peer's puts, and answering its requests.

use tagwire_ucs::memory::MemoryType;
use tagwire_uct::{LinkId, Path};

use super::Served;
use crate::completion::Envelope;
use crate::conn::{Connections, Lane};
use crate::inbox::Incoming;
use crate::rndv::{Outgoing, Rendezvous, SendMode, Target};
use crate::wire::{Access, Body, Control, Label, Reason, Request};

/// Applies a put at `offset` of the region with `key`.
pub(crate) fn on_put(
    regions: &mut Served,
    (rndv, conns): (&mut Rendezvous, &mut Connections),
    (key, offset): (u64, u64),
    Incoming { link, id, body, .. }: Incoming<'_>,
) {
    let access = Access { key, offset, length: body.len() };
    let memory = if let Body::Rts(rts) = &body { rts.memory } else { MemoryType::Host };
    let applied = match body {
        Body::Inline(bytes) => {
            regions.write(access, bytes).map(|()| (id != 0).then_some(Control::Received(id)))
        }
        _ => regions.open(access, memory, rndv.has_staging(link)).map(|buffer| {
            let envelope = Envelope { tag: 0, length: access.length, sender: conns[link].remote() };
            rndv.receive(conns, link, Target::put(buffer, envelope), (id, 0), body);
            None
        }),
    };
    if let Some(answer) = applied.unwrap_or_else(|it| Some(Control::Decline(id, Reason::of(&it)))) {
        conns[link].send_control(answer);
    }
}

/// Answers the peer's request `id`.
pub(crate) fn on_request(
    regions: &mut Served,
    (rndv, conns): (&mut Rendezvous, &mut Connections),
    link: LinkId,
    id: u64,
    request: Request,
) {
    let old = match request {
        Request::Echo => Ok(0),
        Request::Atomic(access, operation) => regions.atomic(access, operation),
        Request::Get(access, _)
            if request.is_short_get()
                && let Some(word) = regions.read_word(access) =>
        {
            conns.statistics_mut().count_sent(Path::Eager);
            Ok(word)
        }
        Request::Get(access, memory) => {
            match regions.open(access, memory, rndv.has_staging(link)) {
                Ok(buffer) => {
                    let (label, mode) = (Label::Reply(id), SendMode::Standard);
                    let reply =
                        rndv.add_send(conns, link, Outgoing { label, buffer, mode, owner: None });
                    return conns[link].enqueue(Lane::Replies, reply);
                }
                Err(error) => Err(error),
            }
        }
    };
    conns[link].send_control(match old {
        Ok(old) => Control::Fetched(id, old),
        Err(error) => Control::Decline(id, Reason::of(&error)),
    });
}
