//! Polling: busy links on every call, quiet ones in turn, and the kernel only now and then.

use std::time::Duration;

use super::Interface;
use super::links::Input;
use super::pace::Look;
use crate::events::Source;
use crate::transport::Report;
use crate::{LinkId, Sink, WorkerId};

/// How many quiet links each look polls.
const QUIET_LINKS: usize = 4;
/// The most reads that drain one link. That is far more than a socket or a ring holds, but it stops a peer
/// that goes on sending from keeping us there.
const DRAIN_READS: usize = 4096;

impl Interface {
    /// Hands `sink` what has arrived. Returns whether anything happened.
    #[inline(always)]
    pub fn progress(&mut self, sink: &mut impl Sink) -> bool {
        self.pace.begin_call();
        let mut worked = false;
        let mut index = 0;
        while let Some(id) = self.links.active(index) {
            worked |= self.poll(id, sink);
            index += 1;
        }
        if self.pace.count_call() {
            worked |= self.look_around(sink);
        }
        if self.links.has_faults() {
            self.end_faulty(sink);
            worked = true;
        }
        self.pace.end_call(worked);
        if worked {
            self.disarm();
        } else if self.pace.is_spinning() {
            // Polling less often lets a writer finish with the line before we take it back.
            std::hint::spin_loop();
        }
        worked
    }

    /// Whether the last progress call ended a batch with frames still waiting.
    #[inline(always)]
    pub fn has_backlog(&self) -> bool {
        self.pace.has_backlog()
    }

    /// Takes in every caller that is waiting. Returns whether any link opened or failed.
    ///
    /// When we are short of descriptors or address space, callers wait with all that they sent.
    pub fn accept(&mut self, sink: &mut impl Sink) -> bool {
        self.transports.accept(&self.poller);
        self.apply_reports(sink)
    }

    #[inline(always)]
    fn poll(&mut self, id: LinkId, sink: &mut impl Sink) -> bool {
        match self.links.input(id) {
            Input::Nothing => false,
            // A caller that was spinning gets the first frame alone. Looking behind it would miss the
            // cache whenever the writer has taken the next line, and the reply would wait for that.
            Input::Inline if self.pace.is_spinning() => {
                self.read_inline::<true>(id, sink);
                self.reply_prefetch.expect_reply(&self.links);
                true
            }
            Input::Inline => {
                self.read_inline::<false>(id, sink);
                true
            }
            Input::Dynamic => self.links.receive(id, sink, &self.poller),
        }
    }

    #[inline(never)]
    fn read_inline<const IS_ALONE: bool>(&mut self, id: LinkId, sink: &mut impl Sink) {
        if !self.links.has_dynamic() {
            self.pace.put_off_events();
        }
        if self.links.read_inline::<IS_ALONE>(id, sink, &self.poller) {
            self.pace.note_backlog();
        }
    }

    /// Reads all that has arrived from `remote`, on every link to it.
    fn drain_links_to(&mut self, remote: WorkerId, sink: &mut impl Sink) {
        self.pace.stop_spinning();
        for id in self.links.to(remote).to_vec() {
            for _ in 0..DRAIN_READS {
                self.links.expect_input(id);
                if !self.poll(id, sink) {
                    break;
                }
            }
        }
    }

    #[inline(never)]
    fn look_around(&mut self, sink: &mut impl Sink) -> bool {
        let tick = self.poller.clock().tick();
        let needs_events = self.links.has_dynamic() || self.transports.timers().check_handshakes;
        let needs_events = needs_events || self.links.has_dormant();
        match self.pace.look(tick, self.sleep.is_armed(), self.links.has_hot(), needs_events) {
            Look::Everywhere => self.look_everywhere(tick, sink),
            Look::Events => self.handle_events(sink),
            Look::QuietLinks => {
                let mut worked = false;
                for _ in 0..self.links.quiet_count().min(QUIET_LINKS) {
                    worked |= self.links.next_in_turn().is_some_and(|id| self.poll(id, sink));
                }
                worked
            }
        }
    }

