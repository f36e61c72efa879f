//! Describing our device memory so that another process can map it.

use std::sync::Mutex;

use bytemuck::{Pod, Zeroable};
use rustc_hash::{FxBuildHasher, FxHashMap};
use tagwire_ucs::gpu::{Block, Card, IpcHandle};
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

/// Describes `region` for [`import`](super::import()), or says why it cannot be exported.
pub fn export(region: Region) -> Result<Export, &'static str> {
    type Known = FxHashMap<(MemoryType, u64, usize), Option<Export>>;
    static KNOWN: Mutex<Known> = Mutex::new(Known::with_hasher(FxBuildHasher));

    let block = exportable_block(region)?;
    let key = (block.memory_type, block.id, block.start);
    let known = lock(&KNOWN).get(&key).copied();
    let whole = known.unwrap_or_else(|| {
        let whole = describe(&block).ok();
        let mut known = lock(&KNOWN);
        if known.len() >= MOST_REMEMBERED {
            known.clear();
        }
        known.insert(key, whole);
        whole
    });
    let whole = whole.ok_or("the GPU runtime does not export this allocation")?;
    Ok(Export { offset: (region.as_ptr() as usize - block.start) as u64, ..whole })
}

fn exportable_block(region: Region) -> Result<Block, &'static str> {
    if region.memory_type().is_host() {
        return Err("it is host memory");
    }
    match Block::of(region) {
        Err(_) => Err("the GPU runtime does not know this memory"),
        Ok(block) if block.memory_type.is_managed() => Err("managed memory cannot be exported"),
        Ok(block) if !block.has_context() => {
            Err("memory from a pool or a virtual range cannot be exported")
        }
        Ok(block) if !block.contains(region) => Err("it is not all in one allocation"),
        Ok(block) if block.id == 0 => {
            Err("the GPU runtime cannot tell one allocation from the next")
        }
        Ok(block) => Ok(block),
    }
}

#[cold]
fn describe(block: &Block) -> tagwire_ucs::Result<Export> {
    let (handle, card) = (block.export()?, block.device()?.card());
    Ok(Export { handle, id: block.id, offset: 0, memory_type: block.memory_type as u64, card })
}
