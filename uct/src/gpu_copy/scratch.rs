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
    pub(super) fn take(&mut self, length: usize, size: usize) -> Option<usize> {
        let (length, size) = (length as u64, size as u64);
        let mut start = self.taken.next_multiple_of(ALIGNMENT);
        if start % size + length > size {
            start = start.next_multiple_of(size);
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
        assert_eq!(scratch.take(100, 256), Some(0));
        let first = scratch.position();
        assert_eq!(scratch.take(60, 256), Some(112));
        assert_eq!(scratch.take(100, 256), None);
        scratch.return_until(first);
        assert_eq!(scratch.take(101, 256), None);
        assert_eq!(scratch.take(100, 256), Some(0));
        scratch.return_until(scratch.position());
        assert_eq!(scratch.take(256, 256), Some(0));
    }
}
