//! The owner's side: listing regions, closing them, and learning when no visitor is left inside.

use std::io;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::fence;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytemuck::Zeroable;
use slab::Slab;
use tagwire_ucs::config::{Transport, Transports};
use tagwire_ucs::lock;
use tagwire_ucs::memory::{Region, heap};
use tagwire_ucs::sys::{FileMap, SharedFile, await_exit};

use super::layout::{self, Description, RegionId};
use crate::{WorkerId, gpu_copy};

/// How long a dying visitor may take to end its GPU copies, once its lock is free.
const LONGEST_EXIT: Duration = Duration::from_secs(1);

/// The regions of one context that peers can access directly. It takes one descriptor.
///
/// A forked child must not use it, and may only drop it.
pub struct Directory {
    file: SharedFile,
    map: FileMap,
    slots: Mutex<Slab<()>>,
}

/// A region in a [`Directory`]. Its slot stays taken unless it is [removed](Self::remove).
pub struct Listing {
    directory: Arc<Directory>,
    slot: usize,
    secret: u64,
    is_on_gpu: bool,
}

/// What becomes of a region's memory once it is unmapped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Afterwards {
    /// Its owner goes on using it.
    Kept,
    /// It is a whole allocation, which is freed.
    Discarded,
}

impl Directory {
    /// An empty one.
    pub fn new() -> io::Result<Arc<Self>> {
        let file = SharedFile::create(layout::FILE_BYTES as u64)?;
        let map = file.map(0, layout::FILE_BYTES)?;
        Ok(Arc::new(Self { file, map, slots: Mutex::default() }))
    }

    /// Says which worker has this `index` among those that serve the regions. Only a peer of such a
    /// worker visits.
    pub fn set_worker(&self, index: usize, worker: Option<WorkerId>) {
        if index < layout::WORKERS {
            let id = worker.map_or(0, WorkerId::to_bits);
            self.map.word(layout::worker(index)).store(id, SeqCst);
        }
    }

    /// Opens `region` to whoever has `secret`, unless the directory is full or none of the `allowed`
    /// ways reaches it.
    pub fn list(
        self: &Arc<Self>,
        region: Region,
        secret: u64,
        afterwards: Afterwards,
        allowed: Transports,
    ) -> Option<Listing> {
        let description = describe(region, afterwards, allowed)?;
        let slot = {
            let mut slots = lock(&self.slots);
            (slots.len() < layout::SLOTS).then(|| slots.insert(()))?
        };
        self.map.word(layout::SLOTS_USED).fetch_max(slot as u64 + 1, SeqCst);
        // Pairs with the fence in `Visit::look_up`: whoever reads these words for the slot's last
        // region sees that it has closed.
        fence(Release);
        let words: &[u64] = bytemuck::cast_slice(std::slice::from_ref(&description));
        for (offset, &word) in layout::description(slot).zip(words) {
            self.map.word(offset).store(word, Relaxed);
        }
        // Pairs with `State::is_open`.
        self.map.word(layout::state(slot)).store(secret, Release);
        let is_on_gpu = !region.memory_type().is_host();
        Some(Listing { directory: self.clone(), slot, secret, is_on_gpu })
    }
}

impl Listing {
    /// What its key must carry.
    pub fn id(&self) -> RegionId {
        let (directory, slot) = (self.directory.file.id(), self.slot as u32);
        RegionId { directory, slot, secret: self.secret }
    }

    /// Refuses every access that has not begun.
    pub fn close(&self) {
        // Pairs with `Visit::pin`: either the visitor sees this, or `is_in_use` sees its pin.
        self.set_state(layout::closing(self.secret));
    }

    /// Whether a living visitor has an access in progress. Once closed and not in use, it stays so.
    pub fn is_in_use(&self) -> bool {
        let Directory { file, map, .. } = &*self.directory;
        let rows = map.word(layout::ROWS_USED).load(SeqCst).min(layout::ROWS as u64);
        (0..rows as usize).any(|row| {
            if map.half_word(layout::row(row) + layout::pin(self.slot)).load(SeqCst) == 0 {
                return false;
            }
            let is_alive = file.is_locked(row);
            if !is_alive && self.is_on_gpu {
                await_exit(map.word(layout::pid(row)).load(Relaxed) as i32, LONGEST_EXIT);
            }
            is_alive
        })
    }

    /// Frees the slot of a region that is closed and not in use. Its memory may be freed next.
    pub fn remove(self) {
        self.set_state(layout::FREE);
        lock(&self.directory.slots).remove(self.slot);
    }

    fn set_state(&self, state: u64) {
        self.directory.map.word(layout::state(self.slot)).store(state, SeqCst);
    }
}

fn describe(region: Region, afterwards: Afterwards, allowed: Transports) -> Option<Description> {
    let mut description = Description { length: region.len() as u64, ..Zeroable::zeroed() };
    let is_on_host = region.memory_type().is_host();
    if let Some(place) = heap::locate(region).filter(|_| allowed.contains(Transport::Mapped)) {
        let is_discarded = afterwards == Afterwards::Discarded;
        description.ways = layout::BY_MAPPING | if is_discarded { layout::IS_DISCARDED } else { 0 };
        description.place = place;
    }
    if is_on_host && allowed.contains(Transport::Cma) {
        description.ways |= layout::BY_CMA;
        description.address = region.as_ptr() as u64;
    }
    if !is_on_host
        && allowed.contains(Transport::GpuIpc)
        && let Ok(export) = gpu_copy::export(region)
    {
        (description.ways, description.export) = (layout::BY_GPU_IPC, export);
    }
    (description.ways != 0).then_some(description)
}
