//! Registering the user's memory: for one piece at a time, unless its owner says when it goes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use nix::errno::Errno;
use tagwire_ucs::memory::Region;
use tagwire_ucs::memory::stable::Keeper;

use super::verbs::sys::ibv_sge;
use super::verbs::{Device, Failure, MemoryRegion};

/// The bytes that all of this process's kept registrations pin.
static KEPT_BYTES: AtomicUsize = AtomicUsize::new(0);

pub(super) struct Registrar {
    keeper: Keeper,
    device: Arc<Device>,
    /// Past this, kept registrations would leave too little for pieces and for new links.
    most_kept: usize,
    has_warned: AtomicBool,
}

/// What keeps a piece registered.
pub(super) enum Lease {
    Own(MemoryRegion),
    Kept(Arc<Kept>),
}

/// The registration of a section of stable memory.
pub(super) struct Kept {
    registration: MemoryRegion,
    length: usize,
}

impl Registrar {
    /// For a process that may lock `lockable` bytes.
    pub(super) fn new(device: Arc<Device>, lockable: usize) -> Self {
        let (keeper, has_warned) = Default::default();
        Self { keeper, device, most_kept: lockable / 2, has_warned }
    }

    pub(super) fn lease(&self, piece: Region, is_written: bool) -> Result<Lease, Failure> {
        match self.keeper.covering(piece, |section| self.keep(section)) {
            Some(kept) => Ok(Lease::Kept(kept)),
            None => self.device.register(piece, is_written).map(Lease::Own),
        }
    }

    /// Says why a message is copied after all. Only a low limit is the user's to mend.
    #[cold]
    pub(super) fn report(&self, failure: Failure) {
        let message = format_args!("a large RDMA message is copied, as {failure}");
        if failure.errno == Errno::ENOMEM && !self.has_warned.swap(true, Relaxed) {
            tagwire_ucs::warn(format_args!("{message}; raise `ulimit -l`"));
        } else {
            tagwire_ucs::debug(message);
        }
    }

    fn keep(&self, section: Region) -> Option<Kept> {
        let length = section.len();
        if KEPT_BYTES.load(Relaxed) + length > self.most_kept {
            return None;
        }
        let registration = self.device.register(section, true).ok()?;
        KEPT_BYTES.fetch_add(length, Relaxed);
        Some(Kept { registration, length })
    }
}

impl Lease {
    pub(super) fn entry(&self, piece: Region) -> ibv_sge {
        match self {
            Self::Own(registration) => registration.entry(piece),
            Self::Kept(kept) => kept.registration.entry(piece),
        }
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        KEPT_BYTES.fetch_sub(self.length, Relaxed);
    }
}
