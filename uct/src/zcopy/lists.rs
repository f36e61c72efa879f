//! Lists of host memory, which cross-memory attach copies a stretch at a time.

use std::ops::Range;

use tagwire_ucs::memory::Region;

/// The most parts that a list may have for a single copy.
pub const MOST_PARTS: usize = 64;

/// Where one part of a list lies in its owner's memory: its address and its length.
pub type Extent = [u64; 2];

pub(super) fn extents(parts: &[Region]) -> Box<[Extent]> {
    parts.iter().map(|part| [part.as_ptr() as u64, part.len() as u64]).collect()
}

/// Calls `copy` with each stretch of `chunk` that is contiguous on both sides, and with its address at
/// the peer. Returns false if `copy` does, or if either list is too short.
pub(super) fn copy_each(
    (ours, theirs): (&[Region], &[Extent]),
    mut chunk: Range<usize>,
    mut copy: impl FnMut(Region, u64) -> bool,
) -> bool {
    while !chunk.is_empty() {
        let near = find(ours, chunk.start, |part| part.len() as u64);
        let far = find(theirs, chunk.start, |[_, length]| length);
        let Some(((part, skipped), ([start, length], far_skipped))) = near.zip(far) else {
            return false;
        };
        let stretch =
            part.skip(skipped as usize).take(chunk.len()).take((length - far_skipped) as usize);
        if !copy(stretch, start.wrapping_add(far_skipped)) {
            return false;
        }
        chunk.start += stretch.len();
    }
    true
}

/// The part that holds the byte at `offset`, and that byte's offset in it.
fn find<T: Copy>(parts: &[T], offset: usize, length_of: impl Fn(T) -> u64) -> Option<(T, u64)> {
    let mut offset = offset as u64;
    for &part in parts {
        match offset.checked_sub(length_of(part)) {
            Some(rest) => offset = rest,
            None => return Some((part, offset)),
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use tagwire_ucs::memory::MemoryType;

    use super::*;

    #[test]
    fn a_chunk_is_cut_wherever_either_list_is() {
        static BYTES: [u8; 30] = [0; 30];
        // SAFETY: they are never touched.
        let whole = unsafe { Region::new(BYTES.as_ptr(), BYTES.len(), MemoryType::Host) };
        let ours = [whole.skip(20), whole.take(10)];
        let stretches = |theirs: &[Extent]| {
            let mut seen = Vec::new();
            let is_whole = copy_each((&ours, theirs), 2..18, |part, address| {
                seen.push((part.as_ptr().addr() - whole.as_ptr().addr(), part.len(), address));
                true
            });
            is_whole.then_some(seen)
        };
        let expected = vec![(22, 3, 102), (25, 5, 200), (0, 8, 205)];
        assert_eq!(stretches(&[[100, 5], [7, 0], [200, u64::MAX]]), Some(expected));
        assert_eq!(stretches(&[[100, 17]]), None);
    }
}
