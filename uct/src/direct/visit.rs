//! A peer's side of a directory: reading its entries, and pinning its regions.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use bytemuck::Zeroable;
use tagwire_ucs::sys::{FileId, FileMap, SharedFile};

use super::layout::{self, Description, RegionId};
use super::state::State;
use crate::WorkerId;

/// A directory, mapped, and a row of pins in it. It holds no descriptor.
///
/// Only one thread at a time may use it.
pub(super) struct Visit {
    directory: FileId,
    table: Arc<FileMap>,
    row: FileMap,
}

/// A region that was open when it was [looked up](Visit::look_up).
#[derive(Clone)]
pub(super) struct Entry {
    slot: usize,
    state: State,
}

impl Entry {
    #[inline(always)]
    pub(super) fn state(&self) -> &State {
        &self.state
    }
}

impl Visit {
    /// Visits the directory in `file`, if `worker` serves its regions.
    pub(super) fn new(file: &SharedFile, worker: WorkerId) -> io::Result<Self> {
        let table = file.map(0, layout::TABLE_BYTES)?;
        let is_ours = |index| table.word(layout::worker(index)).load(SeqCst) == worker.to_bits();
        if !(0..layout::WORKERS).any(is_ours) {
            return Err(io::Error::other("the key is not of that worker's context"));
        }
        let mut index = 0;
        while !file.try_lock(index)? {
            index += 1;
        }
        // It lies beyond the file's end if all rows are taken.
        let row = file.map(layout::row(index) as u64, layout::ROW_BYTES)?;
        if table.word(layout::pid(index)).swap(std::process::id().into(), SeqCst) != 0 {
            // The row's last visitor may have died with pins.
            let slots = table.word(layout::SLOTS_USED).load(SeqCst).min(layout::SLOTS as u64);
            for slot in 0..slots as usize {
                row.half_word(layout::pin(slot)).store(0, SeqCst);
            }
        }
        table.word(layout::ROWS_USED).fetch_max(index as u64 + 1, SeqCst);
        Ok(Self { directory: file.id(), table: Arc::new(table), row })
    }

    /// A region and how to get at it, if it is listed here and open. `id` need not be trusted.
    pub(super) fn look_up(&self, id: &RegionId) -> Option<(Entry, Description)> {
        let is_valid = id.directory == self.directory && id.secret >= RegionId::LEAST_SECRET;
        let state = State::new(&self.table, id).filter(|it| is_valid && it.is_open())?;
        let (slot, mut description) = (id.slot as usize, Description::zeroed());
        let words: &mut [u64] = bytemuck::cast_slice_mut(std::slice::from_mut(&mut description));
        for (offset, word) in layout::description(slot).zip(words) {
            *word = self.table.word(offset).load(Relaxed);
        }
        state.is_still_open().then_some((Entry { slot, state }, description))
    }

    /// Has unmapping wait until [`unpin`](Self::unpin). Returns false if it has begun already.
    #[inline]
    pub(super) fn pin(&self, entry: &Entry) -> bool {
        // Pairs with `Listing::close`.
        self.pins(entry).fetch_add(1, SeqCst);
        let is_open = entry.state.is_open_under_pin();
        if !is_open {
            self.unpin(entry);
        }
        is_open
    }

    /// As [`pin`](Self::pin) with no fence, for an atomic operation on memory that unmapping frees. An
    /// owner that has seen the operation sees the pin. One that has not may miss it, and go on.
    #[inline(always)]
    pub(super) fn pin_for_atomic(&self, entry: &Entry) -> bool {
        let (is_open, pins) = (entry.state.is_open(), self.pins(entry));
        if is_open {
            pins.store(pins.load(Relaxed).wrapping_add(1), Relaxed);
        }
        is_open
    }

    #[inline(always)]
    pub(super) fn unpin(&self, entry: &Entry) {
        // Nobody else writes our row. Pairs with `Listing::is_in_use`.
        let pins = self.pins(entry);
        pins.store(pins.load(Relaxed).wrapping_sub(1), Release);
    }

    /// Runs `access` under a pin, unless unmapping has begun.
    #[inline(always)]
    pub(super) fn pinning<R>(&self, entry: &Entry, access: impl FnOnce() -> R) -> Option<R> {
        self.pin(entry).then(|| {
            let result = access();
            self.unpin(entry);
            result
        })
    }

    #[inline(always)]
    fn pins(&self, entry: &Entry) -> &AtomicU32 {
        self.row.half_word(layout::pin(entry.slot))
    }
}
