//! Ordering transfers after the client's blocking CUDA copies, which UCX makes complete on return.
//!
//! Every region of the client's passes through here before the engine touches it.

use tagwire::engine::Buffer;
use tagwire::memory::Region;
use tagwire_ucs::gpu::cuda;

use crate::boundary::{Result, explain};

/// Prepares the thread's CUDA context, if it has one, before other threads are likely to use it.
pub(crate) fn on_init() {
    cuda::sync_memops();
}

/// `region`, behind the blocking copies that may still be running.
#[inline(always)]
pub(crate) fn ordered(region: Region) -> Result<Buffer> {
    if region.memory_type().is_host() { Ok(region.into()) } else { fenced(region) }
}

/// Whether `region` has no such copy to wait for, so that it may take the fast path.
#[inline(always)]
pub(crate) fn is_ready(region: Region) -> bool {
    region.memory_type().is_host() || has_no_fence(region)
}

/// `region`, once those copies are complete: for a use that cannot be put off.
#[inline(always)]
pub(crate) fn settled(region: Region) -> Result<Region> {
    if !region.memory_type().is_host() {
        wait(&mut fenced(region)?).map_err(explain)?;
    }
    Ok(region)
}

/// Blocks until a buffer from [`ordered`] may be touched.
#[inline]
pub(crate) fn wait(buffer: &mut Buffer) -> tagwire::Result<()> {
    while !buffer.is_ready()? {
        std::thread::yield_now();
    }
    Ok(())
}

#[inline(never)]
fn fenced(region: Region) -> Result<Buffer> {
    let mut fences = Vec::new();
    cuda::sync_memops_for(region, |fence| fences.push(fence)).map_err(explain)?;
    Ok(fences.into_iter().fold(region.into(), Buffer::after))
}

#[inline(never)]
fn has_no_fence(region: Region) -> bool {
    let mut has_fence = false;
    cuda::sync_memops_for(region, |_| has_fence = true).is_ok() && !has_fence
}
