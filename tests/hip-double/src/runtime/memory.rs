//! The addresses that the program is given, and what stands behind each.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use super::arena::{Extent, Name};
use super::{DEVICE, Failure, Result, card_of, has_peer_access, require, streams};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Device,
    Managed,
    Pool,
    Imported,
    PinnedHost,
    RegisteredHost,
}

#[derive(Clone)]
pub(super) struct Block {
    pub(super) kind: Kind,
    pub(super) id: u32,
    pub(super) device: i32,
    pub(super) length: usize,
    /// The address under which it was looked up, which for host memory may be either of these.
    pub(super) start: usize,
    /// The device's address for it. Touching that faults.
    pub(super) on_device: usize,
    /// Where the bytes are.
    pub(super) on_host: usize,
    extent: Option<Arc<Extent>>,
    /// Where it was imported from.
    name: Option<Name>,
}

/// Bytes that queued work can touch. It keeps them, as a real free waits for that work.
pub(super) struct Bytes {
    address: usize,
    _extent: Option<Arc<Extent>>,
}

struct Table {
    blocks: BTreeMap<usize, Block>,
    /// Reserved ranges, as length and start, that no block has now.
    freed: Vec<(usize, usize)>,
    last_id: u32,
}

fn table() -> MutexGuard<'static, Table> {
    static TABLE: Mutex<Table> =
        Mutex::new(Table { blocks: BTreeMap::new(), freed: Vec::new(), last_id: 0 });
    TABLE.lock().expect("a panic here aborts")
}

impl Bytes {
    pub(super) fn start(&self) -> *mut u8 {
        self.address as _
    }
}

impl Block {
    pub(super) fn is_host(&self) -> bool {
        matches!(self.kind, Kind::PinnedHost | Kind::RegisteredHost)
    }
}

pub(super) fn find(address: usize) -> Result<Block> {
    let table = table();
    let below = table.blocks.range(..=address).next_back().map(|(_, block)| block);
    below.filter(|it| address - it.start < it.length).cloned().ok_or(Failure::InvalidValue)
}

/// An address that is in no block is taken for pageable memory.
pub(super) fn bytes(address: usize, length: usize) -> Result<Bytes> {
    let Ok(block) = find(address) else { return Ok(Bytes { address, _extent: None }) };
    let offset = address - block.start;
    require(length <= block.length - offset, Failure::InvalidValue)?;
    Ok(Bytes { address: block.on_host + offset, _extent: block.extent })
}

pub(super) fn allocate(kind: Kind, length: usize) -> Result<usize> {
    add_extent(kind, Extent::new(length)?)
}

pub(super) fn register(start: usize, length: usize) -> Result {
    require(start != 0 && length > 0, Failure::InvalidValue)?;
    require(find(start).is_err() && find(start + length - 1).is_err(), Failure::AlreadyRegistered)?;
    add(Kind::RegisteredHost, start, length, None).map(drop)
}

pub(super) fn export(start: usize) -> Result<Name> {
    let block = find(start)?;
    require(block.kind == Kind::Device && block.start == start, Failure::InvalidValue)?;
    let mut name = block.extent.and_then(|extent| extent.name()).ok_or(Failure::InvalidValue)?;
    (name[4], name[5]) = (card_of(block.device), start as u64);
    Ok(name)
}

pub(super) fn import(name: Name) -> Result<usize> {
    let [process, _, _, offset, card, address, ..] = name;
    require(has_peer_access(card, card_of(DEVICE.get())), Failure::PeerAccessUnsupported)?;
    let is_in_the_way = |old: Name| (old[0], old[5]) == (process, address) && old[3] != offset;
    let is_clear = !table().blocks.values().filter_map(|it| it.name).any(is_in_the_way);
    require(is_clear, Failure::AlreadyMapped)?;
    let start = add_extent(Kind::Imported, Extent::open(name)?)?;
    table().blocks.entry(start).and_modify(|block| block.name = Some(name));
    Ok(start)
}

/// Fails for pool memory and memory on a card that has no access to it.
pub(super) fn check_plain_copy(from: usize, to: usize) -> Result {
    let (Ok(from), Ok(to)) = (find(from), find(to)) else { return Ok(()) };
    let kinds = [from.kind, to.kind];
    let needs_access = kinds.contains(&Kind::Pool)
        && kinds.iter().all(|kind| matches!(kind, Kind::Pool | Kind::Device));
    let has_access = has_peer_access(card_of(from.device), card_of(to.device));
    require(has_access || !needs_access, Failure::InvalidValue)
}

pub(super) fn imported_bytes() -> usize {
    table().blocks.values().filter(|it| it.kind == Kind::Imported).map(|it| it.length).sum()
}

pub(super) fn remove(start: usize, kinds: &[Kind]) -> Result {
    let block = find(start)?;
    require(block.start == start && kinds.contains(&block.kind), Failure::InvalidValue)?;
    let _held = streams::drain_and_hold();
    let mut table = table();
    table.blocks.remove(&block.on_device);
    table.blocks.remove(&block.on_host);
    table.freed.push((block.length, block.on_device));
    Ok(())
}

fn add_extent(kind: Kind, extent: Extent) -> Result<usize> {
    add(kind, extent.bytes.as_ptr() as usize, extent.bytes.len(), Some(Arc::new(extent)))
}

fn add(kind: Kind, on_host: usize, length: usize, extent: Option<Arc<Extent>>) -> Result<usize> {
    let mut table = table();
    let on_device = match table.freed.iter().rposition(|&(freed, _)| freed == length) {
        Some(index) => table.freed.remove(index).1,
        None => reserve(length)?,
    };
    table.last_id += 1;
    let (id, device) = (table.last_id, DEVICE.get());
    let block = Block {
        kind,
        id,
        device,
        length,
        start: on_device,
        on_device,
        on_host,
        extent,
        name: None,
    };
    table.blocks.insert(on_device, block.clone());
    if !block.is_host() {
        return Ok(on_device);
    }
    table.blocks.insert(on_host, Block { start: on_host, ..block });
    Ok(on_host)
}

fn reserve(length: usize) -> Result<usize> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: a new mapping that nothing may touch.
    let start = unsafe { libc::mmap(std::ptr::null_mut(), length, libc::PROT_NONE, flags, -1, 0) };
    require(start != libc::MAP_FAILED, Failure::OutOfMemory).map(|()| start as usize)
}
