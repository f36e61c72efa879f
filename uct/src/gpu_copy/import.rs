//! Mapping another process's device memory, and keeping the mappings while they are of use.
//!
//! Making one takes up to a millisecond, but it keeps the exporter's memory alive even after that is
//! freed. So they are kept within a limit, and most only until they have been idle for a moment.
//!
//! Dropping one has a price that the runtimes give no way round. It waits for the kernels running in
//! its context, and CUDA holds up that context's other launches meanwhile, our copies among them.
//! That is why the latest few stay even when idle.

use std::cmp::Reverse;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use tagwire_ucs::gpu::{Device, IpcHandle, Mapping};
use tagwire_ucs::memory::Region;
use tagwire_ucs::{Error, ErrorKind, Result, helper, lock};

use super::Export;

/// A mapping goes after one to two of these without use.
const SWEEP_INTERVAL: Duration = Duration::from_millis(400);
/// How much stays mapped however long it is idle: a few peers' relay areas and small buffers.
const RESIDENT_BYTES: usize = 256 << 20;

static CACHE: Mutex<Cache> =
    Mutex::new(Cache { entries: FxHashMap::with_hasher(FxBuildHasher), uses: 0, swept_at: None });

/// Bytes of another process, mapped for as long as this lives.
#[derive(Clone)]
pub struct Imported {
    region: Region,
    mapping: Arc<Mapped>,
}

impl Imported {
    /// The bytes.
    ///
    /// # Safety
    /// This value, or a clone of it, must outlive every use of the region.
    #[inline]
    pub unsafe fn region(&self) -> Region {
        self.region
    }

    /// As [`import`] with no lock, if `export` is in the same allocation as this.
    #[inline]
    pub fn beside(
        &self,
        export: &Export,
        exporter: u64,
        length: usize,
        device: &'static Device,
    ) -> Option<Self> {
        let is_same = self.mapping.key == Key { exporter, id: export.id, device };
        is_same.then(|| Self::part(self.mapping.clone(), export.offset, length).ok())?
    }

    #[inline]
    fn part(mapping: Arc<Mapped>, offset: u64, length: usize) -> Result<Self> {
        // SAFETY: the region is kept together with the mapping.
        let whole = unsafe { mapping.memory.region() };
        match usize::try_from(offset).ok().and_then(|offset| whole.part(offset, length)) {
            Some(region) => Ok(Self { region, mapping }),
            None => Err(Error::protocol(format_args!(
                "a range of {length} bytes at offset {offset} in a GPU allocation of {}",
                whole.len()
            ))),
        }
    }
}

/// Maps `length` bytes at `export`, for copies by `device`.
///
/// `exporter` is any number that no other process, past or present, exports under.
/// To make room within `limit` bytes for a new mapping, idle ones are dropped, the oldest first.
/// Those in use are never dropped, so they alone may exceed it. `export` need not be trusted.
pub fn import(
    export: &Export,
    exporter: u64,
    length: usize,
    device: &'static Device,
    limit: usize,
) -> Result<Imported> {
    if export.memory_type != device.memory_type() as u64 {
        return Err(Error::new(
            ErrorKind::Unsupported,
            "the peer's memory is of another GPU vendor",
        ));
    }
    let key = Key { exporter, id: export.id, device };
    let known = lock(&CACHE).use_again(key, &export.handle);
    let mapping = known.map_or_else(|| map(key, &export.handle, limit), Ok)?;
    Imported::part(mapping, export.offset, length)
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    exporter: u64,
    id: u64,
    device: &'static Device,
}

struct Mapped {
    key: Key,
    memory: Mapping,
}

struct Entry {
    mapping: Arc<Mapped>,
    handle: IpcHandle,
    last_use: u64,
}

impl Entry {
    fn is_idle(&self) -> bool {
        Arc::strong_count(&self.mapping) == 1
    }
}

/// Unmapping can wait for the program's kernels, so entries are dropped after the lock is.
struct Cache {
    entries: FxHashMap<Key, Entry>,
    /// The clock of `last_use`.
    uses: u64,
    /// That clock at the last sweep, if another is due.
    swept_at: Option<u64>,
}

