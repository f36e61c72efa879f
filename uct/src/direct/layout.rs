//! What lies where in a directory's file. Pages cost memory only once they are used.
//!
//! | Part | Holds |
//! |---|---|
//! | Counts | How many rows and how many slots have ever been used |
//! | Workers | The ids of the workers that serve these regions |
//! | PIDs | The process of each row's latest visitor |
//! | Entries | For each slot, a region's state and its [`Description`] |
//! | Rows | For each visitor, its count of pins on each slot |
//!
//! A visitor holds the file's lock with its row's number. The kernel frees that when the visitor dies.

use bytemuck::{Pod, Zeroable};
use tagwire_ucs::memory::heap::Place;
use tagwire_ucs::sys::FileId;

use crate::gpu_copy::Export;

/// Past any of these, accesses go by message.
pub(super) const SLOTS: usize = 16 << 10;
pub(super) const ROWS: usize = 1024;
pub(super) const WORKERS: usize = 1024;

pub(super) const ROWS_USED: usize = 0;
pub(super) const SLOTS_USED: usize = 8;
/// The bytes before the rows, which every visitor maps.
pub(super) const TABLE_BYTES: usize = ENTRIES + SLOTS * ENTRY_BYTES;
pub(super) const ROW_BYTES: usize = pin(SLOTS);
pub(super) const FILE_BYTES: usize = row(ROWS);

/// The state of a slot that has no region.
pub(super) const FREE: u64 = 0;

/// The state of a region that is being unmapped. It differs from that of the slot's next region.
#[inline(always)]
pub(super) const fn closing(secret: u64) -> u64 {
    !secret
}

/// The bits of [`Description::ways`].
pub(super) const BY_MAPPING: u64 = 1;
pub(super) const BY_CMA: u64 = 1 << 1;
pub(super) const BY_GPU_IPC: u64 = 1 << 2;
pub(super) const IS_DISCARDED: u64 = 1 << 3;

/// The largest page size in use.
const PAGE: usize = 64 << 10;
const WORKER_IDS: usize = 64;
const PIDS: usize = WORKER_IDS + WORKERS * 8;
const ENTRIES: usize = PAGE;
const ENTRY_BYTES: usize = (8 + size_of::<Description>()).next_multiple_of(64);
const _: () = assert!(pid(ROWS) <= ENTRIES);
const _: () = assert!(TABLE_BYTES.is_multiple_of(PAGE) && ROW_BYTES.is_multiple_of(PAGE));

/// What a key says of its region: where that is listed, and the secret that opens it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RegionId {
    /// The file of the directory, or [`FileId::NONE`] if it is in none.
    pub directory: FileId,
    /// Its place there.
    pub slot: u32,
    /// At least [`Self::LEAST_SECRET`].
    pub secret: u64,
}

impl RegionId {
    /// Lower numbers are the states of a slot that is not open.
    pub const LEAST_SECRET: u64 = FREE + 1;
}

/// How to get at a region. It is written before the state, and stays until the slot is free.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Description {
    pub(super) length: u64,
    /// Which of the next three are valid.
    pub(super) ways: u64,
    pub(super) place: Place,
    pub(super) address: u64,
    pub(super) export: Export,
}

pub(super) const fn worker(index: usize) -> usize {
    WORKER_IDS + index * 8
}

pub(super) const fn pid(row: usize) -> usize {
    PIDS + row * 8
}

#[inline(always)]
pub(super) const fn state(slot: usize) -> usize {
    ENTRIES + slot * ENTRY_BYTES
}

/// The words of a slot's [`Description`].
pub(super) fn description(slot: usize) -> impl Iterator<Item = usize> {
    (state(slot) + 8..).step_by(8).take(size_of::<Description>() / 8)
}

pub(super) const fn row(index: usize) -> usize {
    TABLE_BYTES + index * ROW_BYTES
}

/// Where a slot's count is within a row.
#[inline(always)]
pub(super) const fn pin(slot: usize) -> usize {
    slot * 4
}
