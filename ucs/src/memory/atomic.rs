//! Atomic operations on a word of a region.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::Region;

/// Replaces `word` with what `change` makes of it, atomically, and returns its old value. Gives
/// nothing unless it is 4 or 8 aligned bytes of host memory.
pub fn fetch_update(word: Region, change: impl Fn(u64) -> u64) -> Option<u64> {
    let start = word.as_ptr();
    if !word.memory_type().is_host() || !start.addr().is_multiple_of(word.len()) {
        return None;
    }
    match word.len() {
        8 => {
            // SAFETY: the word is aligned host memory, and valid by the promise made for the region.
            let word = unsafe { AtomicU64::from_ptr(start.cast()) };
            word.fetch_update(SeqCst, SeqCst, |old| Some(change(old))).ok()
        }
        4 => {
            // SAFETY: as above.
            let word = unsafe { AtomicU32::from_ptr(start.cast()) };
            let narrow = |old: u32| Some(change(old.into()) as u32);
            word.fetch_update(SeqCst, SeqCst, narrow).ok().map(u64::from)
        }
        _ => None,
    }
}
