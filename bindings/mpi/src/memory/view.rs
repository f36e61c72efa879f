//! Borrowed bytes in any type of memory.
//!
//! A collective that works in place reads and writes the same bytes, so views may overlap. No
//! reference is ever made to their bytes.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Range;

use tagwire::memory::{self, Region};
use tagwire::{MemoryType, Pod, Result};

/// Bytes that may be read.
#[derive(Clone, Copy)]
pub(crate) struct View<'a>(Region, PhantomData<&'a [Cell<u8>]>);

/// Bytes that may also be written, like `&'a [Cell<u8>]`.
#[derive(Clone, Copy)]
pub(crate) struct ViewMut<'a>(View<'a>);

impl<'a> View<'a> {
    /// # Safety
    /// The bytes must be initialised for `'a`, and be written only through views on this thread.
    #[inline]
    pub(crate) unsafe fn new(region: Region) -> Self {
        Self(region, PhantomData)
    }

    #[inline]
    pub(crate) fn of<T: Pod>(values: &'a [T]) -> Self {
        // SAFETY: the view keeps the borrow.
        unsafe {
            Self::new(Region::new(values.as_ptr().cast(), size_of_val(values), MemoryType::Host))
        }
    }

    #[inline]
    pub(crate) fn len(self) -> usize {
        self.0.len()
    }

    #[inline]
    pub(crate) fn is_on_host(self) -> bool {
        self.0.memory_type().is_host()
    }

    /// Where the bytes are, for looking up, for kernels and for messages.
    #[inline]
    pub(crate) fn region(self) -> Region {
        self.0
    }

    /// As much of `range` as lies inside.
    #[inline]
    pub(crate) fn part(self, range: Range<usize>) -> Self {
        Self(self.0.skip(range.start).take(range.len()), PhantomData)
    }
}

impl<'a> ViewMut<'a> {
    /// # Safety
    /// As [`View::new`]. The bytes must also be writable, be valid with any value, and be read only
    /// through views on this thread.
    #[inline]
    pub(crate) unsafe fn new(region: Region) -> Self {
        Self(View(region, PhantomData))
    }

    #[inline]
    pub(crate) fn of<T: Pod>(values: &'a mut [T]) -> Self {
        let length = size_of_val(values);
        // SAFETY: the view keeps the exclusive borrow, and any bytes make plain data.
        unsafe { Self::new(Region::new(values.as_mut_ptr().cast(), length, MemoryType::Host)) }
    }

    #[inline]
    pub(crate) fn len(self) -> usize {
        self.0.len()
    }

    #[inline]
    pub(crate) fn view(self) -> View<'a> {
        self.0
    }

    /// As [`View::part`].
    #[inline]
    pub(crate) fn part(self, range: Range<usize>) -> Self {
        Self(self.0.part(range))
    }

    /// Whether `other` is these very bytes.
    #[inline]
    pub(crate) fn is(self, other: View<'_>) -> bool {
        self.0.0 == other.0
    }

    /// `from` must be as long. The copy is complete on return.
    #[inline]
    pub(crate) fn copy_from(self, from: View<'_>) -> Result<()> {
        let (to, length) = (self.0, self.len());
        if self.is(from) {
            return Ok(());
        }
        if !(to.is_on_host() && from.is_on_host() && from.len() == length) {
            return memory::copy(from.0, to.0);
        }
        // SAFETY: both views have that many bytes of host memory.
        unsafe { std::ptr::copy(from.0.as_ptr(), to.0.as_ptr(), length) };
        Ok(())
    }
}
