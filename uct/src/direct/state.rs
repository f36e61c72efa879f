//! A visitor's view of the word that says whether a region is open.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use tagwire_ucs::memory::Region;
use tagwire_ucs::sys::FileMap;

use super::layout::{self, RegionId};

/// One region's word. Its address is worked out once, as every access reads it twice.
#[derive(Clone)]
pub(super) struct State {
    word: Region,
    secret: u64,
    _table: Arc<FileMap>,
}

impl State {
    /// Gives nothing if `table` has no such slot.
    pub(super) fn new(table: &Arc<FileMap>, id: &RegionId) -> Option<Self> {
        let offset =
            ((id.slot as usize) < layout::SLOTS).then(|| layout::state(id.slot as usize))?;
        // SAFETY: the region is kept together with the mapping.
        let word = unsafe { table.region() }.part(offset, size_of::<u64>())?;
        Some(Self { word, secret: id.secret, _table: table.clone() })
    }

    #[inline(always)]
    pub(super) fn is_open(&self) -> bool {
        // Pairs with `Directory::list`.
        self.word().load(Acquire) == self.secret
    }

    /// Whether it was open throughout the reads that this thread has just made.
    #[inline(always)]
    pub(super) fn is_still_open(&self) -> bool {
        fence(Acquire);
        self.is_open()
    }

    /// Whether the owner has finished unmapping it, and so may have freed its memory.
    #[inline(always)]
    pub(super) fn is_gone(&self) -> bool {
        let state = self.word().load(Acquire);
        state != self.secret && state != layout::closing(self.secret)
    }

    /// Whether it is open, in order with a pin that was just taken.
    #[inline(always)]
    pub(super) fn is_open_under_pin(&self) -> bool {
        self.word().load(SeqCst) == self.secret
    }

    #[inline(always)]
    fn word(&self) -> &AtomicU64 {
        // SAFETY: the layout aligns it, we keep it mapped, and it is only used atomically.
        unsafe { AtomicU64::from_ptr(self.word.as_ptr().cast()) }
    }
}
