//! Polling: busy links on every call, quiet ones in turn, and the kernel only now and then.

use std::time::{Duration, Instant};

use tagwire_ucs::sys::clock;

use super::Interface;
use crate::link::{Fault, State};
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
}

impl Pace {
    /// Has the next call look around, and read all that it finds.
    pub(super) fn hurry(&mut self) {
        (self.was_idle, self.calls_left) = (false, 0);
    }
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
        } else if self.pace.was_idle {
            // Polling less often lets a writer finish with the line before we take it back.
            std::hint::spin_loop();
        }
        worked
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
        self.links[id.index()].note_busy(id, &mut self.active);
    }

    #[inline(always)]
    pub(super) fn poll(&mut self, id: LinkId, sink: &mut impl Sink) -> bool {
        match self.links.get_mut(id.index()).map(|link| &link.state) {
            Some(State::Shm(link)) if !link.is_ready() => false,
            // A caller that was spinning gets the first frame alone. Looking behind it would miss the
            // cache whenever the writer has taken the next line, and the reply would wait for that.
            Some(State::Shm(_)) if self.pace.was_idle => {
                self.read_ring::<1>(id, sink);
                self.expect_reply();
                true
            }
            Some(State::Shm(_)) => {
                self.read_ring::<{ u64::MAX }>(id, sink);
                true
            }
            Some(State::Tcp(link)) => {
                (link.may_read || self.hot == Some(id)) && self.read_socket(id, sink)
            }
            _ => false,
        }
    }

    #[inline(never)]
    fn read_ring<const CELLS: u64>(&mut self, id: LinkId, sink: &mut impl Sink) {
        if self.tcp_links == 0 {
            self.pace.idle_looks = 0;
        }
        let link = &mut self.links[id.index()];
        link.note_busy(id, &mut self.active);
        if let State::Shm(link) = &mut link.state
            && let Err(error) = link.receive::<CELLS>(id, sink)
        {
            self.stop_reading(id, Fault::Refused(error));
        }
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

    #[inline(never)]
    fn look_around(&mut self, sink: &mut impl Sink) -> bool {
        let now = clock::coarse();
        if now != self.pace.tick || self.sleep.is_armed {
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
        if self.pace.idle_looks >= IDLE_LOOKS[usize::from(self.has_tcp())] {
            self.pace.idle_looks = 0;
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
        self.sleep.second_look.take_if(|due| *due <= now);
        self.pace.idle_looks = 0;
        let mut worked = self.handle_events(sink);
        for index in 0..self.links.capacity() {
            worked |= self.poll(LinkId(index as u32), sink);
        }
        if std::mem::replace(&mut self.pace.tick, tick) != tick {
            self.park_quiet_links();
            worked |= self.retry_calls() | (self.is_stalled && self.answer_door(sink));
        }
        if self.needs_liveness_checks() && now >= self.next_liveness_check {
            self.next_liveness_check = now + self.liveness_interval();
            worked |= self.check_liveness(sink);
        }
        if self.sleep.is_armed {
            self.set_alarm(now);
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
}
