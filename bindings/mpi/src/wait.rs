//! Waits that return now and then, so that the caller can check whether the awaited rank is gone.
//!
//! The spinning, yielding and sleeping are the worker's own.

use std::time::Duration;

use tagwire::Worker;
use tagwire::progress::Backoff;

/// The time until the first such check. A blocking wait then doubles it, up to the longest.
pub(crate) const REVIEW_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Waiter<'w> {
    worker: &'w Worker,
    interval: Duration,
}

impl<'w> Waiter<'w> {
    #[inline]
    pub(crate) fn new(worker: &'w Worker) -> Self {
        Self { worker, interval: REVIEW_INTERVAL }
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

    #[inline(never)]
    fn wait_timed(&mut self, is_done: &mut dyn FnMut() -> bool) -> bool {
        let interval = self.interval;
        self.interval = (interval * 2).min(LONGEST_INTERVAL);
        self.worker.wait_until(Some(interval), is_done)
    }
}
