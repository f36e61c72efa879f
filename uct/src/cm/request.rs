//! A caller that has proved itself, and waits for the program's verdict.

use std::net::SocketAddr;

use tagwire_ucs::sys::fork::Origin;

use super::Sockets;
use super::handshake::{Transcript, Verdict};
use crate::tcp::Exchange;

/// A request for a connection. Any worker of this process can
/// [accept](crate::Interface::accept_request) it. Dropping it rejects it.
pub struct Request {
    /// Absent once it has had its verdict.
    exchange: Option<Exchange>,
    transcript: Transcript,
    sockets: Sockets,
    origin: Origin,
}

impl Request {
    /// Where the call came from.
    pub fn client_address(&self) -> SocketAddr {
        self.sockets.remote
    }

    /// The number that the caller's program gave, or zero.
    pub fn client_id(&self) -> u64 {
        self.transcript.terms().client_id
    }

    pub(super) fn new(exchange: Exchange, transcript: Transcript, sockets: Sockets) -> Self {
        Self { exchange: Some(exchange), transcript, sockets, origin: Origin::here() }
    }

    pub(super) fn transcript(&self) -> &Transcript {
        &self.transcript
    }

    pub(super) fn sockets(&self) -> Sockets {
        self.sockets
    }

    /// Tells the caller, and gives its connection. If the caller has left, its link will show that.
    pub(super) fn decide(&mut self, verdict: Verdict) -> Option<Exchange> {
        let exchange = self.exchange.take()?;
        let _ = exchange.send(&(verdict as u8));
        Some(exchange)
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        if self.origin.is_here() {
            self.decide(Verdict::Rejected);
        }
    }
}
