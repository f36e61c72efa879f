//! Parts of one allocation that can all be in flight at once.

use std::marker::PhantomData;

use tagwire_ucs::memory::Region;

use super::{Allocation, RecvBuffer, SendBuffer};
use crate::engine::Buffer;
use crate::{Error, Pod, Result};

/// Some elements of an [`Allocation`], borrowed exclusively. See [`Allocation::chunks_mut`].
#[derive(Debug)]
pub struct Chunk<'a, T = u8> {
    region: Region,
    borrow: PhantomData<&'a mut [T]>,
}

impl<T: Pod> Allocation<T> {
    /// The first `count` runs of `length` elements, each a buffer of its own.
    ///
    /// It fails as [`InvalidInput`](crate::ErrorKind::InvalidInput) if they do not fit.
    ///
    /// ```
    /// # use tagwire::{Allocation, Context, MemoryType};
    /// # let worker = Context::new()?.worker()?;
    /// # let peer = worker.connect(&worker.address())?;
    /// let mut rows = Allocation::<u32>::zeroed(MemoryType::Host, 4)?;
    /// let mut chunks = rows.chunks_mut(2, 2)?;
    /// peer.send(0, &[1u32, 2])?;
    /// peer.send(1, &[3u32, 4])?;
    /// worker.scope(|scope| {
    ///     for (row, chunk) in (0..).zip(&mut chunks) {
    ///         scope.irecv(row, chunk);
    ///     }
    /// })?;
    /// assert_eq!(rows.to_vec()?, [1, 2, 3, 4]);
    /// assert!(rows.chunks_mut(2, 3).is_err());
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn chunks_mut(&mut self, length: usize, count: usize) -> Result<Vec<Chunk<'_, T>>> {
        if length.checked_mul(count).is_none_or(|total| total > self.len()) {
            return Err(Error::invalid(format!(
                "{count} chunks of {length} elements do not fit in an allocation of {}",
                self.len()
            )));
        }
        self.wait_to_write()?;
        // SAFETY: the chunks do not overlap, and they keep the allocation borrowed.
        let (whole, bytes) = (unsafe { self.region() }, length.saturating_mul(size_of::<T>()));
        let regions = (0..count).map(|index| whole.skip(index * bytes).take(bytes));
        let mut chunks = Vec::new();
        chunks
            .try_reserve_exact(count)
            .map_err(|_| Error::invalid(format!("{count} chunks are too many to list")))?;
        chunks.extend(regions.map(|region| Chunk { region, borrow: PhantomData }));
        Ok(chunks)
    }
}

impl<T> Chunk<'_, T> {
    /// A chunk of memory that is not an allocation's.
    ///
    /// # Safety
    /// `region` must hold whole elements, and be borrowed exclusively for the chunk's life.
    #[doc(hidden)]
    pub unsafe fn from_region(region: Region) -> Self {
        Self { region, borrow: PhantomData }
    }

    /// The first element's address, for a kernel for instance.
    pub fn as_ptr(&self) -> *mut T {
        self.region.as_ptr().cast()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.region.len() / size_of::<T>().max(1)
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.region.is_empty()
    }
}

// SAFETY: as for the allocation, whose bytes in this range nothing else can reach.
unsafe impl<T: Pod> SendBuffer for Chunk<'_, T> {
    type Element = T;

    #[inline(always)]
    unsafe fn source(&self) -> Result<Buffer> {
        Ok(self.region.into())
    }
}

// SAFETY: as above.
unsafe impl<T: Pod> RecvBuffer for Chunk<'_, T> {
    type Element = T;

    #[inline(always)]
    unsafe fn destination(&mut self) -> Result<Buffer> {
        Ok(self.region.into())
    }
}
