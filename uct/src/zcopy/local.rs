//! Showing a buffer to another worker of this process, without taking an address from a message.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tagwire_ucs::memory::Region;
use tagwire_ucs::sys::fork::PerProcess;

static SHOWN: PerProcess<BTreeMap<u64, Region>> = PerProcess::new();

/// A region that any worker of this process can [`find`], until this is dropped.
#[derive(Debug)]
pub(super) struct Shown(u64);

impl Shown {
    /// Shows `region`.
    pub(super) fn new(region: Region) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let key = NEXT.fetch_add(1, Relaxed);
        SHOWN.lock().insert(key, region);
        Self(key)
    }

    /// What [`find`] takes.
    pub(super) fn key(&self) -> u64 {
        self.0
    }
}

impl Drop for Shown {
    fn drop(&mut self) {
        SHOWN.lock().remove(&self.0);
    }
}

/// The region shown under `key`.
///
/// # Safety
/// It may be used only while holding a claim on the grant that came with the key.
pub(super) unsafe fn find(key: u64) -> Option<Region> {
    SHOWN.lock().get(&key).copied()
}
