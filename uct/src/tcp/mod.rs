//! Links over TCP. Traffic is authenticated when a link opens, and is not encrypted.

mod dial;
pub mod framing;
mod guest;
mod handshake;
mod link;
mod listen;
pub(crate) mod silence;

pub(crate) use dial::Dial;
pub(crate) use guest::Guest;
pub(crate) use link::{READ_BYTES, TcpLink};
pub(crate) use listen::listen;
pub use listen::local_addresses;
