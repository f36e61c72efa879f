//! What every link carries, and what it tells the layer above.

use tagwire_ucs::memory::{Region, Span};
use tagwire_ucs::{Error, Result};

use crate::{LinkId, LinkInfo};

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
    /// The one kind that may arrive in pieces, or straight in a [window](Sink::window).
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

/// The layer above, as progress sees it. An error from any method ends that link.
pub trait Sink {
    /// A peer has connected to us.
    fn opened(&mut self, link: LinkId, info: LinkInfo);

    /// A frame, or a piece of a bulk frame, has arrived.
    fn frame(&mut self, link: LinkId, frame: Frame<'_>) -> Result<()>;

    /// The host memory in which the next bytes of bulk frames with this `word` belong, if any.
    fn window(&mut self, link: LinkId, word: u64) -> Option<Region>;

    /// The first `length` bytes of the window just given have been filled.
    fn filled(&mut self, link: LinkId, word: u64, length: usize) -> Result<()>;

    /// The link has ended, and everything that its peer had sent us has been handed over.
    fn ended(&mut self, link: LinkId, cause: Error);
}
