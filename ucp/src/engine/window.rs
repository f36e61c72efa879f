//! Regions registered for one-sided access.
//!
//! A region is never lent. Its bytes are touched only by its own process, inside its lock, so
//! unmapping is final the moment that it returns.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use tagwire_ucs::memory::{Region, Span};
use tagwire_ucs::sys::fork::{Origin, PerProcess};
use tagwire_ucs::{Error, Result, lock};

use super::{Buffer, RemoteKey};
use crate::wire::{Access, AtomicOp, Reason};

/// A region that every worker of one context serves during its progress, until this is dropped.
pub struct Registration {
    windows: Arc<Windows>,
    window: Arc<Window>,
    key: RemoteKey,
}

impl Registration {
    /// The key to give to peers.
    pub fn key(&self) -> RemoteKey {
        self.key
    }

    /// Runs `access` while no peer's operation touches the region.
    pub fn exclusively<R>(&self, access: impl FnOnce() -> Result<R>) -> Result<R> {
        self.window.while_mapped(access)
    }

    /// Applies an atomic operation to the `width` bytes at `offset`, as a peer would.
    pub fn atomic(&self, offset: u64, width: usize, operation: AtomicOp) -> Result<u64> {
        self.window.origin.check()?;
        self.windows.atomic(self.key.access(offset, width)?, operation)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.windows.0.lock().remove(&self.key.secret);
        if self.window.origin.is_here() {
            *lock(&self.window.is_mapped) = false;
        }
    }
}

pub(super) struct Window {
    region: Region,
    is_mapped: Mutex<bool>,
    /// A forked child never takes the lock, which another thread may have held.
    origin: Origin,
}

impl Window {
    pub(super) fn while_mapped<R>(&self, access: impl FnOnce() -> Result<R>) -> Result<R> {
        self.origin.check()?;
        let is_mapped = lock(&self.is_mapped);
        if *is_mapped { access() } else { Err(denied()) }
    }
}

/// The registered regions of one context, by key.
#[derive(Default)]
pub(crate) struct Windows(PerProcess<FxHashMap<u64, Arc<Window>>>);

impl Windows {
    pub(crate) fn register(self: &Arc<Self>, region: Region) -> Result<Registration> {
        let key = RemoteKey::random(region.len())?;
        let window =
            Arc::new(Window { region, is_mapped: Mutex::new(true), origin: Origin::here() });
        self.0.lock().insert(key.secret, window.clone());
        Ok(Registration { windows: self.clone(), window, key })
    }

    pub(super) fn open(&self, access: Access) -> Result<Buffer> {
        self.find(access).map(|(region, window)| Buffer::in_window(region, window))
    }

    /// Writes `bytes` without the allocations of [`Windows::open`].
    pub(super) fn write(&self, access: Access, bytes: Span<'_>) -> Result<()> {
        let (region, window) = self.find(access)?;
        window.while_mapped(|| bytes.copy_to(region))
    }

    /// Returns the old value. The processor's own atomics are used, as the owner may use them too.
    pub(super) fn atomic(&self, access: Access, operation: AtomicOp) -> Result<u64> {
        let (region, window) = self.find(access)?;
        let word = region.as_ptr();
        let is_usable = region.memory_type().is_host() && word.addr().is_multiple_of(access.length);
        window.while_mapped(|| match access.length {
            // SAFETY: the word is aligned host memory, and stays registered inside the lock.
            8 if is_usable => Ok(unsafe { AtomicU64::from_ptr(word.cast()) }
                .fetch_update(SeqCst, SeqCst, |old| Some(operation.apply(old)))
                .unwrap_or_else(|old| old)),
            // SAFETY: as above.
            4 if is_usable => Ok(unsafe { AtomicU32::from_ptr(word.cast()) }
                .fetch_update(SeqCst, SeqCst, |old| Some(operation.apply(old.into()) as u32))
                .unwrap_or_else(|old| old)
                .into()),
            _ => Err(denied()),
        })
    }

    fn find(&self, access: Access) -> Result<(Region, Arc<Window>)> {
        let window = self.0.lock().get(&access.key).cloned().ok_or_else(denied)?;
        let region = usize::try_from(access.offset)
            .ok()
            .and_then(|offset| window.region.part(offset, access.length));
        Ok((region.ok_or_else(denied)?, window))
    }
}

fn denied() -> Error {
    Reason::AccessDenied.to_error()
}
