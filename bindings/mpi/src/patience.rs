//! Waiting that comes up now and then, to ask whether the wait can still end.

use std::time::Duration;

use tagwire::Worker;

pub(crate) const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// About one round trip, during which reading the clock would cost more than the polling.
pub(crate) const UNTIMED_POLLS: u32 = 100;

pub(crate) struct Patience<'w> {
    worker: &'w Worker,
    pause: Duration,
}

impl<'w> Patience<'w> {
    #[inline]
    pub(crate) fn new(worker: &'w Worker) -> Self {
        Self { worker, pause: FIRST_PAUSE }
    }

    /// Makes progress until `is_done`, or for a while. Returns whether it is done.
    #[inline]
    pub(crate) fn wait(&mut self, mut is_done: impl FnMut() -> bool) -> bool {
        for _ in 0..UNTIMED_POLLS {
            if is_done() {
                return true;
            }
            self.worker.progress();
        }
        self.wait_timed(&mut is_done)
    }

    #[inline(never)]
    fn wait_timed(&mut self, is_done: &mut dyn FnMut() -> bool) -> bool {
        let pause = self.pause;
        self.pause = (pause * 2).min(LONGEST_PAUSE);
        self.worker.wait_until(Some(pause), is_done)
    }
}
