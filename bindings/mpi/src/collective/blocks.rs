//! A buffer as one block for each rank, end to end.

use std::ops::Range;

pub(super) enum Blocks {
    /// Each has this many bytes.
    Equal(usize),
    /// Where each starts, and then where the last ends.
    Varying(Vec<usize>),
}

impl Blocks {
    /// Blocks of these many bytes. A total that overflows is `usize::MAX`, which no buffer has.
    pub(super) fn varying(lengths: impl IntoIterator<Item = usize>) -> Self {
        let ends = lengths.into_iter().scan(0usize, |total, length| {
            *total = total.saturating_add(length);
            Some(*total)
        });
        Self::Varying([0].into_iter().chain(ends).collect())
    }

    /// Blocks that differ by at most a byte, and make up `length`.
    pub(super) fn spread(length: usize, size: usize) -> Self {
        Self::varying((0..size).map(|rank| length / size + usize::from(rank < length % size)))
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

    #[inline]
    pub(super) fn longest(&self) -> usize {
        match self {
            Self::Equal(bytes) => *bytes,
            Self::Varying(starts) => starts.array_windows().map(|[a, b]| b - a).max().unwrap_or(0),
        }
    }
}
