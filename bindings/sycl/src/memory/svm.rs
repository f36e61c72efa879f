//! Memory that has the same address on the host and on devices.

use std::fmt;
use std::ops::{Deref, RangeBounds};

use bytemuck::{Pod, Zeroable};

use super::{Data, Span, View};
use crate::{Backend, Context, Error, Result};

/// Shared virtual memory: coarse-grained SVM on OpenCL, and managed memory on CUDA.
///
/// Its accessors reach a kernel as plain pointers, so a slice may start at any element. Clones and
/// slices share the memory, and commands keep it alive. See [`Span`] for access to it, and
/// [`HostAccessor`](crate::HostAccessor) for an example.
///
/// Making one fails as making a [`Buffer`](crate::Buffer) does, and as
/// [`Unsupported`](crate::ErrorKind::Unsupported) unless every device [has SVM](crate::Device::has_svm).
pub struct Svm<T, B: Backend> {
    span: Span<T, B>,
    start: usize,
}

impl<T: Data, B: Backend> Svm<T, B> {
    /// Allocates `length` zeros.
    pub fn zeroed(context: &Context<B>, length: usize) -> Result<Self>
    where
        T: Zeroable,
    {
        Self::new(Span::zeroed(length, |size| View::allocate_svm(context, size))?)
    }

    /// Allocates a copy of `values`.
    pub fn from_slice(context: &Context<B>, values: &[T]) -> Result<Self> {
        Self::new(Span::from_slice(values, |size| View::allocate_svm(context, size))?)
    }

    /// Wraps the first `length` elements of your own allocation, and never frees it.
    ///
    /// # Safety
    /// `start` must be what `clSVMAlloc` or `cuMemAllocManaged` gave for `context`, aligned to 128
    /// bytes as they do by default, and hold `length` valid elements. Until everything made from
    /// the result is dropped and its queues have been waited for, the memory must stay allocated,
    /// have no other wrapper, and be touched only as [`Svm::as_ptr`] describes.
    pub unsafe fn from_native(context: &Context<B>, start: *mut T, length: usize) -> Result<Self> {
        if start.is_null() || !start.is_aligned() {
            return Err(Error::invalid(format!("the SVM pointer {start:p} is null or misaligned")));
        }
        // SAFETY: the caller's promise.
        Self::new(unsafe {
            Span::new(length, |size| View::borrow_svm(context, start.cast(), size))
        }?)
    }

    /// The elements in `range`. For an offset in bytes, [reinterpret](Self::reinterpret) first.
    ///
    /// It fails as [`InvalidInput`](crate::ErrorKind::InvalidInput) if the range is out of bounds.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        Self::new(self.span.part(range, View::svm)?)
    }

    /// As [`Buffer::reinterpret`](crate::Buffer::reinterpret).
    pub fn reinterpret<U: Data + Pod>(&self) -> Result<Svm<U, B>>
    where
        T: Pod,
    {
        Svm::new(self.span.cast()?)
    }

    /// The address of the first element.
    ///
    /// The queue cannot see uses of it: make them from a command that has an accessor to the range,
    /// or while the range has no pending command and no host accessor.
    pub fn as_ptr(&self) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.start)
    }

    fn new(span: Span<T, B>) -> Result<Self> {
        Ok(Self { start: span.view().native_pointer()?.expose_provenance(), span })
    }
}

impl<T, B: Backend> Deref for Svm<T, B> {
    type Target = Span<T, B>;

    fn deref(&self) -> &Span<T, B> {
        &self.span
    }
}

impl<T: Data, B: Backend> Clone for Svm<T, B> {
    fn clone(&self) -> Self {
        Self { span: self.span.share(), start: self.start }
    }
}

impl<T: Data, B: Backend> fmt::Debug for Svm<T, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Svm").field(&self.as_ptr()).field(&self.span).finish()
    }
}
