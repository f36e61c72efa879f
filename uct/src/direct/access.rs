//! The initiator's side: one link's copies and atomics in its peer's regions.

use std::collections::VecDeque;
use std::sync::Arc;

use tagwire_ucs::Result;
use tagwire_ucs::config::{Transport, Transports};
use tagwire_ucs::memory::{self, Region, Word};
use tagwire_ucs::sys::FileId;

use super::layout::{self, Description, RegionId};
use super::unpinned::Unpinned;
use super::visit::{Entry, Visit};
use crate::gpu_copy::{CopyId, Export, GpuCopies, Imported};
use crate::same_host::{LocalPeer, Locality, MappedRegion, PeerHeap, is_lasting};
use crate::zcopy::{Cma, Role};
use crate::{Path, WorkerId};

/// The most that is copied under one pin, so that unmapping never waits long for a running peer.
const PINNED_BYTES: usize = 1 << 20;

/// Which way an access moves bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// Into the peer's region.
    Put,
    /// Out of it.
    Get,
}

/// One link's way into its peer's regions.
///
/// An access needs its region [attached](Self::attach). One that cannot be made is never an error
/// here: it goes by message instead, and the peer then applies or refuses it.
pub struct DirectAccess {
    /// By slot. An entry stays until its slot is used again.
    attached: Vec<Option<Attached>>,
    visit: Option<Visit>,
    /// The last directory that could not be visited.
    refused: FileId,
    /// The GPU copies in flight, oldest first. Each holds a pin and a mapping.
    on_gpu: VecDeque<(CopyId, u64, Entry, Imported)>,
    heap: PeerHeap,
    cma: Cma,
    peer: Arc<LocalPeer>,
    remote: WorkerId,
    allowed: Transports,
}

struct Attached {
    secret: u64,
    entry: Entry,
    way: Way,
}

enum Way {
    Discarded(Unpinned),
    Mapped(MappedRegion),
    Cma { address: u64, length: u64 },
    Gpu { export: Box<Export>, length: usize },
    OutOfReach,
}

impl DirectAccess {
    pub(crate) fn new(remote: WorkerId, peer: Arc<LocalPeer>, allowed: Transports) -> Self {
        Self {
            attached: Vec::new(),
            visit: None,
            refused: FileId::NONE,
            on_gpu: VecDeque::new(),
            heap: PeerHeap::new(peer.clone()),
            cma: Cma::new(peer.clone()),
            peer,
            remote,
            allowed,
        }
    }

    /// Prepares for accesses to a region, and gives their path: [`Path::Mapped`], [`Path::Cma`] or
    /// [`Path::GpuIpc`]. `id` need not be trusted.
    #[inline]
    pub fn attach(&mut self, id: &RegionId, direction: Direction) -> Option<Path> {
        if find(&self.attached, id).is_none() {
            self.attach_anew(id)?;
        }
        match find(&self.attached, id)?.way {
            Way::Discarded(_) | Way::Mapped(_) => Some(Path::Mapped),
            Way::Cma { .. } => (!self.cma.is_denied(direction.role())).then_some(Path::Cma),
            Way::Gpu { .. } => Some(Path::GpuIpc),
            Way::OutOfReach => None,
        }
    }

    /// The whole of an open region that is mapped.
    pub fn mapping(&self, id: &RegionId) -> Option<MappedRegion> {
        let Attached { entry, way, .. } = find(&self.attached, id)?;
        way.mapped().filter(|_| entry.state().is_open()).cloned()
    }

    /// A region whose copies need no pin.
    #[inline(always)]
    pub fn unpinned(&self, id: &RegionId) -> Option<&Unpinned> {
        if let Way::Discarded(memory) = &find(&self.attached, id)?.way {
            Some(memory)
        } else {
            None
        }
    }

    /// Copies between the host memory `ours` and `offset` of a region of host memory. Returns whether
    /// it could. If not, some of the bytes may have been copied.
    #[inline(always)]
    pub fn copy(&mut self, id: &RegionId, direction: Direction, offset: u64, ours: Region) -> bool {
        let (Some(Attached { entry, way, .. }), Some(visit)) =
            (find(&self.attached, id), &self.visit)
        else {
            return false;
        };
        let mut pieces = (0..ours.len().max(1))
            .step_by(PINNED_BYTES)
            .map(|start| (start, ours.skip(start).take(PINNED_BYTES)));
        match *way {
            Way::Discarded(ref memory) => memory.copy(direction, offset, ours),
            Way::Mapped(ref mapped) => {
                // SAFETY: the mapping stays attached during this call.
                let Some(theirs) = (unsafe { mapped.part(offset, ours.len()) }) else {
                    return false;
                };
                pieces.all(|(start, piece)| {
                    visit.pinning(entry, || direction.copy(piece, theirs.skip(start))).is_some()
                })
            }
            Way::Cma { address, length }
                if length.checked_sub(offset) >= Some(ours.len() as u64) =>
            {
                pieces.all(|(start, piece)| {
                    let theirs = address.wrapping_add(offset + start as u64);
                    visit.pinning(entry, || self.cma.copy(direction.role(), piece, theirs))
                        == Some(true)
                })
            }
            _ => false,
        }
    }

