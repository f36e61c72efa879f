//! Links between the workers of one host: two rings in a memfd, and a Unix socket.
//!
//! The socket passes the memfd, wakes a sleeping peer, and reports its end. A worker's link to
//! itself is the same thing with one ring in private memory, and an eventfd for the socket.

mod batch;
mod dial;
pub mod doorbell;
mod handshake;
mod link;
mod listener;
mod obstacle;
mod pairs;
mod processes;
pub mod ring;
mod ring_memory;
mod shared_socket;
mod transport;

pub(crate) use link::ShmLink;
pub(crate) use pairs::{Door, ShmPairs};
pub use ring_memory::RingMemory;
pub(crate) use transport::ShmTransport;

use self::ring_memory::SHORT_LAP_BYTES;

/// The size of each ring for a worker that already has `links` links.
///
/// Long rings serve bandwidth, but 256 ranks on one host have 65,280 rings. Their pages count only once
/// they are touched.
fn ring_bytes(links: usize) -> usize {
    match links {
        ..8 => 2 << 20,
        8..32 => SHORT_LAP_BYTES,
        _ => 64 << 10,
    }
}
