//! What every link carries.

use tagwire_ucs::memory::Span;

/// Names a link until it is [removed](crate::Interface::remove). Numbers are small and reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId(u32);

impl LinkId {
    /// The number, for indexing a table.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }

    /// The link with that number.
    #[inline]
    pub const fn from_index(index: u32) -> Self {
        Self(index)
    }
}

/// The unit that links carry, whole and in order.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    /// What the frame means to the layer above. Zero is reserved.
    pub kind: u8,
    /// One number, such as a tag, that needs no room in the body.
    pub word: u64,
    /// The bytes.
    pub body: Span<'a>,
}

impl Frame<'_> {
    /// The one kind that may arrive in pieces, or straight in a [window](crate::Sink::window).
    pub const BULK: u8 = 1;
    /// Kinds from here up matter only while both sides live: no flush waits for them.
    pub const FIRST_ADVISORY: u8 = 128;
}

/// What became of a frame given to a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sent {
    /// It has left this process, and arrives even if we now exit.
    Done,
    /// It was copied, and has left once [`written`](crate::Interface::written) reaches this mark.
    Gathered(u64),
    /// Nothing was taken. Try again after progress.
    Full,
}
