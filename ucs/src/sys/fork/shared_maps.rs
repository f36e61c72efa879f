//! The mappings of [shared files](crate::sys::SharedFile), none of which a child may write through.
//!
//! `fork` would leave them shared, so the child replaces each with private memory before it goes on.

use std::collections::BTreeMap;
use std::os::fd::RawFd;
use std::sync::{Mutex, MutexGuard};

use crate::lock;

/// `fork` takes this after every other lock, so its holder may hold those too.
static MAPS: Mutex<SharedMaps> = Mutex::new(SharedMaps(BTreeMap::new()));

/// Each mapping's length and fate, by its address.
pub(crate) struct SharedMaps(BTreeMap<usize, (usize, InChild)>);

/// What a child finds in place of a mapping.
#[derive(Clone, Copy)]
pub(crate) enum InChild {
    Zeros,
    /// A copy-on-write view from this offset of a file, which stays open while it is mapped.
    View(RawFd, u64),
}

impl SharedMaps {
    /// Hold this while mapping or unmapping, so that no `fork` finds the table out of date.
    pub(crate) fn lock() -> MutexGuard<'static, Self> {
        lock(&MAPS)
    }

    pub(crate) fn add(&mut self, start: usize, length: usize, in_child: InChild) {
        self.0.insert(start, (length, in_child));
    }

    pub(crate) fn remove(&mut self, start: usize) {
        self.0.remove(&start);
    }

    /// Replaces every mapping, in a child that has just been forked.
    pub(super) fn make_private(&mut self) {
        for (start, (length, in_child)) in std::mem::take(&mut self.0) {
            let (kind, file, offset) = match in_child {
                InChild::Zeros => (libc::MAP_ANONYMOUS, -1, 0),
                InChild::View(file, offset) => (0, file, offset as libc::off_t),
            };
            let flags = kind | libc::MAP_PRIVATE | libc::MAP_FIXED | libc::MAP_NORESERVE;
            let (start, access) = (start as *mut libc::c_void, libc::PROT_READ | libc::PROT_WRITE);
            // SAFETY: the range is a mapping of ours, whose bytes others could change at any time.
            unsafe {
                if libc::mmap(start, length, access, flags, file, offset) == libc::MAP_FAILED {
                    libc::mprotect(start, length, libc::PROT_READ);
                }
            }
        }
    }
}
