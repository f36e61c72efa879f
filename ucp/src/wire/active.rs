//! Whom an active message is for, in the one word of a small message's frame.

use super::MAX_ACTIVE_HEADER;

/// What names an active message's handler and its sender's endpoint, with its flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Addressee {
    /// Which handler it is for.
    pub id: u16,
    /// Bits that the sender set, and the engine only carries.
    pub flags: u8,
    /// The [number](crate::engine::EndpointId::number) of the sender's endpoint.
    pub origin: u32,
}

/// From the low end of the word: the id (16 bits), flags (8), header's length (13) and origin (27).
const LENGTH_SHIFT: u32 = 24;
const ORIGIN_SHIFT: u32 = 37;
const LENGTH_MASK: u64 = (1 << (ORIGIN_SHIFT - LENGTH_SHIFT)) - 1;
const _: () = assert!(MAX_ACTIVE_HEADER as u64 <= LENGTH_MASK);

impl Addressee {
    /// The word for a message with a header of `length` bytes, unless something does not fit.
    #[inline(always)]
    pub(crate) fn to_word(self, length: usize) -> Option<u64> {
        let fits = length <= MAX_ACTIVE_HEADER && self.origin >> (u64::BITS - ORIGIN_SHIFT) == 0;
        let low = u64::from(self.id) | u64::from(self.flags) << 16;
        fits.then(|| low | (length as u64) << LENGTH_SHIFT | u64::from(self.origin) << ORIGIN_SHIFT)
    }

    /// Also gives the header's length, unless that is over the limit.
    #[inline(always)]
    pub(crate) fn from_word(word: u64) -> Option<(Self, usize)> {
        let (id, flags, origin) = (word as u16, (word >> 16) as u8, (word >> ORIGIN_SHIFT) as u32);
        let length = (word >> LENGTH_SHIFT & LENGTH_MASK) as usize;
        (length <= MAX_ACTIVE_HEADER).then_some((Self { id, flags, origin }, length))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_holds_all_that_fits_and_refuses_the_rest() {
        let largest = Addressee { id: u16::MAX, flags: u8::MAX, origin: (1 << 27) - 1 };
        for sent in [(largest, MAX_ACTIVE_HEADER), (Addressee { id: 1, flags: 2, origin: 3 }, 0)] {
            assert_eq!(sent.0.to_word(sent.1).and_then(Addressee::from_word), Some(sent));
        }
        assert_eq!(largest.to_word(MAX_ACTIVE_HEADER + 1), None);
        assert_eq!(Addressee { origin: 1 << 27, ..largest }.to_word(0), None);
        assert_eq!(Addressee::from_word(u64::MAX), None);
    }
}
