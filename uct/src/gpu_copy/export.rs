//! Describing our device memory so that another process can map it.

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;
use tagwire_ucs::gpu::{Block, Card, Device, IpcHandle};
use tagwire_ucs::memory::{MemoryType, Region};
use tagwire_ucs::sys::fork::PerProcess;

use super::{descriptors, peers, sweep};

/// The frees of allocations this large are looked for at each new export, as well as in each sweep.
const LARGE: usize = 16 << 20;

/// The allocations that we have tried to export, by type and id, until they are seen to be freed.
static EXPORTS: PerProcess<Exports> = PerProcess::new();

type Exports = FxHashMap<(MemoryType, u64), (Block, Option<Export>)>;

/// A place in one process's device memory, in a form that is sent to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Export {
    pub(super) handle: IpcHandle,
    /// The exporter's number for the allocation, pool or chunks. Unlike an address, it never comes back.
    pub(super) id: u64,
    pub(super) offset: u64,
    /// A [`MemoryType`], which tells the vendor.
    pub(super) memory_type: u16,
    pub(super) form: Form,
    /// The exporter's descriptor of the pool.
    pub(super) descriptor: i32,
    pub(super) card: Card,
}

/// What the handle of an [`Export`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Form(u16);

impl Form {
    /// The runtime's IPC handle.
    pub(super) const PLAIN: Self = Self(0);
    /// The name of an allocation in a pool.
    pub(super) const POOL: Self = Self(1);
    /// A list of [chunks](descriptors::Chunks).
    pub(super) const CHUNKS: Self = Self(2);
}

const _: () = assert!(size_of::<Export>() == 104 && align_of::<Export>() == 8);

impl Export {
    /// Whether mapping it takes a descriptor of the exporter's, which is slower and can be refused.
    #[inline]
    pub fn needs_descriptor(&self) -> bool {
        self.form != Form::PLAIN
    }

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

    /// As [`export`], or else by descriptor, for a transfer of a region that it holds.
    #[inline]
    pub(super) fn export_for_transfer(&mut self, region: Region) -> Option<Export> {
        if self.block.has_context() {
            return self.export(region).ok();
        }
        self.block
            .contains(region)
            .then(|| descriptors::export(region, &self.block, self.device.card()))?
    }

    /// As [`export`], for a region that it holds.
    #[inline]
    fn export(&mut self, region: Region) -> Result<Export, &'static str> {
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

/// Whether a transfer could export `region`.
pub fn is_exportable(region: Region) -> bool {
    export(region).is_ok() || descriptors::backing(region).is_some()
}

/// Whether any allocation is being watched for its free.
pub(super) fn is_any() -> bool {
    let has_plain = !EXPORTS.lock().is_empty();
    has_plain || descriptors::is_any()
}

/// Tells our peers of the exported allocations of at least `length` bytes that have been freed.
pub(super) fn report_freed(length: usize) {
    let mut exports = EXPORTS.lock();
    let freed = exports.extract_if(|_, (block, _)| block.length >= length && !block.is_live());
    let ids: Vec<_> = freed.filter_map(|(_, (_, export))| Some(export?.id)).collect();
    drop(exports);
    peers::report_freed(&ids);
}

fn export_whole(block: &Block) -> Result<Export, &'static str> {
    if block.memory_type.is_managed() {
        return Err("managed memory cannot be exported");
    }
    if !block.has_context() {
        return Err("memory from a pool or a virtual range cannot be exported");
    }
    if block.id == 0 {
        return Err("the GPU runtime cannot tell one allocation from the next");
    }
    let key = (block.memory_type, block.id);
    let known = EXPORTS.lock().get(&key).filter(|(known, _)| known == block).map(|it| it.1);
    let whole = known.unwrap_or_else(|| {
        report_freed(LARGE);
        let whole = describe(block).ok();
        EXPORTS.lock().insert(key, (*block, whole));
        sweep::resume();
        whole
    });
    whole.ok_or("the GPU runtime does not export this allocation")
}

#[cold]
fn describe(block: &Block) -> tagwire_ucs::Result<Export> {
    let (handle, card) = (block.export()?, block.device()?.card());
    Ok(Export {
        handle,
        id: block.id,
        offset: 0,
        memory_type: block.memory_type as u16,
        form: Form::PLAIN,
        descriptor: 0,
        card,
    })
}
