//! Copying host bytes that another process may be reading or writing at the same moment.

use std::ffi::c_void;

use super::Region;

/// Copies as much of `from` as fits `to`. A race can mix old and new bytes, but is not undefined: the
/// compiler sees only volatile accesses, or a call that it knows nothing of.
///
/// A word of 4 or 8 bytes is stored exactly once, so whoever waits for it may reset it at once.
///
/// # Panics
/// If either is not host memory.
#[inline(always)]
pub fn copy_racing(from: Region, to: Region) {
    type Memmove = unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void;
    static MEMMOVE: Memmove = libc::memmove;

    #[derive(Clone, Copy)]
    #[repr(C, packed)]
    struct Unaligned<T: Copy>(T);

    #[inline(always)]
    unsafe fn word<T: Copy>(from: *const u8, to: *mut u8) {
        // SAFETY: the caller's regions hold a `T` each.
        unsafe {
            to.cast::<Unaligned<T>>().write_volatile(from.cast::<Unaligned<T>>().read_volatile())
        }
    }

    assert!(from.memory_type().is_host() && to.memory_type().is_host());
    let (length, from, to) = (from.len().min(to.len()), from.as_ptr(), to.as_ptr());
    // SAFETY: the promise made for the regions.
    unsafe {
        match length {
            8 => word::<u64>(from, to),
            4 => word::<u32>(from, to),
            _ => _ = (&raw const MEMMOVE).read_volatile()(to.cast(), from.cast(), length),
        }
    }
}
