//! The connection manager: links that are made by host and port, and not from a worker's address.
//!
//! Each is one connection's own link. Its handshake runs over TCP, and it then moves to shared memory
//! if both ends are one user's on one host. Neither end learns the other's address or identity: each
//! names the other by a random [`WorkerId`](crate::WorkerId), so nobody can pose as another peer.

mod callers;
mod dial;
pub mod handshake;
mod manager;
mod request;

use std::net::SocketAddr;

pub(crate) use self::manager::ConnectionManager;
pub use self::request::Request;

/// Names a listener, and never a later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ListenerId(u64);

/// The two ends of the TCP connection by which a link was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sockets {
    /// This end.
    pub local: SocketAddr,
    /// The other.
    pub remote: SocketAddr,
}
