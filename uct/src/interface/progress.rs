//! Polling: busy links on every call, quiet ones in turn, and the kernel only now and then.

use std::sync::atomic::{Ordering::SeqCst, fence};
use std::time::{Duration, Instant};

use tagwire_ucs::sys::clock;

use super::events::Event;
use super::{Interface, Source};
use crate::link::{Fault, State};
use crate::shm::bell::SECOND_LOOK;
use crate::tcp::READ_BYTES;
use crate::{LinkId, Sink, WorkerId};

/// The most progress calls between looks at the clock and the quiet links. An idle call takes a
/// few nanoseconds, unless it reads a socket.
const STRIDE: u32 = 64;
const STRIDE_WITH_TCP: u32 = 8;
/// How many quiet links each look polls.
const QUIET_LINKS: usize = 4;
/// Looks with nothing to do before one asks epoll, without TCP links and with them.
const IDLE_LOOKS: [u32; 2] = [64, 4];
/// How soon a step that failed for a shortage is tried again while we sleep.
const RETRY: Duration = Duration::from_millis(10);

/// When each kind of polling was last done.
#[derive(Default)]
pub(super) struct Pace {
    /// Calls between looks. It drops to none when calls are rare, as the clock shows.
    stride: u32,
    calls_left: u32,
    idle_looks: u32,
    /// Whether the last call found nothing.
    was_idle: bool,
    /// The next quiet link to be polled.
    turn: usize,
    tick: Duration,
    is_armed: bool,
    second_look: Option<Instant>,
    events: Vec<Event>,
}

impl Interface {
    /// Hands `sink` what has arrived. Returns whether anything happened.
    #[inline(always)]
    pub fn progress(&mut self, sink: &mut impl Sink) -> bool {
        let mut worked = false;
        let mut index = 0;
        while let Some(&id) = self.active.get(index) {
            worked |= self.poll(id, sink);
            index += 1;
        }
        match self.pace.calls_left.checked_sub(1) {
            Some(left) => self.pace.calls_left = left,
            None => worked |= self.look_around(sink),
        }
        if !self.faulty.is_empty() {
            self.end_faulty(sink);
            worked = true;
        }
        self.pace.was_idle = !worked && self.pace.stride == STRIDE;
        if worked {
            self.disarm();
        }
        worked
    }

    /// Asks peers to wake us. If the next [`progress`](Self::progress) finds nothing, it is safe
    /// to sleep until this descriptor is readable.
    ///
    /// Returns whether it asked for anything new: for room, say, after a send has found none.
    pub fn arm(&mut self) -> bool {
        let mut has_new_ticket = false;
        for (_, link) in &mut self.links {
            if let State::Shm(link) = &mut link.state {
                has_new_ticket |= link.arm();
            }
        }
        // Our tickets must be visible before we look at the rings.
        fence(SeqCst);
        (self.pace.is_armed, self.pace.was_idle, self.pace.calls_left) = (true, false, 0);
        if has_new_ticket {
            self.pace.second_look = Some(Instant::now() + SECOND_LOOK);
        }
        has_new_ticket
    }

    /// Whether nothing has happened since the last [`arm`](Self::arm).
    #[inline]
    pub fn is_armed(&self) -> bool {
        self.pace.is_armed
    }

    /// Makes the descriptor readable after `delay` at the latest.
    pub fn wake_within(&mut self, delay: Duration) {
        self.poller.wake_by(Instant::now() + delay);
    }

    /// Spares peers the cost of waking us, until the next [`arm`](Self::arm).
    #[inline(always)]
    pub fn disarm(&mut self) {
        if self.pace.is_armed {
            self.withdraw_tickets();
        }
    }

    /// Reads all that has arrived from `remote`, on every link to it.
    pub(super) fn drain_links_to(&mut self, remote: WorkerId, sink: &mut impl Sink) {
        self.pace.was_idle = false;
        for id in self.links_to(remote).to_vec() {
            // Far more than a socket holds, but an end for a peer that goes on sending.
            for _ in 0..4096 {
                let is_tcp = if let State::Tcp(link) = &mut self.links[id.index()].state {
                    link.may_read = true;
                    true
                } else {
                    false
                };
                if !self.poll(id, sink) || !is_tcp {
                    break;
                }
            }
        }
    }

    #[inline(always)]
    pub(super) fn activate(&mut self, id: LinkId) {
        let link = &mut self.links[id.index()];
        link.was_busy = true;
        if !std::mem::replace(&mut link.is_active, true) {
            self.active.push(id);
        }
    }

    /// A forked child may keep a dead peer's socket open, so the process is watched as well.
    pub(super) fn check_process(&mut self, id: LinkId) {
        if let State::Shm(link) = &self.links[id.index()].state
            && link.attachment().process().is_some_and(|process| process.has_exited())
        {
            self.faulty.push((id, Fault::Closed));
        }
    }

    #[inline(always)]
    fn poll(&mut self, id: LinkId, sink: &mut impl Sink) -> bool {
        match self.links.get_mut(id.index()).map(|link| &link.state) {
            Some(State::Shm(link)) => link.is_ready() && self.read_ring(id, sink),
            Some(State::Tcp(link)) => {
                (link.may_read || self.hot == Some(id)) && self.read_socket(id, sink)
            }
            _ => false,
        }
    }

    /// A caller that was spinning gets the first frame alone. Looking behind it would miss the cache
    /// whenever the writer has taken the next line, and the caller's reply would wait for that.
    #[inline(never)]
    fn read_ring(&mut self, id: LinkId, sink: &mut impl Sink) -> bool {
        if let State::Shm(link) = &mut self.links[id.index()].state
            && let Err(error) = link.receive(id, self.pace.was_idle, sink)
        {
            self.stop_reading(id, Fault::Refused(error));
        }
        if self.tcp_links == 0 {
            self.pace.idle_looks = 0;
        }
        self.activate(id);
        true
    }

