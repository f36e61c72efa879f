//! Fairness for locks that peers build from compare-and-swap.
//!
//! A rank that unlocks and at once locks again, as Open MPI's do, sends two atomics that arrive
//! together. Applied in that order they leave no gap, and a waiting rank would starve. So once others
//! have lost several times, the last winner's next attempt is held until one of them has tried again.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use tagwire_uct::LinkId;

use crate::wire::{Access, AtomicOp};

/// So many failures show that a peer is waiting for a lock, and not just testing it.
const LOSSES: u32 = 8;
/// The longest that an attempt is held, since the losers may have given up.
const HOLD: Duration = Duration::from_micros(200);
/// The most words that are tracked. More than that start the counts afresh.
const WORDS: usize = 64;

/// A peer's atomic, and the id by which it is answered.
#[derive(Clone, Copy)]
pub(super) struct Atomic {
    pub(super) link: LinkId,
    pub(super) id: u64,
    pub(super) word: Access,
    pub(super) operation: AtomicOp,
}

/// The words that one worker's peers compete for.
#[derive(Default)]
pub(super) struct Arbiter {
    contests: FxHashMap<Access, Contest>,
    /// With its deadline, which the first look at the clock sets.
    held: Option<(Atomic, Option<Instant>)>,
}

struct Contest {
    /// The value that means "unlocked". A lock-free update expects another each time.
    expected: u64,
    winner: Option<LinkId>,
    /// Of other links, since the winner changed or was held.
    losses: u32,
}

impl Arbiter {
    /// Whether an atomic of `link` is being held.
    #[inline]
    pub(super) fn holds(&self, link: LinkId) -> bool {
        self.held.as_ref().is_some_and(|(held, _)| held.link == link)
    }

    /// Holds `atomic` if it is the turn of another link. Returns whether it did.
    #[inline]
    pub(super) fn hold(&mut self, atomic: Atomic) -> bool {
        if let AtomicOp::CompareSwap { expected, .. } = atomic.operation
            && let Some(contest) = self.contests.get_mut(&atomic.word)
            && (contest.expected, contest.winner) == (expected, Some(atomic.link))
            && contest.losses >= LOSSES
            && self.held.is_none()
        {
            (contest.losses, self.held) = (0, Some((atomic, None)));
            return true;
        }
        false
    }

    /// Notes that `atomic` found the value `old`. Gives the atomic that was held for its sake.
    #[inline]
    pub(super) fn record(&mut self, atomic: Atomic, old: u64) -> Option<Atomic> {
        let AtomicOp::CompareSwap { expected, .. } = atomic.operation else { return None };
        let is_won = old == expected;
        match self.contests.get_mut(&atomic.word).filter(|it| it.expected == expected) {
            Some(contest) if contest.winner == Some(atomic.link) => {}
            Some(contest) if is_won => (contest.winner, contest.losses) = (Some(atomic.link), 0),
            Some(contest) => contest.losses = contest.losses.saturating_add(1),
            None if is_won => {}
            None => {
                if self.contests.len() >= WORDS {
                    self.contests.clear();
                }
                self.contests.insert(atomic.word, Contest { expected, winner: None, losses: 1 });
            }
        }
        self.held.take_if(|(held, _)| held.word == atomic.word).map(|(held, _)| held)
    }

    /// Gives up the atomic of `link` that is held, if there is one.
    #[inline]
    pub(super) fn release(&mut self, link: LinkId) -> Option<Atomic> {
        self.held.take_if(|(held, _)| held.link == link).map(|(held, _)| held)
    }

    /// Whether the atomic that is held has waited long enough.
    pub(super) fn is_overdue(&mut self, now: Instant) -> bool {
        self.held.as_mut().is_some_and(|(_, due)| now >= *due.get_or_insert(now + HOLD))
    }
}
