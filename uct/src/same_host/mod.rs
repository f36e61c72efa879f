//! What two workers on one host have in common. Rings, zero-copy and GPU staging are built on it.

mod local_peer;
mod peer_heap;
mod segment;

pub(crate) use local_peer::{LocalPeer, Locality};
pub use peer_heap::MappedRegion;
pub(crate) use peer_heap::{PeerHeap, is_lasting};
pub(crate) use segment::{GRANT_SLOTS, RELAY_BYTES};
pub use segment::{Segment, Side};
