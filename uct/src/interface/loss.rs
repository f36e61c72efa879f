//! Noticing that a peer is gone, and ending its links once all that it sent has been read.

use super::Interface;
use crate::link::{Fault, State};
use crate::{LinkId, Sink};

impl Interface {
    /// A forked child may keep a dead peer's socket open, so the process is watched as well.
    pub(super) fn check_process(&mut self, id: LinkId) {
        if let State::Shm(link) = &self.links[id.index()].state
            && link.peer().process().is_some_and(|process| process.has_exited())
        {
            self.faulty.push((id, Fault::Closed));
        }
    }

    pub(super) fn handle_exit(&mut self, pid: i32) -> bool {
        for id in (0..self.links.capacity() as u32).map(LinkId) {
            if let Some(State::Shm(link)) = self.links.get(id.index()).map(|link| &link.state)
                && link.peer().process().is_some_and(|process| process.pid() == pid)
            {
                self.check_process(id);
            }
        }
        false
    }

    pub(super) fn check_liveness(&mut self, sink: &mut impl Sink) -> bool {
        self.drop_silent_guests();
        let timeout = self.config.link_timeout;
        let mut opened = false;
        self.has_polled_process = false;
        for id in (0..self.links.capacity() as u32).map(LinkId) {
            match self.links.get_mut(id.index()).map(|link| &mut link.state) {
                Some(State::Tcp(link)) => {
                    let is_lost = !link.may_read && link.is_silent(timeout);
                    self.faulty.extend(is_lost.then_some((id, Fault::Silent(timeout))));
                }
                Some(State::Dialling(_)) => opened |= self.advance_dial(id, sink),
                Some(State::Shm(link))
                    if link.peer().process().is_some_and(|it| it.pidfd().is_none()) =>
                {
                    self.has_polled_process = true;
                    self.check_process(id);
                }
                _ => {}
            }
        }
        opened
    }

    /// Nothing after a bad frame may be delivered, nor anything before it twice.
    #[cold]
    pub(super) fn stop_reading(&mut self, id: LinkId, fault: Fault) {
        self.end(id);
        self.faulty.push((id, fault));
    }

    /// A peer's last words may be on another link, even one that is still at the door.
    #[cold]
    pub(super) fn end_faulty(&mut self, sink: &mut impl Sink) {
        self.answer_door(sink);
        while let Some((id, fault)) = self.faulty.pop() {
            let remote = self.links[id.index()].remote;
            self.drain_links_to(remote, sink);
            // Reading may have found the real cause.
            let later = self
                .faulty
                .extract_if(.., |(other, fault)| *other == id && matches!(fault, Fault::Refused(_)))
                .last();
            self.end(id);
            sink.ended(id, later.map_or(fault, |(_, fault)| fault).into_error(remote));
            self.resume_guests(remote, sink);
        }
    }
}
