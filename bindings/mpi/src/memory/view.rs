//! Borrowed bytes in any type of memory, which can be cut up as slices can.

use std::marker::PhantomData;
use std::ops::Range;

use tagwire::engine::Buffer;
use tagwire::memory::{self, Allocation, Region};
use tagwire::{Error, RecvBuffer, Result, SendBuffer, Worker};

/// Like `&'a [u8]`.
#[derive(Clone, Copy)]
pub(crate) struct View<'a>(Region, PhantomData<&'a [u8]>);

/// Like `&'a mut [u8]`.
pub(crate) struct ViewMut<'a>(Region, PhantomData<&'a mut [u8]>);

impl<'a> View<'a> {
    /// The bytes of `buffer`, once the GPU work that was queued on it is done.
    #[inline]
    pub(crate) fn of<B: SendBuffer + ?Sized>(buffer: &'a B, worker: &Worker) -> Result<Self> {
        // SAFETY: the view keeps the borrow, and only reads.
        Ok(Self(when_ready(unsafe { buffer.source() }?, worker)?, PhantomData))
    }

    #[inline]
    pub(crate) fn len(self) -> usize {
        self.0.len()
    }

    /// Where the bytes are, for looking up and for kernels.
    #[inline]
    pub(crate) fn region(self) -> Region {
        self.0
    }

    #[inline]
    pub(crate) fn part(self, range: Range<usize>) -> Self {
        Self(self.0.skip(range.start).take(range.len()), PhantomData)
    }

    #[inline]
    pub(crate) fn on_host(self) -> Option<&'a [u8]> {
        // SAFETY: the view borrows these bytes, which are initialised.
        let bytes = || unsafe { std::slice::from_raw_parts(self.0.as_ptr(), self.len()) };
        self.0.memory_type().is_host().then(bytes)
    }
}

impl<'a> ViewMut<'a> {
    /// As [`View::of`].
    #[inline]
    pub(crate) fn of<B: RecvBuffer + ?Sized>(buffer: &'a mut B, worker: &Worker) -> Result<Self> {
        // SAFETY: the view keeps the exclusive borrow.
        Ok(Self(when_ready(unsafe { buffer.destination() }?, worker)?, PhantomData))
    }

    #[inline]
    pub(super) fn of_allocation(allocation: &'a mut Allocation, length: usize) -> Self {
        // SAFETY: the view keeps the exclusive borrow.
        Self(unsafe { allocation.region() }.take(length), PhantomData)
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub(crate) fn view(&self) -> View<'_> {
        View(self.0, PhantomData)
    }

    #[inline]
    pub(crate) fn into_view(self) -> View<'a> {
        View(self.0, PhantomData)
    }

    #[inline]
    pub(crate) fn part(&mut self, range: Range<usize>) -> ViewMut<'_> {
        ViewMut(self.view().part(range).0, PhantomData)
    }

    #[inline]
    pub(crate) fn reborrow(&mut self) -> ViewMut<'_> {
        ViewMut(self.0, PhantomData)
    }

    /// Several parts at once, which must not overlap.
    #[inline]
    pub(crate) fn parts<const N: usize>(&mut self, ranges: [Range<usize>; N]) -> [ViewMut<'_>; N] {
        for (index, a) in ranges.iter().enumerate() {
            assert!(ranges[..index].iter().all(|b| a.start.max(b.start) >= a.end.min(b.end)));
        }
        ranges.map(|range| ViewMut(self.view().part(range).0, PhantomData))
    }

    /// Cuts off the first `length` bytes.
    #[inline]
    pub(crate) fn take_front(&mut self, length: usize) -> Self {
        let front = self.0.take(length);
        self.0 = self.0.skip(length);
        Self(front, PhantomData)
    }

    /// `from` must be as long. The copy is complete on return.
    #[inline]
    pub(crate) fn copy_from(&mut self, from: View<'_>) -> Result<()> {
        memory::copy(from.0, self.0)
    }

    #[inline]
    pub(crate) fn on_host(&mut self) -> Option<&mut [u8]> {
        // SAFETY: the view borrows these bytes exclusively, and any values are valid in them.
        let bytes = || unsafe { std::slice::from_raw_parts_mut(self.0.as_ptr(), self.0.len()) };
        self.0.memory_type().is_host().then(bytes)
    }
}

// SAFETY: it describes the bytes that it borrows.
unsafe impl SendBuffer for View<'_> {
    type Element = u8;

    #[inline]
    unsafe fn source(&self) -> Result<Buffer> {
        Ok(self.0.into())
    }
}

// SAFETY: it describes the bytes that it borrows exclusively.
unsafe impl RecvBuffer for ViewMut<'_> {
    type Element = u8;

    #[inline]
    unsafe fn destination(&mut self) -> Result<Buffer> {
        Ok(self.0.into())
    }
}

#[inline]
fn when_ready(mut buffer: Buffer, worker: &Worker) -> Result<Region> {
    while !buffer.is_ready()? {
        if !worker.progress() {
            std::thread::yield_now();
        }
    }
    buffer.contiguous().ok_or_else(|| Error::invalid("a collective cannot take a list of buffers"))
}
