//! Letting other threads run while a client polls in vain.
//!
//! MPICH waits by polling without pause. With more ranks than cores, each message would then cost
//! the rest of a time slice.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// Idle polls between yields while we have a core to ourselves: too rare to show in a latency.
const ALONE: u32 = 4096;
/// Idle polls between yields while others want our core.
const CROWDED: u32 = 32;
/// A yield that takes longer than this has let another thread run.
const BARE_YIELD: Duration = Duration::from_micros(10);

pub(super) struct Patience {
    idle_polls: Cell<u32>,
    limit: Cell<u32>,
}

impl Default for Patience {
    fn default() -> Self {
        Self { idle_polls: Cell::new(0), limit: Cell::new(ALONE) }
    }
}

impl Patience {
    /// Counts a poll, and yields if it is one too many without work.
    #[inline(always)]
    pub(super) fn count(&self, worked: bool) {
        self.idle_polls.set(if worked { 0 } else { self.idle_polls.get() + 1 });
        if self.idle_polls.get() >= self.limit.get() {
            self.give_way();
        }
    }

    #[cold]
    fn give_way(&self) {
        let start = Instant::now();
        std::thread::yield_now();
        // The scheduler passes over some yields even in a crowd, so the limit recovers by steps.
        let is_crowded = start.elapsed() > BARE_YIELD;
        self.limit.set(if is_crowded { CROWDED } else { ALONE.min(self.limit.get() + CROWDED) });
        self.idle_polls.set(0);
    }
}
