//! Waits that return now and then, so that the caller can check whether the awaited rank is gone.
//!
//! The spinning, yielding and sleeping are the worker's own.

use std::time::{Duration, Instant};

use tagwire::progress::Backoff;
use tagwire::report::Call;
use tagwire::{LongWait, Worker};

/// The time until the first such check. A blocking wait then doubles it, up to the longest.
pub(crate) const REVIEW_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_INTERVAL: Duration = Duration::from_secs(1);

/// One blocking call. It has no time-out, though it waits in intervals.
pub(crate) struct Waiter<'w> {
    worker: &'w Worker,
    interval: Duration,
    long_wait: LongWait,
}

impl<'w> Waiter<'w> {
    #[inline]
    pub(crate) fn new(worker: &'w Worker) -> Self {
        Self { worker, interval: REVIEW_INTERVAL, long_wait: LongWait::default() }
    }

    /// Makes progress until `is_done`, or for one interval. Returns whether it is done.
    #[inline]
    pub(crate) fn wait(&mut self, mut is_done: impl FnMut() -> bool) -> bool {
        // Reading the clock would add to the latency of a prompt reply.
        let is_prompt = Backoff::poll_briefly(|| {
            if is_done() {
                return true;
            }
            self.worker.progress();
            false
        });
        is_prompt || self.wait_timed(&mut is_done)
    }

    /// Lets the worker explain a hang. Call it whenever a review has found no reason to give up.
    #[cold]
    pub(crate) fn check(&mut self, call: &dyn Fn() -> Call) {
        if let Some(due) = self.worker.check_long_wait(&mut self.long_wait, call) {
            self.interval = self.interval.min(due.saturating_duration_since(Instant::now()));
        }
    }

    #[inline(never)]
    fn wait_timed(&mut self, is_done: &mut dyn FnMut() -> bool) -> bool {
        let interval = self.interval;
        self.interval = (interval * 2).clamp(REVIEW_INTERVAL, LONGEST_INTERVAL);
        self.worker.wait_until(Some(interval), is_done)
    }
}
