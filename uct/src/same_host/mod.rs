//! What two workers on one host have in common. Rings, zero-copy and GPU staging are built on it.

mod local_peer;
mod segment;

pub(crate) use local_peer::{LocalPeer, Locality};
pub(crate) use segment::{GRANT_SLOTS, RELAY_BYTES};
pub use segment::{Segment, Side};