    #[inline(never)]
    fn read_socket(&mut self, id: LinkId, sink: &mut impl Sink) -> bool {
        let State::Tcp(link) = &mut self.links[id.index()].state else { return false };
        if self.scratch.is_empty() {
            self.scratch = vec![0; READ_BYTES];
        }
        match link.receive(id, &mut self.scratch, sink) {
            Ok(false) => return false,
            Ok(true) => {
                self.hot = Some(id);
                self.activate(id);
            }
            Err(fault) => self.stop_reading(id, fault),
        }
        true
    }

    /// Nothing after a bad frame may be delivered, nor anything before it twice.
    #[cold]
    fn stop_reading(&mut self, id: LinkId, fault: Fault) {
        self.end(id);
        self.faulty.push((id, fault));
    }

    #[cold]
    fn withdraw_tickets(&mut self) {
        self.pace.is_armed = false;
        for (_, link) in &mut self.links {
            if let State::Shm(link) = &mut link.state {
                link.disarm();
            }
        }
    }

    #[inline(never)]
    fn look_around(&mut self, sink: &mut impl Sink) -> bool {
        let now = clock::coarse();
        if now != self.pace.tick || self.pace.is_armed {
            (self.pace.stride, self.pace.was_idle) = (0, false);
            return self.look_everywhere(now, sink);
        }
        self.pace.stride = (self.pace.stride * 2 + 1).min(if self.hot.is_some() {
            STRIDE_WITH_TCP
        } else {
            STRIDE
        });
        self.pace.calls_left = self.pace.stride;
        self.pace.idle_looks += 1;
        if self.pace.idle_looks
            >= IDLE_LOOKS[usize::from(self.tcp_links + self.tcp_guests.len() > 0)]
        {
            return self.handle_events(sink);
        }
        let mut worked = false;
        for _ in 0..(self.links.len() - self.active.len()).min(QUIET_LINKS) {
            self.pace.turn =
                if self.pace.turn + 1 < self.links.capacity() { self.pace.turn + 1 } else { 0 };
            worked |= self.poll(LinkId(self.pace.turn as u32), sink);
        }
        worked
    }

    /// Done once a clock tick, and around every sleep.
    #[inline(never)]
    fn look_everywhere(&mut self, tick: Duration, sink: &mut impl Sink) -> bool {
        let now = Instant::now();
        self.pace.second_look.take_if(|due| *due <= now);
        let mut worked = self.handle_events(sink);
        for index in 0..self.links.capacity() {
            worked |= self.poll(LinkId(index as u32), sink);
        }
        if std::mem::replace(&mut self.pace.tick, tick) != tick {
            self.park_quiet_links();
            worked |= self.retry_calls() | (self.is_stalled && self.answer_door(sink));
        }
        let has_tcp = self.tcp_links + self.tcp_guests.len() > 0;
        if has_tcp && now >= self.next_liveness_check {
            self.next_liveness_check = now + self.liveness_interval();
            worked |= self.check_liveness(sink);
        }
        if self.pace.is_armed {
            let retry = (self.is_stalled || !self.calling.is_empty()).then(|| now + RETRY);
            let deadlines =
                [self.pace.second_look, retry, has_tcp.then_some(self.next_liveness_check)];
            deadlines
                .into_iter()
                .flatten()
                .min()
                .into_iter()
                .for_each(|due| self.poller.wake_by(due));
        }
        worked
    }

    fn park_quiet_links(&mut self) {
        self.active.retain(|id| {
            let link = &mut self.links[id.index()];
            let has_more = matches!(&link.state, State::Tcp(tcp) if tcp.may_read);
            link.is_active = std::mem::take(&mut link.was_busy) || has_more;
            link.is_active
        });
        self.hot.take_if(|id| !self.links[id.index()].is_active);
    }

    fn check_liveness(&mut self, sink: &mut impl Sink) -> bool {
        self.drop_silent_guests();
        let timeout = self.config.link_timeout;
        let mut opened = false;
        for id in (0..self.links.capacity() as u32).map(LinkId) {
            match self.links.get_mut(id.index()).map(|link| &mut link.state) {
                Some(State::Tcp(link)) => {
                    let is_lost = !link.may_read && link.is_silent(timeout);
                    self.faulty.extend(is_lost.then_some((id, Fault::Silent(timeout))));
                }
                Some(State::Dialling(_)) => opened |= self.advance_dial(id, sink),
                _ => {}
            }
        }
        opened
    }

    #[inline(never)]
    fn handle_events(&mut self, sink: &mut impl Sink) -> bool {
        self.pace.idle_looks = 0;
        let mut events = std::mem::take(&mut self.pace.events);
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
        self.pace.events = events;
        worked
    }

    fn handle_link_event(&mut self, id: LinkId, event: Event, sink: &mut impl Sink) -> bool {
        match self.links.get_mut(id.index()).map(|link| &mut link.state) {
            Some(State::Shm(link)) => {
                if link.has_hung_up() {
                    self.faulty.push((id, Fault::Closed));
                }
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

    fn handle_exit(&mut self, pid: i32) -> bool {
        for id in (0..self.links.capacity() as u32).map(LinkId) {
            if let Some(State::Shm(link)) = self.links.get(id.index()).map(|link| &link.state)
                && link.attachment().process().is_some_and(|process| process.pid() == pid)
            {
                self.check_process(id);
            }
        }
        false
    }

    /// A peer's last words may be on another link, even one that is still at the door.
    #[cold]
    fn end_faulty(&mut self, sink: &mut impl Sink) {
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
