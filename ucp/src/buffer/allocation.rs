//! An array in any type of memory.

use std::marker::PhantomData;

use tagwire_ucs::memory::{self, MemoryType, Region};

use super::{OwnedBuffer, RecvBuffer, SendBuffer};
use crate::engine::Buffer;
use crate::{Error, Pod, Result};

/// An array of plain data in host, CUDA, managed or ROCm memory, freed on drop.
///
/// GPU memory is made for the thread's current context, or else on device 0. It stays valid if that
/// context is dropped.
pub struct Allocation<T = u8> {
    bytes: memory::Allocation,
    length: usize,
    element: PhantomData<T>,
}

impl<T: Pod> Allocation<T> {
    /// `length` elements whose bytes are zero.
    pub fn zeroed(memory_type: MemoryType, length: usize) -> Result<Self> {
        let bytes = memory::Allocation::lasting(memory_type, Self::bytes_in(length)?)?;
        Ok(Self { bytes, length, element: PhantomData })
    }

    /// A copy of `values`.
    pub fn from_slice(memory_type: MemoryType, values: &[T]) -> Result<Self> {
        let mut allocation = Self::zeroed(memory_type, values.len())?;
        allocation.write(0, values).map(|()| allocation)
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.length
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// Where the elements live.
    pub fn memory_type(&self) -> MemoryType {
        self.bytes.memory_type()
    }

    /// The first element's address, for a kernel for instance.
    pub fn as_ptr(&self) -> *mut T {
        // SAFETY: only the address is taken.
        unsafe { self.region() }.as_ptr().cast()
    }

    /// Copies `values` in, from element `start` on. It is complete on return.
    pub fn write(&mut self, start: usize, values: &[T]) -> Result<()> {
        self.bytes.write(Self::bytes_in(start)?, bytemuck::cast_slice(values))
    }

    /// Fills `values` from element `start` on.
    pub fn read(&self, start: usize, values: &mut [T]) -> Result<()> {
        self.bytes.read(Self::bytes_in(start)?, bytemuck::cast_slice_mut(values))
    }

    /// A copy of all the elements.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut values = bytemuck::zeroed_vec(self.length);
        self.read(0, &mut values).map(|()| values)
    }

    /// # Safety
    /// The region must be used as a reference to `self` could be.
    pub(crate) unsafe fn region(&self) -> Region {
        // SAFETY: the caller's promise.
        unsafe { self.bytes.region() }
    }

    fn bytes_in(count: usize) -> Result<usize> {
        count
            .checked_mul(size_of::<T>())
            .ok_or_else(|| Error::invalid(format!("{count} elements overflow the address space")))
    }
}

impl<T> std::fmt::Debug for Allocation<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Allocation")
            .field("memory_type", &self.bytes.memory_type())
            .field("len", &self.length)
            .finish()
    }
}

// SAFETY: the bytes start zeroed, and safe code changes them only through `&mut self`.
unsafe impl<T: Pod> SendBuffer for Allocation<T> {
    type Element = T;

    unsafe fn source(&self) -> Result<Buffer> {
        // SAFETY: the caller's promise.
        Ok(unsafe { self.region() }.into())
    }
}

// SAFETY: as above, and any bytes make plain data.
unsafe impl<T: Pod> RecvBuffer for Allocation<T> {
    type Element = T;

    unsafe fn destination(&mut self) -> Result<Buffer> {
        // SAFETY: the caller's promise.
        unsafe { self.source() }
    }
}

// SAFETY: the bytes lie elsewhere, and are freed only on drop.
unsafe impl<T: Pod + Send> OwnedBuffer for Allocation<T> {}
