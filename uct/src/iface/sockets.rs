//! The entry points of the [connection manager](crate::cm).

use std::net::SocketAddr;

use tagwire_ucs::Result;

use super::Interface;
use crate::cm::{ListenerId, Request, Sockets};
use crate::{LinkId, LinkInfo};

impl Interface {
    /// Listens for callers that know `secret`. Also gives the address, with its port.
    pub fn listen(&mut self, on: SocketAddr, secret: &[u8]) -> Result<(ListenerId, SocketAddr)> {
        self.transports.with_cm(&self.poller, |cm, cx| cm.listen(cx, on, secret))
    }

    /// Stops a listener, and rejects the requests that have not been taken.
    pub fn close_listener(&mut self, id: ListenerId) {
        self.transports.with_cm(&self.poller, |cm, cx| cm.close_listener(cx, id));
    }

    /// Whether [`take_request`](Self::take_request) would give one.
    pub fn has_request(&self, id: ListenerId) -> bool {
        self.transports.cm().has_request(id)
    }

    /// The oldest request that waits at a listener.
    pub fn take_request(&mut self, id: ListenerId) -> Option<Request> {
        self.transports.with_cm(&self.poller, |cm, cx| cm.take_request(cx, id))
    }

    /// Makes the link that a caller has asked for. It is open at once.
    pub fn accept_request(&mut self, request: Request) -> Result<(LinkId, LinkInfo, Sockets)> {
        let links = self.links.len();
        let (info, link, sockets) =
            self.transports.with_cm(&self.poller, |cm, cx| cm.accept(cx, request, links))?;
        let id = self.links.insert(self.transports.cm_index(), info.remote);
        self.open(id, link);
        self.disarm();
        Ok((id, info, sockets))
    }

    /// Starts a link to the listener at `to`. It counts as full until it is
    /// [connected](crate::Sink::connected).
    pub fn dial(
        &mut self,
        to: SocketAddr,
        secret: &[u8],
        client_id: u64,
    ) -> Result<(LinkId, LinkInfo, Sockets)> {
        let id = self.links.next_id();
        let (info, sockets) = self
            .transports
            .with_cm(&self.poller, |cm, cx| cm.dial(cx, id, to, (secret, client_id)))?;
        self.links.insert(self.transports.cm_index(), info.remote);
        self.note_reports();
        // A sleeper has yet to set its alarm for this handshake.
        self.disarm();
        Ok((id, info, sockets))
    }
}
