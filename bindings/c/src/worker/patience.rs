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
/// How long we then poll in vain before the next yield. It is less than that, or two pollers would
/// each take the other for such a thread.
const WARY_SPIN: Duration = Duration::from_micros(500);
/// Idle polls before that time starts to count.
const WARY: u32 = 256;

pub(super) struct Patience {
    idle_polls: Cell<u32>,
    limit: Cell<u32>,
    /// Whether the last yield lost a time slice.
    is_wary: Cell<bool>,
    idle_since: Cell<Instant>,
}

impl Default for Patience {
    fn default() -> Self {
        let (limit, idle_since) = (Cell::new(ALONE), Cell::new(Instant::now()));
        Self { idle_polls: Cell::new(0), limit, is_wary: Cell::new(false), idle_since }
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
        if self.idle_polls.get() == self.limit.get() {
            self.idle_since.set(start);
        }
        if self.is_wary.get() && start - self.idle_since.get() < WARY_SPIN {
            return;
        }
        std::thread::yield_now();
        let took = start.elapsed();
        self.is_wary.set(took > LOST_SLICE);
        self.limit.set(match took {
            _ if took > LOST_SLICE => WARY,
            _ if took > BARE_YIELD => CROWDED,
            // The scheduler passes over some yields even in a crowd, so the limit recovers by steps.
            _ => ALONE.min(self.limit.get() + CROWDED),
        });
        self.idle_polls.set(0);
    }
}
