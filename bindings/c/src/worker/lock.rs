//! A mutex that its holder may take again, as a callback does when it calls back into its worker.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, TryLockError};

const NO_THREAD: usize = 0;

#[derive(Default)]
pub(super) struct ReentrantLock {
    mutex: Mutex<()>,
    /// A thread finds itself here only if it wrote that itself, so no ordering is needed.
    holder: AtomicUsize,
}

/// One hold on the lock, which must go back to [`ReentrantLock::unlock`], innermost first.
pub(super) struct Hold<'a> {
    /// Absent if the thread held the lock already.
    outermost: Option<MutexGuard<'a, ()>>,
}

impl ReentrantLock {
    #[inline]
    pub(super) fn lock(&self) -> Hold<'_> {
        let thread = nix::sys::pthread::pthread_self() as usize;
        if self.holder.load(Relaxed) == thread {
            return Hold { outermost: None };
        }
        let guard = tagwire_ucs::lock(&self.mutex);
        self.holder.store(thread, Relaxed);
        Hold { outermost: Some(guard) }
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
}
