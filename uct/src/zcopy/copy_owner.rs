//! Which of two workers on one card issues the GPU copies of both directions.
//!
//! Switching a card between processes costs about 150 us, so the process that last had the card
//! should issue them all. This is only a preference, so the two need not agree.

use std::time::{Duration, Instant};

/// A small copy that takes longer than this has waited for the card to switch to our process.
const SWITCH: Duration = Duration::from_micros(100);
/// A second slow copy this soon counts even after quick ones: a burst pays for one switch in all.
const RECURRENCE: Duration = Duration::from_millis(2);
/// A sender with this many of our copies ahead of it is what holds the messages up.
const BURST: usize = 32;
/// For this long after we gave the job up, a burst is no reason to take it back.
const DEFERENCE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct CopyOwner {
    is_us: bool,
    /// When our last slow copy as the owner ended, and whether none has been timed since.
    last_slow: Option<(Instant, bool)>,
    gave_up: Option<Instant>,
    /// Whether we take the job as soon as the sender has made the copies that it has.
    is_next: bool,
}

impl CopyOwner {
    pub(super) fn new(is_us: bool) -> Self {
        Self { is_us, ..Self::default() }
    }

    /// Whether we issue the copy of the next receive, when `backlog` are waiting for the sender.
    ///
    /// A receiver that issues a burst's copies works beside the sender, and not after it.
    pub(super) fn is_us(&mut self, backlog: usize, now: impl FnOnce() -> Instant) -> bool {
        if backlog == 0 && self.is_next {
            *self = Self::new(true);
        } else if backlog == BURST && !self.is_us {
            self.is_next = self.gave_up.is_none_or(|then| now() - then > DEFERENCE);
        }
        self.is_us
    }

    /// Notes how long a copy took. Returns whether the job passes to the peer, as it does after two
    /// slow copies. One is not enough: the first after a hand-over always pays for the switch.
    pub(super) fn passes_after(&mut self, took: Duration, now: impl FnOnce() -> Instant) -> bool {
        if took <= SWITCH {
            self.last_slow = self.last_slow.map(|(then, _)| (then, false));
            return false;
        }
        let now = now();
        let before = self.last_slow.replace((now, true));
        let passes = before.is_some_and(|(then, is_latest)| is_latest || now - then < RECURRENCE);
        if passes {
            *self = Self { gave_up: Some(now), ..Self::new(false) };
        }
        passes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUICK: Duration = Duration::from_micros(10);
    const SLOW: Duration = Duration::from_micros(160);

    /// Whether the role passes at each of `copies`, which end at these milliseconds.
    fn passes<const N: usize>(copies: [(u64, Duration); N]) -> [bool; N] {
        let (mut owner, start) = (CopyOwner::new(true), Instant::now());
        copies.map(|(at, took)| owner.passes_after(took, || start + Duration::from_millis(at)))
    }

    #[test]
    fn the_role_passes_at_a_second_slow_copy_that_is_next_or_soon() {
        assert_eq!(passes([(0, SLOW), (50, SLOW), (51, SLOW)]), [false, true, false]);
        assert_eq!(passes([(0, SLOW), (0, QUICK), (1, SLOW)]), [false, false, true]);
        assert_eq!(passes([(0, SLOW), (0, QUICK), (50, SLOW)]), [false; 3]);
    }

    #[test]
    fn a_receiver_takes_the_role_after_a_burst_unless_it_has_just_lost_it() {
        let (mut owner, start) = (CopyOwner::new(false), Instant::now());
        let takes_role = |owner: &mut CopyOwner, length, now| {
            assert!((0..length).all(|backlog| !owner.is_us(backlog, || now)));
            owner.is_us(0, || now)
        };
        assert!(!takes_role(&mut owner, 16, start));
        assert!(takes_role(&mut owner, 256, start));
        assert_eq!([SLOW; 2].map(|took| owner.passes_after(took, || start)), [false, true]);
        assert!(!takes_role(&mut owner, 256, start + DEFERENCE / 2));
        assert!(takes_role(&mut owner, 256, start + DEFERENCE * 2));
    }
}