    /// Done once a clock tick, and around every sleep.
    #[inline(never)]
    fn look_everywhere(&mut self, tick: Duration, sink: &mut impl Sink) -> bool {
        let now = self.now();
        self.sleep.note_look(now);
        let mut worked = self.pace.take_unreported_work();
        worked |= self.apply_reports(sink) | self.handle_events(sink);
        let mut index = 0;
        while let Some(id) = self.links.awake(index) {
            worked |= self.poll(id, sink);
            index += 1;
        }
        if self.pace.begin_tick(tick) {
            self.links.park_quiet(now);
            self.transports.retry(&self.poller);
        }
        if self.needs_checks() && self.pace.take_check(now) {
            self.transports.check_handshakes(&self.poller);
            self.links.check_peers();
        }
        worked |= self.apply_reports(sink);
        if self.sleep.is_armed() {
            let check = self.needs_checks().then(|| self.pace.next_check());
            if let Some(due) = self.sleep.alarm(now, self.transports.timers().retry, check) {
                self.poller.wake_by(due);
            }
        }
        worked
    }

    /// Whether a peer could be lost without any event.
    fn needs_checks(&self) -> bool {
        self.transports.timers().check_handshakes || self.links.needs_checks()
    }

    #[inline(never)]
    fn handle_events(&mut self, sink: &mut impl Sink) -> bool {
        self.poller.collect();
        let mut worked = false;
        while let Some((source, event)) = self.poller.next_event() {
            worked |= match source {
                Source::Alarm => false,
                Source::Listener => self.accept(sink),
                Source::Transport(transport, key) => {
                    self.transports.on_event(&self.poller, transport, key);
                    self.apply_reports(sink)
                }
                Source::Shared(transport, key) => {
                    self.transports.on_event(&self.poller, transport, key);
                    let sharers = self.links.sharers(transport, key);
                    for &id in &sharers {
                        self.links.on_shared_event(id, key);
                        self.poll(id, sink);
                    }
                    self.apply_reports(sink) || !sharers.is_empty()
                }
                Source::Link(id) => self.links.on_event(id, event) | self.poll(id, sink),
            };
        }
        worked
    }

    /// Enters the ends of handshakes in the link table. Returns whether there were any.
    ///
    /// A peer's older links are read first, so that nothing on a new one overtakes their frames.
    fn apply_reports(&mut self, sink: &mut impl Sink) -> bool {
        let is_any = self.transports.has_reports();
        while let Some(report) = self.transports.next_report() {
            match report {
                Report::Accepted(transport, info, link) => {
                    self.drain_links_to(info.remote, sink);
                    let id = self.links.insert(transport, info.remote);
                    self.open(id, link);
                    sink.opened(id, *info);
                    self.links.check_peer(id);
                }
                Report::Opened(id, link) => {
                    self.drain_links_to(self.links.remote(id), sink);
                    self.open(id, link);
                }
                Report::Connected(id, details, link) => {
                    self.open(id, link);
                    sink.connected(id, details.0, details.1);
                    self.links.check_peer(id);
                }
                Report::Called(listener) => sink.called(listener),
                Report::Failed(id, fault) => self.links.fail(id, fault),
            }
        }
        is_any
    }

    /// Ends the links that have failed. A peer's last frames may be on another link, even one that
    /// we have yet to accept, so all of those are read first.
    #[cold]
    fn end_faulty(&mut self, sink: &mut impl Sink) {
        self.accept(sink);
        while let Some((id, fault)) = self.links.next_fault() {
            let remote = self.links.remote(id);
            self.drain_links_to(remote, sink);
            // Reading may have found the real cause.
            let cause = self.links.take_refusal(id).unwrap_or(fault).into_error(remote);
            self.end(id);
            sink.ended(id, cause);
            self.apply_reports(sink);
        }
    }
}
