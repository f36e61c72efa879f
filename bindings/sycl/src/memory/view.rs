//! An untyped range of an allocation.

use std::ops::Range;
use std::sync::Arc;

use super::allocation::Allocation;
use super::staging;
use crate::backend::Place;
use crate::order::{Claim, Mode};
use crate::{Backend, Context, Error, ErrorKind, Result};

/// Some bytes of an allocation, which it keeps alive.
#[derive(Clone)]
pub(crate) struct View<B: Backend> {
    /// Dropped first, so that it is the allocation that releases a sub-buffer.
    place: Place<B>,
    allocation: Arc<Allocation<B>>,
    range: Range<usize>,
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
        let buffer = self.allocation.buffer(&range)?;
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
        self.allocation.is_svm()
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
    /// The caller has a `HostTurn` to write or new memory, and zeros are valid contents.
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
    /// The caller has a `HostTurn` to read, and `to` has room.
    pub(super) unsafe fn download(&self, to: *mut u8) -> Result<()> {
        match self.size() {
            0 => Ok(()),
            // SAFETY: the caller's promise.
            size => unsafe { B::download(self.context().session()?, &self.place, to, size) },
        }
    }

    /// A host copy of the bytes, as elements.
    ///
    /// # Safety
    /// The caller has a `HostTurn` to read, and the bytes are a whole number of valid `T`s.
    pub(crate) unsafe fn to_vec<T>(&self) -> Result<Vec<T>> {
        let length = self.size() / size_of::<T>();
        let mut copy = staging::<T>(length)?;
        // SAFETY: the caller's promise, and there is room.
        unsafe {
            self.download(copy.as_mut_ptr().cast())?;
            copy.set_len(length);
        }
        Ok(copy)
    }

    /// Overwrites the first bytes with `from`.
    ///
    /// # Safety
    /// The caller has a `HostTurn` to write, and `from` leaves the elements valid.
    pub(crate) unsafe fn upload<T>(&self, from: &[T]) -> Result<()> {
        let session = self.context().session()?;
        match size_of_val(from).min(self.size()) {
            0 => Ok(()),
            // SAFETY: the caller's promise.
            size => unsafe { B::upload(session, from.as_ptr().cast(), &self.place, size) },
        }
    }

    /// Opens the bytes to the host in place, if they can be.
    ///
    /// # Safety
    /// The caller has a `HostTurn`, and keeps it until it has called [`View::unmap`].
    pub(super) unsafe fn map(&self, writable: bool) -> Result<Option<*mut u8>> {
        let session = self.context().session()?;
        if !self.is_svm() || self.range.is_empty() || !self.allocation.reserve_map(&self.range) {
            return Ok(None);
        }
        // SAFETY: the caller's promise.
        let start = unsafe { B::map(session, &self.place, self.size(), writable) };
        start.map(Some).inspect_err(|_| self.allocation.forget_map(&self.range))
    }

    /// # Safety
    /// `start` is what [`View::map`] gave, and is no longer used.
    pub(super) unsafe fn unmap(&self, start: *mut u8) -> Result<()> {
        // SAFETY: the caller's promise.
        let result = unsafe { B::unmap(self.context().session()?, &self.place, start) };
        self.allocation.forget_map(&self.range);
        result
    }

    fn whole(context: &Context<B>, root: Place<B>, size: usize) -> Self {
        Self {
            allocation: Arc::new(Allocation::new(context, root.clone(), size)),
            range: 0..size,
            place: root,
        }
    }

    fn absolute(&self, range: Range<usize>) -> Range<usize> {
        assert!(range.start <= range.end && range.end <= self.size(), "a span checks its ranges");
        self.range.start + range.start..self.range.start + range.end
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