    /// Has `operate` make one atomic operation on the `width` bytes at `offset` of a mapped region.
    #[inline(always)]
    pub fn atomic(
        &self,
        id: &RegionId,
        (offset, width): (u64, usize),
        operate: impl FnOnce(Word<'_>) -> u64,
    ) -> Option<u64> {
        let (Attached { entry, way, .. }, visit) =
            (find(&self.attached, id)?, self.visit.as_ref()?);
        // SAFETY: the mapping stays attached during this call.
        let word = unsafe { way.mapped()?.part(offset, width) }?;
        let Way::Discarded(memory) = way else {
            return visit.pinning(entry, || memory::with_word(word, operate))?;
        };
        visit.pin_for_atomic(entry).then_some(())?;
        let old = memory::with_word(word, operate);
        // If the owner missed our pin, it had not seen this operation when it began to unmap.
        let is_too_late = entry.state().is_gone();
        visit.unpin(entry);
        if is_too_late {
            memory.clear_up(word);
        }
        old.filter(|_| !is_too_late)
    }

    /// Submits a copy between the GPU memory `ours` and `offset` of a region of GPU memory. Returns
    /// whether it could. If so, [`next_copied`](Self::next_copied) reports `transfer`.
    pub fn submit(
        &mut self,
        gpu: &mut GpuCopies,
        transfer: u64,
        (id, direction, offset): (&RegionId, Direction, u64),
        ours: Region,
    ) -> bool {
        let (Some(Attached { entry, way: Way::Gpu { export, length }, .. }), Some(visit)) =
            (find(&self.attached, id), &self.visit)
        else {
            return false;
        };
        // The pin comes first: the handle of memory that has been freed must not be opened.
        if !visit.pin(entry) {
            return false;
        }
        let found =
            gpu.import(transfer, ours, (self.remote, export), *length).and_then(|imported| {
                // SAFETY: the mapping stays in `on_gpu` for as long as the copy runs.
                let whole = unsafe { imported.region() };
                Some((whole.part(offset.try_into().ok()?, ours.len())?, imported))
            });
        let Some((theirs, imported)) = found else {
            visit.unpin(entry);
            gpu.release(transfer);
            return false;
        };
        let (from, to) = direction.ends(ours, theirs);
        self.on_gpu.push_back((gpu.submit(from, to), transfer, entry.clone(), imported));
        true
    }

    /// The oldest submitted copy and its outcome, once `gpu` has seen it complete.
    pub fn next_copied(&mut self, gpu: &mut GpuCopies) -> Option<(u64, Result<()>)> {
        let copied = gpu.take(self.on_gpu.front()?.0)?;
        let (_, transfer, entry, _) = self.on_gpu.pop_front()?;
        self.visit.as_ref()?.unpin(&entry);
        gpu.release(transfer);
        Some((transfer, copied.result))
    }

    /// How many submitted copies have not been reported.
    #[inline]
    pub fn copies_in_flight(&self) -> usize {
        self.on_gpu.len()
    }

    #[inline(never)]
    fn attach_anew(&mut self, id: &RegionId) -> Option<()> {
        if self.visit.is_none() && ![FileId::NONE, self.refused].contains(&id.directory) {
            let file = self.peer.open_file(id.directory)?;
            match file.and_then(|file| Visit::new(&file, self.remote)) {
                Ok(visit) => self.visit = Some(visit),
                Err(cause) => {
                    let is_lasting = is_lasting("reach a peer's regions directly", cause);
                    self.refused = if is_lasting { id.directory } else { FileId::NONE };
                }
            }
        }
        let (entry, description) = self.visit.as_ref()?.look_up(id)?;
        let (way, slot) = (self.choose_way(&entry, &description), id.slot as usize);
        self.attached.resize_with(self.attached.len().max(slot + 1), || None);
        self.attached[slot] = Some(Attached { secret: id.secret, entry, way });
        Some(())
    }

    fn choose_way(&mut self, entry: &Entry, description: &Description) -> Way {
        let Description { length, ways, place, address, export } = *description;
        let offers = |way, transport| ways & way != 0 && self.allowed.contains(transport);
        if offers(layout::BY_MAPPING, Transport::Mapped)
            && let Some(mapped) = self.heap.map(&place, length as usize)
        {
            return match ways & layout::IS_DISCARDED {
                0 => Way::Mapped(mapped),
                _ => Way::Discarded(Unpinned::new(mapped, entry.state().clone())),
            };
        }
        match self.peer.locality() {
            Locality::Visible if offers(layout::BY_CMA, Transport::Cma) => {
                Way::Cma { address, length }
            }
            Locality::Visible if offers(layout::BY_GPU_IPC, Transport::GpuIpc) => {
                Way::Gpu { export: Box::new(export), length: length as usize }
            }
            // Neither of those works within one process.
            _ => Way::OutOfReach,
        }
    }
}

impl Way {
    #[inline(always)]
    fn mapped(&self) -> Option<&MappedRegion> {
        match self {
            Self::Discarded(memory) => Some(memory.mapped()),
            Self::Mapped(mapped) => Some(mapped),
            _ => None,
        }
    }
}

impl Direction {
    /// The source and the destination.
    #[inline(always)]
    fn ends(self, ours: Region, theirs: Region) -> (Region, Region) {
        if self == Self::Put { (ours, theirs) } else { (theirs, ours) }
    }

    #[inline(always)]
    pub(super) fn copy(self, ours: Region, theirs: Region) {
        let (from, to) = self.ends(ours, theirs);
        memory::copy_racing(from, to);
    }

    fn role(self) -> Role {
        if self == Self::Put { Role::Sender } else { Role::Receiver }
    }
}

#[inline(always)]
fn find<'a>(attached: &'a [Option<Attached>], id: &RegionId) -> Option<&'a Attached> {
    attached.get(id.slot as usize)?.as_ref().filter(|attached| attached.secret == id.secret)
}
