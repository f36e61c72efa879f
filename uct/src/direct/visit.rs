//! A peer's side of a directory: reading its entries, and pinning its regions.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use bytemuck::Zeroable;
use tagwire_ucs::sys::{FileId, FileMap, SharedFile};

use super::layout::{self, Description, RegionId};
use crate::WorkerId;

/// A directory, mapped, and a row of pins in it. It holds no descriptor.
///
/// Only one thread at a time may use it. Each [`RegionId`] must first have been
/// [described](Self::describe).
pub(super) struct Visit {
    directory: FileId,
    table: FileMap,
    row: FileMap,
}

/// One region's entry in the table.
#[derive(Clone, Copy)]
pub(super) struct State<'a> {
    word: &'a AtomicU64,
    secret: u64,
}

/// How far unmapping has got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Open,
    /// The owner waits for the pins that it sees.
    Closing,
    /// It may have freed the memory.
    Gone,
}

impl State<'_> {
    #[inline(always)]
    pub(super) fn read(self) -> Phase {
        // Pairs with `Directory::list`.
        match self.word.load(Acquire) {
            state if state == self.secret => Phase::Open,
            state if state == layout::closing(self.secret) => Phase::Closing,
            _ => Phase::Gone,
        }
    }

    /// The same, for all the reads that this thread has just made.
    #[inline(always)]
    pub(super) fn read_after_access(self) -> Phase {
        fence(Acquire);
        self.read()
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
        Ok(Self { directory: file.id(), table, row })
    }

    /// How to get at a region, if it is listed here and open. `id` need not be trusted.
    pub(super) fn describe(&self, id: &RegionId) -> Option<Description> {
        let is_valid = id.directory == self.directory
            && (id.slot as usize) < layout::SLOTS
            && id.secret >= RegionId::LEAST_SECRET;
        if !is_valid || self.state(id).read() != Phase::Open {
            return None;
        }
        let mut description = Description::zeroed();
        let words: &mut [u64] = bytemuck::cast_slice_mut(std::slice::from_mut(&mut description));
        for (offset, word) in layout::description(id.slot as usize).zip(words) {
            *word = self.table.word(offset).load(Relaxed);
        }
        (self.state(id).read_after_access() == Phase::Open).then_some(description)
    }

    /// The word that says whether a region is open.
    #[inline(always)]
    pub(super) fn state(&self, id: &RegionId) -> State<'_> {
        State { word: self.table.word(layout::state(id.slot as usize)), secret: id.secret }
    }

    /// Has unmapping wait until [`unpin`](Self::unpin). Returns false if it has begun already.
    #[inline]
    pub(super) fn pin(&self, id: &RegionId) -> bool {
        // Pairs with `Listing::close`.
        self.pins(id).fetch_add(1, SeqCst);
        let is_open = self.state(id).word.load(SeqCst) == id.secret;
        if !is_open {
            self.unpin(id);
        }
        is_open
    }

    /// As [`pin`](Self::pin) with no fence, for an atomic operation on memory that unmapping frees. An
    /// owner that has seen the operation sees the pin. One that has not may miss it, and go on.
    #[inline(always)]
    pub(super) fn pin_for_atomic(&self, id: &RegionId) -> bool {
        let is_open = self.state(id).read() == Phase::Open;
        if is_open {
            self.pins(id).store(self.pins(id).load(Relaxed).wrapping_add(1), Relaxed);
        }
        is_open
    }

    #[inline]
    pub(super) fn unpin(&self, id: &RegionId) {
        // Nobody else writes our row. Pairs with `Listing::is_in_use`.
        self.pins(id).store(self.pins(id).load(Relaxed).wrapping_sub(1), Release);
    }

    /// Runs `access` under a pin, unless unmapping has begun.
    #[inline]
    pub(super) fn pinning<R>(&self, id: &RegionId, access: impl FnOnce() -> R) -> Option<R> {
        self.pin(id).then(|| {
            let result = access();
            self.unpin(id);
            result
        })
    }

    #[inline(always)]
    fn pins(&self, id: &RegionId) -> &AtomicU32 {
        self.row.half_word(layout::pin(id.slot as usize))
    }
}
