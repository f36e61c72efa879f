//! Acting on what the kernel reports.

use super::Interface;
use super::poller::{Event, Source};
use crate::link::State;
use crate::{LinkId, Sink};

impl Interface {
    #[inline(never)]
    pub(super) fn handle_events(&mut self, sink: &mut impl Sink) -> bool {
        let mut events = std::mem::take(&mut self.events);
        self.poller.collect(&mut events);
        // Callers first, so that two workers that call each other can settle on one connection.
        events.sort_unstable_by_key(|event| matches!(event.source, Source::Link(_)));
        let mut worked = false;
        for event in events.drain(..) {
            worked |= match event.source {
                Source::Timer => false,
                Source::Door => self.answer_door(sink),
                Source::Guest(key) => self.advance_guest(key as usize, sink),
                Source::Link(id) => self.handle_link_event(id, event, sink),
                Source::Process(pid) => self.handle_exit(pid),
            };
        }
        self.events = events;
        worked
    }

    fn handle_link_event(&mut self, id: LinkId, event: Event, sink: &mut impl Sink) -> bool {
        match self.links.get_mut(id.index()).map(|link| &mut link.state) {
            Some(State::Shm(link)) => {
                self.faulty.extend(link.hang_up().map(|fault| (id, fault)));
                // The bell has spent our ticket, so this counts as work even if the ring is empty.
                self.poll(id, sink);
                true
            }
            Some(State::Tcp(link)) => {
                let was_unblocked =
                    event.is_writable && !std::mem::replace(&mut link.may_write, true);
                link.may_read = true;
                link.is_closing |= event.is_closing;
                self.poll(id, sink) || was_unblocked
            }
            Some(State::Dialling(_)) => {
                let opened = self.advance_dial(id, sink);
                if let State::Tcp(link) = &mut self.links[id.index()].state {
                    link.is_closing |= event.is_closing;
                }
                opened
            }
            _ => false,
        }
    }
}
