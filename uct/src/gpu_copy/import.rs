//! Mapping another process's device memory, and keeping the mappings while they are of use.
//!
//! Making one takes up to a millisecond, and dropping one [holds up](blocking) the context's copies
//! until its kernels end. So a mapping stays until its exporter [reports](peers) the memory freed, as
//! it would otherwise keep that on the card.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use tagwire_ucs::gpu::cuda::shareable::{self, ImportedPool};
use tagwire_ucs::gpu::{Card, Device, IpcHandle, Mapping, blocking};
use tagwire_ucs::memory::{MemoryType, Region};
use tagwire_ucs::sys::fork::PerProcess;
use tagwire_ucs::{Error, ErrorKind, Result};

use super::descriptors::Chunks;
use super::export::Form;
use super::peers::{self, Freed};
use super::{Export, sweep};

/// A mapping that has been used this lately stays, even beyond the limit.
const RECENT: Duration = Duration::from_secs(10);

static CACHE: PerProcess<Cache> = PerProcess::new();

/// Bytes of another process, mapped for as long as this lives.
#[derive(Clone)]
pub struct Imported {
    region: Region,
    /// An allocation from a pool, with its name. It is mapped only while transfers use it.
    from_pool: Option<Arc<(IpcHandle, Mapping)>>,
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
        let is_same = self.mapping.key == Key { exporter, id: export.id, device }
            && self.from_pool.as_ref().is_none_or(|it| it.0 == export.handle);
        is_same.then(|| self.clone().narrow(export.offset, length).ok())?
    }

    #[inline]
    fn narrow(self, offset: u64, length: usize) -> Result<Self> {
        let whole = match (self.from_pool.as_deref(), &self.mapping.memory) {
            // SAFETY: the region is kept together with the mapping.
            (Some((_, mapping)), _) | (_, Memory::Mapping(mapping)) => unsafe { mapping.region() },
            (None, Memory::Pool(_)) => Region::EMPTY,
        };
        match usize::try_from(offset).ok().and_then(|offset| whole.part(offset, length)) {
            Some(region) => Ok(Self { region, ..self }),
            None => Err(Error::protocol(format_args!(
                "a range of {length} bytes at offset {offset} in a GPU allocation of {}",
                whole.len()
            ))),
        }
    }
}

/// Maps `length` bytes at `export`, for copies by `device`.
///
/// `exporter` is the id of the peer's worker. If no link joins us to that, the mapping goes soon after
/// its last use. So do the oldest beyond `limit` bytes, but only after 10 s. `export` need not be
/// trusted. [`ErrorKind::WouldBlock`] means that an older mapping may be in the way for now.
pub fn import(
    export: &Export,
    exporter: u64,
    length: usize,
    device: &'static Device,
    limit: usize,
) -> Result<Imported> {
    if export.memory_type != device.memory_type() as u16 {
        return Err(Error::new(
            ErrorKind::Unsupported,
            "the peer's memory is of another GPU vendor",
        ));
    }
    let key = Key { exporter, id: export.id, device };
    let known = CACHE.lock().use_again(key, export);
    let mapping = known.map_or_else(|| map(key, export, limit), Ok)?;
    let from_pool = match &mapping.memory {
        Memory::Pool(pool) => Some(Arc::new((export.handle, pool.map(&export.handle)?))),
        Memory::Mapping(_) => None,
    };
    Imported { region: Region::EMPTY, from_pool, mapping }.narrow(export.offset, length)
}

/// Whether anything is mapped.
pub(super) fn is_any() -> bool {
    !CACHE.lock().entries.is_empty()
}

/// Lets go of the mappings of `exporter`. Each goes when its last copy has ended.
pub(super) fn forget(exporter: u64) {
    let unwanted = CACHE.lock().remove(|key, _| key.exporter == exporter);
    drop(unwanted);
}

/// Lets go of the mappings that are no longer of use.
pub(super) fn sweep() {
    for entry in CACHE.lock().entries.values_mut() {
        let is_in_use = Arc::strong_count(&entry.mapping) > 1;
        entry.idle = if is_in_use { Duration::ZERO } else { entry.idle + sweep::INTERVAL };
    }
    drop_freed();
    let mut cache = CACHE.lock();
    let uses = cache.entries.values().map(|it| (it.idle, it.mapping.memory.size())).collect();
    let too_idle = idle_beyond(uses, cache.limit);
    let unwanted = cache.remove(|_, entry| entry.idle >= too_idle);
    drop(cache);
    drop(unwanted);
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    exporter: u64,
    id: u64,
    device: &'static Device,
}

struct Mapped {
    key: Key,
    memory: Memory,
    /// After `memory`, so that it lasts until the unmap has been queued.
    _card: Arc<()>,
}

enum Memory {
    Mapping(Mapping),
    Pool(ImportedPool),
}

