//! Mapping the host memory that a peer has allocated from its [heap](tagwire_ucs::memory::heap).

use std::io;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tagwire_ucs::memory::Region;
use tagwire_ucs::memory::heap::{Extent, Place};
use tagwire_ucs::sys::FileMap;
use tagwire_ucs::{Error, ErrorKind};

use super::LocalPeer;

/// Past either of these, the mappings that are not in use are dropped. One whose memory the peer has
/// freed costs only address space and page tables.
const MOST_EXTENTS: usize = 64;
const MOST_BYTES: u64 = 64 << 30;

/// The extents of one peer's heap that we have mapped. It holds no descriptor.
pub(crate) struct PeerHeap {
    peer: Arc<LocalPeer>,
    maps: FxHashMap<Extent, Arc<FileMap>>,
    /// Whether mapping has failed in a way that another try would too.
    is_refused: bool,
}

/// Host memory of a peer, mapped for as long as this lives.
#[derive(Clone)]
pub struct MappedRegion {
    region: Region,
    map: Arc<FileMap>,
}

impl PeerHeap {
    pub(crate) fn new(peer: Arc<LocalPeer>) -> Self {
        Self { peer, maps: FxHashMap::default(), is_refused: false }
    }

    /// Maps `length` bytes at `place`, which need not be trusted.
    pub(crate) fn map(&mut self, place: &Place, length: usize) -> Option<MappedRegion> {
        let map = match self.maps.get(&place.extent) {
            Some(map) => map.clone(),
            None => self.add(place.extent)?,
        };
        // SAFETY: the region is kept together with the mapping.
        let region = unsafe { map.region() }.part(place.offset.try_into().ok()?, length)?;
        Some(MappedRegion { region, map })
    }

    #[cold]
    fn add(&mut self, extent: Extent) -> Option<Arc<FileMap>> {
        if self.is_refused {
            return None;
        }
        let bytes: u64 = self.maps.keys().map(|extent| extent.length).sum();
        if self.maps.len() >= MOST_EXTENTS || bytes >= MOST_BYTES {
            self.maps.retain(|_, map| Arc::strong_count(map) > 1);
        }
        let file = self.peer.open_file(extent.file)?;
        match file.and_then(|file| file.map(extent.offset, extent.length as usize)) {
            Ok(map) => Some(self.maps.entry(extent).or_insert(Arc::new(map)).clone()),
            Err(cause) => {
                self.is_refused = is_lasting("map a peer's memory", cause);
                None
            }
        }
    }
}

impl MappedRegion {
    /// The bytes, which the peer may write at any time.
    ///
    /// # Safety
    /// This value, or a clone of it, must outlive every use of the region.
    #[inline(always)]
    pub unsafe fn region(&self) -> Region {
        self.region
    }

    /// Exactly `length` of those bytes from `offset`, if they all lie inside.
    ///
    /// # Safety
    /// As [`region`](Self::region).
    #[inline(always)]
    pub(crate) unsafe fn part(&self, offset: u64, length: usize) -> Option<Region> {
        self.region.part(offset.try_into().ok()?, length)
    }

    /// Gives back to the system the pages that `part` of it touches.
    pub(crate) fn discard(&self, part: Region) {
        self.map.discard(part);
    }
}

/// Logs the failure to do `action`. Returns false if it is a shortage, which may pass.
pub(crate) fn is_lasting(action: &str, cause: io::Error) -> bool {
    let error = Error::system(action, cause);
    tagwire_ucs::debug(&error);
    error.kind() != ErrorKind::Limit
}
