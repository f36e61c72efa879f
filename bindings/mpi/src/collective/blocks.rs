//! A buffer as one block for each rank, end to end.

use std::ops::Range;

use tagwire::{Error, Result};

use super::call::Call;
use crate::memory::ViewMut;

pub(super) enum Blocks {
    /// Each has this many bytes.
    Equal(usize),
    /// Where each starts, and then where the last ends.
    Varying(Vec<usize>),
}

/// How the user has described a buffer's blocks.
#[derive(Clone, Copy)]
pub(super) enum Counts<'a> {
    /// Each has this many bytes.
    Each(usize),
    /// Each rank has its own number of elements.
    ByRank(&'a [usize]),
}

impl Blocks {
    /// The blocks of the buffer called `name`, which must hold exactly them in its `length` bytes.
    #[inline]
    pub(super) fn of<T>(
        call: &Call<'_>,
        name: &str,
        length: usize,
        counts: Counts<'_>,
    ) -> Result<Self> {
        let (blocks, total) = match counts {
            Counts::Each(bytes) => (Self::Equal(bytes), bytes.saturating_mul(call.size)),
            Counts::ByRank(counts) => Self::varying(counts, size_of::<T>(), call.size)?,
        };
        expect_length::<T>(name, length, total).map(|()| blocks)
    }

    /// Blocks that differ by at most a byte, and make up `length`.
    pub(super) fn spread(length: usize, size: usize) -> Self {
        let start = |rank: usize| rank * (length / size) + rank.min(length % size);
        Self::Varying((0..=size).map(start).collect())
    }

    /// The bytes of one rank.
    #[inline]
    pub(super) fn one(&self, rank: usize) -> Range<usize> {
        self.span(rank..rank + 1)
    }

    /// The bytes of neighbouring ranks.
    #[inline]
    pub(super) fn span(&self, ranks: Range<usize>) -> Range<usize> {
        match self {
            Self::Equal(bytes) => ranks.start * bytes..ranks.end * bytes,
            Self::Varying(starts) => starts[ranks.start]..starts[ranks.end],
        }
    }

    /// Cuts `whole` into our own block and the others', going up the ring from ours.
    #[inline]
    pub(super) fn cut<'a>(
        &self,
        call: &Call<'_>,
        mut whole: ViewMut<'a>,
    ) -> (ViewMut<'a>, impl Iterator<Item = (usize, ViewMut<'a>)>) {
        let (us, ours) = (call.rank, self.one(call.rank));
        let (mut before, ours) = (whole.take_front(ours.start), whole.take_front(ours.len()));
        let others = (us + 1..call.size).chain(0..us).map(move |rank| {
            let rest = if rank < us { &mut before } else { &mut whole };
            (rank, rest.take_front(self.one(rank).len()))
        });
        (ours, others)
    }

    fn varying(counts: &[usize], element: usize, size: usize) -> Result<(Self, usize)> {
        if counts.len() != size {
            return Err(Error::invalid(format!(
                "there are {} counts for {size} ranks",
                counts.len()
            )));
        }
        let (mut starts, mut total) = (vec![0], 0usize);
        for count in counts {
            total = total.saturating_add(count.saturating_mul(element));
            starts.push(total);
        }
        Ok((Self::Varying(starts), total))
    }
}

/// Fails unless the buffer called `name` has `expected` bytes.
#[inline]
pub(super) fn expect_length<T>(name: &str, length: usize, expected: usize) -> Result<()> {
    #[cold]
    fn wrong(name: &str, has: usize, needs: usize) -> Error {
        Error::invalid(format!("`{name}` has {has} elements where {needs} are needed"))
    }
    let element = size_of::<T>().max(1);
    if length == expected { Ok(()) } else { Err(wrong(name, length / element, expected / element)) }
}
