//! cudarc's slices and views, each used only after the work that was queued on it.

use tagwire_ucs::cudarc::driver::{CudaSlice, CudaView, CudaViewMut};
use tagwire_ucs::gpu::{Fence, cuda};
use tagwire_ucs::memory::Region;

use super::{OwnedBuffer, RecvBuffer, SendBuffer};
use crate::engine::Buffer;
use crate::{Pod, Result};

macro_rules! cuda_buffers {
    ($trait:ident, $method:ident, $receiver:ty: $($type:ty),+) => {$(
        // SAFETY: cudarc lets new work write to a buffer only through an exclusive borrow, and the
        // fence covers the work that is already queued.
        unsafe impl<T: Pod> $trait for $type {
            type Element = T;

            unsafe fn $method(self: $receiver) -> Result<Buffer> {
                // SAFETY: the caller's promise, and any bytes make plain data.
                unsafe { cuda::$method(self) }.and_then(fenced)
            }
        }
    )+};
}

cuda_buffers!(SendBuffer, source, &Self: CudaSlice<T>, CudaView<'_, T>, CudaViewMut<'_, T>);
cuda_buffers!(RecvBuffer, destination, &mut Self: CudaSlice<T>, CudaViewMut<'_, T>);

// SAFETY: its bytes are on the device, and are freed only when it is dropped.
unsafe impl<T: Pod + Send> OwnedBuffer for CudaSlice<T> {}

fn fenced((region, fence): (Region, Fence)) -> Result<Buffer> {
    let buffer = Buffer::from(region);
    Ok(if fence.is_reached()? { buffer } else { buffer.after(fence) })
}
