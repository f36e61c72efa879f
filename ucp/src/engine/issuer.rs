//! Which of two workers that share a card issues the copies of both directions: the one that last
//! had it. This is only a preference, so the two need not agree.

use std::time::{Duration, Instant};

use tagwire_uct::LinkId;

use super::Core;
use crate::Path;
use crate::wire::Control;

/// How long a receiver leaves a GPU copy to the sender before it issues the copy itself.
const PATIENCE: Duration = Duration::from_micros(200);
/// A small copy that takes longer than this has waited for the card to turn to our process.
const TURN: Duration = Duration::from_micros(100);
/// A second slow copy this soon counts even after quick ones: a burst pays one turn in all.
const RECURRENCE: Duration = Duration::from_millis(2);
/// A sender with this many of our copies ahead of it is what holds the messages up.
const BURST: usize = 32;
/// How long after the card was found elsewhere a burst is no reason to take the role.
const DEFERENCE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Issuer {
    is_us: bool,
    /// When our last slow copy in this role ended, and whether none has been timed since.
    last_slow: Option<(Instant, bool)>,
    gave_way: Option<Instant>,
    /// Whether we take the role as soon as the sender has made the copies that it has.
    is_heir: bool,
}

impl Issuer {
    pub(super) fn new(is_us: bool) -> Self {
        Self { is_us, ..Self::default() }
    }

    /// Whether the next copy is ours to issue, when `backlog` are waiting for senders.
    ///
    /// A receiver that issues a burst's copies works beside the sender, and not after it.
    fn is_next(&mut self, backlog: usize, now: impl FnOnce() -> Instant) -> bool {
        if backlog == 0 && self.is_heir {
            *self = Self::new(true);
        } else if backlog == BURST && !self.is_us {
            self.is_heir = self.gave_way.is_none_or(|then| now() - then > DEFERENCE);
        }
        self.is_us
    }

    /// Returns whether the role passes on, as it does at the second slow copy. One alone proves
    /// nothing: the first copy in a new role always waits for the card.
    fn passes_after(&mut self, took: Duration, now: impl FnOnce() -> Instant) -> bool {
        if took <= TURN {
            self.last_slow = self.last_slow.map(|(then, _)| (then, false));
            return false;
        }
        let now = now();
        let before = self.last_slow.replace((now, true));
        let passes = before.is_some_and(|(then, is_latest)| is_latest || now - then < RECURRENCE);
        if passes {
            *self = Self { gave_way: Some(now), ..Self::new(false) };
        }
        passes
    }
}

impl Core {
    /// As the receiver, whether we issue the copy of the next message on `link`.
    pub(super) fn is_issuer(&mut self, link: LinkId) -> bool {
        let backlog = self.left_to_senders.len();
        self.issuer(link).is_next(backlog, Instant::now)
    }

    pub(super) fn issuer(&mut self, link: LinkId) -> &mut Issuer {
        &mut self.partners[self.peers[link].partner].issuer
    }

    pub(super) fn note_copy_time(&mut self, key: usize, took: Duration) {
        let (link, path) = (self.transfers[key].link, self.transfers[key].path);
        if path == Path::GpuIpc && self.issuer(link).passes_after(took, Instant::now) {
            self.queue_control(link, Control::YourTurn);
        }
    }

    /// As the receiver, gives the sender the first chance to copy.
    pub(super) fn leave_to_sender(&mut self, key: usize) {
        self.left_to_senders.push_back((Instant::now() + PATIENCE, self.transfers[key].id));
    }

    /// Takes over the copies that their senders have not made in time.
    pub(super) fn claim_overdue(&mut self) {
        while let Some(&(due, id)) = self.left_to_senders.front() {
            match self.key_of(id) {
                Some(_) if Instant::now() < due => return,
                Some(key) => self.make_runnable(key),
                None => {}
            }
            self.left_to_senders.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUICK: Duration = Duration::from_micros(10);
    const SLOW: Duration = Duration::from_micros(160);

    /// Whether the role passes at each of `copies`, which end at these milliseconds.
    fn passes<const N: usize>(copies: [(u64, Duration); N]) -> [bool; N] {
        let (mut issuer, start) = (Issuer::new(true), Instant::now());
        copies.map(|(at, took)| issuer.passes_after(took, || start + Duration::from_millis(at)))
    }

    #[test]
    fn the_role_passes_at_a_second_slow_copy_that_is_next_or_soon() {
        assert_eq!(passes([(0, SLOW), (50, SLOW), (51, SLOW)]), [false, true, false]);
        assert_eq!(passes([(0, SLOW), (0, QUICK), (1, SLOW)]), [false, false, true]);
        assert_eq!(passes([(0, SLOW), (0, QUICK), (50, SLOW)]), [false; 3]);
    }

    #[test]
    fn a_receiver_takes_the_role_after_a_burst_unless_it_has_just_lost_it() {
        let (mut issuer, start) = (Issuer::new(false), Instant::now());
        let takes_role = |issuer: &mut Issuer, length, now| {
            assert!((0..length).all(|backlog| !issuer.is_next(backlog, || now)));
            issuer.is_next(0, || now)
        };
        assert!(!takes_role(&mut issuer, 16, start));
        assert!(takes_role(&mut issuer, 256, start));
        assert_eq!([SLOW; 2].map(|took| issuer.passes_after(took, || start)), [false, true]);
        assert!(!takes_role(&mut issuer, 256, start + DEFERENCE / 2));
        assert!(takes_role(&mut issuer, 256, start + DEFERENCE * 2));
    }
}
