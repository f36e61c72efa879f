//! One-sided access: put, get and atomics.
//!
//! On one host the initiator makes most of them itself, in `direct`. The others go by message: a put
//! is a message that the target matches by key, and the answer to a get is one that the initiator
//! matches by id, so both take the paths that tagged messages take.

mod arbiter;
mod direct;
mod initiator;
mod key;
mod operation;
mod polling;
mod region;
pub(crate) mod shortcut;
mod target;

pub(crate) use self::direct::{Direct, Start, Turn, write_word};
pub(crate) use self::initiator::Initiator;
pub use self::key::RemoteKey;
pub(crate) use self::operation::Operation;
pub use self::operation::{Action, Block};
pub(crate) use self::region::Regions;
pub use self::region::Registration;
pub(crate) use self::target::Responder;
