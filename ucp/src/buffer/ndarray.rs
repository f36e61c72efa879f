//! ndarray's arrays and views. Their elements travel in row-major order, whatever their layout.

use ndarray::{Array, ArrayBase, Data, DataMut, Dimension};
use tagwire_ucs::memory::{MemoryType, Region};

use super::{OwnedBuffer, RecvBuffer, SendBuffer};
use crate::engine::Buffer;
use crate::{Pod, Result};

// SAFETY: an array whose data can be read is initialised, and cannot change while it is borrowed.
unsafe impl<T: Pod, S: Data<Elem = T>, D: Dimension> SendBuffer for ArrayBase<S, D> {
    type Element = T;

    unsafe fn source(&self) -> Result<Buffer> {
        // SAFETY: these are the array's own, and the caller keeps the borrow.
        Ok(unsafe { describe(self.as_ptr(), self.shape(), self.strides()) })
    }
}

// SAFETY: any bytes make plain data, and no two elements of a mutable array overlap.
unsafe impl<T: Pod, S: DataMut<Elem = T>, D: Dimension> RecvBuffer for ArrayBase<S, D> {
    type Element = T;

    unsafe fn destination(&mut self) -> Result<Buffer> {
        // First, as it copies data that is shared, which can change the strides.
        let first = self.as_mut_ptr();
        // SAFETY: these are the array's own, and the caller keeps the borrow.
        Ok(unsafe { describe(first, self.shape(), self.strides()) })
    }
}

// SAFETY: its elements are on the heap.
unsafe impl<T: Pod + Send, D: Dimension + 'static> OwnedBuffer for Array<T, D> {}

/// # Safety
/// As [`Region::new`], for every element of the array that these describe.
unsafe fn describe<T>(first: *const T, shape: &[usize], strides: &[isize]) -> Buffer {
    if shape.contains(&0) {
        return Buffer::EMPTY;
    }
    // The last axes whose elements lie end to end make one run.
    let (mut outer, mut run) = (shape.len(), 1);
    while outer > 0 && (shape[outer - 1] == 1 || strides[outer - 1] == run as isize) {
        outer -= 1;
        run *= shape[outer];
    }
    let region = |mut index: usize| {
        let mut start = first;
        for (&length, &stride) in shape[..outer].iter().zip(strides).rev() {
            start = start.wrapping_offset((index % length) as isize * stride);
            index /= length;
        }
        // SAFETY: the caller's promise.
        unsafe { Region::new(start.cast(), run * size_of::<T>(), MemoryType::Host) }
    };
    if outer == 0 {
        region(0).into()
    } else {
        (0..shape[..outer].iter().product()).map(region).collect()
    }
}
