//! A hint that fetches a cache line early. It never faults, whatever the address.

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
