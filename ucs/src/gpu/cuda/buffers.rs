//! cudarc's buffers as transfers see them: their bytes, and the work that must come first.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use cudarc::driver::{CudaSlice, CudaStream, DevicePtr, DevicePtrMut, HostSlice, PinnedHostSlice};

use super::{VENDOR, enter};
use crate::gpu::Fence;
use crate::memory::{MemoryType, Region};
use crate::{Error, ErrorKind, Result};

/// The bytes of a cudarc slice or view, and the fence after which they may be read: the work
/// queued on its stream, and the writes that cudarc tracks on other streams.
///
/// # Safety
/// `buffer` must stay alive and unwritten while the region or the fence is in use.
pub unsafe fn source<T>(buffer: &impl DevicePtr<T>) -> Result<(Region, Fence)> {
    let _entered = enter(buffer.stream())?;
    // SAFETY: the caller's promise.
    Ok((unsafe { to_read(buffer, buffer.stream()) }, fence(buffer.stream())?))
}

/// As [`source`], for writing: the fence also follows the reads that cudarc tracks.
///
/// # Safety
/// `buffer` must stay alive and otherwise unused while the region or the fence is in use, and any
/// bytes must make a valid `T`.
pub unsafe fn destination<T>(buffer: &mut impl DevicePtrMut<T>) -> Result<(Region, Fence)> {
    let stream = buffer.stream().clone();
    let _entered = enter(&stream)?;
    // SAFETY: the caller's promise.
    Ok((unsafe { to_write(buffer, &stream) }, fence(&stream)?))
}

/// As [`source`] for each of `list`, with one fence for neighbours on the same stream.
///
/// # Safety
/// As [`source`].
pub unsafe fn sources<T>(list: &[impl DevicePtr<T>]) -> Result<(Vec<Region>, Vec<Fence>)> {
    let (mut regions, mut fences) = (Vec::with_capacity(list.len()), Vec::new());
    for run in list.chunk_by(|a, b| Arc::ptr_eq(a.stream(), b.stream())) {
        let stream = run[0].stream();
        let _entered = enter(stream)?;
        // SAFETY: the caller's promise.
        regions.extend(run.iter().map(|buffer| unsafe { to_read(buffer, stream) }));
        fences.push(fence(stream)?);
    }
    Ok((regions, fences))
}

/// The same for [`destination`].
///
/// # Safety
/// As [`destination`].
pub unsafe fn destinations<T>(
    list: &mut [impl DevicePtrMut<T>],
) -> Result<(Vec<Region>, Vec<Fence>)> {
    let (mut regions, mut fences) = (Vec::with_capacity(list.len()), Vec::new());
    for run in list.chunk_by_mut(|a, b| Arc::ptr_eq(a.stream(), b.stream())) {
        let stream = run[0].stream().clone();
        let _entered = enter(&stream)?;
        // SAFETY: the caller's promise.
        regions.extend(run.iter_mut().map(|buffer| unsafe { to_write(buffer, &stream) }));
        fences.push(fence(&stream)?);
    }
    Ok((regions, fences))
}

/// As [`destination`], but the fence follows only the uses of `buffer` that cudarc has tracked, and
/// not the later work on its stream. If cudarc tracks nothing, the two are the same.
///
/// # Safety
/// As [`destination`].
pub unsafe fn tracked<T>(buffer: &mut impl DevicePtrMut<T>) -> Result<(Region, Fence)> {
    let context = buffer.stream().context().clone();
    let _entered = enter(buffer.stream())?;
    let stream = if context.is_managing_stream_synchronization() {
        // A stream of its own, so that it waits for no other buffer.
        context.new_stream().map_err(|error| Error::new(ErrorKind::Gpu, error.to_string()))?
    } else {
        buffer.stream().clone()
    };
    // SAFETY: the caller's promise.
    Ok((unsafe { to_write(buffer, &stream) }, fence(&stream)?))
}

/// The bytes of a pinned slice, and the fence after the copies that cudarc has queued for it. With
/// only the default stream in use cudarc tracks none, so the fence follows that too.
///
/// # Safety
/// As [`source`] or [`destination`], according to the use of the region.
pub unsafe fn pinned<T>(buffer: &PinnedHostSlice<T>) -> Result<(Region, Fence)> {
    let stream = buffer.context().default_stream();
    let _entered = enter(&stream)?;
    // SAFETY: the caller's promise. The elements are not touched.
    unsafe {
        let (elements, tracking) = buffer.stream_synced_slice(&stream);
        std::mem::forget(tracking);
        let region = Region::new(elements.as_ptr().cast(), buffer.num_bytes(), MemoryType::Host);
        Ok((region, Fence::after(&stream)?))
    }
}

/// CUDA memory of ours as a cudarc slice, which does not free it. Dropping this waits for its work.
pub struct Lent<T>(ManuallyDrop<CudaSlice<T>>);

impl<T> Lent<T> {
    /// # Safety
    /// `region` must outlive this, and hold `length` valid elements.
    pub unsafe fn new(region: Region, length: usize, stream: &Arc<CudaStream>) -> Result<Self> {
        let _entered = enter(stream)?;
        // SAFETY: the caller's promise.
        Ok(Self(ManuallyDrop::new(unsafe {
            stream.upgrade_device_ptr(region.as_ptr() as _, length)
        })))
    }

    /// The slice.
    pub fn slice(&self) -> &CudaSlice<T> {
        &self.0
    }

    /// The slice.
    ///
    /// # Safety
    /// It must not be replaced.
    pub unsafe fn slice_mut(&mut self) -> &mut CudaSlice<T> {
        &mut self.0
    }
}

impl<T> Drop for Lent<T> {
    fn drop(&mut self) {
        let stream = self.0.stream().clone();
        // This fails in a forked child, which must leave CUDA alone.
        let Ok(_entered) = enter(&stream) else { return std::mem::forget(stream) };
        // SAFETY: the slice is not used again.
        unsafe { ManuallyDrop::take(&mut self.0) }.leak();
        // If the stream has failed, its work has ended.
        let _ = stream.synchronize();
    }
}

/// Has `stream`, whose context is entered, wait for the tracked writes.
///
/// # Safety
/// As [`Region::new`].
unsafe fn to_read<T>(buffer: &impl DevicePtr<T>, stream: &CudaStream) -> Region {
    let (start, tracking) = buffer.device_ptr(stream);
    // It would record the access as made on the stream. The caller's borrow orders it instead.
    std::mem::forget(tracking);
    // SAFETY: the caller's promise. cudarc's buffers can also be managed or pinned memory.
    unsafe { Region::detect(start as _, buffer.num_bytes()) }
}

/// The same, also for the tracked reads.
///
/// # Safety
/// As [`Region::new`].
unsafe fn to_write<T>(buffer: &mut impl DevicePtrMut<T>, stream: &CudaStream) -> Region {
    let length = buffer.num_bytes();
    let (start, tracking) = buffer.device_ptr_mut(stream);
    std::mem::forget(tracking);
    // SAFETY: as above.
    unsafe { Region::detect(start as _, length) }
}

fn fence(stream: &CudaStream) -> Result<Fence> {
    let context = stream.context();
    if !context.is_primary() {
        // Have the transfer run in the primary context, the only one that safe code cannot destroy.
        VENDOR.runtime()?.primary_context(context.cu_device())?;
    }
    Fence::after(stream)
}
