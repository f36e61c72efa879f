//! How often progress looks beyond the busy links.
//!
//! A *look* reads the clock and polls a few quiet links. Quiet rings are polled in turn, and not
//! announced by their doorbell, because ringing costs the writer a system call and the reader could
//! hear it only through another. That is left to the [dormant](super::awake) ones.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// The most progress calls between looks. An idle call takes a few nanoseconds, unless it makes a
/// system call to read the hot link.
const STRIDE: u32 = 64;
const STRIDE_WITH_HOT_LINK: u32 = 8;
/// How many looks with nothing to do come before one asks epoll: when events only bring callers and
/// deaths, and when they also bring frames or handshakes.
const IDLE_LOOKS: u32 = 64;
const IDLE_LOOKS_FOR_INPUT: u32 = 4;

/// A count that grows with each clock tick in which an interface makes progress.
#[derive(Clone, Default)]
pub struct Heartbeat(Arc<AtomicU32>);

impl Heartbeat {
    /// Any thread may read it. It wraps around.
    pub fn count(&self) -> u32 {
        self.0.load(Relaxed)
    }
}

/// When each kind of polling is next due.
pub(super) struct Pace {
    /// Calls between looks. It drops to none when calls are rare, as the clock shows.
    stride: u32,
    calls_left: u32,
    idle_looks: u32,
    /// All looks since epoll was last asked, idle or not.
    looks: u32,
    is_spinning: bool,
    /// The clock tick of the last look everywhere.
    tick: Duration,
    check_interval: Duration,
    next_check: Instant,
    heartbeat: Heartbeat,
    has_unreported_work: bool,
    has_backlog: bool,
}

/// What one look should poll.
pub(super) enum Look {
    /// Every link and epoll, and then the timers.
    Everywhere,
    Events,
    QuietLinks,
}

impl Pace {
    /// Silent peers are looked for every `check_interval`, from `now`.
    pub(super) fn new(check_interval: Duration, now: Instant) -> Self {
        Self {
            stride: 0,
            calls_left: 0,
            idle_looks: 0,
            looks: 0,
            is_spinning: false,
            tick: Duration::MAX,
            check_interval,
            next_check: now,
            heartbeat: Heartbeat::default(),
            has_unreported_work: false,
            has_backlog: false,
        }
    }

    /// Counts a progress call. Returns whether it should [look](Self::look).
    #[inline(always)]
    pub(super) fn count_call(&mut self) -> bool {
        let Some(left) = self.calls_left.checked_sub(1) else { return true };
        self.calls_left = left;
        false
    }

    #[inline(always)]
    pub(super) fn end_call(&mut self, worked: bool) {
        self.is_spinning = !worked && self.stride == STRIDE;
    }

    /// Whether calls come back to back, and the last found nothing.
    #[inline(always)]
    pub(super) fn is_spinning(&self) -> bool {
        self.is_spinning
    }

    pub(super) fn stop_spinning(&mut self) {
        self.is_spinning = false;
    }

    /// Has the next call look, and read all that it finds.
    pub(super) fn hurry(&mut self) {
        (self.is_spinning, self.calls_left) = (false, 0);
    }

    /// Has the next call look everywhere.
    pub(super) fn restart(&mut self) {
        self.hurry();
        self.tick = Duration::MAX;
    }

    /// Has the next call look everywhere, and say that something happened.
    pub(super) fn report_work(&mut self) {
        self.has_unreported_work = true;
        self.restart();
    }

    pub(super) fn take_unreported_work(&mut self) -> bool {
        std::mem::take(&mut self.has_unreported_work)
    }

    pub(super) fn note_backlog(&mut self) {
        self.has_backlog = true;
    }

    #[inline(always)]
    pub(super) fn begin_call(&mut self) {
        self.has_backlog = false;
    }

    #[inline(always)]
    pub(super) fn has_backlog(&self) -> bool {
        self.has_backlog
    }

    pub(super) fn heartbeat(&self) -> Heartbeat {
        self.heartbeat.clone()
    }

    /// Keeps the system call for epoll away from a busy ring.
    #[inline(always)]
    pub(super) fn put_off_events(&mut self) {
        self.idle_looks = 0;
    }

    /// Chooses this look, at the clock's `tick`, and when the next will be.
    #[inline]
    pub(super) fn look(
        &mut self,
        tick: Duration,
        is_armed: bool,
        has_hot_link: bool,
        needs_events: bool,
    ) -> Look {
        if tick != self.tick || is_armed {
            (self.stride, self.idle_looks, self.is_spinning) = (0, 0, false);
            return Look::Everywhere;
        }
        let longest = if has_hot_link { STRIDE_WITH_HOT_LINK } else { STRIDE };
        self.stride = (self.stride * 2 + 1).min(longest);
        self.calls_left = self.stride;
        self.idle_looks += 1;
        self.looks = self.looks.saturating_add(1);
        let is_due = match needs_events {
            // A busy ring puts it off, but must not starve the links that depend on it.
            true => self.idle_looks >= IDLE_LOOKS_FOR_INPUT || self.looks >= IDLE_LOOKS,
            false => self.idle_looks >= IDLE_LOOKS,
        };
        if !is_due {
            return Look::QuietLinks;
        }
        (self.idle_looks, self.looks) = (0, 0);
        Look::Events
    }

    /// Returns whether `tick` is a new one.
    pub(super) fn begin_tick(&mut self, tick: Duration) -> bool {
        let is_new = std::mem::replace(&mut self.tick, tick) != tick;
        // Only one thread at a time writes it.
        self.heartbeat.0.store(self.heartbeat.count().wrapping_add(is_new.into()), Relaxed);
        is_new
    }

    /// Returns whether it is time to look for silent peers, and if so sets the next time.
    pub(super) fn take_check(&mut self, now: Instant) -> bool {
        let is_due = now >= self.next_check;
        if is_due {
            self.next_check = now + self.check_interval;
        }
        is_due
    }

    pub(super) fn next_check(&self) -> Instant {
        self.next_check
    }
}
