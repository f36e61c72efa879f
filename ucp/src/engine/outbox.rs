//! Sending what is queued for a link, as far as the link takes it.

use std::collections::VecDeque;

use tagwire_ucs::memory::Span;
use tagwire_uct::{Frame, Interface, LinkId, Sent};

use super::peer::{Peer, Queued};
use super::transfer::Stage;
use super::{Core, Flush};
use crate::wire::Control;

impl Core {
    /// Has progress look at `link` until nothing is left to do for it.
    #[inline]
    pub(super) fn attend(&mut self, link: LinkId) {
        if !std::mem::replace(&mut self.peers[link].is_attended, true) {
            self.attention.push(link);
        }
    }

    pub(super) fn queue_control(&mut self, link: LinkId, control: Control) {
        let peer = &mut self.peers[link];
        if peer.failure.is_none() {
            peer.control.push_back((control, None));
            self.attend(link);
        }
    }

    /// Returns whether anything moved.
    pub(super) fn pump_links(&mut self, io: &mut Interface) -> bool {
        let (mut worked, mut index) = (false, 0);
        while let Some(&link) = self.attention.get(index) {
            worked |= self.pump_attended(io, index);
            index += usize::from(self.attention.get(index) == Some(&link));
        }
        worked
    }

    /// Does all that is due for the link at `index` of the list, and drops it from there if nothing
    /// is left. Returns whether anything moved.
    pub(super) fn pump_attended(&mut self, io: &mut Interface, index: usize) -> bool {
        let link = self.attention[index];
        let worked = self.pump(io, link) | self.wind_down(io, link);
        match self.peers.get_mut(link) {
            Some(peer) if peer.has_output() || peer.needs_polling => {}
            peer => {
                peer.into_iter().for_each(|peer| peer.is_attended = false);
                self.attention.swap_remove(index);
            }
        }
        worked
    }

    /// Returns whether anything moved.
    pub(super) fn pump(&mut self, io: &mut Interface, link: LinkId) -> bool {
        let peer = &mut self.peers[link];
        peer.needs_polling = false;
        let mut worked = false;
        if peer.failure.is_none() {
            worked |= self.pump_relay(link);
            worked |= self.pump_handovers(link);
            worked |= self.pump_control(io, link);
            worked |= self.pump_queue(io, link, |peer| &mut peer.replies);
            worked |= self.pump_queue(io, link, |peer| &mut peer.sends);
            worked |= self.pump_streams(io, link);
        }
        worked | self.report_written(io, link) | self.report_flushes(io, link)
    }

    pub(super) fn pump_control(&mut self, io: &mut Interface, link: LinkId) -> bool {
        let peer = &mut self.peers[link];
        let before = peer.control.len();
        while let Some((control, parked)) = peer.control.front_mut() {
            self.head.clear();
            let (kind, word) = control.encode(&mut self.head);
            let frame = Frame { kind, word, body: Span::new(&self.head) };
            match if io.send_tiny(link, frame) { Sent::Done } else { io.send(link, &[], frame) } {
                Sent::Full => break,
                Sent::Done => self.events.release(parked.take()),
                Sent::Gathered(mark) => {
                    peer.unwritten.extend(parked.take().map(|parked| (mark, parked)))
                }
            }
            peer.control.pop_front();
        }
        peer.control.len() != before
    }

    fn pump_queue(
        &mut self,
        io: &mut Interface,
        link: LinkId,
        queue: fn(&mut Peer) -> &mut VecDeque<Queued>,
    ) -> bool {
        let mut worked = false;
        while let Some(&head) = queue(&mut self.peers[link]).front() {
            match head {
                Queued::Flush(token, flush) => {
                    self.peers[link].flushes.push(token, flush);
                    if flush == Flush::Completed {
                        self.hand_over_all(link);
                        self.pump_control(io, link);
                    }
                }
                Queued::Fence if self.peers[link].counts.accesses > 0 => break,
                Queued::Handover if self.could_overtake(io, link) => break,
                Queued::Fence | Queued::Handover => {}
                Queued::Transfer(id) => {
                    // One that was cancelled has left only its number here.
                    let is_queued = |&key: &usize| {
                        matches!(self.transfers[key].stage, Stage::Queued(..) | Stage::Unasked(_))
                    };
                    if self.key_of(id).filter(is_queued).is_some_and(|key| !self.announce(io, key))
                    {
                        break;
                    }
                }
            }
            queue(&mut self.peers[link]).pop_front();
            worked = true;
        }
        worked
    }

    /// Reports the completions whose frames have left, and once the link has failed, the rest.
    fn report_written(&mut self, io: &Interface, link: LinkId) -> bool {
        let peer = &mut self.peers[link];
        if peer.unwritten.is_empty() {
            return false;
        }
        let (written, has_failed) = (io.written(link), peer.failure.is_some());
        let count =
            peer.unwritten.iter().take_while(|(mark, _)| *mark <= written || has_failed).count();
        for (mark, mut parked) in peer.unwritten.drain(..count) {
            if mark > written && parked.needs_link {
                (parked.outcome.error, peer.lost_sends) = (peer.failure.clone(), true);
            }
            if parked.needs_link {
                peer.completed_mark = peer.completed_mark.max(mark);
            }
            self.events.release(Some(parked));
        }
        count > 0
    }
}
