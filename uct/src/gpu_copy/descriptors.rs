//! The descriptors that we keep open for peers to map our exportable pools and virtual ranges.
//!
//! A peer copies one only during a transfer, whose allocation keeps it open.

use std::os::fd::{AsRawFd, OwnedFd};

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;
use tagwire_ucs::debug;
use tagwire_ucs::gpu::cuda::shareable::{self, Backing, Pool};
use tagwire_ucs::gpu::{Block, Card};
use tagwire_ucs::memory::Region;
use tagwire_ucs::sys::fork::PerProcess;

use super::export::Form;
use super::{Export, sweep};

/// A shorter message is quicker through the host than it is to map and unmap.
const LONGEST_RELAYED: usize = 256 << 10;
/// They come out of the program's own limit. Memory that would need more takes a relay.
const MOST_DESCRIPTORS: usize = 128;
const MOST_CHUNKS: usize = 14;

static OPEN: PerProcess<Open> = PerProcess::new();

/// The handle of an [`Export`] of chunks.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Chunks {
    pub(super) bytes_each: u64,
    /// The exporter's descriptor of each, and then -1.
    pub(super) descriptors: [i32; MOST_CHUNKS],
}

#[derive(Default)]
struct Open {
    /// Each with its id.
    pools: FxHashMap<Pool, (u64, OwnedFd)>,
    /// By the ids of their chunks.
    spans: FxHashMap<Vec<u64>, OpenSpan>,
    descriptors: usize,
    last_id: u64,
}

struct OpenSpan {
    id: u64,
    files: Vec<OwnedFd>,
    chunks: Vec<Block>,
}

/// What `region` would be exported from, if it is long enough to gain by that.
pub(super) fn backing(region: Region) -> Option<Backing> {
    (region.len() > LONGEST_RELAYED).then(|| Backing::of(region, MOST_CHUNKS))?
}

/// Describes `region`, which lies in `block` on `card`, for as long as its transfer lasts.
pub(super) fn export(region: Region, block: &Block, card: Card) -> Option<Export> {
    let memory_type = block.memory_type as u16;
    let blank = Export { memory_type, card, ..Export::zeroed() };
    let offset_in = |block: &Block| (region.as_ptr() as usize - block.start) as u64;
    let export = match backing(region)? {
        Backing::Pool(pool) => {
            let (id, descriptor) = OPEN.lock().pool(pool, block)?;
            let handle = shareable::name_in_pool(block).inspect_err(|it| debug(it)).ok()?;
            Export { handle, id, offset: offset_in(block), form: Form::POOL, descriptor, ..blank }
        }
        Backing::Chunks(chunks) => {
            let offset = offset_in(chunks.first()?);
            let (id, handle) = OPEN.lock().span(chunks)?;
            Export { handle: bytemuck::cast(handle), id, offset, form: Form::CHUNKS, ..blank }
        }
    };
    sweep::resume();
    Some(export)
}

/// Whether any is open.
pub(super) fn is_any() -> bool {
    OPEN.lock().descriptors > 0
}

/// Closes those whose memory has been freed, and gives their ids.
pub(super) fn close_freed() -> Vec<u64> {
    let open = &mut *OPEN.lock();
    let freed = open.spans.extract_if(|_, span| !span.chunks.iter().all(Block::is_live));
    let freed: Vec<_> = freed.map(|(_, span)| span).collect();
    open.descriptors -= freed.iter().map(|span| span.files.len()).sum::<usize>();
    freed.iter().map(|span| span.id).collect()
}

/// Closes them all, as there is no peer.
pub(super) fn close_all() {
    let mut open = OPEN.lock();
    *open = Open { last_id: open.last_id, ..Open::default() };
}

impl Open {
    /// The id and the descriptor of the pool of `block`.
    fn pool(&mut self, pool: Pool, block: &Block) -> Option<(u64, i32)> {
        if !self.pools.contains_key(&pool) {
            let file =
                self.has_room(1).then(|| pool.export(block).inspect_err(|it| debug(it)).ok())??;
            let id = self.add(1);
            self.pools.insert(pool, (id, file));
        }
        self.pools.get(&pool).map(|(id, file)| (*id, file.as_raw_fd()))
    }

    fn span(&mut self, chunks: Vec<Block>) -> Option<(u64, Chunks)> {
        let (key, bytes_each): (Vec<_>, _) =
            (chunks.iter().map(|chunk| chunk.id).collect(), chunks.first()?.length as u64);
        if !self.spans.contains_key(&key) {
            let export = || chunks.iter().map(|it| shareable::export_chunk(it).ok()).collect();
            let files: Vec<_> = self.has_room(chunks.len()).then(export).flatten()?;
            let span = OpenSpan { id: self.add(files.len()), files, chunks };
            self.spans.insert(key.clone(), span);
        }
        let span = &self.spans[&key];
        let descriptors =
            std::array::from_fn(|at| span.files.get(at).map_or(-1, OwnedFd::as_raw_fd));
        Some((span.id, Chunks { bytes_each, descriptors }))
    }

    fn has_room(&self, descriptors: usize) -> bool {
        self.descriptors + descriptors <= MOST_DESCRIPTORS
    }

    /// Counts `descriptors` more, and gives an id that is no allocation's.
    fn add(&mut self, descriptors: usize) -> u64 {
        self.descriptors += descriptors;
        self.last_id += 1;
        1 << 63 | self.last_id
    }
}
