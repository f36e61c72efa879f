//! Making it safe to sleep on the interface's descriptor.

use std::sync::atomic::{Ordering::SeqCst, fence};
use std::time::{Duration, Instant};

use tagwire_ucs::sys::clock::Clock;

use super::links::Links;
use crate::transport::SECOND_LOOK;

/// How soon a step that failed for a shortage is tried again while we sleep.
const RETRY: Duration = Duration::from_millis(10);

/// Whether the links have been asked to wake us, and what a sleeper must wake for besides.
#[derive(Default)]
pub(super) struct Sleep {
    is_armed: bool,
    /// When the links must be read again, in case a peer sent just as we asked to be woken.
    second_look: Option<Instant>,
}

impl Sleep {
    #[inline(always)]
    pub(super) fn is_armed(&self) -> bool {
        self.is_armed
    }

    /// Returns whether any link made a new request.
    pub(super) fn arm(&mut self, links: &mut Links, clock: &dyn Clock) -> bool {
        let is_new = links.arm();
        // Peers must be able to see our requests before we read the links.
        fence(SeqCst);
        self.is_armed = true;
        if is_new {
            self.second_look = Some(clock.now() + SECOND_LOOK);
        }
        is_new
    }

    #[cold]
    pub(super) fn disarm(&mut self, links: &mut Links) {
        self.is_armed = false;
        links.disarm();
    }

    /// Notes that every link is about to be read.
    pub(super) fn note_look(&mut self, now: Instant) {
        self.second_look.take_if(|due| *due <= now);
    }

    /// When a sleeper must wake although no descriptor reports anything.
    pub(super) fn alarm(
        &self,
        now: Instant,
        needs_retry: bool,
        next_check: Option<Instant>,
    ) -> Option<Instant> {
        [self.second_look, needs_retry.then(|| now + RETRY), next_check].into_iter().flatten().min()
    }
}
