//! What buffers and SVM have in common: a typed range that can be accessed.

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};

use bytemuck::{Pod, Zeroable};

use super::{Accessor, Data, HostAccessor, Read, ReadWrite, View, Write};
use crate::{Backend, Context, Error, Result};

/// Every driver aligns allocations to its largest vector type, which has this many bytes.
const ALLOCATION_ALIGNMENT: usize = 128;

/// Elements that a device can reach. A [`Buffer`](crate::Buffer) or an [`Svm`](crate::Svm)
/// dereferences to this, as a `Vec` does to a slice.
pub struct Span<T, B: Backend> {
    view: View<B>,
    // Invariant, because elements can be written through a shared reference.
    element: PhantomData<fn(T) -> T>,
}

impl<T: Data, B: Backend> Span<T, B> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.view.size() / size_of::<T>()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.view.size() == 0
    }

    /// The context that the memory belongs to.
    pub fn context(&self) -> &Context<B> {
        self.view.context()
    }

    /// Lets a command read the elements.
    pub fn read(&self) -> Accessor<T, Read, B> {
        Accessor::new(&self.view)
    }

    /// Lets a command write the elements. Those that it leaves alone keep their values.
    pub fn write(&self) -> Accessor<T, Write, B> {
        Accessor::new(&self.view)
    }

    /// Lets a command read and write the elements.
    pub fn read_write(&self) -> Accessor<T, ReadWrite, B> {
        Accessor::new(&self.view)
    }

    /// Waits for earlier writers, and gives a [`HostAccessor`] that reads. Fails if a writer did.
    pub fn host_read(&self) -> Result<HostAccessor<'_, T, Read, B>> {
        HostAccessor::new(self)
    }

    /// Waits for earlier commands, whether or not they succeed, and gives a [`HostAccessor`] that writes.
    pub fn host_write(&self) -> Result<HostAccessor<'_, T, Write, B>> {
        HostAccessor::new(self)
    }

    /// Waits for earlier commands, and gives a [`HostAccessor`] that does both. Fails if a writer did.
    pub fn host_read_write(&self) -> Result<HostAccessor<'_, T, ReadWrite, B>> {
        HostAccessor::new(self)
    }

    pub(crate) fn view(&self) -> &View<B> {
        &self.view
    }

    /// Gets room for `length` elements from `allocate`.
    ///
    /// # Safety
    /// The elements must be valid before they are read.
    pub(super) unsafe fn new(
        length: usize,
        allocate: impl FnOnce(usize) -> Result<View<B>>,
    ) -> Result<Self> {
        check_element::<T>()?;
        let size = length.checked_mul(size_of::<T>()).filter(|&size| isize::try_from(size).is_ok());
        let too_many = || Error::invalid(format!("{length} elements overflow the address space"));
        Ok(Self { view: allocate(size.ok_or_else(too_many)?)?, element: PhantomData })
    }

    pub(super) fn zeroed(
        length: usize,
        allocate: impl FnOnce(usize) -> Result<View<B>>,
    ) -> Result<Self>
    where
        T: Zeroable,
    {
        // SAFETY: zeros are valid elements, and no command knows of the memory yet.
        unsafe { Self::new(length, allocate).and_then(|span| span.view.zero().map(|()| span)) }
    }

    pub(super) fn from_slice(
        values: &[T],
        allocate: impl FnOnce(usize) -> Result<View<B>>,
    ) -> Result<Self> {
        // SAFETY: every element is written, and no command knows of the memory yet.
        unsafe {
            let span = Self::new(values.len(), allocate)?;
            span.view.upload(values).map(|()| span)
        }
    }

    /// The elements in `range`, whose bytes `narrow` picks out of the view.
    pub(super) fn part(
        &self,
        range: impl RangeBounds<usize>,
        narrow: impl FnOnce(&View<B>, Range<usize>) -> Result<View<B>>,
    ) -> Result<Self> {
        let length = self.len();
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => length,
        };
        if start > end || end > length {
            return Err(Error::invalid(format!(
                "{start}..{end} is out of range: there are {length} elements"
            )));
        }
        let view = narrow(&self.view, start * size_of::<T>()..end * size_of::<T>())?;
        Ok(Self { view, element: PhantomData })
    }

    pub(super) fn cast<U: Data + Pod>(&self) -> Result<Span<U, B>>
    where
        T: Pod,
    {
        check_element::<U>()?;
        let (name, size, offset) = (type_name::<U>(), self.view.size(), self.view.offset());
        if !size.is_multiple_of(size_of::<U>()) {
            return Err(Error::invalid(format!("{size} bytes are not a whole number of {name}")));
        }
        if !offset.is_multiple_of(align_of::<U>()) {
            return Err(Error::invalid(format!(
                "the range is misaligned: it starts {offset} bytes into its allocation, and \
                 {name} needs a multiple of {}",
                align_of::<U>()
            )));
        }
        Ok(Span { view: self.view.clone(), element: PhantomData })
    }

    /// Not `Clone`, which would let a span outlive its buffer's write-back.
    pub(super) fn share(&self) -> Self {
        Self { view: self.view.clone(), element: PhantomData }
    }
}

impl<T: Data, B: Backend> fmt::Debug for Span<T, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}; {}]", type_name::<T>(), self.len())
    }
}

fn check_element<T>() -> Result<()> {
    if size_of::<T>() == 0 || align_of::<T>() > ALLOCATION_ALIGNMENT {
        return Err(Error::invalid(format!(
            "{} cannot be an element: it must have a size, and an alignment of at most \
             {ALLOCATION_ALIGNMENT}",
            type_name::<T>()
        )));
    }
    Ok(())
}
