//! One-sided access: put, get and atomics.
//!
//! A put is a message that the target matches by key, and the answer to a get is a message that the
//! initiator matches by id, so both take the paths that tagged messages take.

mod initiator;
mod key;
mod region;
pub(crate) mod target;

pub(crate) use self::initiator::Initiator;
pub use self::key::RemoteKey;
pub(crate) use self::region::Regions;
pub use self::region::Registration;
