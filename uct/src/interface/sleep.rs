//! Making it safe to sleep on the interface's descriptor.

use std::sync::atomic::{Ordering::SeqCst, fence};
use std::time::{Duration, Instant};

use super::Interface;
use crate::link::State;
use crate::shm::bell::SECOND_LOOK;

/// How soon a step that failed for a shortage is tried again while we sleep.
const RETRY: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Sleep {
    pub(super) is_armed: bool,
    /// When the rings must be looked at again, in case a frame crossed our ticket.
    pub(super) second_look: Option<Instant>,
}

impl Interface {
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
        self.sleep.is_armed = true;
        self.pace.hurry();
        if has_new_ticket {
            self.sleep.second_look = Some(Instant::now() + SECOND_LOOK);
        }
        has_new_ticket
    }

    /// Whether nothing has happened since the last [`arm`](Self::arm).
    #[inline]
    pub fn is_armed(&self) -> bool {
        self.sleep.is_armed
    }

    /// The time, by the clock that this interface's timers use.
    pub fn now(&self) -> Instant {
        Instant::now()
    }

    /// Sleeps until the descriptor is readable, or for at most `limit`.
    pub fn sleep(&self, limit: Duration) {
        tagwire_ucs::sys::wait_readable(&[std::os::fd::AsFd::as_fd(self)], Some(limit));
    }

    /// Makes the descriptor readable after `delay` at the latest.
    pub fn wake_within(&mut self, delay: Duration) {
        self.poller.wake_by(Instant::now() + delay);
    }

    /// Spares peers the cost of waking us, until the next [`arm`](Self::arm).
    #[inline(always)]
    pub fn disarm(&mut self) {
        if self.sleep.is_armed {
            self.withdraw_tickets();
        }
    }

    /// Has a sleeper woken for the first thing that no descriptor reports.
    pub(super) fn set_alarm(&mut self, now: Instant) {
        let retry = (self.is_stalled || !self.calling.is_empty()).then(|| now + RETRY);
        let liveness = self.needs_liveness_checks().then_some(self.next_liveness_check);
        if let Some(due) = [self.sleep.second_look, retry, liveness].into_iter().flatten().min() {
            self.poller.wake_by(due);
        }
    }

    #[cold]
    fn withdraw_tickets(&mut self) {
        self.sleep.is_armed = false;
        for (_, link) in &mut self.links {
            if let State::Shm(link) = &mut link.state {
                link.disarm();
            }
        }
    }
}
