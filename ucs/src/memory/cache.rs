//! Hints that move a cache line before it is needed. They never fault, whatever the address.

use std::sync::LazyLock;

/// Starts taking the line at `pointer` from other cores in order to write it.
#[inline(always)]
pub fn prefetch_to_write(pointer: *const u8) {
    // SAFETY: a prefetch has no effect that a program can see.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetchw [{}]", in(reg) pointer, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) pointer, options(nostack, readonly, preserves_flags));
    }
}

/// Starts moving the line at `pointer` to the cache that all cores share, for another to read.
#[inline(always)]
pub fn hand_over(pointer: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: as above. Processors that lack the instruction take it for a no-op.
    unsafe {
        std::arch::asm!("cldemote [{}]", in(reg) pointer, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = pointer;
}

/// The longest copy whose target is worth a [`prefetch_to_write`].
///
/// Past about 2 KiB, `memcpy` is a string instruction. On AMD's processors that overwrites whole lines
/// without fetching them, and a prefetch halves its speed.
pub fn longest_prefetched_copy() -> usize {
    static LONGEST: LazyLock<usize> = LazyLock::new(|| if is_amd() { 2 << 10 } else { usize::MAX });
    *LONGEST
}

fn is_amd() -> bool {
    #[cfg(target_arch = "x86_64")]
    return std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() == *b"Auth";
    #[cfg(not(target_arch = "x86_64"))]
    false
}
