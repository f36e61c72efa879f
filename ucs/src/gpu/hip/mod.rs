//! AMD's HIP runtime, for ROCm 5, 6 and 7. Not run on AMD hardware: it is tested against a test
//! double, and against the real library on a machine with no device.

mod api;
mod loader;
mod runtime;
mod types;

use std::ffi::c_void;
use std::sync::OnceLock;

use super::{Fence, Vendor};
use crate::Result;
use crate::memory::MemoryType;

pub(super) static VENDOR: Vendor = Vendor {
    device: MemoryType::Rocm,
    managed: MemoryType::RocmManaged,
    may_appear: loader::may_appear,
    find: || Some(loader::find()?),
    load: || Ok(loader::load()?),
    running_in: OnceLock::new(),
};

/// Has detection notice a HIP runtime that is loaded from now on, even without AMD's kernel driver.
///
/// Only a runtime that needs no such driver, as a test double does not, calls for this.
pub fn expect_runtime() {
    VENDOR.watch();
}

impl Fence {
    /// The work queued so far on the `hipStream_t` `stream`. Null is the current device's default.
    ///
    /// # Safety
    /// The stream must be valid now.
    pub unsafe fn after_hip_stream(stream: *mut c_void) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::after_stream(&VENDOR, stream as _) }
    }

    /// The work before the `hipEvent_t` `event`.
    ///
    /// # Safety
    /// As [`Fence::after_cuda_event`].
    pub unsafe fn after_hip_event(event: *mut c_void) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::after_event(&VENDOR, event as _) }
    }
}
