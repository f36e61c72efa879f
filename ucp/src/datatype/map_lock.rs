//! The lock that makes unmapping a registered region final.

use std::sync::Mutex;

use tagwire_ucs::sys::fork::Origin;
use tagwire_ucs::{Result, lock};

use crate::wire::Reason;

/// Every access to a registered region is made inside this, and none after it is unmapped.
pub(crate) struct MapLock {
    is_mapped: Mutex<bool>,
    /// A forked child never takes the lock, which another thread may have held.
    origin: Origin,
}

impl MapLock {
    pub(crate) fn new() -> Self {
        Self { is_mapped: Mutex::new(true), origin: Origin::here() }
    }

    pub(crate) fn while_mapped<R>(&self, access: impl FnOnce() -> Result<R>) -> Result<R> {
        self.origin.check()?;
        let is_mapped = lock(&self.is_mapped);
        if *is_mapped { access() } else { Err(Reason::AccessDenied.to_error()) }
    }

    /// Waits for the access in progress, and refuses all later ones.
    pub(crate) fn unmap(&self) {
        if self.origin.is_here() {
            *lock(&self.is_mapped) = false;
        }
    }
}
