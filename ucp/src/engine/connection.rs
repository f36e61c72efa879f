//! The life of a link: connecting, and its end by force, failure or shutdown.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use tagwire_ucs::config::Transport;
use tagwire_ucs::sys::wait_readable;
use tagwire_ucs::{Error, ErrorKind, Result};
use tagwire_uct::{Address, Interface, LinkId, LinkInfo, WorkerId};

use super::peer::{Peer, Queued};
use super::relay::Relay;
use super::transfer::Stage;
use super::{Core, Engine, Event, PeerId, poll_delay};
use crate::wire::{Offer, Site};

/// How long [`Engine::shut_down`] waits for a peer to take our answers, or to finish a copy.
const GRACE: Duration = Duration::from_secs(1);

impl Engine {
    /// A reference to the link to `address`, which is made if there is none. It does not wait.
    ///
    /// All references to one worker share a link, so all our messages to it stay in order.
    pub fn connect(&mut self, address: &Address) -> Result<PeerId> {
        self.check()?;
        self.io.disarm();
        // The peer may have called first, and its link serves both ways.
        self.io.answer_door(&mut self.core);
        let link = match self.core.usable_link(&self.io, address.id()) {
            Some(link) => link,
            None => {
                let (link, info) = self.io.connect(address)?;
                self.core.add_link(link, info);
                self.core.peers[link].farewell.is_ours_to_start = true;
                link
            }
        };
        Ok(self.core.refer_to(link))
    }

    /// Makes one more reference.
    pub fn retain(&mut self, PeerId(link): PeerId) {
        self.core.peers.get_mut(link).into_iter().for_each(|peer| peer.counts.endpoints += 1);
    }

    /// Gives up a reference. Operations go on, and the link closes once neither side needs it.
    pub fn release(&mut self, PeerId(link): PeerId) {
        if self.origin.is_here()
            && let Some(peer) = self.core.peers.get_mut(link)
        {
            peer.counts.endpoints = peer.counts.endpoints.saturating_sub(1);
            self.kick(link);
            // The farewell goes now, as our user may never make progress again.
            if let Some(index) = self.core.attention.iter().rposition(|&other| other == link) {
                self.core.pump_attended(&mut self.io, index);
            }
            self.io.flush();
        }
    }

    /// The worker at the other end, and what carries frames to it.
    pub fn describe(&self, PeerId(link): PeerId) -> Option<(WorkerId, Transport)> {
        self.core.peers.get(link).map(|peer| (peer.remote, peer.transport))
    }

    /// Why the link has failed, if it has.
    pub fn status(&self, PeerId(link): PeerId) -> Result<()> {
        self.live_peer(link).map(drop)
    }

    /// The links that work. These are not references, and hold only until the next call but a flush.
    pub fn peers(&self) -> Vec<PeerId> {
        self.core
            .peers
            .links()
            .into_iter()
            .filter(|&link| self.live_peer(link).is_ok())
            .map(PeerId)
            .collect()
    }

    /// Ends the link now, for both sides and every reference. Its unfinished operations fail, each
    /// as soon as the peer has stopped copying its buffer.
    pub fn abort(&mut self, PeerId(link): PeerId) {
        let Ok(remote) = self.live_peer(link).map(|peer| peer.remote) else { return };
        // Two workers that connect at once get a link each. While one lived, the receives that
        // name the other side would wait for ever.
        self.io.answer_door(&mut self.core);
        self.io.links_to(remote).to_vec().into_iter().for_each(|link| self.cut(link));
    }

    /// Cancels what is unfinished, waits until every completed send is with its peer's host, and
    /// ends every link. Returns whether all buffers are back; a peer that is stopped in the middle
    /// of a copy keeps one, and then this can be called again.
    pub fn shut_down(&mut self) -> bool {
        self.is_shut_down = true;
        if !self.origin.is_here() {
            return true;
        }
        self.io.stop_listening();
        let stopped = Error::new(ErrorKind::Cancelled, "the worker was shut down");
        self.core.fail_receives(|_| true, &stopped);
        let keys: Vec<usize> = self.core.transfers.iter().map(|(key, _)| key).collect();
        // Where a send is cancelled, our answers may lie behind bytes that the peer never reads.
        let mut answered = self.peers();
        answered.retain(|&PeerId(link)| self.core.peers[link].counts.outgoing == 0);
        keys.into_iter().for_each(|key| self.core.conclude(key, Some(stopped.clone()), None));
        let links = self.peers().into_iter();
        let owed = links.map(|PeerId(link)| (link, self.core.peers[link].completed_mark)).collect();
        self.wait_until_delivered(owed, Duration::MAX);
        answered.retain(|&PeerId(link)| self.live_peer(link).is_ok());
        let owed = answered.into_iter().map(|PeerId(link)| (link, self.io.mark(link))).collect();
        self.wait_until_delivered(owed, GRACE);
        self.peers().into_iter().for_each(|peer| self.cut(peer.0));
        self.wait_while(GRACE, |engine| !engine.core.transfers.is_empty());
        self.core.transfers.is_empty()
    }

    pub(super) fn live_peer(&self, link: LinkId) -> Result<&Peer> {
        self.check()?;
        let peer = self.core.peers.get(link).ok_or_else(released)?;
        peer.failure.clone().map_or(Ok(peer), Err)
    }

