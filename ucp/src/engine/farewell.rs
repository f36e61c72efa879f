//! Closing a link that neither side needs, and choosing one on which nothing is overtaken.
//!
//! A side says `Bye` when it has no use for the link, and `Gone` when it has also heard the other's.
//! Until its `Gone` it may still reply on the link.

use tagwire_ucs::{Error, ErrorKind, Result};
use tagwire_uct::{Interface, LinkId, WorkerId};

use super::peer::{Inbound, Peer, Queued};
use super::{Core, PeerId};
use crate::wire::Control;

/// How far the two sides are in agreeing to close a link.
#[derive(Default)]
pub(super) struct Farewell {
    /// The side that made the link speaks first.
    pub(super) is_ours_to_start: bool,
    /// Whether our messages to this worker have gone by this link, so that later ones must too.
    is_route: bool,
    /// How many nudges the peer must answer to show that it has read our messages on this link.
    read_at: u64,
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

impl Peer {
    /// Whether our messages have left this link for another, and the last here may be unread.
    fn may_be_unread(&self) -> bool {
        self.failure.is_none() && self.nudges.answered < self.farewell.read_at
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
        // Our user may yet claim a waiting message and reply. One link to its sender serves for that.
        let is_newest = io.links_to(peer.remote).last() == Some(&link);
        if peer.counts.messages > 0 && is_newest && !peer.farewell.said_gone {
            return false;
        }
        let word = peer.farewell.next_word();
        let is_over = peer.farewell.said_gone
            && peer.farewell.heard_gone
            && !peer.may_be_unread()
            && peer.counts.transfers == 0
            && peer.offers.values().all(|it| matches!(it, Inbound::Stored(it) if it.is_settled()));
        // Until our bytes are with the peer, a new link could overtake them.
        if !(word.is_some() || is_over) || !self.is_delivered(io, link) {
            return false;
        }
        if let Some(word) = word {
            if std::mem::take(&mut self.peers[link].farewell.is_route) {
                self.nudge(io, link);
                self.peers[link].farewell.read_at = self.peers[link].nudges.sent;
            }
            let farewell = &mut self.peers[link].farewell;
            (farewell.said_gone, farewell.said) = (farewell.said, true);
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

    /// A reference for replying to `remote`, which may have called us.
    pub(super) fn refer_back_to(&mut self, io: &Interface, remote: WorkerId) -> Result<PeerId> {
        let is_open = |&&link: &&LinkId| !self.peers[link].farewell.said_gone;
        let open = io.links_to(remote).iter().filter(is_open);
        match open.max_by_key(|&&link| self.peers[link].failure.is_none()) {
            Some(&link) => self.refer_back(io, link),
            None => Err(Error::new(
                ErrorKind::Unreachable,
                format!(
                    "worker {remote} has no link to us: it has dropped its endpoint or exited; \
                     claim its message to keep the link, or connect to its address"
                ),
            )),
        }
    }

    /// A reference for replying to a message that came by `link`.
    pub(super) fn refer_back(&mut self, io: &Interface, link: LinkId) -> Result<PeerId> {
        if let Some(usable) = self.usable_link(io, self.peers[link].remote) {
            return Ok(self.refer_to(usable));
        }
        // The peer may be ending such a link at this moment.
        if self.peers[link].farewell.said_gone {
            return Err(closed());
        }
        // With no address, we cannot make a new link, which the peer would read last.
        if self.peers[link].failure.is_none() && self.could_overtake(io, link) {
            self.peers[link].sends.push_back(Queued::Handover);
            self.attend(link);
        }
        Ok(self.refer_to(link))
    }

    /// Whether a message sent on `link` now could be read before one that went by another link.
    pub(super) fn could_overtake(&self, io: &Interface, link: LinkId) -> bool {
        let others = io.links_to(self.peers[link].remote).iter().filter(|&&other| other != link);
        others.map(|&other| &self.peers[other]).any(Peer::may_be_unread)
    }

    /// The link on which messages to `remote` can go without overtaking earlier ones.
    pub(super) fn usable_link(&self, io: &Interface, remote: WorkerId) -> Option<LinkId> {
        let links = || {
            io.links_to(remote)
                .iter()
                .map(|&link| (link, &self.peers[link]))
                .filter(|(_, peer)| peer.failure.is_none())
        };
        let may_be_unread = links().any(|(_, peer)| peer.may_be_unread());
        let is_fresh = |peer: &Peer| !may_be_unread && !peer.farewell.said && !peer.farewell.heard;
        links()
            .find(|(_, peer)| peer.farewell.is_route)
            .or_else(|| links().find(|(_, peer)| is_fresh(peer)))
            .map(|(link, _)| link)
    }
}

fn closed() -> Error {
    Error::new(ErrorKind::PeerLost, "both sides have closed the link")
}
