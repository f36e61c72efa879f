//! Regions registered for one-sided access.
//!
//! A peer reaches one by a message, which we apply inside the region's lock, or directly, by way of
//! the context's [`Directory`]. Unmapping shuts both doors, and then waits for whoever is inside.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use slab::Slab;
use tagwire_ucs::config::{Transport, Transports};
use tagwire_ucs::memory::stable::Stable;
use tagwire_ucs::memory::{self, Allocation, Region, Span};
use tagwire_ucs::sys::exit;
use tagwire_ucs::sys::fork::{Origin, PerProcess};
use tagwire_ucs::{Error, Result};
use tagwire_uct::WorkerId;
use tagwire_uct::direct::{Afterwards, Directory, Listing};

use super::RemoteKey;
use crate::datatype::{Buffer, MapLock};
use crate::wire::{Access, AtomicOp, Reason};

/// How long unmapping waits for a peer, if the memory can be leaked instead.
const GRACE: Duration = Duration::from_secs(1);
/// The longest sleep between two looks at an access in progress.
const LONGEST_NAP: Duration = Duration::from_millis(10);

/// A region that is open to the peers of every worker of one context, until this is dropped.
///
/// Dropping it waits for the accesses in progress. If it owns the memory it waits only for a second,
/// and then leaks that.
pub struct Registration {
    regions: Arc<Regions>,
    region: Region,
    lock: Arc<MapLock>,
    listing: Option<Listing>,
    /// For the user's own memory. An allocation declares itself.
    stable: Option<Stable>,
    allocation: Option<Allocation>,
    key: RemoteKey,
    origin: Origin,
    is_open: bool,
}

impl Registration {
    /// The key to give to peers.
    pub fn key(&self) -> RemoteKey {
        self.key
    }

    /// Gives the owner's `access` the `length` bytes at `offset`. A peer may be accessing them too.
    pub(crate) fn with_part(
        &self,
        (offset, length): (usize, usize),
        access: impl FnOnce(Region) -> Result<()>,
    ) -> Result<()> {
        let part = self.region.part(offset, length).ok_or_else(|| {
            let size = self.region.len();
            Error::invalid(format!("{length} bytes at offset {offset} overrun a window of {size}"))
        })?;
        self.lock.while_mapped(|| access(part))
    }

    /// Applies an atomic operation to the `width` bytes at `offset`, as a peer would.
    pub(crate) fn atomic(&self, offset: u64, width: usize, operation: AtomicOp) -> Result<u64> {
        self.origin.check()?;
        apply(operation, part(self.region, self.key.access(offset, width)?)?, &self.lock)
    }

    /// Unmaps the region, waiting for at most a second. If it returns false, a peer is still inside,
    /// and the memory must never be freed or used again.
    pub(crate) fn close(&mut self) -> bool {
        self.close_within(GRACE)
    }

    fn close_within(&mut self, limit: Duration) -> bool {
        if !std::mem::take(&mut self.is_open) || !self.origin.is_here() {
            return true;
        }
        self.regions.table.lock().regions.remove(&self.key.id().secret);
        self.lock.unmap();
        self.stable = None;
        if let Some(listing) = &self.listing {
            listing.close();
        }
        let began = Instant::now();
        while self.lock.is_pinned() || self.listing.as_ref().is_some_and(Listing::is_in_use) {
            // At exit the helper thread has stopped, which may be the one to end the access.
            let (limit, waited) =
                (exit::unless_exiting(|| limit).unwrap_or(GRACE), began.elapsed());
            if waited >= limit {
                std::mem::forget(self.allocation.take());
                return false;
            }
            std::thread::sleep((waited / 2).min(LONGEST_NAP));
        }
        if let Some(listing) = self.listing.take() {
            listing.remove();
        }
        true
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.close_within(if self.allocation.is_some() { GRACE } else { Duration::MAX });
    }
}

/// The registered regions of one context.
pub(crate) struct Regions {
    table: PerProcess<Table>,
    allowed: Transports,
}

#[derive(Default)]
struct Table {
    /// By their keys' secrets.
    regions: FxHashMap<u64, (Region, Arc<MapLock>)>,
    workers: Slab<WorkerId>,
    /// Made for the first region.
    directory: Option<Arc<Directory>>,
}

/// One worker's hold on the regions, which it serves until this is dropped.
pub(crate) struct Served {
    regions: Arc<Regions>,
    index: usize,
    origin: Origin,
    /// Whether the worker goes on while its owner is away, as in a call that unmaps.
    is_attended: bool,
    /// The region that was last accessed, which spares a burst the table's lock.
    recent: Option<(u64, (Region, Arc<MapLock>))>,
}

impl Regions {
    pub(crate) fn new(allowed: Transports) -> Self {
        Self { table: PerProcess::new(), allowed }
    }