    fn cut(&mut self, link: LinkId) {
        if self.live_peer(link).is_ok() {
            self.io.end(link);
            self.core.fail_link(
                link,
                Error::new(ErrorKind::Cancelled, "the endpoint was closed by force"),
            );
            self.core.fail_orphaned_receives(&self.io);
            self.kick(link);
        }
    }

    /// Waits until each link has delivered up to its mark or has ended, for at most `limit`.
    fn wait_until_delivered(&mut self, mut marks: Vec<(LinkId, u64)>, limit: Duration) {
        self.wait_while(limit, |engine| {
            marks.retain(|&(link, mark)| {
                engine.live_peer(link).is_ok()
                    && !engine.core.is_delivered_until(&mut engine.io, link, mark)
            });
            !marks.is_empty()
        });
    }

    fn wait_while(&mut self, limit: Duration, mut is_unfinished: impl FnMut(&mut Self) -> bool) {
        let start = Instant::now();
        while is_unfinished(self)
            && let Some(left) = limit.checked_sub(start.elapsed())
        {
            // Nobody is left to hear of these, and while any wait we could not sleep.
            self.core.events = Default::default();
            if self.arm() {
                wait_readable(&[self.as_fd()], Some(poll_delay(start).min(left)));
            }
        }
    }
}

impl Core {
    pub(super) fn add_link(&mut self, link: LinkId, info: LinkInfo) {
        let partner = self.partners.meet(self.id, info.remote);
        self.peers.insert(link, Peer::new(info, partner));
        // The link before it may have stayed open only for a reply.
        if let Some(older) = self.partners[partner].newest.replace(link)
            && self.peers.get(older).is_some()
        {
            self.attend(older);
        }
    }

    /// Fails all that needs `link`, which has ended.
    pub(super) fn fail_link(&mut self, link: LinkId, cause: Error) {
        let peer = &mut self.peers[link];
        if peer.failure.is_some() {
            return;
        }
        (peer.failure, peer.credit) = (Some(cause.clone()), 0);
        // A ring shows how far it was read, but a socket only how far it reached the peer's host.
        let may_have_lost_puts = peer.has_unconfirmed_puts && peer.neighbour.is_none();
        peer.lost_sends = peer.counts.outgoing > peer.counts.unmatched || may_have_lost_puts;
        peer.account.close(&mut self.pool);
        peer.relay.abandon();
        peer.neighbour.iter().for_each(tagwire_uct::Neighbour::leave);
        peer.streams.clear();
        peer.handovers.clear();
        peer.replies.clear();
        for queued in peer.sends.drain(..) {
            if let Queued::Flush(token, flush) = queued {
                peer.flushes.push(token, flush);
            }
        }
        // No link writes that far, so `report_written` fails these.
        let in_control = peer.control.drain(..).filter_map(|(_, parked)| Some((u64::MAX, parked?)));
        peer.unwritten.extend(in_control);
        self.ended.push(peer.remote);
        let has_transfers = peer.counts.transfers > 0;
        self.peers.failed += 1;
        self.attend(link);
        if has_transfers {
            // A receive that only waits for its fence has all that it needs.
            let needs_link = |stage: &Stage| {
                !matches!(stage, Stage::Matched(Offer { site: Site::Inline, .. }, _))
            };
            let doomed = self
                .transfers
                .iter()
                .filter(|(_, transfer)| transfer.link == link && needs_link(&transfer.stage));
            let keys: Vec<usize> = doomed.map(|(key, _)| key).collect();
            keys.into_iter().for_each(|key| self.conclude(key, Some(cause.clone()), None));
        }
    }

    /// Fails the receives that name a worker from which nothing more can come.
    pub(super) fn fail_orphaned_receives(&mut self, io: &Interface) {
        while let Some(remote) = self.ended.pop() {
            if let Some(cause) = self.loss_of(io, remote) {
                self.fail_receives(|pattern| pattern.sender() == Some(remote), &cause);
            }
        }
    }

    /// Why `remote` is lost, if no link to it works and one ended without a farewell.
    #[cold]
    pub(super) fn loss_of(&self, io: &Interface, remote: WorkerId) -> Option<Error> {
        let peers = || io.links_to(remote).iter().map(|&link| &self.peers[link]);
        let is_abrupt = |peer: &&Peer| !(peer.farewell.said && peer.farewell.heard);
        peers()
            .all(|peer| peer.failure.is_some())
            .then(|| peers().find(is_abrupt)?.failure.clone())?
    }

    /// Frees the descriptors and memory of a link that has ended, and its record if that is unused.
    pub(super) fn free_link(&mut self, io: &mut Interface, link: LinkId) -> bool {
        self.fail_orphaned_receives(io);
        let peer = &mut self.peers[link];
        peer.relay = Relay::default();
        peer.neighbour = None;
        if peer.counts.endpoints > 0 || peer.counts.messages > 0 {
            return false;
        }
        let remote = peer.remote;
        self.peers.remove(link);
        io.remove(link);
        if io.links_to(remote).is_empty() {
            self.partners.forget(remote);
        }
        true
    }

    fn fail_receives(&mut self, unwanted: impl Fn(crate::Match) -> bool, cause: &Error) {
        for receive in self.posted.cancel_all(unwanted) {
            self.buffer_of(receive);
            self.events.push(Event::Done(receive.token, self.without_message(Some(cause.clone()))));
        }
    }
}

pub(super) fn released() -> Error {
    Error::invalid("the endpoint has been released")
}
