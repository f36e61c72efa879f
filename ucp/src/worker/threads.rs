//! What the threads that share a worker need in order to wait for each other.

use crate::SharedWorker;

impl SharedWorker {
    /// Wakes every thread that sleeps in [`wait_until`](Self::wait_until), to test its condition again.
    ///
    /// Call it after changing something, other than the worker, that such a condition depends on.
    ///
    /// ```
    /// use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
    ///
    /// let (worker, should_stop) = (tagwire::Context::new()?.shared_worker()?, AtomicBool::new(false));
    /// std::thread::scope(|threads| {
    ///     threads.spawn(|| worker.wait_until(None, || should_stop.load(Relaxed)));
    ///     should_stop.store(true, Relaxed);
    ///     worker.wake();
    /// });
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn wake(&self) {
        self.enter(|state| state.wake());
    }

    /// Whether an active message has arrived whose handler has yet to return.
    ///
    /// Another thread may be running that handler. A receive can then end before the handler of an
    /// earlier message has had its effect.
    pub fn has_handlers_due(&self) -> bool {
        self.enter(|state| !state.handlers().is_idle())
    }
}
