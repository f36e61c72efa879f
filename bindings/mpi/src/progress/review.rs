//! When an operation that has waited long checks whether the ranks that it needs are still there.

use std::task::Waker;
use std::time::{Duration, Instant};

use tagwire_ucs::helper;

/// Less than a blocking call's first sleep, so that the check is due when that ends.
const REVIEW_INTERVAL: Duration = Duration::from_millis(80);

#[derive(Default)]
pub(crate) struct ReviewTimer {
    /// Absent until the first look, so that a receive which is over by then reads no clock.
    due: Option<Instant>,
    /// The task that will be woken at that time.
    waker: Option<Waker>,
}

impl ReviewTimer {
    /// Whether it is time for a review. If so, the next interval begins.
    pub(crate) fn is_due(&mut self) -> bool {
        let now = Instant::now();
        let is_due = now >= *self.due.get_or_insert(now + REVIEW_INTERVAL);
        if is_due {
            *self = Self { due: Some(now + REVIEW_INTERVAL), waker: None };
        }
        is_due
    }

    /// Has `waker` woken when the next review is due.
    pub(crate) fn wake_when_due(&mut self, waker: &Waker) {
        if self.waker.as_ref().is_some_and(|known| known.will_wake(waker)) {
            return;
        }
        let pause = self.due.map_or(REVIEW_INTERVAL, |due| due.duration_since(Instant::now()));
        let task = waker.clone();
        match helper::after(pause, || task.wake()) {
            Ok(()) => self.waker = Some(waker.clone()),
            // Without the helper thread the task polls without pause, which is slow but right.
            Err(_) => waker.wake_by_ref(),
        }
    }
}
