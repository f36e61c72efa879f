//! Lending out a stream's pinned scratch space, which is given back in the order it was taken.

/// The copy kernel's widest word.
const ALIGNMENT: u64 = 16;

/// Positions count bytes since the start, and never wrap.
#[derive(Default)]
pub(super) struct Scratch {
    taken: u64,
    returned: u64,
}

impl Scratch {
    /// The offset of `length` free bytes in a space of `size`, if it has that many in a row.
    ///
    /// They are aligned as `partner`, the address at the other end of their copy. The kernel can then
    /// move whole words, and neighbours there are neighbours here.
    pub(super) fn take(&mut self, length: usize, partner: usize, size: usize) -> Option<usize> {
        let (length, size) = (length as u64, size as u64);
        let align = |position: u64| position + (partner as u64).wrapping_sub(position) % ALIGNMENT;
        let mut start = align(self.taken);
        if start % size + length > size {
            start = align(start.next_multiple_of(size));
        }
        if self.taken == self.returned {
            (self.taken, self.returned) = (start, start);
        }
        (start + length - self.returned <= size).then(|| {
            self.taken = start + length;
            (start % size) as usize
        })
    }

    pub(super) fn position(&self) -> u64 {
        self.taken
    }

    /// Gives back all that was taken before `position`.
    pub(super) fn return_until(&mut self, position: u64) {
        self.returned = self.returned.max(position);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_piece_is_lent_again_only_after_its_return() {
        let mut scratch = Scratch::default();
        assert_eq!(scratch.take(100, 0, 256), Some(0));
        let first = scratch.position();
        assert_eq!(scratch.take(60, 0, 256), Some(112));
        assert_eq!(scratch.take(100, 0, 256), None);
        scratch.return_until(first);
        assert_eq!(scratch.take(101, 0, 256), None);
        assert_eq!(scratch.take(100, 0, 256), Some(0));
        scratch.return_until(scratch.position());
        assert_eq!(scratch.take(256, 0, 256), Some(0));
    }

    #[test]
    fn neighbours_at_the_other_end_are_neighbours_here() {
        let mut scratch = Scratch::default();
        let offsets = [0x1003, 0x100b, 0x2000].map(|partner| scratch.take(8, partner, 256));
        assert_eq!(offsets, [3, 11, 32].map(Some));
    }
}
