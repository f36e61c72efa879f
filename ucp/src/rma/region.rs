//! Regions registered for one-sided access.
//!
//! A region is never exposed for zero-copy. Its bytes are touched only by its own process, inside
//! its lock, so unmapping is final the moment that it returns.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tagwire_ucs::memory::{self, Region, Span};
use tagwire_ucs::sys::fork::{Origin, PerProcess};
use tagwire_ucs::{Error, Result};

use super::RemoteKey;
use crate::datatype::{Buffer, MapLock};
use crate::wire::{Access, AtomicOp, Reason};

/// A region that every worker of one context serves during its progress, until this is dropped.
pub struct Registration {
    regions: Arc<Regions>,
    lock: Arc<MapLock>,
    key: RemoteKey,
    origin: Origin,
}

impl Registration {
    /// The key to give to peers.
    pub fn key(&self) -> RemoteKey {
        self.key
    }

    /// Runs `access` while no peer's operation touches the region.
    pub fn exclusively<R>(&self, access: impl FnOnce() -> Result<R>) -> Result<R> {
        self.lock.while_mapped(access)
    }

    /// Applies an atomic operation to the `width` bytes at `offset`, as a peer would.
    pub fn atomic(&self, offset: u64, width: usize, operation: AtomicOp) -> Result<u64> {
        self.origin.check()?;
        self.regions.atomic(self.key.access(offset, width)?, operation)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.regions.0.lock().remove(&self.key.secret());
        self.lock.unmap();
    }
}

/// The registered regions of one context, by key.
#[derive(Default)]
pub(crate) struct Regions(PerProcess<FxHashMap<u64, (Region, Arc<MapLock>)>>);

impl Regions {
    pub(crate) fn register(self: &Arc<Self>, region: Region) -> Result<Registration> {
        let (key, lock) = (RemoteKey::random(region.len())?, Arc::new(MapLock::new()));
        self.0.lock().insert(key.secret(), (region, lock.clone()));
        Ok(Registration { regions: self.clone(), lock, key, origin: Origin::here() })
    }

    pub(super) fn open(&self, access: Access) -> Result<Buffer> {
        self.find(access).map(|(region, lock)| Buffer::behind_lock(region, lock))
    }

    /// Writes `bytes` without the allocations of [`open`](Self::open).
    pub(super) fn write(&self, access: Access, bytes: Span<'_>) -> Result<()> {
        let (region, lock) = self.find(access)?;
        lock.while_mapped(|| bytes.copy_to(region))
    }

    /// Returns the old value. The processor's own atomics are used, as the owner may use them too.
    pub(super) fn atomic(&self, access: Access, operation: AtomicOp) -> Result<u64> {
        let (word, lock) = self.find(access)?;
        lock.while_mapped(|| {
            memory::fetch_update(word, |old| operation.apply(old)).ok_or_else(denied)
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    fn find(&self, access: Access) -> Result<(Region, Arc<MapLock>)> {
        let (whole, lock) = self.0.lock().get(&access.key).cloned().ok_or_else(denied)?;
        let offset = usize::try_from(access.offset).map_err(|_| denied())?;
        Ok((whole.part(offset, access.length).ok_or_else(denied)?, lock))
    }
}

fn denied() -> Error {
    Reason::AccessDenied.to_error()
}
