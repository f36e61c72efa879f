//! Buffers, their sub-buffers, and the write-back to host data.

use std::mem::MaybeUninit;
use std::ops::{Deref, RangeBounds};
use std::sync::Arc;
use std::{fmt, slice, thread};

use bytemuck::{Pod, Zeroable};

use super::{Data, Effects, Read, Span, Svm, View};
use crate::order::HostTurn;
use crate::{Backend, Context, Error, Result};

/// An array in a context's device memory. See [`Span`] for access to it.
///
/// Clones, sub-buffers and reinterpretations share the memory. Commands keep it alive, so a buffer
/// may be dropped while they run. `'host` is the borrow of the host data, if there is any.
///
/// See the [example](crate#example). Making one fails as [`Limit`](crate::ErrorKind::Limit) if memory has
/// run out, and as [`InvalidInput`](crate::ErrorKind::InvalidInput) if `T` has no size or is aligned to
/// over 128 bytes.
pub struct Buffer<'host, T, B: Backend> {
    span: Span<T, B>,
    write_back: Option<Arc<WriteBack<'host, B>>>,
}

impl<T: Data, B: Backend> Buffer<'static, T, B> {
    /// A buffer of `length` zeros.
    pub fn zeroed(context: &Context<B>, length: usize) -> Result<Self>
    where
        T: Zeroable,
    {
        let span = Span::zeroed(length, |size| View::allocate(context, size))?;
        Ok(Self { span, write_back: None })
    }

    /// A buffer that starts as a copy of `values`.
    pub fn from_slice(context: &Context<B>, values: &[T]) -> Result<Self> {
        let span = Span::from_slice(values, |size| View::allocate(context, size))?;
        Ok(Self { span, write_back: None })
    }

    /// A buffer whose storage is `svm`. Commands that use either are ordered with each other.
    ///
    /// If `svm` is a slice, it must be aligned as a [sub-buffer](Self::sub_buffer) is.
    pub fn over_svm(svm: &Svm<T, B>) -> Result<Self> {
        Ok(Self { span: svm.part(.., View::buffer)?, write_back: None })
    }
}

impl<'host, T: Data, B: Backend> Buffer<'host, T, B> {
    /// A buffer that starts as a copy of `values`, and is written back to them.
    ///
    /// That happens when the last buffer that shares the memory is [closed](Self::close) or
    /// dropped, which waits for the commands that write to it. A panicking thread skips it.
    pub fn with_host_data(context: &Context<B>, values: &'host mut [T]) -> Result<Self> {
        let Buffer { span, .. } = Buffer::from_slice(context, values)?;
        // SAFETY: the same memory, to which only the bytes of valid elements will be written.
        let host =
            unsafe { slice::from_raw_parts_mut(values.as_mut_ptr().cast(), size_of_val(values)) };
        let write_back = WriteBack { view: span.view().clone(), host: Some(host) };
        Ok(Self { span, write_back: Some(Arc::new(write_back)) })
    }

    /// The elements in `range`. Sub-buffers may overlap, and have sub-buffers of their own.
    ///
    /// It fails as [`InvalidInput`](crate::ErrorKind::InvalidInput) if the range is out of bounds, or does
    /// not start at a multiple of [`Device::sub_buffer_alignment`](crate::Device::sub_buffer_alignment)
    /// bytes in the allocation.
    pub fn sub_buffer(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        Ok(Self { span: self.span.part(range, View::buffer)?, write_back: self.write_back.clone() })
    }

    /// The same bytes as elements of `U`. It fails as [`InvalidInput`](crate::ErrorKind::InvalidInput)
    /// unless their size and alignment suit `U`.
    pub fn reinterpret<U: Data + Pod>(&self) -> Result<Buffer<'host, U, B>>
    where
        T: Pod,
    {
        Ok(Buffer { span: self.span.cast()?, write_back: self.write_back.clone() })
    }

    /// Writes back to the host data as dropping does, and reports the failure of any writer.
    ///
    /// It fails as [`InvalidInput`](crate::ErrorKind::InvalidInput) if another buffer still shares the
    /// host data. That buffer will do the write-back.
    pub fn close(self) -> Result<()> {
        match self.write_back.map(Arc::into_inner) {
            Some(Some(mut last)) => last.run(),
            Some(None) => Err(Error::invalid(
                "cannot write back yet: a clone, parent or sub-buffer still shares the host data",
            )),
            None => Ok(()),
        }
    }
}

impl<T, B: Backend> Deref for Buffer<'_, T, B> {
    type Target = Span<T, B>;

    fn deref(&self) -> &Span<T, B> {
        &self.span
    }
}

impl<T: Data, B: Backend> Clone for Buffer<'_, T, B> {
    fn clone(&self) -> Self {
        Self { span: self.span.share(), write_back: self.write_back.clone() }
    }
}

impl<T: Data, B: Backend> fmt::Debug for Buffer<'_, T, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Buffer").field(&self.span).finish()
    }
}

/// The only holder of the host data. No command ever sees it, so forgetting a buffer is harmless.
struct WriteBack<'host, B: Backend> {
    view: View<B>,
    host: Option<&'host mut [MaybeUninit<u8>]>,
}

impl<B: Backend> WriteBack<'_, B> {
    fn run(&mut self) -> Result<()> {
        let Some(host) = self.host.take() else { return Ok(()) };
        // One failed writer does not cost the results of the others.
        let (_turn, writers) = HostTurn::take(self.view.claim(Read::MODE))?;
        // SAFETY: we have the turn, and the view was made from `host`.
        writers.and(unsafe { self.view.download(host.as_mut_ptr().cast()) })
    }
}

impl<B: Backend> Drop for WriteBack<'_, B> {
    fn drop(&mut self) {
        // A panic may have cut short the code that would let a receive complete, and in a
        // forked child the device memory is out of reach.
        if !thread::panicking()
            && self.view.context().session().is_ok()
            && let Err(error) = self.run()
        {
            tagwire_ucs::warn(format_args!(
                "a dropped buffer's host data may be stale; `close` reports this: {error}"
            ));
        }
    }
}
