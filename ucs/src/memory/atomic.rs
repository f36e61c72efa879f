//! Atomic operations on a word of a region.

use std::sync::atomic::{AtomicU32, AtomicU64};

use super::Region;

/// A word that other threads and processes may be changing.
#[derive(Clone, Copy)]
pub enum Word<'a> {
    /// Of 4 bytes.
    Narrow(&'a AtomicU32),
    /// Of 8 bytes.
    Wide(&'a AtomicU64),
}

/// Lends `region` to `operate`, if it is 4 or 8 aligned bytes of host memory.
#[inline(always)]
pub fn with_word<R>(region: Region, operate: impl FnOnce(Word<'_>) -> R) -> Option<R> {
    let start = region.as_ptr();
    // SAFETY: the word is aligned host memory, and valid by the promise made for the region.
    let word = unsafe {
        match region.len() {
            _ if !region.memory_type().is_host() => return None,
            4 if start.addr().is_multiple_of(4) => Word::Narrow(AtomicU32::from_ptr(start.cast())),
            8 if start.addr().is_multiple_of(8) => Word::Wide(AtomicU64::from_ptr(start.cast())),
            _ => return None,
        }
    };
    Some(operate(word))
}
