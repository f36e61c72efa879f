//! How operations are named and reported. The engine queues an event for each, and never calls back.

mod event;
mod parts;
mod queue;
mod waits;

pub use self::event::{
    Arrival, ClaimId, EndpointId, Envelope, Event, Handle, Outcome, Quick, Started, Token,
    Withdrawal,
};
pub(crate) use self::event::{Completion, Operation, cancelled};
pub(crate) use self::parts::{is_landing, landing};
pub(crate) use self::queue::Events;
pub(crate) use self::waits::{Awaited, Waits};
