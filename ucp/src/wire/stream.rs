//! How the pieces of a byte stream are named.

/// The longest piece. A reader may have to keep one whole, beyond its budget.
pub(crate) const MAX_PIECE: usize = 4 << 20;

/// A piece's place in its stream, which fits a frame's word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    /// The number of the endpoints between which the stream runs.
    pub(crate) stream: u32,
    /// How many pieces came before, so that the reader can tell if one is missing.
    pub(crate) sequence: u32,
}

impl Position {
    #[inline]
    pub(crate) fn to_word(self) -> u64 {
        u64::from(self.stream) << 32 | u64::from(self.sequence)
    }

    #[inline]
    pub(crate) fn from_word(word: u64) -> Self {
        Self { stream: (word >> 32) as u32, sequence: word as u32 }
    }
}
