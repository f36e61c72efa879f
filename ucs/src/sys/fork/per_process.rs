//! A locked value that starts afresh in a forked child.

use std::sync::{Mutex, MutexGuard, OnceLock};

use super::Origin;

/// A `T` behind a lock, of which each process has its own, made by [`Default`] at first use.
///
/// A child never touches its parent's, which another thread may have been changing.
pub struct PerProcess<T>(OnceLock<Box<Generation<T>>>);

struct Generation<T> {
    origin: Origin,
    value: Mutex<T>,
    /// The value of the next descendant that used it.
    next: PerProcess<T>,
}

impl<T> PerProcess<T> {
    /// One that no process has used yet.
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }
}

impl<T: Default> PerProcess<T> {
    /// Locks this process's value.
    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        let mut place = self;
        loop {
            let generation = place.0.get().map_or_else(|| place.start(), Box::as_ref);
            if generation.origin.is_here() {
                return crate::lock(&generation.value);
            }
            place = &generation.next;
        }
    }

    #[cold]
    fn start(&self) -> &Generation<T> {
        // Made first, so that a fork can hardly find the cell half set.
        let fresh =
            Generation { origin: Origin::here(), value: Mutex::default(), next: Self::new() };
        let fresh = Box::new(fresh);
        self.0.get_or_init(|| fresh)
    }
}

impl<T> Default for PerProcess<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        if let Some(inherited) = self.0.take().filter(|first| !first.origin.is_here()) {
            std::mem::forget(inherited);
        }
    }
}
