//! Memory that Rust does not own.

use tagwire_ucs::memory::{MemoryType, Region};

use super::{OwnedBuffer, RecvBuffer, SendBuffer};
use crate::Result;
use crate::engine::Buffer;

/// Bytes behind a raw pointer, in any memory. It works with every call, blocking or not.
///
/// Work on a GPU that touches them must be complete before a transfer starts, or be named
/// with [`After`](super::After).
///
/// ```
/// use tagwire::buffer::RawBuffer;
/// # let worker = tagwire::Context::new()?.worker()?;
/// # let peer = worker.connect(&worker.address())?;
/// # let values = [1.0f32, 2.0];
/// # let pointer = values.as_ptr();
///
/// // SAFETY: `pointer` leads to 8 bytes, which stay unchanged until the send has returned.
/// peer.send(1, &unsafe { RawBuffer::new(pointer, 8) })?;
/// # assert_eq!(worker.recv_vec::<f32>(1)?.0, values);
/// # Ok::<(), tagwire::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct RawBuffer(Region);

impl RawBuffer {
    /// The `length` bytes at `pointer`, whose memory type is detected now.
    ///
    /// # Safety
    /// The bytes must stay allocated until every operation given this buffer has completed, even
    /// one whose request was dropped. Meanwhile nothing may write to those being sent, or touch
    /// those being received, which must be writable and valid with any value.
    #[inline]
    pub unsafe fn new<T>(pointer: *const T, length: usize) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { Region::detect(pointer.cast(), length) })
    }

    /// Where the bytes live.
    pub fn memory_type(&self) -> MemoryType {
        self.0.memory_type()
    }
}

impl From<Region> for RawBuffer {
    /// A region already has its memory type, and its maker has promised the same.
    fn from(region: Region) -> Self {
        Self(region)
    }
}

// SAFETY: the promise made to `new`.
unsafe impl SendBuffer for RawBuffer {
    type Element = u8;

    #[inline]
    unsafe fn source(&self) -> Result<Buffer> {
        Ok(self.0.into())
    }
}

// SAFETY: the promise made to `new`.
unsafe impl RecvBuffer for RawBuffer {
    type Element = u8;

    #[inline]
    unsafe fn destination(&mut self) -> Result<Buffer> {
        Ok(self.0.into())
    }
}

// SAFETY: the promise made to `new`.
unsafe impl OwnedBuffer for RawBuffer {}
