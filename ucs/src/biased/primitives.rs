//! What the lock is built from. Its model test gives it loom's versions in their place.

pub(super) use std::sync::atomic::{AtomicU8, fence};
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};
pub(super) use std::sync::{Arc, Mutex, MutexGuard};
pub(super) use std::thread::yield_now;

/// As [`std::cell::UnsafeCell`], with a hook by which the model sees each access.
pub(super) struct Cell<T>(std::cell::UnsafeCell<T>);

impl<T> Cell<T> {
    pub(super) fn new(value: T) -> Self {
        Self(value.into())
    }

    #[inline(always)]
    pub(super) fn get(&self) -> *mut T {
        self.0.get()
    }
}

/// The owner's half of a fence: it only keeps the compiler from moving accesses across it.
#[inline(always)]
pub(super) fn light_barrier() {
    compiler_fence(SeqCst);
}

/// The guest's half: a fence on every running thread of the process, for about 3 us. Returns false
/// if the system refused it.
pub(super) fn heavy_barrier() -> bool {
    membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED)
}

/// Whether this process may use [`heavy_barrier`].
pub(super) fn has_heavy_barrier() -> bool {
    membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)
}

/// Registering is instant while a process has one thread, and takes 10 ms or more afterwards. So it
/// is first done as the library loads.
#[used]
#[unsafe(link_section = ".init_array")]
static REGISTER_EARLY: extern "C" fn() = {
    extern "C" fn register() {
        has_heavy_barrier();
    }
    register
};

fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: the call takes no pointer.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}
