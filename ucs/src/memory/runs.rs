//! Evenly spaced runs of host memory, and copying between them and packed bytes.

use std::ptr;

use super::{Region, Span};

/// `count` runs of `length` bytes that start `stride` apart. Offsets count the packed bytes.
#[derive(Clone, Copy, Debug)]
pub struct Runs {
    /// From the start of the first run to the end of the last.
    whole: Region,
    length: usize,
    stride: usize,
    count: usize,
}

impl Runs {
    /// It is `None` unless they have bytes, do not overlap, and lie inside the host memory `whole`.
    pub fn new(whole: Region, length: usize, stride: usize, count: usize) -> Option<Self> {
        let end = count.checked_sub(1)?.checked_mul(stride)?.checked_add(length)?;
        let is_valid = (1..=stride).contains(&length) && whole.holds_on_host(end);
        is_valid.then(|| Self { whole: whole.take(end), length, stride, count })
    }

    /// The bytes of all the runs.
    #[inline]
    pub fn packed_length(self) -> usize {
        self.length * self.count
    }

    /// The runs from the one that holds `offset`, each after its own offset.
    pub fn from(self, offset: usize) -> impl Iterator<Item = (usize, Region)> {
        let run = move |index: usize| self.whole.skip(index * self.stride).take(self.length);
        (offset / self.length..self.count).map(move |index| (index * self.length, run(index)))
    }

    /// Appends up to `length` bytes from `offset` to `out`.
    pub fn gather(self, offset: usize, length: usize, out: &mut Vec<u8>) {
        let length = length.min(self.packed_length().saturating_sub(offset));
        out.reserve(length);
        // SAFETY: the room was just reserved, and is filled before it is counted.
        unsafe {
            self.copy::<true>(offset, out.as_mut_ptr().add(out.len()), length);
            out.set_len(out.len() + length);
        }
    }

    /// Copies as much of `bytes` as fits to `offset`.
    pub fn scatter(self, offset: usize, bytes: Span<'_>) {
        let length = bytes.len().min(self.packed_length().saturating_sub(offset));
        // SAFETY: the span has that many bytes, and is only read.
        unsafe { self.copy::<false>(offset, bytes.as_ptr().cast_mut(), length) }
    }

    /// Copies `length` bytes from `offset` to `packed` if it `GATHERS`, or else the other way.
    ///
    /// # Safety
    /// Both sides have that many bytes.
    unsafe fn copy<const GATHERS: bool>(self, offset: usize, packed: *mut u8, length: usize) {
        let (index, skipped) = (offset / self.length, offset % self.length);
        let head = if skipped == 0 { 0 } else { length.min(self.length - skipped) };
        let (count, tail) = ((length - head) / self.length, (length - head) % self.length);
        let run = |index: usize| self.whole.as_ptr().wrapping_add(index.wrapping_mul(self.stride));
        let first = index + usize::from(skipped > 0);
        let step = |run: *mut u8, at: usize, length: usize| {
            let packed = packed.wrapping_add(at);
            let (from, to) = if GATHERS { (run, packed) } else { (packed, run) };
            // SAFETY: each step lies within one run, and within the packed bytes.
            unsafe { ptr::copy(from, to, length) }
        };
        // With a length that the compiler knows, a run is one load and one store.
        macro_rules! each_run {
            ($length:expr) => {
                for index in 0..count {
                    step(run(first + index), head + index * $length, $length);
                }
            };
        }
        step(run(index).wrapping_add(skipped), 0, head);
        match self.length {
            1 => each_run!(1),
            2 => each_run!(2),
            4 => each_run!(4),
            8 => each_run!(8),
            16 => each_run!(16),
            24 => each_run!(24),
            32 => each_run!(32),
            other => each_run!(other),
        }
        step(run(first + count), length - tail, tail);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::MemoryType;

    #[test]
    fn every_window_is_gathered_and_scattered_exactly() {
        for (length, stride) in [(1, 3), (3, 3), (4, 9), (8, 16), (24, 25), (33, 40)] {
            let source: Vec<u8> = (1..=4 * stride as u8).collect();
            let places: Vec<usize> = (0..4 * stride).filter(|at| at % stride < length).collect();
            let runs = |start: *const u8| {
                // SAFETY: each vector is that long, and is left alone while its runs are used.
                let whole = unsafe { Region::new(start, source.len(), MemoryType::Host) };
                assert!(Runs::new(whole, length, stride, 5).is_none());
                Runs::new(whole, length, stride, 4).unwrap()
            };
            for (offset, wanted) in (0..5 * length).flat_map(|at| (0..70).map(move |n| (at, n))) {
                let chosen = || places.iter().copied().skip(offset).take(wanted);
                let mut packed = Vec::new();
                runs(source.as_ptr()).gather(offset, wanted, &mut packed);
                assert_eq!(packed, chosen().map(|at| source[at]).collect::<Vec<_>>());
                let (mut target, mut expected) = (vec![0; source.len()], vec![0; source.len()]);
                packed.resize(wanted, 255);
                runs(target.as_mut_ptr()).scatter(offset, Span::new(&packed));
                chosen().for_each(|at| expected[at] = source[at]);
                assert_eq!(target, expected);
            }
        }
    }
}
