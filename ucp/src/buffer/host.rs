//! Slices, and the owners of slices. The CPU can touch them, so they need no detection.

use std::sync::Arc;

use tagwire_ucs::memory::{MemoryType, Region};

use super::{OwnedBuffer, RecvBuffer, SendBuffer};
use crate::engine::Buffer;
use crate::{Pod, Result};

// SAFETY: a shared slice of plain data is initialised and cannot change.
unsafe impl<T: Pod> SendBuffer for [T] {
    type Element = T;

    #[inline(always)]
    unsafe fn source(&self) -> Result<Buffer> {
        // SAFETY: the caller keeps the borrow.
        Ok(unsafe { Region::new(self.as_ptr().cast(), size_of_val(self), MemoryType::Host) }.into())
    }
}

// SAFETY: any bytes make plain data, and the slice is exclusive.
unsafe impl<T: Pod> RecvBuffer for [T] {
    type Element = T;

    #[inline(always)]
    unsafe fn destination(&mut self) -> Result<Buffer> {
        let length = size_of_val(self);
        // SAFETY: the caller keeps the borrow.
        Ok(unsafe { Region::new(self.as_mut_ptr().cast(), length, MemoryType::Host) }.into())
    }
}

// SAFETY: each keeps its bytes on the heap.
unsafe impl<T: Pod + Send> OwnedBuffer for Vec<T> {}
// SAFETY: as above.
unsafe impl OwnedBuffer for String {}
// SAFETY: as above.
unsafe impl<T: Pod + Send> OwnedBuffer for Box<[T]> {}
// SAFETY: as above.
unsafe impl OwnedBuffer for Box<str> {}
#[cfg(feature = "bytes")]
// SAFETY: it only points to its bytes, which are static or on the heap.
unsafe impl OwnedBuffer for bytes::Bytes {}
#[cfg(feature = "bytes")]
// SAFETY: as above.
unsafe impl OwnedBuffer for bytes::BytesMut {}
// SAFETY: as above.
unsafe impl<B: ?Sized + Send + Sync + 'static> OwnedBuffer for Arc<B> {}
// SAFETY: what it refers to never moves or dies.
unsafe impl<B: ?Sized + Sync> OwnedBuffer for &'static B {}
