//! Links between the workers of one host: two rings in a memfd, and a Unix socket.
//!
//! The socket passes the memfd, wakes a sleeping peer, and reports its end. A worker's link to
//! itself is the same thing with one ring in private memory, and an eventfd for the socket.

pub mod bell;
mod handshake;
mod link;
mod obstacle;
pub mod ring;
mod segment;

pub(crate) use handshake::{
    Admission, Dialled, admit, dial, listen, peer_pid, rehearse, turn_away,
};
pub(crate) use link::ShmLink;
pub(crate) use obstacle::{Obstacle, memory_error};
pub(crate) use segment::{GRANT_SLOTS, RELAY_BYTES};
pub use segment::{RingMemory, Segment, Side};

/// The size of each ring for a worker that already has `links` links.
///
/// Large rings serve bandwidth, but 256 ranks on one host have 65,280 of them.
pub(crate) fn ring_bytes(links: usize) -> usize {
    if links < 32 { 256 << 10 } else { 64 << 10 }
}
