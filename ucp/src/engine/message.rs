//! A message that has arrived before its receive.

use tagwire_ucs::memory::Span;
use tagwire_uct::LinkId;

const TINY: usize = 16;

pub(super) struct Message {
    pub(super) link: LinkId,
    /// The credit that it holds.
    pub(super) cost: u32,
    pub(super) length: usize,
    /// The sender's number for it, or zero if the sender has finished with it.
    pub(super) offer: u64,
    pub(super) bytes: Bytes,
}

/// The payload, if it came with the header.
pub(super) enum Bytes {
    Tiny([u8; TINY]),
    Heap(Vec<u8>),
}

impl Bytes {
    pub(super) const NONE: Self = Self::Tiny([0; TINY]);

    #[inline(always)]
    pub(super) fn span(&self, length: usize) -> Span<'_> {
        match self {
            Self::Tiny(bytes) => Span::new(bytes).take(length),
            Self::Heap(bytes) => Span::new(bytes),
        }
    }
}

/// Storage of messages that have been received, so that the next ones need no allocation.
#[derive(Default)]
pub(super) struct Spares {
    /// By capacity, in steps of [`Spares::STEP`].
    shelves: Vec<Vec<Vec<u8>>>,
    bytes: usize,
}

impl Spares {
    const STEP: usize = 64;
    const MOST_BYTES: usize = 2 << 20;

    #[inline(always)]
    pub(super) fn keep(&mut self, payload: Span<'_>) -> Bytes {
        if payload.len() > TINY {
            return Bytes::Heap(self.keep_large(payload));
        }
        let mut bytes = [0; TINY];
        payload.copy_to_slice(&mut bytes);
        Bytes::Tiny(bytes)
    }

    #[inline(always)]
    pub(super) fn recycle(&mut self, bytes: Bytes) {
        if let Bytes::Heap(bytes) = bytes {
            self.recycle_large(bytes);
        }
    }

    #[inline(never)]
    fn keep_large(&mut self, payload: Span<'_>) -> Vec<u8> {
        let shelf = payload.len().div_ceil(Self::STEP);
        let spare = self
            .shelves
            .get_mut(shelf)
            .and_then(Vec::pop)
            .inspect(|spare| self.bytes -= spare.capacity());
        let mut bytes = spare.unwrap_or_else(|| Vec::with_capacity(shelf * Self::STEP));
        payload.append_to(&mut bytes);
        bytes
    }

    #[inline(never)]
    fn recycle_large(&mut self, mut bytes: Vec<u8>) {
        if self.bytes + bytes.capacity() > Self::MOST_BYTES {
            // Start again, or sizes that are no longer sent would hold the room for ever.
            self.shelves.iter_mut().for_each(Vec::clear);
            self.bytes = 0;
        }
        let shelf = bytes.capacity() / Self::STEP;
        self.shelves.resize_with(self.shelves.len().max(shelf + 1), Vec::new);
        self.bytes += bytes.capacity();
        bytes.clear();
        self.shelves[shelf].push(bytes);
    }
}
