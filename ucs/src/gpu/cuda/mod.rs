//! NVIDIA's driver API, from CUDA 12.0 on, and cudarc's buffers as transfers see them.

mod api;
mod buffers;
mod kernel;
mod loader;
mod memops;
mod module;
mod runtime;
pub mod shareable;

use std::sync::OnceLock;

use cudarc::driver::CudaStream;
use cudarc::driver::sys::{CUevent, CUresult, CUstream};

pub use self::buffers::{Lent, destination, destinations, pinned, source, sources, tracked};
pub(super) use self::memops::{Memops, is_host_again, settled_type};
pub use self::memops::{sync_memops, sync_memops_for};
pub use self::module::Module;
use super::runtime::Entered;
use super::{Device, Fence, Vendor};
use crate::Result;
use crate::memory::MemoryType;

pub(super) static VENDOR: Vendor = Vendor {
    device: MemoryType::Cuda,
    managed: MemoryType::CudaManaged,
    may_appear: || loader::find().is_some(),
    find: || Some(loader::find()?),
    load: || Ok(loader::load()?),
    running_in: OnceLock::new(),
};

impl Fence {
    /// The work queued so far on a cudarc stream.
    pub fn after(stream: &CudaStream) -> Result<Self> {
        let _entered = enter(stream)?;
        // SAFETY: the stream is borrowed, and the fence keeps its context.
        let fence = unsafe { Self::after_cuda_stream(stream.cu_stream()) }?;
        Ok(fence.keeping(|| stream.context().clone()))
    }

    /// The work queued so far on `stream`. Null is the default stream of the current context.
    ///
    /// # Safety
    /// The stream must be valid now, and its context for as long as the fence is queried.
    pub unsafe fn after_cuda_stream(stream: CUstream) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::after_stream(&VENDOR, stream as _) }
    }

    /// The work before `event`.
    ///
    /// # Safety
    /// The event is not copied. Until the fence is reached or dropped, which for a transfer is no
    /// later than its completion, the event must be neither destroyed nor recorded again.
    pub unsafe fn after_cuda_event(event: CUevent) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::after_event(&VENDOR, event as _) }
    }
}

/// The device of the thread's context. It does not even load the driver.
pub(super) fn current_device() -> Option<&'static Device> {
    (!VENDOR.is_inherited() && loader::is_in_process()).then(loader::find)??.current()
}

/// Whether the driver is there and nobody has called `cuInit`. Asking takes about 5 ns.
#[inline]
pub(super) fn is_dormant() -> bool {
    const NOT_INITIALISED: u32 = CUresult::CUDA_ERROR_NOT_INITIALIZED as u32;
    // SAFETY: it writes one handle.
    let ask = |api: &api::Api| unsafe { api.cuCtxGetCurrent(&mut std::ptr::null_mut()) };
    !VENDOR.is_inherited()
        && loader::find().is_some_and(|api| ask(api).is_err_and(|it| it.status == NOT_INITIALISED))
}

/// cudarc binds its context to the thread and leaves it there, unless it is current already.
fn enter(stream: &CudaStream) -> Result<Entered> {
    // SAFETY: the stream keeps its context alive.
    unsafe { Entered::new(VENDOR.runtime()?, Some(stream.context().cu_ctx() as _)) }
}
