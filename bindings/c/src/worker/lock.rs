//! A mutex that its holder may take again, as a callback does when it calls back into its worker.
//!
//! It is held for a microsecond or so, and threads that wait for requests ask for it without pause. So a
//! thread spins before it sleeps, and those that only poll give way to those that have work.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, TryLockError};

use tagwire::progress::Backoff;

const NO_THREAD: usize = 0;
/// For how many spins a poll gives way. It then waits as others do, so that sends cannot keep it out.
const GIVING_WAY: u32 = 128;

#[derive(Default)]
pub(super) struct ReentrantLock {
    mutex: Mutex<()>,
    /// A thread finds itself here only if it wrote that itself, so no ordering is needed.
    holder: AtomicUsize,
    /// The threads that wait in [`lock`](Self::lock).
    waiters: AtomicUsize,
    /// How many polls have ended. Only the holder changes it.
    polls: AtomicUsize,
}

/// One hold on the lock, which must go back to [`ReentrantLock::unlock`], innermost first.
pub(super) struct Hold<'a> {
    /// Absent if the thread held the lock already.
    outermost: Option<MutexGuard<'a, ()>>,
}

impl ReentrantLock {
    #[inline]
    pub(super) fn lock(&self) -> Hold<'_> {
        self.try_lock().unwrap_or_else(|| self.wait())
    }

    /// The same for a poll, unless another thread ends one meanwhile, which does as well.
    #[inline]
    pub(super) fn lock_to_poll(&self) -> Option<Hold<'_>> {
        let polls = self.polls.load(Relaxed);
        for _ in 0..GIVING_WAY {
            let may_try =
                self.waiters.load(Relaxed) == 0 || self.holder.load(Relaxed) == this_thread();
            if let Some(hold) = may_try.then(|| self.try_lock()).flatten() {
                return Some(hold);
            }
            std::hint::spin_loop();
            if self.polls.load(Relaxed) != polls {
                return None;
            }
        }
        Some(self.wait())
    }

    /// Notes that the holder has polled.
    #[inline]
    pub(super) fn note_poll(&self) {
        self.polls.store(self.polls.load(Relaxed).wrapping_add(1), Relaxed);
    }

    #[inline]
    pub(super) fn unlock(&self, hold: Hold<'_>) {
        if let Some(guard) = hold.outermost {
            self.holder.store(NO_THREAD, Relaxed);
            drop(guard);
        }
    }

    pub(super) fn is_locked(&self) -> bool {
        matches!(self.mutex.try_lock(), Err(TryLockError::WouldBlock))
    }

    #[inline]
    fn try_lock(&self) -> Option<Hold<'_>> {
        let thread = this_thread();
        let guard = match self.holder.load(Relaxed) {
            NO_THREAD => match self.mutex.try_lock() {
                Ok(guard) => guard,
                Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
                Err(TryLockError::WouldBlock) => return None,
            },
            holder => return (holder == thread).then_some(Hold { outermost: None }),
        };
        self.holder.store(thread, Relaxed);
        Some(Hold { outermost: Some(guard) })
    }

    #[cold]
    fn wait(&self) -> Hold<'_> {
        self.waiters.fetch_add(1, Relaxed);
        let mut backoff = Backoff::default();
        let hold = loop {
            // Each change of holder moves the worker's state to another core's cache, which takes longer
            // than a send. Waiting for about 2 us lets the holder get through several.
            if backoff.may_yield()
                && let Some(hold) = self.try_lock()
            {
                break hold;
            }
            std::hint::spin_loop();
            if !backoff.snooze() {
                let guard = tagwire_ucs::lock(&self.mutex);
                self.holder.store(this_thread(), Relaxed);
                break Hold { outermost: Some(guard) };
            }
        };
        self.waiters.fetch_sub(1, Relaxed);
        hold
    }
}

#[inline]
fn this_thread() -> usize {
    nix::sys::pthread::pthread_self() as usize
}
