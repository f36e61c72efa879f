//! Closing a link that neither side needs, and choosing one on which nothing is overtaken.
//!
//! A side says `Bye` when it has no use for the link, and `Gone` when it has also heard the other's.
//! So the peer's `Gone` shows that it has read our messages, and until ours we may still reply.

use tagwire_ucs::{Error, ErrorKind};
use tagwire_uct::{Interface, LinkId, WorkerId};

use super::peer::Peer;
use super::{Core, PeerId};
use crate::wire::Control;

/// How far the two sides are in agreeing to close a link.
#[derive(Default)]
pub(super) struct Farewell {
    /// The side that made the link speaks first.
    pub(super) is_ours_to_start: bool,
    /// Whether our messages to this worker have gone by this link, so that later ones must too.
    is_route: bool,
    pub(super) said: bool,
    pub(super) heard: bool,
    pub(super) said_gone: bool,
    pub(super) heard_gone: bool,
}

impl Farewell {
    /// The frame that we owe, once we have no use for the link.
    pub(super) fn next_word(&self) -> Option<Control> {
        if !self.said {
            return (self.is_ours_to_start || self.heard).then_some(Control::Bye);
        }
        (self.heard && !self.said_gone).then_some(Control::Gone)
    }
}

impl Core {
    /// Takes a link that nobody here needs one step toward its end. Returns whether it moved.
    pub(super) fn wind_down(&mut self, io: &mut Interface, link: LinkId) -> bool {
        let peer = &self.peers[link];
        if peer.failure.is_some() {
            return peer.counts.transfers == 0 && !peer.has_output() && self.free_link(io, link);
        }
        if peer.counts.endpoints > 0 || peer.counts.claims > 0 || peer.has_output() {
            return false;
        }
        let word = peer.farewell.next_word();
        let is_over = peer.farewell.said_gone
            && peer.farewell.heard_gone
            && peer.counts.transfers == 0
            && peer.offers.is_empty();
        // Until our bytes are with the peer, a new link could overtake them.
        if !(word.is_some() || is_over) || !self.is_delivered(io, link) {
            return false;
        }
        if let Some(word) = word {
            let farewell = &mut self.peers[link].farewell;
            (farewell.said_gone, farewell.said, farewell.is_route) = (farewell.said, true, false);
            self.queue_control(link, word);
            self.pump_control(io, link);
        } else {
            io.flush();
            io.end(link);
            self.fail_link(link, closed());
        }
        // The next step may be due already.
        self.peers[link].needs_polling = true;
        true
    }

    pub(super) fn refer_to(&mut self, link: LinkId) -> PeerId {
        let peer = &mut self.peers[link];
        peer.farewell.is_route = true;
        peer.counts.endpoints += 1;
        PeerId(link)
    }

    /// The link on which messages to `remote` can go without overtaking earlier ones.
    pub(super) fn usable_link(&self, io: &Interface, remote: WorkerId) -> Option<LinkId> {
        let links = || {
            io.links_to(remote)
                .iter()
                .map(|&link| (link, &self.peers[link]))
                .filter(|(_, peer)| peer.failure.is_none())
        };
        let may_be_unread =
            links().any(|(_, peer)| peer.farewell.said && !peer.farewell.heard_gone);
        let is_fresh = |peer: &Peer| !may_be_unread && !peer.farewell.said && !peer.farewell.heard;
        links()
            .find(|(_, peer)| peer.farewell.is_route)
            .or_else(|| links().find(|(_, peer)| is_fresh(peer)))
            .map(|(link, _)| link)
    }
}

pub(super) fn closed() -> Error {
    Error::new(ErrorKind::PeerLost, "both sides have closed the link")
}
