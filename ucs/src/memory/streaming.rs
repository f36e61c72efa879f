//! Copying host bytes past the caches.

use super::Region;

/// Copies as much of `from` as fits `to`, without first fetching the lines that it overwrites.
///
/// That is half as fast again for a target that is in no cache, and is too large to stay in one.
/// `memcpy` does the same, but cannot tell when it is given such a target in pieces.
///
/// # Panics
/// If either is not host memory.
pub fn copy_streaming(from: Region, to: Region) {
    assert!(from.memory_type().is_host() && to.memory_type().is_host());
    let (length, from, to) = (from.len().min(to.len()), from.as_ptr(), to.as_ptr());
    let head = to.align_offset(LINE).min(length);
    let tail = length - (length - head) % LINE;
    // SAFETY: the promise made for the regions. The three parts make up `length`.
    unsafe {
        std::ptr::copy(from, to, head);
        copy_lines(from.add(head), to.add(head), tail - head);
        std::ptr::copy(from.add(tail), to.add(tail), length - tail);
    }
}

const LINE: usize = 64;

/// # Safety
/// Both must have `length` bytes, which at `to` are whole cache lines.
#[cfg(target_arch = "x86_64")]
unsafe fn copy_lines(from: *const u8, to: *mut u8, length: usize) {
    use std::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};
    // SAFETY: the caller's promise. The fence comes before any other access to the lines.
    unsafe {
        for offset in (0..length).step_by(LINE) {
            let line = from.add(offset).cast::<[__m128i; 4]>().read_unaligned();
            for (index, quarter) in line.into_iter().enumerate() {
                _mm_stream_si128(to.add(offset).cast::<__m128i>().add(index), quarter);
            }
        }
        _mm_sfence();
    }
}

/// Arm's cores notice a run of whole lines by themselves.
#[cfg(not(target_arch = "x86_64"))]
unsafe fn copy_lines(from: *const u8, to: *mut u8, length: usize) {
    // SAFETY: as above.
    unsafe { std::ptr::copy(from, to, length) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::MemoryType::Host;

    #[test]
    fn every_length_and_alignment_is_copied_and_no_more() {
        let source: Vec<u8> = (1..=255).collect();
        for (start, length) in (0..LINE).flat_map(|it| (0..200).map(move |length| (it, length))) {
            let (mut target, mut expected) = ([0; 300], [0; 300]);
            expected[start..][..length].copy_from_slice(&source[3..][..length]);
            // SAFETY: both arrays outlive the copy.
            let [from, to] = unsafe {
                let to = Region::new(target[start..].as_mut_ptr(), length, Host);
                [Region::new(source[3..].as_ptr(), source.len() - 3, Host), to]
            };
            copy_streaming(from, to);
            assert_eq!(target, expected, "{length} bytes at {start}");
        }
    }
}
