//! Descriptors that a forked child does not keep.

use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Once;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

use super::Origin;
use crate::{Error, ErrorKind, Result};

const VACANT: i32 = -1;

/// A fixed table, as the child may neither lock nor allocate.
static DESCRIPTORS: [AtomicI32; 4] = [const { AtomicI32::new(VACANT) }; 4];

/// The owner of a descriptor that is closed in a forked child, where the owner is then leaked.
pub struct Uninherited<T: AsFd> {
    owner: ManuallyDrop<T>,
    place: &'static AtomicI32,
    origin: Origin,
}

impl<T: AsFd> Uninherited<T> {
    /// Takes over `owner`, which must be the only one to use its descriptor. A process can have
    /// only a few at once.
    pub fn new(owner: T) -> Result<Self> {
        static HANDLER: Once = Once::new();
        HANDLER.call_once(|| {
            // SAFETY: the handler only swaps atomics and closes, which is allowed in a forked child.
            unsafe { libc::pthread_atfork(None, None, Some(close_all)) };
        });
        let descriptor = owner.as_fd().as_raw_fd();
        let claim =
            |it: &&AtomicI32| it.compare_exchange(VACANT, descriptor, SeqCst, SeqCst).is_ok();
        let full = || Error::new(ErrorKind::Limit, "too many descriptors are kept from children");
        let place = DESCRIPTORS.iter().find(claim).ok_or_else(full)?;
        Ok(Self { owner: ManuallyDrop::new(owner), place, origin: Origin::here() })
    }
}

impl<T: AsFd> AsFd for Uninherited<T> {
    /// # Panics
    /// In a forked child.
    fn as_fd(&self) -> BorrowedFd<'_> {
        assert!(self.origin.is_here(), "the descriptor was closed by a fork");
        self.owner.as_fd()
    }
}

impl<T: AsFd> Drop for Uninherited<T> {
    fn drop(&mut self) {
        if self.origin.is_here() {
            self.place.store(VACANT, SeqCst);
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.owner) };
        }
    }
}

extern "C" fn close_all() {
    for place in &DESCRIPTORS {
        if let descriptor @ 0.. = place.swap(VACANT, SeqCst) {
            // SAFETY: in this process its owner is never used or dropped.
            unsafe { libc::close(descriptor) };
        }
    }
}
