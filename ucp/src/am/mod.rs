//! Active messages: a handler's id takes the place of a tag.
//!
//! The engine runs no handler. It keeps each message until its turn among the events, and then hands
//! over its bytes, or a claim on its payload.

mod arrivals;
mod handlers;

use tagwire_ucs::{Error, Result};

pub(crate) use self::arrivals::Arrivals;
pub(crate) use self::handlers::Handlers;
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
