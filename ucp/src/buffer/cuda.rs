//! cudarc's slices and views, each used only after the work that was queued on it.

use std::marker::PhantomData;
use std::sync::Arc;

use tagwire_ucs::cudarc::driver::{CudaSlice, CudaView, CudaViewMut, PinnedHostSlice};
use tagwire_ucs::gpu::{Fence, cuda};
use tagwire_ucs::memory::Region;

use super::{OwnedBuffer, RecvBuffer, SendBuffer};
use crate::engine::Buffer;
use crate::{Pod, Result};

/// A cudarc slice whose transfers wait only for the kernels and copies that have used this slice so
/// far, and not for other work on its stream.
///
/// The first gradient of a backward pass can then be sent while the rest are computed.
///
/// cudarc records those uses only if the context has a stream besides the default one. It records
/// neither work that was given a raw pointer nor the allocation itself, so fill a new slice through
/// cudarc first.
///
/// ```no_run
/// use tagwire::buffer::Tracked;
/// # use tagwire::{Endpoint, Result, cudarc::driver::CudaSlice};
///
/// fn send_early(peer: &Endpoint, gradient: &mut CudaSlice<f32>) -> Result<()> {
///     peer.send(1, &Tracked::new(gradient.as_view_mut())?)
/// }
/// ```
pub struct Tracked<'a, T> {
    region: Region,
    fence: Arc<Fence>,
    borrow: PhantomData<&'a mut [T]>,
}

impl<'a, T: Pod> Tracked<'a, T> {
    /// Takes a view, such as `slice.as_view_mut()`.
    pub fn new(mut view: CudaViewMut<'a, T>) -> Result<Self> {
        // SAFETY: the slice stays borrowed, and any bytes make plain data.
        let (region, fence) = unsafe { cuda::tracked(&mut view) }?;
        Ok(Self { region, fence: Arc::new(fence), borrow: PhantomData })
    }
}

macro_rules! cuda_buffers {
    ($trait:ident, $method:ident, $of_all:ident, $all:ident, ($($borrow:tt)+): $($type:ty),+) => {
        cuda_buffers!(@each $trait, $method, $of_all, $all, $($borrow)+ Self, $($borrow)+ [Self]: $($type),+);

        // SAFETY: as for the slice, which it borrows exclusively.
        unsafe impl<T: Pod> $trait for Tracked<'_, T> {
            type Element = T;

            unsafe fn $method($($borrow)+ self) -> Result<Buffer> {
                Ok(Buffer::from(self.region).after(self.fence.clone()))
            }
        }

        // SAFETY: as for a slice on the device.
        unsafe impl<T: Pod> $trait for PinnedHostSlice<T> {
            type Element = T;

            unsafe fn $method($($borrow)+ self) -> Result<Buffer> {
                // SAFETY: the caller's promise, and any bytes make plain data.
                unsafe { cuda::pinned(self) }.and_then(fenced)
            }
        }
    };
    (@each $trait:ident, $method:ident, $of_all:ident, $all:ident, $one:ty, $list:ty: $($type:ty),+) => {$(
        // SAFETY: cudarc lets new work write to a buffer only through an exclusive borrow, and the
        // fence covers the work that is already queued.
        unsafe impl<T: Pod> $trait for $type {
            type Element = T;

            unsafe fn $method(self: $one) -> Result<Buffer> {
                // SAFETY: the caller's promise, and any bytes make plain data.
                unsafe { cuda::$method(self) }.and_then(fenced)
            }

            unsafe fn $of_all(list: $list) -> Result<Buffer> {
                // SAFETY: as above.
                let (regions, fences) = unsafe { cuda::$all(list) }?;
                fences.into_iter().try_fold(regions.into_iter().collect(), after)
            }
        }
    )+};
}

cuda_buffers!(SendBuffer, source, source_of_all, sources, (&): CudaSlice<T>, CudaView<'_, T>, CudaViewMut<'_, T>);
cuda_buffers!(RecvBuffer, destination, destination_of_all, destinations, (&mut): CudaSlice<T>, CudaViewMut<'_, T>);

// SAFETY: its bytes are on the device, and are freed only when it is dropped.
unsafe impl<T: Pod + Send> OwnedBuffer for CudaSlice<T> {}
// SAFETY: the same, in pinned memory.
unsafe impl<T: Pod + Send> OwnedBuffer for PinnedHostSlice<T> {}

fn fenced((region, fence): (Region, Fence)) -> Result<Buffer> {
    after(region.into(), fence)
}

fn after(buffer: Buffer, fence: Fence) -> Result<Buffer> {
    Ok(if fence.is_reached()? { buffer } else { buffer.after(fence) })
}
