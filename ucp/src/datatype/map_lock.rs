//! The lock that makes unmapping a registered region final, for accesses that come by message.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use tagwire_ucs::sys::fork::Origin;
use tagwire_ucs::{Result, lock};

use crate::wire::Reason;

/// Every such access is made inside this or under a [`Pin`], and none begins after the unmapping.
pub(crate) struct MapLock {
    is_mapped: Mutex<bool>,
    pins: AtomicUsize,
    /// A forked child never takes the lock, which another thread may have held.
    origin: Origin,
}

/// An access outside the lock. Whoever unmaps must wait until this is dropped.
pub(crate) struct Pin(Arc<MapLock>);

impl MapLock {
    pub(crate) fn new() -> Self {
        Self { is_mapped: Mutex::new(true), pins: AtomicUsize::new(0), origin: Origin::here() }
    }

    pub(crate) fn while_mapped<R>(&self, access: impl FnOnce() -> Result<R>) -> Result<R> {
        self.origin.check()?;
        let is_mapped = lock(&self.is_mapped);
        if *is_mapped { access() } else { Err(Reason::AccessDenied.to_error()) }
    }

    pub(crate) fn pin(self: Arc<Self>) -> Result<Pin> {
        self.while_mapped(|| Ok(self.pins.fetch_add(1, SeqCst)))?;
        Ok(Pin(self))
    }

    /// Waits for the access that is inside, and refuses all later ones.
    pub(crate) fn unmap(&self) {
        if self.origin.is_here() {
            *lock(&self.is_mapped) = false;
        }
    }

    pub(crate) fn is_pinned(&self) -> bool {
        self.pins.load(SeqCst) > 0
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        self.0.pins.fetch_sub(1, SeqCst);
    }
}
