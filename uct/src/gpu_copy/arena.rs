//! Handing out the bytes of a staging area in a circle.

use std::collections::VecDeque;
use std::ops::Range;

/// GPUs copy fastest between addresses that are multiples of this.
const ALIGNMENT: usize = 256;

#[derive(Default)]
pub(super) struct Arena<const BYTES: usize> {
    /// The pieces in use, oldest first, and whether each has been freed out of turn.
    pieces: VecDeque<(Range<usize>, bool)>,
}

impl<const BYTES: usize> Arena<BYTES> {
    /// The offset of `length` free bytes, if there are so many together.
    pub(super) fn take(&mut self, length: usize) -> Option<usize> {
        let length = length.next_multiple_of(ALIGNMENT);
        let free = match self.pieces.front().zip(self.pieces.back()) {
            None => 0..BYTES,
            Some(((oldest, _), (newest, _))) if newest.start < oldest.start => {
                newest.end..oldest.start
            }
            Some((_, (newest, _))) if newest.end + length <= BYTES => newest.end..BYTES,
            Some(((oldest, _), _)) => 0..oldest.start,
        };
        (length <= free.len())
            .then(|| self.pieces.push_back((free.start..free.start + length, false)))?;
        Some(free.start)
    }

    /// Whether no piece is in use.
    pub(super) fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    /// Frees the piece at `offset`, if there is one.
    pub(super) fn free(&mut self, offset: usize) {
        if let Some((_, is_free)) = self.pieces.iter_mut().find(|(piece, _)| piece.start == offset)
        {
            *is_free = true;
        }
        while self.pieces.front().is_some_and(|&(_, is_free)| is_free) {
            self.pieces.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn space_comes_back_in_order_and_wraps() {
        let mut arena = Arena::<1024>::default();
        assert_eq!(
            [1, 256, 257, 1].map(|length| arena.take(length)),
            [Some(0), Some(256), Some(512), None]
        );
        arena.free(256);
        assert_eq!(arena.take(1), None);
        arena.free(0);
        assert_eq!(
            [513, 256, 256, 1].map(|length| arena.take(length)),
            [None, Some(0), Some(256), None]
        );
        [512, 7, 0, 256].into_iter().for_each(|offset| arena.free(offset));
        assert_eq!(arena.take(1024), Some(0));
    }
}