impl Memory {
    fn open(key: Key, export: &Export) -> Result<Self> {
        let copy = |number| {
            peers::copy_descriptor(key.exporter, number)
                .map_err(|error| Error::system("copy a peer's descriptor", error))
        };
        match export.form {
            Form::PLAIN => Mapping::new(key.device, &export.handle).map(Self::Mapping),
            _ if export.card != key.device.card()
                || export.memory_type != MemoryType::Cuda as u16 =>
            {
                Err(Error::new(
                    ErrorKind::Unsupported,
                    "the peer's pool or range is on another card",
                ))
            }
            Form::POOL => {
                ImportedPool::new(key.device, copy(export.descriptor)?.as_fd()).map(Self::Pool)
            }
            Form::CHUNKS => {
                let Chunks { bytes_each, descriptors } = bytemuck::cast(export.handle);
                let numbers = descriptors.into_iter().take_while(|&number| number >= 0);
                let files: Vec<_> = numbers.map(copy).collect::<Result<_>>()?;
                shareable::map_chunks(key.device, &files, bytes_each as usize).map(Self::Mapping)
            }
            _ => Err(Error::protocol("GPU memory of an unknown form")),
        }
    }

    fn size(&self) -> usize {
        if let Self::Mapping(mapping) = self { mapping.size() } else { 0 }
    }
}

struct Entry {
    mapping: Arc<Mapped>,
    handle: IpcHandle,
    /// The sweeps since its last use, as a time.
    idle: Duration,
}

/// Entries are dropped after the lock is, as that may start a thread.
#[derive(Default)]
struct Cache {
    entries: FxHashMap<Key, Entry>,
    /// For each card, a count of our mappings of its memory, whether or not they have an entry.
    cards: FxHashMap<Card, Arc<()>>,
    /// That of the latest new mapping.
    limit: usize,
}

#[cold]
fn map(key: Key, export: &Export, limit: usize) -> Result<Arc<Mapped>> {
    // CUDA refuses while we still map what the exporter had at that address before. Unmapping that
    // now could wait for a kernel, so the caller is to take another path until a sweep has done it.
    let others = CACHE.lock().cards.get(&export.card).map_or(0, |it| Arc::strong_count(it) - 1);
    let may_be_in_the_way = !export.needs_descriptor() && (others > 0 || blocking::is_working());
    let memory = Memory::open(key, export).map_err(|error| {
        let kind = if may_be_in_the_way { ErrorKind::WouldBlock } else { error.kind() };
        Error::new(kind, error.to_string())
    })?;
    let mut cache = CACHE.lock();
    cache.cards.retain(|_, count| Arc::strong_count(count) > 1);
    let _card = cache.cards.entry(export.card).or_default().clone();
    let mapping = Arc::new(Mapped { key, memory, _card });
    cache.limit = limit;
    let entry = Entry { mapping: mapping.clone(), handle: export.handle, idle: Duration::ZERO };
    let replaced = cache.entries.insert(key, entry);
    let total: usize = cache.entries.values().map(|it| it.mapping.memory.size()).sum();
    drop(cache);
    drop(replaced);
    // A peer that allocates, sends and frees in a loop must not fill the card between two sweeps.
    if total > limit {
        drop_freed();
    }
    sweep::resume();
    Ok(mapping)
}

fn drop_freed() {
    let exporters = CACHE.lock().entries.keys().map(|key| key.exporter).collect();
    let news = peers::take_freed(&exporters);
    let unwanted = CACHE.lock().remove(|key, entry| match news.get(&key.exporter) {
        Some(Freed::These(ids)) => ids.contains(&key.id),
        Some(Freed::Any) => true,
        None => entry.idle > sweep::INTERVAL,
    });
    drop(unwanted);
}

/// The idle time from which mappings must go for the rest to fit in `limit`, given the idle time and
/// the size of each.
fn idle_beyond(mut uses: Vec<(Duration, usize)>, limit: usize) -> Duration {
    uses.sort_unstable();
    let mut total = 0;
    let first_over = uses.into_iter().find(|(_, size)| {
        total += size;
        total > limit
    });
    first_over.map_or(Duration::MAX, |(idle, _)| idle.max(RECENT))
}

impl Cache {
    #[inline]
    fn use_again(&mut self, key: Key, export: &Export) -> Option<Arc<Mapped>> {
        let is_same =
            |entry: &&mut Entry| export.form == Form::POOL || entry.handle == export.handle;
        let entry = self.entries.get_mut(&key).filter(is_same)?;
        entry.idle = Duration::ZERO;
        Some(entry.mapping.clone())
    }

    fn remove(&mut self, is_unwanted: impl Fn(&Key, &Entry) -> bool) -> Vec<(Key, Entry)> {
        self.entries.extract_if(|key, entry| is_unwanted(key, entry)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_go_beyond_the_limit_but_none_that_was_used_lately() {
        let uses =
            [(60, 3), (1, 3), (0, 3), (30, 3)].map(|(s, size)| (Duration::from_secs(s), size));
        let seconds = [12, 11, 8, 4, 0].map(|limit| idle_beyond(uses.to_vec(), limit).as_secs());
        assert_eq!(seconds, [u64::MAX, 60, 30, 10, 10]);
    }
}
