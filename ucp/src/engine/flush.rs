//! Waiting until what was sent is with the peer's host.

use tagwire_uct::{Interface, LinkId};

use super::connection::released;
use super::peer::Queued;
use super::transfer::Stage;
use super::{Buffer, Core, Engine, Event, Handle, PeerId, Started, Token};
use crate::wire::{Control, Request};

/// What a [flush](Engine::flush) waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flush {
    /// Every earlier message is with the peer's host, but for the bytes of those that wait for a
    /// receive; and every earlier one-sided operation has been applied.
    Departed,
    /// That, and every send has completed.
    Completed,
}

impl Engine {
    /// Starts a flush. If the link fails, it completes once every buffer is back, and fails only if
    /// something that we sent did not reach the peer.
    pub fn flush(&mut self, PeerId(link): PeerId, flush: Flush, token: Token) -> Started {
        let peer =
            match self.check().and_then(|()| self.core.peers.get_mut(link).ok_or_else(released)) {
                Ok(peer) => peer,
                Err(error) => return self.refuse(error),
            };
        if peer.failure.is_some() {
            peer.flushes.push((token, flush));
        } else {
            if std::mem::take(&mut peer.has_unconfirmed_puts) {
                let _ = self.enqueue(link, Buffer::EMPTY, Stage::Unasked(Request::Echo), None);
            }
            self.core.peers[link].sends.push_back(Queued::Flush(token, flush));
        }
        self.kick(link);
        Started::Pending(Handle::default())
    }
}

impl Core {
    /// Returns whether any flush completed.
    pub(super) fn report_flushes(&mut self, io: &mut Interface, link: LinkId) -> bool {
        let peer = &self.peers[link];
        let is_quiet =
            peer.control.is_empty() && peer.unwritten.is_empty() && peer.counts.accesses == 0;
        let is_due =
            |&(_, flush): &(Token, Flush)| flush == Flush::Departed || peer.counts.outgoing == 0;
        let error = match &peer.failure {
            _ if peer.flushes.is_empty() => return false,
            Some(_) if peer.counts.transfers > 0 => return false,
            Some(failure) => {
                Some(failure.clone()).filter(|_| peer.lost_sends || !io.is_delivered(link))
            }
            None if is_quiet && peer.flushes.iter().any(is_due) => {
                if !self.is_delivered(io, link) {
                    return false;
                }
                self.peers[link].refused_put.take()
            }
            None => return false,
        };
        let peer = &mut self.peers[link];
        let is_all_done = peer.counts.outgoing == 0;
        let due: Vec<_> = peer
            .flushes
            .extract_if(.., |(_, flush)| *flush == Flush::Departed || is_all_done)
            .collect();
        for (token, _) in due {
            self.events.push(Event::Done(token, self.without_message(error.clone())));
        }
        true
    }

    /// Whether all that we sent is with the peer's host. If not, asks it to say so soon.
    pub(super) fn is_delivered(&mut self, io: &mut Interface, link: LinkId) -> bool {
        let is_delivered = io.is_delivered(link);
        let peer = &mut self.peers[link];
        peer.needs_polling |= !is_delivered;
        if !std::mem::replace(&mut peer.was_nudged, !is_delivered) && !is_delivered {
            self.queue_control(link, Control::Nudge);
            self.pump_control(io, link);
        }
        is_delivered
    }
}
