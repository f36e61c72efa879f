//! Letting direct accesses be made outside the engine, while their link has nothing to do.

use std::sync::atomic::{AtomicIsize, AtomicU64, Ordering::Relaxed};

use tagwire_uct::Path;
use tagwire_uct::direct::Direction;

use super::Statistics;

/// Far below any budget that has merely run out.
const CLOSED: isize = isize::MIN / 2;

/// It closes whenever its connection is marked dirty, as it is when anything is queued.
///
/// Only the worker's owner passes it, so plain loads and stores serve. The helper thread may close it
/// meanwhile and go unnoticed, but never for something that the owner's accesses could overtake.
pub(crate) struct Gate {
    /// How much more may pass before the engine has to be called.
    budget: AtomicIsize,
    /// By [`Direction`].
    passed: [AtomicU64; 2],
}

impl Gate {
    /// Runs `access` if the gate is open, at `cost` to the budget. Returns whether it ran and succeeded.
    #[inline(always)]
    pub(crate) fn pass(
        &self,
        direction: Direction,
        cost: isize,
        access: impl FnOnce() -> bool,
    ) -> bool {
        let budget = self.budget.load(Relaxed);
        if budget <= 0 {
            return false;
        }
        self.budget.store(budget - cost, Relaxed);
        let (is_made, passed) = (access(), &self.passed[direction as usize]);
        passed.store(passed.load(Relaxed) + u64::from(is_made), Relaxed);
        is_made
    }

    /// Whether it was open until its budget ran out.
    pub(crate) fn is_spent(&self) -> bool {
        (CLOSED + 1..=0).contains(&self.budget.load(Relaxed))
    }

    pub(super) fn open(&self, budget: isize) {
        self.budget.store(budget, Relaxed);
    }

    #[inline]
    pub(super) fn close(&self) {
        self.budget.store(CLOSED, Relaxed);
    }

    /// Adds the accesses that have passed.
    pub(super) fn add_to(&self, statistics: &mut Statistics) {
        for direction in [Direction::Put, Direction::Get] {
            let passed = self.passed[direction as usize].load(Relaxed);
            statistics.count_accesses(direction, Path::Mapped, passed);
        }
    }
}

impl Default for Gate {
    fn default() -> Self {
        Self { budget: AtomicIsize::new(CLOSED), passed: Default::default() }
    }
}
