//! Blocks that lie anywhere in a buffer: MPI's displacements.

use std::ops::Range;

use tagwire::buffer::Buffer;
use tagwire::{Error, OwnedBuffer, RecvBuffer, Result, SendBuffer};

/// Ranges of the elements of a buffer, end to end. They may come in any order, and leave gaps.
///
/// It does the work of MPI's displacements and indexed types, in any call. The call fails as
/// [`InvalidInput`](crate::ErrorKind::InvalidInput) if a range is out of bounds, or if two overlap in a
/// buffer which is received into.
///
/// ```
/// use tagwire_mpi::Parts;
///
/// # tagwire_mpi::run_ranks(2, |world| {
/// let mut table = [0; 5];
/// let mut rows = Parts(&mut table, vec![3..5, 0..1]);
/// world.allgatherv(&vec![7 + world.rank(); 2 - world.rank()], &mut rows, &[2, 1])?;
/// assert_eq!(table, [8, 0, 0, 7, 7]);
/// # Ok(()) }).unwrap();
/// ```
#[derive(Clone, Debug)]
#[doc(alias("MPI_Type_indexed", "displacements"))]
pub struct Parts<B>(pub B, pub Vec<Range<usize>>);

impl<B> Parts<B> {
    /// Blocks of `counts[i]` elements from element `displacements[i]` on, as MPI describes them.
    ///
    /// # Panics
    /// If there are not as many counts as displacements.
    pub fn displaced(buffer: B, counts: &[usize], displacements: &[usize]) -> Self {
        assert_eq!(counts.len(), displacements.len(), "each count needs one displacement");
        let range = |(&start, &count): (&usize, &usize)| start..start.saturating_add(count);
        Self(buffer, displacements.iter().zip(counts).map(range).collect())
    }

    fn select<T>(&self, whole: &Buffer) -> Result<Buffer> {
        let size = size_of::<T>();
        let count = whole.len() / size.max(1);
        let part = |range: &Range<usize>| {
            let is_inside = range.start <= range.end && range.end <= count;
            let part = || whole.clone().part(range.start * size, range.len() * size);
            is_inside.then(part).flatten().ok_or_else(|| {
                Error::invalid(format!("elements {range:?} do not lie inside a buffer of {count}"))
            })
        };
        self.1.iter().map(part).collect()
    }

    fn check_apart(&self) -> Result<()> {
        let mut ranges: Vec<_> = self.1.iter().filter(|range| !range.is_empty()).collect();
        ranges.sort_by_key(|range| range.start);
        match ranges.array_windows().find(|[first, next]| first.end > next.start) {
            None => Ok(()),
            Some([first, next]) => Err(Error::invalid(format!(
                "elements {first:?} and {next:?} overlap, and cannot both be received into"
            ))),
        }
    }
}

// SAFETY: it describes some of what the inner buffer does.
unsafe impl<B: SendBuffer> SendBuffer for Parts<B> {
    type Element = B::Element;

    unsafe fn source(&self) -> Result<Buffer> {
        // SAFETY: the caller's promise.
        self.select::<B::Element>(&unsafe { self.0.source() }?)
    }
}

// SAFETY: as above, and no byte twice.
unsafe impl<B: RecvBuffer> RecvBuffer for Parts<B> {
    type Element = B::Element;

    unsafe fn destination(&mut self) -> Result<Buffer> {
        self.check_apart()?;
        // SAFETY: the caller's promise.
        let whole = unsafe { self.0.destination() }?;
        self.select::<B::Element>(&whole)
    }
}

// SAFETY: the inner buffer's promise.
unsafe impl<B: OwnedBuffer> OwnedBuffer for Parts<B> {}
