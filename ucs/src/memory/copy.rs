//! A blocking copy between any two types of memory.

use super::{Allocation, MemoryType, Region};
use crate::gpu::{Block, Device};
use crate::{Error, Result};

/// Two vendors' runtimes meet in a host buffer of at most this size.
const STAGE: usize = 4 << 20;
/// A runtime's own copy of so few pageable bytes to a card waits for this process's turn there.
const SHORT_UPLOAD: usize = 64 << 10;

/// Copies `from` to `to`, which is as long. On return the bytes are visible to every stream.
///
/// It does not wait for work that the program has queued: wait on a [`Fence`](crate::gpu::Fence).
pub fn copy(mut from: Region, to: Region) -> Result<()> {
    if from.len() != to.len() {
        let (from, to) = (from.len(), to.len());
        return Err(Error::invalid(format!("cannot copy {from} bytes to a region of {to}")));
    }
    let Some(gpu) = [to, from].into_iter().find(|it| !it.memory_type().is_host() && !it.is_empty())
    else {
        // SAFETY: the promise made for the regions.
        unsafe { std::ptr::copy(from.as_ptr(), to.as_ptr(), from.len()) };
        return Ok(());
    };
    let device = Device::near(gpu)?;
    if gpu != from && !from.memory_type().is_host() {
        // A runtime would read an address that it does not know as host memory.
        Block::of(from)?;
        if !device.handles(from.memory_type()) {
            return through_host(from, to);
        }
    }
    let stream = device.stream()?;
    if from.memory_type().is_host() && from.len() <= SHORT_UPLOAD {
        // SAFETY: the stream is kept until the copy is complete.
        let pinned = unsafe { stream.scratch() }.0.take(from.len());
        copy(std::mem::replace(&mut from, pinned), pinned)?;
    }
    let queued = stream.copy(from, to);
    let finished = stream.wait();
    queued.and(finished)
}

/// Appends the bytes of `from`, in any memory, to `out`.
pub fn append(from: Region, out: &mut Vec<u8>) -> Result<()> {
    out.reserve(from.len());
    // SAFETY: the space was just reserved, and is counted only once the copy has filled it.
    unsafe {
        copy(from, Region::new(out.as_mut_ptr().add(out.len()), from.len(), MemoryType::Host))?;
        out.set_len(out.len() + from.len());
    }
    Ok(())
}

fn through_host(from: Region, to: Region) -> Result<()> {
    let stage = Allocation::new(MemoryType::Host, from.len().min(STAGE))?;
    (0..from.len()).step_by(STAGE).try_for_each(|offset| {
        // SAFETY: the stage is ours alone, and outlives both copies.
        let piece = unsafe { stage.region() }.take(from.len() - offset);
        copy(from.skip(offset).take(STAGE), piece)?;
        copy(piece, to.skip(offset).take(STAGE))
    })
}
