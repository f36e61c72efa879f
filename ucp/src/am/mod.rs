//! Active messages: a handler's id takes the place of a tag.
//!
//! The engine runs no handler. It claims each message on arrival and reports it, and whoever holds
//! the claim receives the payload as that of any claimed message.

mod handlers;

use tagwire_ucs::{Error, Result};

pub(crate) use self::handlers::Handlers;
use crate::completion::{Arrival, Envelope, Event, Events};
use crate::conn::Connections;
use crate::inbox::{Inbox, Incoming};
use crate::matcher::Stamp;
use crate::rndv::Rendezvous;
use crate::wire::{Label, MAX_ACTIVE_HEADER};

/// The label of a message for the peer's handler `id`. The engine only carries `flags`.
pub(crate) fn label(id: u16, flags: u8, origin: u32, header: &[u8]) -> Result<Label> {
    if header.len() > MAX_ACTIVE_HEADER {
        return Err(Error::invalid(format!(
            "a header of {} bytes is over the limit of {MAX_ACTIVE_HEADER}",
            header.len()
        )));
    }
    Ok(Label::Active { id, flags, origin, header: header.to_vec() })
}

/// Claims a message for the handler `id`, and reports it.
pub(crate) fn on_message(
    (inbox, rndv, conns, events): (&mut Inbox, &mut Rendezvous, &mut Connections, &mut Events),
    (id, flags, origin, header): (u16, u8, u32, Vec<u8>),
    incoming: Incoming<'_>,
) {
    let stamp = Stamp { tag: id.into(), sender: conns[incoming.link].remote() };
    let (envelope, message) =
        (Envelope::new(stamp, incoming.body.len()), inbox.hold(conns, &incoming));
    let claim = inbox.claim(conns, stamp, message);
    rndv.hold(conns, incoming.link, (incoming.id, incoming.cost), incoming.body, None);
    events.push(Event::Arrived(Box::new(Arrival { id, flags, origin, header, envelope, claim })));
}
