//! An untyped range of an allocation.

use std::ops::Range;
use std::sync::Arc;

use async_lock::OnceCell;

use crate::backend::{Handle, Place};
use crate::order::{Claim, Mode, Resource};
use crate::{Backend, Context, Error, ErrorKind, Result};

/// Some bytes of an allocation, which it keeps alive.
#[derive(Clone)]
pub(crate) struct View<B: Backend> {
    allocation: Arc<Allocation<B>>,
    range: Range<usize>,
    place: Place<B>,
}

impl<B: Backend> View<B> {
    /// Device memory with unknown contents. Drivers have no empty allocation, hence the `max`.
    pub(super) fn allocate(context: &Context<B>, size: usize) -> Result<Self> {
        let buffer = B::allocate(context.session()?, size.max(1))?;
        Ok(Self::whole(context, Place::Buffer(buffer), size))
    }

    /// SVM with unknown contents.
    pub(super) fn allocate_svm(context: &Context<B>, size: usize) -> Result<Self> {
        check_has_svm(context)?;
        let svm = B::allocate_svm(context.session()?, size.max(1))?;
        Ok(Self::whole(context, Place::Svm(svm), size))
    }

    /// # Safety
    /// As [`Svm::from_native`](crate::Svm::from_native).
    pub(super) unsafe fn borrow_svm(
        context: &Context<B>,
        start: *mut u8,
        size: usize,
    ) -> Result<Self> {
        check_has_svm(context)?;
        // SAFETY: the caller's promise, and even the smallest allocation has one byte.
        let svm = unsafe { B::borrow_svm(context.session()?, start, size.max(1)) }?;
        Ok(Self::whole(context, Place::Svm(svm), size))
    }

    /// `range` of this view, named to the driver as a buffer.
    pub(super) fn buffer(&self, range: Range<usize>) -> Result<Self> {
        let range = self.absolute(range);
        let alignments = self.context().devices().iter().map(|d| d.sub_buffer_alignment());
        let alignment = alignments.fold(1, usize::max);
        if !range.is_empty() && !range.start.is_multiple_of(alignment) {
            return Err(Error::invalid(format!(
                "the sub-buffer is misaligned: it starts {} bytes into its allocation, and the \
                 device needs a multiple of {alignment}",
                range.start
            )));
        }
        self.context().session()?;
        let whole = self.allocation.buffer()?;
        let buffer = if range.is_empty() || range.len() == self.allocation.size {
            whole.clone()
        } else {
            // SAFETY: the range is inside the allocation.
            unsafe { B::sub_buffer(whole, range.clone()) }?
        };
        Ok(Self { allocation: self.allocation.clone(), range, place: Place::Buffer(buffer) })
    }

    /// `range` of this view of SVM, named to the driver by address.
    pub(super) fn svm(&self, range: Range<usize>) -> Result<Self> {
        let range = self.absolute(range);
        let whole = self.allocation.svm()?;
        // An empty range may be at the very end, which is not an address of this allocation.
        let offset = if range.is_empty() { 0 } else { range.start };
        // SAFETY: the address is inside the allocation.
        let place = Place::Svm(unsafe { whole.part(whole.raw().wrapping_add(offset)) });
        Ok(Self { allocation: self.allocation.clone(), range, place })
    }

    pub(crate) fn context(&self) -> &Context<B> {
        &self.allocation.resource.context
    }

    pub(crate) fn size(&self) -> usize {
        self.range.len()
    }

    /// The distance from the start of the allocation.
    pub(super) fn offset(&self) -> usize {
        self.range.start
    }

    pub(crate) fn place(&self) -> &Place<B> {
        &self.place
    }

    /// Whether the bytes are SVM, however they are named to the driver.
    pub(crate) fn is_svm(&self) -> bool {
        matches!(self.allocation.root, Place::Svm(_))
    }

    pub(crate) fn native_buffer(&self) -> Result<B::Memory> {
        match &self.place {
            Place::Buffer(buffer) => Ok(buffer.raw()),
            Place::Svm(_) => Err(Error::invalid("SVM has a native pointer, not a native buffer")),
        }
    }

    pub(crate) fn native_pointer(&self) -> Result<*mut u8> {
        Ok(self.allocation.svm()?.raw().wrapping_add(self.range.start))
    }

    pub(crate) fn claim(&self, mode: Mode) -> Claim<B> {
        Claim { resource: self.allocation.resource.clone(), range: self.range.clone(), mode }
    }

    /// # Safety
    /// The caller has the turn to write, and zeros are valid contents.
    pub(super) unsafe fn zero(&self) -> Result<()> {
        match self.size() {
            0 => Ok(()),
            // SAFETY: the caller's promise.
            size => unsafe { B::zero(self.context().session()?, &self.place, size) },
        }
    }

    /// Copies every byte to the host.
    ///
    /// # Safety
    /// The caller has the turn to read, and `to` has room.
    pub(crate) unsafe fn download(&self, to: *mut u8) -> Result<()> {
        match self.size() {
            0 => Ok(()),
            // SAFETY: the caller's promise.
            size => unsafe { B::download(self.context().session()?, &self.place, to, size) },
        }
    }

    /// Overwrites the first bytes with `from`.
    ///
    /// # Safety
    /// The caller has the turn to write, and `from` leaves the elements valid.
    pub(crate) unsafe fn upload<T>(&self, from: &[T]) -> Result<()> {
        let session = self.context().session()?;
        match size_of_val(from).min(self.size()) {
            0 => Ok(()),
            // SAFETY: the caller's promise.
            size => unsafe { B::upload(session, from.as_ptr().cast(), &self.place, size) },
        }
    }

    fn whole(context: &Context<B>, root: Place<B>, size: usize) -> Self {
        let resource = Resource::new(context);
        let allocation =
            Allocation { resource, size, root: root.clone(), buffer_over_svm: OnceCell::new() };
        Self { allocation: Arc::new(allocation), range: 0..size, place: root }
    }

    fn absolute(&self, range: Range<usize>) -> Range<usize> {
        assert!(range.start <= range.end && range.end <= self.size(), "a span checks its ranges");
        self.range.start + range.start..self.range.start + range.end
    }
}

struct Allocation<B: Backend> {
    resource: Arc<Resource<B>>,
    size: usize,
    root: Place<B>,
    /// Made once, because OpenCL does not keep two buffers over the same memory coherent.
    buffer_over_svm: OnceCell<Handle<B::Memory>>,
}

impl<B: Backend> Allocation<B> {
    fn buffer(&self) -> Result<&Handle<B::Memory>> {
        match &self.root {
            Place::Buffer(buffer) => Ok(buffer),
            Place::Svm(svm) => self.buffer_over_svm.get_or_try_init_blocking(|| {
                // SAFETY: that is the size that was allocated.
                unsafe { B::buffer_over(self.resource.context.session()?, svm, self.size.max(1)) }
            }),
        }
    }

    fn svm(&self) -> Result<&Handle<*mut u8>> {
        match &self.root {
            Place::Svm(svm) => Ok(svm),
            Place::Buffer(_) => Err(Error::invalid("a buffer that is not over SVM has no pointer")),
        }
    }
}

fn check_has_svm<B: Backend>(context: &Context<B>) -> Result<()> {
    match context.devices().iter().find(|device| !device.has_svm()) {
        Some(device) => Err(Error::new(
            ErrorKind::Unsupported,
            format!("{} has no shared virtual memory", device.name()),
        )),
        None => Ok(()),
    }
}
