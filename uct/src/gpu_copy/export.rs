//! Describing our device memory so that another process can map it.

use std::sync::Mutex;

use bytemuck::{Pod, Zeroable};
use rustc_hash::{FxBuildHasher, FxHashMap};
use tagwire_ucs::gpu::{Block, Card, Device, IpcHandle};
use tagwire_ucs::lock;
use tagwire_ucs::memory::{MemoryType, Region};

/// A handle holds nothing alive, so a full table is simply emptied.
const MOST_REMEMBERED: usize = 4096;

/// A place in one process's device memory, in a form that is sent to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Export {
    pub(super) handle: IpcHandle,
    /// The allocation's number in the exporter. Unlike its address, that never comes back.
    pub(super) id: u64,
    pub(super) offset: u64,
    /// A [`MemoryType`], which tells the vendor.
    pub(super) memory_type: u64,
    card: Card,
}

const _: () = assert!(size_of::<Export>() == 104 && align_of::<Export>() == 8);

impl Export {
    /// Whether the two are on one card.
    pub fn shares_card_with(&self, other: &Self) -> bool {
        (self.memory_type, self.card) == (other.memory_type, other.card)
    }
}

/// One of our GPU allocations. While it is known to live, one query of the runtime serves every
/// region in it.
pub(super) struct KnownAllocation {
    block: Block,
    device: &'static Device,
    /// The export of its first byte, once that has been asked for.
    whole: Option<Result<Export, &'static str>>,
}

impl KnownAllocation {
    /// The allocation in which the GPU memory `region` starts.
    pub(super) fn of(region: Region) -> tagwire_ucs::Result<Self> {
        let block = Block::of(region)?;
        Ok(Self { block, device: block.device()?, whole: None })
    }

    /// Whether `region` starts in it.
    #[inline]
    pub(super) fn holds(&self, region: Region) -> bool {
        self.block.contains(region.take(1))
    }

    /// The device that works on it.
    #[inline]
    pub(super) fn device(&self) -> &'static Device {
        self.device
    }

    /// As [`export`], for a region that it holds.
    #[inline]
    pub(super) fn export(&mut self, region: Region) -> Result<Export, &'static str> {
        let whole = (*self.whole.get_or_insert_with(|| export_whole(&self.block)))?;
        if !self.block.contains(region) {
            return Err("it is not all in one allocation");
        }
        Ok(Export { offset: (region.as_ptr() as usize - self.block.start) as u64, ..whole })
    }
}

/// Describes `region` for [`import`](super::import()), or says why it cannot be exported.
pub fn export(region: Region) -> Result<Export, &'static str> {
    KnownAllocation::of(region).map_err(|_| "no GPU runtime knows this memory")?.export(region)
}

fn export_whole(block: &Block) -> Result<Export, &'static str> {
    type Known = FxHashMap<(MemoryType, u64, usize), Option<Export>>;
    static KNOWN: Mutex<Known> = Mutex::new(Known::with_hasher(FxBuildHasher));

    if block.memory_type.is_managed() {
        return Err("managed memory cannot be exported");
    }
    if !block.has_context() {
        return Err("memory from a pool or a virtual range cannot be exported");
    }
    if block.id == 0 {
        return Err("the GPU runtime cannot tell one allocation from the next");
    }
    let key = (block.memory_type, block.id, block.start);
    let known = lock(&KNOWN).get(&key).copied();
    let whole = known.unwrap_or_else(|| {
        let whole = describe(block).ok();
        let mut known = lock(&KNOWN);
        if known.len() >= MOST_REMEMBERED {
            known.clear();
        }
        known.insert(key, whole);
        whole
    });
    whole.ok_or("the GPU runtime does not export this allocation")
}

#[cold]
fn describe(block: &Block) -> tagwire_ucs::Result<Export> {
    let (handle, card) = (block.export()?, block.device()?.card());
    Ok(Export { handle, id: block.id, offset: 0, memory_type: block.memory_type as u64, card })
}