    /// Opens `region`. If it is all of an `allocation`, that is freed once it is unmapped.
    pub(crate) fn register(
        self: &Arc<Self>,
        region: Region,
        allocation: Option<Allocation>,
    ) -> Result<Registration> {
        let (key, lock) = (RemoteKey::random(region.len())?, Arc::new(MapLock::new()));
        let secret = key.id().secret;
        self.table.lock().regions.insert(secret, (region, lock.clone()));
        let afterwards =
            if allocation.is_some() { Afterwards::Discarded } else { Afterwards::Kept };
        let listing =
            self.directory().and_then(|it| it.list(region, secret, afterwards, self.allowed));
        Ok(Registration {
            regions: self.clone(),
            key: listing.as_ref().map_or(key, |listing| key.listed_as(listing.id())),
            region,
            lock,
            listing,
            stable: if allocation.is_none() { Stable::new(region) } else { None },
            allocation,
            origin: Origin::here(),
            is_open: true,
        })
    }

    pub(crate) fn serve(self: &Arc<Self>, worker: WorkerId) -> Served {
        let mut table = self.table.lock();
        let index = table.workers.insert(worker);
        if let Some(directory) = &table.directory {
            directory.set_worker(index, Some(worker));
        }
        Served {
            regions: self.clone(),
            index,
            origin: Origin::here(),
            is_attended: false,
            recent: None,
        }
    }

    /// Absent if no peer could use it, or the system refuses it. Accesses then go by message.
    fn directory(&self) -> Option<Arc<Directory>> {
        let mut table = self.table.lock();
        let has_local_peers =
            [Transport::Shm, Transport::Loopback].into_iter().any(|it| self.allowed.contains(it));
        if table.directory.is_none() && has_local_peers {
            let directory = Directory::new().inspect_err(|error| {
                tagwire_ucs::debug(format_args!("peers cannot access a region directly: {error}"));
            });
            let directory = directory.ok()?;
            for (index, &worker) in &table.workers {
                directory.set_worker(index, Some(worker));
            }
            table.directory = Some(directory);
        }
        table.directory.clone()
    }

    fn find(&self, key: u64) -> Result<(Region, Arc<MapLock>)> {
        self.table.lock().regions.get(&key).cloned().ok_or_else(denied)
    }
}

impl Served {
    pub(crate) fn is_empty(&self) -> bool {
        self.regions.table.lock().regions.is_empty()
    }

    pub(crate) fn note_attended(&mut self) {
        self.is_attended = true;
    }

    /// The bytes of `access`, for a transfer to or from the peer's `memory`.
    ///
    /// They are normally touched only inside the region's lock, which leaves fragments as the one
    /// path. If a GPU is involved and the link `has_staging`, the transfer pins the region instead.
    /// Unmapping then waits for it, so it must be able to end without a call by our owner.
    pub(super) fn open(
        &mut self,
        access: Access,
        memory: memory::MemoryType,
        has_staging: bool,
    ) -> Result<Buffer> {
        let (is_attended, (region, lock)) = (self.is_attended, self.find(access)?);
        let involves_gpu = !memory.is_host() || !region.memory_type().is_host();
        if involves_gpu && has_staging && is_attended {
            return Ok(Buffer::pinned(region, lock.clone().pin()?));
        }
        Ok(Buffer::behind_lock(region, lock.clone()))
    }

    /// Writes `bytes` without the allocations of [`open`](Self::open).
    pub(super) fn write(&mut self, access: Access, bytes: Span<'_>) -> Result<()> {
        let (region, lock) = self.find(access)?;
        lock.while_mapped(|| bytes.copy_to(region))
    }

    /// Up to 8 bytes, at the start of a word, if they are host memory that is open.
    pub(super) fn read_word(&mut self, access: Access) -> Option<u64> {
        let ((region, lock), mut word) = (self.find(access).ok()?, [0; 8]);
        let bytes = Span::of(region)?;
        let copy = || {
            bytes.copy_to_slice(&mut word);
            Ok(())
        };
        lock.while_mapped(copy).ok().map(|()| u64::from_ne_bytes(word))
    }

    /// Returns the old value.
    pub(super) fn atomic(&mut self, access: Access, operation: AtomicOp) -> Result<u64> {
        let (word, lock) = self.find(access)?;
        apply(operation, word, lock)
    }

    /// The bytes of `access`, and the lock that says whether they are still mapped.
    #[inline]
    fn find(&mut self, access: Access) -> Result<(Region, &Arc<MapLock>)> {
        let (_, (whole, lock)) = match self.recent.take().filter(|(key, _)| *key == access.key) {
            Some(recent) => self.recent.insert(recent),
            None => self.recent.insert((access.key, self.regions.find(access.key)?)),
        };
        Ok((part(*whole, access)?, lock))
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        if self.origin.is_here() {
            let mut table = self.regions.table.lock();
            table.workers.remove(self.index);
            if let Some(directory) = &table.directory {
                directory.set_worker(self.index, None);
            }
        }
    }
}

/// Returns the old value. The processor's own atomics are used, as others may use them too.
fn apply(operation: AtomicOp, word: Region, lock: &MapLock) -> Result<u64> {
    lock.while_mapped(|| memory::with_word(word, |word| operation.apply(word)).ok_or_else(denied))
}

fn part(whole: Region, Access { offset, length, .. }: Access) -> Result<Region> {
    usize::try_from(offset).ok().and_then(|offset| whole.part(offset, length)).ok_or_else(denied)
}

fn denied() -> Error {
    Reason::AccessDenied.to_error()
}
