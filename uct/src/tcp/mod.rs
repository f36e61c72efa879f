//! Links over TCP. Traffic is authenticated when a link opens, and is not encrypted.

mod dial;
pub mod framing;
mod handshake;
mod incoming;
mod link;
mod listener;
mod liveness;
mod transport;

pub(crate) use handshake::Exchange;
pub(crate) use link::TcpLink;
pub(crate) use listener::listen_on;
pub use listener::local_addresses;
pub(crate) use liveness::{Liveness, timed_out};
pub(crate) use transport::TcpTransport;
