//! An operation's loops over host memory, compiled for its type of element.

use std::marker::PhantomData;

use tagwire::Pod;

use super::Op;

/// An operation without its type, so that each algorithm is compiled once.
pub(super) trait Fold {
    /// Combines the `operands` in order, element by element, into `out`.
    ///
    /// # Safety
    /// There must be an operand. Each must have `length` bytes of host memory, in any alignment,
    /// and so must `out`, which is either one of them or overlaps none.
    unsafe fn fold(&self, out: *mut u8, operands: &[*const u8], length: usize);

    /// # Safety
    /// `sums` must have `length` bytes of host memory, in any alignment.
    unsafe fn divide(&self, sums: *mut u8, length: usize, ranks: usize);
}

pub(super) struct Typed<O, T>(pub(super) O, pub(super) PhantomData<fn(T)>);

impl<T: Pod, O: Op<T>> Fold for Typed<O, T> {
    unsafe fn fold(&self, out: *mut u8, operands: &[*const u8], length: usize) {
        let count = length / size_of::<T>().max(1);
        // SAFETY: the caller's promise, and the processor has what the function needs.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            if count > 1 && is_x86_feature_detected!("avx2") {
                return self.fold_with_avx2(out.cast(), operands, count);
            }
            self.fold_all(out.cast(), operands, count);
        }
    }

    unsafe fn divide(&self, sums: *mut u8, length: usize, ranks: usize) {
        for index in 0..length / size_of::<T>().max(1) {
            // SAFETY: the caller's promise.
            unsafe {
                let sum = sums.cast::<T>().add(index);
                sum.write_unaligned(self.0.divide(sum.read_unaligned(), ranks));
            }
        }
    }
}

/// All have the contract of [`Fold::fold`], in elements.
impl<T: Pod, O: Op<T>> Typed<O, T> {
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    unsafe fn fold_with_avx2(&self, out: *mut T, operands: &[*const u8], count: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.fold_all(out, operands, count) }
    }

    /// Two cache lines at a time stay in registers, while all the operands stream in side by side.
    #[inline(always)]
    unsafe fn fold_all(&self, out: *mut T, operands: &[*const u8], count: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            let done = match const { size_of::<T>() } {
                ..=2 => self.fold_runs::<64>(out, operands, 0, count),
                3..=4 => self.fold_runs::<32>(out, operands, 0, count),
                5..=8 => self.fold_runs::<16>(out, operands, 0, count),
                9..=16 => self.fold_runs::<8>(out, operands, 0, count),
                _ => 0,
            };
            self.fold_runs::<1>(out, operands, done, count);
        }
    }

    /// Folds whole runs of `N` elements from `start` on, and returns where it stopped.
    #[inline(always)]
    unsafe fn fold_runs<const N: usize>(
        &self,
        out: *mut T,
        operands: &[*const u8],
        mut start: usize,
        count: usize,
    ) -> usize {
        while count - start >= N {
            let run_of = |operand: *const u8| operand.cast::<T>().wrapping_add(start);
            // SAFETY: the caller's promise. Every operand's run is read before `out` is written.
            unsafe {
                let mut run = run_of(operands[0]).cast::<[T; N]>().read_unaligned();
                for &operand in &operands[1..] {
                    for (index, value) in run.iter_mut().enumerate() {
                        *value =
                            self.0.combine(*value, run_of(operand).add(index).read_unaligned());
                    }
                }
                out.add(start).cast::<[T; N]>().write_unaligned(run);
            }
            start += N;
        }
        start
    }
}
