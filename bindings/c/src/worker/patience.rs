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
/// One this long went to a thread that computes, and so will not yield in return.
const LOST_SLICE: Duration = Duration::from_millis(1);
/// How long we then go without yielding: a few time slices.
const KEEP: Duration = Duration::from_millis(10);

pub(super) struct Patience {
    idle_polls: Cell<u32>,
    limit: Cell<u32>,
    /// Until then we take our share of the core back.
    keep_until: Cell<Instant>,
}

impl Default for Patience {
    fn default() -> Self {
        Self {
            idle_polls: Cell::new(0),
            limit: Cell::new(ALONE),
            keep_until: Cell::new(Instant::now()),
        }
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
        self.idle_polls.set(0);
        let start = Instant::now();
        if start < self.keep_until.get() {
            return;
        }
        std::thread::yield_now();
        let took = start.elapsed();
        self.limit.set(if took > LOST_SLICE {
            self.keep_until.set(start + took + KEEP);
            ALONE
        } else if took > BARE_YIELD {
            CROWDED
        } else {
            // The scheduler passes over some yields even in a crowd, so the limit recovers by steps.
            ALONE.min(self.limit.get() + CROWDED)
        });
    }
}
