//! A raw range of memory whose validity was promised once, when it was made.

use std::ptr::NonNull;

use super::{MemoryType, detect};

/// A range of bytes of one memory type.
///
/// It is a raw pointer, not a reference: C callers may overlap their buffers, and peers write to
/// shared memory at will. The promise made to [`Region::new`] is what makes the other methods safe.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Region {
    start: *mut u8,
    /// The length, with the memory type in the top bits: two words travel in registers.
    extent: u64,
}

const TYPE_SHIFT: u32 = 61;
const LONGEST: u64 = (1 << TYPE_SHIFT) - 1;

// SAFETY: the promise made to `new` is not tied to a thread.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Region {
    /// The greatest length. [`Region::new`] cuts a longer one to this.
    #[doc(hidden)]
    pub const LONGEST: usize = LONGEST as usize;

    /// No bytes.
    pub const EMPTY: Self = Self { start: NonNull::dangling().as_ptr(), extent: 0 };

    /// Describes `length` bytes of `memory_type` at `start`, which may be null if there are none.
    ///
    /// # Safety
    /// While this value or a part of it is in use, which for a transfer is until it completes, the
    /// bytes must stay allocated. If it is a source, nothing may write to them. If it is a
    /// destination, they must be writable, valid with any value, and not otherwise accessed.
    #[inline]
    pub unsafe fn new(start: *const u8, length: usize, memory_type: MemoryType) -> Self {
        // Clamping is safe: no address space is that large, so such a length only means "room for
        // anything".
        let extent = (length as u64).min(LONGEST) | (memory_type as u64) << TYPE_SHIFT;
        if length == 0 { Self::EMPTY } else { Self { start: start.cast_mut(), extent } }
    }

    /// As [`Region::new`] for host memory, in fewer instructions.
    ///
    /// # Safety
    /// As [`Region::new`]. `length` is at most [`Region::LONGEST`].
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn on_host(start: NonNull<u8>, length: usize) -> Self {
        // SAFETY: the caller's promise.
        unsafe { std::hint::assert_unchecked(length <= Self::LONGEST) };
        Self { start: start.as_ptr(), extent: length as u64 }
    }

    /// As [`Region::new`], asking the GPU runtimes for the memory type.
    ///
    /// # Safety
    /// As [`Region::new`].
    #[inline]
    pub unsafe fn detect(start: *const u8, length: usize) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::new(start, length, detect(start)) }
    }

    /// The first byte's address.
    #[inline]
    pub fn as_ptr(self) -> *mut u8 {
        self.start
    }

    /// The length in bytes.
    #[inline]
    pub fn len(self) -> usize {
        (self.extent & LONGEST) as usize
    }

    /// Whether there are no bytes.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// Where the bytes live.
    #[inline]
    pub fn memory_type(self) -> MemoryType {
        match self.extent >> TYPE_SHIFT {
            0 => MemoryType::Host,
            1 => MemoryType::Cuda,
            2 => MemoryType::CudaManaged,
            3 => MemoryType::Rocm,
            _ => MemoryType::RocmManaged,
        }
    }

    /// Whether the CPU can copy `length` bytes to it.
    #[doc(hidden)]
    #[inline(always)]
    pub fn holds_on_host(self, length: usize) -> bool {
        self.extent >> TYPE_SHIFT == 0 && length as u64 <= self.extent
    }

    /// The first `length` bytes, or all if there are fewer.
    #[inline]
    pub fn take(self, length: usize) -> Self {
        Self { extent: self.extent & !LONGEST | length.min(self.len()) as u64, ..self }
    }

    /// What follows the first `length` bytes, which may be nothing.
    #[inline]
    pub fn skip(self, length: usize) -> Self {
        let length = length.min(self.len());
        Self { start: self.start.wrapping_add(length), extent: self.extent - length as u64 }
    }

    /// This and `next` as one, if `next` starts where this ends in memory of the same type.
    #[inline]
    pub fn join(self, next: Self) -> Option<Self> {
        let is_adjacent = self.start.wrapping_add(self.len()) == next.start
            && self.memory_type() == next.memory_type();
        is_adjacent.then(|| Self { extent: self.extent + next.len() as u64, ..self })
    }

    /// Exactly `length` bytes from `offset`, or `None` if they do not all lie inside.
    #[inline]
    pub fn part(self, offset: usize, length: usize) -> Option<Self> {
        let (start, extent) =
            (self.start.wrapping_add(offset), self.extent & !LONGEST | length as u64);
        (offset.checked_add(length)? <= self.len()).then_some(Self { start, extent })
    }
}

impl std::fmt::Debug for Region {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes of {} memory at {:p}", self.len(), self.memory_type(), self.start)
    }
}