#[cold]
fn map(key: Key, handle: &IpcHandle, limit: usize) -> Result<Arc<Mapped>> {
    // CUDA refuses while we map what was at that address before, or map it in another context.
    // That is likely this exporter's, but may be from another worker of its process.
    let retry_without = |error, may_be_in_the_way: &dyn Fn(&Key) -> bool| {
        let in_the_way = lock(&CACHE).remove_idle(|other, _| may_be_in_the_way(other));
        if in_the_way.is_empty() {
            return Err(error);
        }
        drop(in_the_way);
        Mapping::new(key.device, handle)
    };
    let mapping = Mapping::new(key.device, handle)
        .or_else(|error| retry_without(error, &|other| other.exporter == key.exporter))
        .or_else(|error| retry_without(error, &|_| true))
        .map(|memory| Arc::new(Mapped { key, memory }))?;
    let mut cache = lock(&CACHE);
    cache.plan_sweep(limit.min(RESIDENT_BYTES))?;
    cache.uses += 1;
    let entry = Entry { mapping: mapping.clone(), handle: *handle, last_use: cache.uses };
    let unwanted = (cache.entries.insert(key, entry), cache.shrink_to(limit));
    drop(cache);
    drop(unwanted);
    Ok(mapping)
}

fn sweep(resident_bytes: usize) {
    let mut cache = lock(&CACHE);
    let swept_at = cache.swept_at.take().unwrap_or(0);
    let excess = cache.beyond(resident_bytes);
    let unwanted = cache
        .remove_idle(|_, entry| entry.last_use <= swept_at && excess.contains(&entry.last_use));
    if unwanted.len() < excess.len() {
        // If this fails, the next new mapping tries again.
        let _ = cache.plan_sweep(resident_bytes);
    }
    drop(cache);
    drop(unwanted);
}

impl Cache {
    #[inline]
    fn use_again(&mut self, key: Key, handle: &IpcHandle) -> Option<Arc<Mapped>> {
        let entry = self.entries.get_mut(&key).filter(|entry| entry.handle == *handle)?;
        self.uses += 1;
        entry.last_use = self.uses;
        Some(entry.mapping.clone())
    }

    fn plan_sweep(&mut self, resident_bytes: usize) -> Result<()> {
        if self.swept_at.is_none() {
            helper::after(SWEEP_INTERVAL, move || sweep(resident_bytes))?;
            self.swept_at = Some(self.uses);
        }
        Ok(())
    }

    /// The `last_use` of each entry that finds no place in `room` bytes, if the latest choose first.
    fn beyond(&self, mut room: usize) -> FxHashSet<u64> {
        let mut entries: Vec<_> = self.entries.values().collect();
        entries.sort_unstable_by_key(|entry| Reverse(entry.last_use));
        let mut fits = |size| room.checked_sub(size).map(|rest| room = rest).is_some();
        entries.iter().filter(|it| !fits(it.mapping.memory.size())).map(|it| it.last_use).collect()
    }

    fn remove_idle(&mut self, is_unwanted: impl Fn(&Key, &Entry) -> bool) -> Vec<(Key, Entry)> {
        self.entries.extract_if(|key, entry| entry.is_idle() && is_unwanted(key, entry)).collect()
    }

    fn shrink_to(&mut self, limit: usize) -> Vec<Entry> {
        let size = |entry: &Entry| entry.mapping.memory.size();
        let mut total: usize = self.entries.values().map(size).sum();
        let mut unwanted = Vec::new();
        while total > limit {
            let idle = self.entries.iter().filter(|(_, entry)| entry.is_idle());
            let oldest = idle.min_by_key(|(_, entry)| entry.last_use).map(|(&key, _)| key);
            let Some(entry) = oldest.and_then(|key| self.entries.remove(&key)) else { break };
            total -= size(&entry);
            unwanted.push(entry);
        }
        unwanted
    }
}
