//! Links over TCP. Traffic is authenticated when a link opens, and is not encrypted.

mod burst;
mod dial;
pub mod framing;
mod handshake;
mod incoming;
mod link;
mod listener;
mod liveness;
mod transport;

pub use listener::local_addresses;
pub(crate) use transport::TcpTransport;
