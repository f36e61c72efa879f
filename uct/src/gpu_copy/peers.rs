//! This process's links to others on its host, as the tables of exports and imports need them.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use rustc_hash::{FxHashMap, FxHashSet};
use slab::Slab;
use tagwire_ucs::sys::fork::{Origin, PerProcess};

use super::{descriptors, free_log, import, sweep};
use crate::same_host::{LocalPeer, Segment, Side};

static LINKS: PerProcess<Slab<Link>> = PerProcess::new();

/// Keeps a link listed. Dropping it lets go of every mapping of the peer's memory, since we would no
/// longer hear when that is freed.
pub(super) struct Listing {
    key: usize,
    origin: Origin,
}

/// What an exporter has said of its allocations since we last asked.
pub(super) enum Freed {
    These(FxHashSet<u64>),
    /// It has left, or we have missed some of its log.
    Any,
}

struct Link {
    remote: u64,
    segment: Segment,
    peer: Arc<LocalPeer>,
    /// How much of the peer's log we have read.
    position: u64,
}

impl Listing {
    pub(super) fn new(remote: u64, segment: Segment, peer: Arc<LocalPeer>) -> Self {
        let key = LINKS.lock().insert(Link { remote, segment, peer, position: 0 });
        sweep::resume();
        Self { key, origin: Origin::here() }
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        if self.origin.is_here() {
            let mut links = LINKS.lock();
            let link = links.remove(self.key);
            // Inside the lock, or a new link might already have a transfer that needs one.
            if links.is_empty() {
                descriptors::close_all();
            }
            drop(links);
            import::forget(link.remote);
        }
    }
}

/// Whether there is a link.
pub(super) fn is_any() -> bool {
    !LINKS.lock().is_empty()
}

/// A copy of the descriptor `number` of the process of `exporter`.
pub(super) fn copy_descriptor(exporter: u64, number: i32) -> io::Result<OwnedFd> {
    let links = LINKS.lock();
    let process =
        links.iter().find(|(_, it)| it.remote == exporter).and_then(|it| it.1.peer.process());
    let process = process.filter(|process| !process.is_ours());
    process.ok_or(io::ErrorKind::NotConnected)?.copy_descriptor(number)
}

/// Tells every peer that our allocations with these `ids` are gone.
pub(super) fn report_freed(ids: &[u64]) {
    for (_, link) in LINKS.lock().iter() {
        free_log::write(link.segment.free_log(Side::Ours), ids);
    }
}

/// The news from those of `exporters` that we have a link to.
pub(super) fn take_freed(exporters: &FxHashSet<u64>) -> FxHashMap<u64, Freed> {
    let mut news = FxHashMap::default();
    for (_, link) in LINKS.lock().iter_mut().filter(|(_, link)| exporters.contains(&link.remote)) {
        let has_left = link.segment.departure(Side::Theirs).load(SeqCst) != 0;
        let ids = free_log::read(link.segment.free_log(Side::Theirs), &mut link.position);
        let freed = news.entry(link.remote).or_insert_with(|| Freed::These(FxHashSet::default()));
        match (ids.filter(|_| !has_left && !link.peer.has_exited()), freed) {
            (Some(ids), Freed::These(known)) => known.extend(ids),
            (_, freed) => *freed = Freed::Any,
        }
    }
    news
}
