//! All the GPU work of one worker, which its links share.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;
use tagwire_ucs::config::Config;
use tagwire_ucs::gpu::Device;
use tagwire_ucs::memory::Region;
use tagwire_ucs::{Error, ErrorKind, Result, debug};

use super::allocation_cache::AllocationCache;
use super::export::KnownAllocation;
use super::{Copied, Copier, Export, Imported};
use crate::WorkerId;

/// Forgetting a refusal costs only one more try, so a full table is simply emptied.
const MOST_REFUSALS: usize = 4096;

/// The failures to map that say nothing about the next try.
const PASSING: [ErrorKind; 4] =
    [ErrorKind::WouldBlock, ErrorKind::Limit, ErrorKind::Protocol, ErrorKind::Unsupported];

/// The ticket of a copy whose outcome counts toward that of the next.
const NOT_LAST: u64 = u64::MAX;

/// One worker's [`Copier`], and what it knows of the allocations that transfers are using.
///
/// A transfer names itself by an id, and must be [released](Self::release) before its buffer is.
pub struct GpuCopies {
    copier: Copier,
    allocations: AllocationCache,
    import_limit: usize,
    /// The peers whose memory cannot be mapped for a device of ours; if true, only by descriptor.
    refusals: FxHashSet<(WorkerId, &'static Device, bool)>,
    submitted: u64,
    /// The outcomes from the copy numbered `first_done` on, until each is taken.
    done: VecDeque<Option<Copied>>,
    first_done: u64,
    just_done: Vec<Copied>,
    /// The first failure among the parts of the next outcome.
    failure: Option<Error>,
}

/// Names a copy until its outcome is [taken](GpuCopies::take), as it must be.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CopyId(u64);

impl GpuCopies {
    /// If the thread has a GPU context, this loads the copy kernel there, so that no transfer has to.
    pub fn new(config: &Config) -> Self {
        if let Some(device) = Device::in_use() {
            device.load_kernel();
        }
        Self {
            copier: Copier::new(config.gpu_busy),
            allocations: AllocationCache::default(),
            import_limit: config.gpu_import_limit,
            refusals: FxHashSet::default(),
            submitted: 0,
            done: VecDeque::new(),
            first_done: 0,
            just_done: Vec::new(),
            failure: None,
        }
    }

    /// Loads what copies need in the context of the GPU memory `near`. The first time, that waits
    /// for the kernels running there.
    pub fn warm_up(&mut self, near: Region) -> Result<()> {
        self.copier.warm_up(Device::near(near)?)
    }

    /// Has another thread do the same for a transfer's buffer, whether or not it needs it, so that no
    /// later one has to wait. Returns false until that is over.
    #[inline]
    pub fn prepare(&mut self, transfer: u64, region: Region) -> Result<bool> {
        self.allocation(transfer, region)?.device().request_kernel()
    }

    /// Whether it is known that the memory of `peer` cannot be mapped for our GPU memory `near`.
    #[inline]
    pub fn is_refused(&mut self, transfer: u64, near: Region, peer: WorkerId) -> bool {
        !self.refusals.is_empty()
            && (self.allocations.ours(transfer, near))
                .is_ok_and(|ours| self.refusals.contains(&(peer, ours.device(), false)))
    }

    /// Whether `export` of `peer` needs a descriptor, and is known to be out of reach of `near`: it is
    /// on another card, or we have been refused before.
    #[inline]
    pub fn lacks_descriptor(
        &mut self,
        transfer: u64,
        near: Region,
        (peer, export): (WorkerId, &Export),
    ) -> bool {
        export.needs_descriptor()
            && self.allocations.ours(transfer, near).is_ok_and(|ours| {
                ours.device().card() != export.card
                    || self.refusals.contains(&(peer, ours.device(), true))
            })
    }

    /// How another process can import the GPU memory `region`, if it can.
    #[inline]
    pub fn export(&mut self, transfer: u64, region: Region) -> Option<Export> {
        self.allocation(transfer, region).ok()?.export_for_transfer(region)
    }

    /// Whether [`export`](Self::export) would give anything.
    #[inline]
    pub fn is_exportable(&mut self, transfer: u64, region: Region) -> bool {
        self.export(transfer, region).is_some()
    }

    /// Notes that `transfer` has ended, so that its memory may now be freed.
    #[inline]
    pub fn release(&mut self, transfer: u64) {
        self.allocations.release(transfer);
    }

    /// Finds out which copies have completed. It does not block.
    #[inline]
    pub fn poll(&mut self) {
        if !self.copier.is_idle() {
            self.copier.poll(&mut self.just_done);
            for mut copied in self.just_done.drain(..) {
                if let Some(failure) = self.failure.take() {
                    copied.result = Err(failure);
                }
                match copied.ticket {
                    NOT_LAST => self.failure = copied.result.err(),
                    _ => self.done.push_back(Some(copied)),
                }
            }
        }
    }

    /// Issues the copies that have been submitted, unless they had better wait for company.
    #[inline]
    pub fn launch_if_due(&mut self, may_get_more: bool) {
        self.copier.launch_if_due(may_get_more);
    }

    /// The longest message that is quicker through the host, as kernels keep the card busy. It is
    /// zero if they do not.
    #[inline]
    pub fn longest_detour(&self) -> usize {
        self.copier.longest_detour()
    }

    /// Whether no copy is waiting or running.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.copier.is_idle()
    }

    /// Maps `length` bytes that a peer exported, for copies to or from our GPU memory `near`.
    #[inline]
    pub(crate) fn import(
        &mut self,
        transfer: u64,
        near: Region,
        (exporter, export): (WorkerId, &Export),
        length: usize,
    ) -> Option<Imported> {
        let device = self.allocation(transfer, near).ok()?.device();
        let refusal = (exporter, device, export.needs_descriptor());
        if !self.refusals.is_empty() && self.refusals.contains(&refusal) {
            return None;
        }
        let source = (exporter.to_bits(), export);
        let imported = self.allocations.theirs(transfer, source, length, device, self.import_limit);
        if imported.as_ref().is_err_and(|error| !PASSING.contains(&error.kind())) {
            if self.refusals.len() >= MOST_REFUSALS {
                self.refusals.clear();
            }
            self.refusals.insert(refusal);
        }
        imported.inspect_err(|it| debug(it)).ok()
    }

    #[inline]
    pub(crate) fn submit(&mut self, from: Region, to: Region) -> CopyId {
        let id = self.next_id();
        self.copier.submit(from, to, id.0);
        id
    }

    /// Submits the copies that fill `flat` from the front of `parts`. They have one outcome.
    pub(super) fn gather(&mut self, parts: impl Iterator<Item = Region>, flat: Region) -> CopyId {
        self.submit_all(beside(parts, flat))
    }

    /// The same in the other direction.
    pub(super) fn scatter(&mut self, flat: Region, parts: impl Iterator<Item = Region>) -> CopyId {
        self.submit_all(beside(parts, flat).map(|(part, flat)| (flat, part)))
    }

    /// Submits a copy between a transfer's GPU memory and pinned host memory.
    pub(super) fn submit_staged(&mut self, transfer: u64, from: Region, to: Region) -> CopyId {
        let on_gpu = if to.memory_type().is_host() { from } else { to };
        let Ok(device) = self.allocation(transfer, on_gpu).map(|it| it.device()) else {
            return self.submit(from, to);
        };
        let id = self.next_id();
        self.copier.submit_staged(device, from, to, id.0);
        id
    }

    /// Issues the copies that have been submitted. `is_last` is false if more are about to follow.
    pub(super) fn launch(&mut self, is_last: bool) {
        if is_last { self.copier.launch() } else { self.copier.launch_before_more() }
    }

    /// The outcome of a copy, once [`poll`](Self::poll) has seen it complete. They do so in order.
    #[inline]
    pub(crate) fn take(&mut self, CopyId(id): CopyId) -> Option<Copied> {
        let copied = self.done.get_mut((id - self.first_done) as usize)?.take();
        while self.done.pop_front_if(|outcome| outcome.is_none()).is_some() {
            self.first_done += 1;
        }
        copied
    }

    #[inline]
    fn allocation(&mut self, transfer: u64, region: Region) -> Result<&mut KnownAllocation> {
        self.allocations.ours(transfer, region)
    }

    fn submit_all(&mut self, mut copies: impl Iterator<Item = (Region, Region)>) -> CopyId {
        let mut last = copies.next().unwrap_or((Region::EMPTY, Region::EMPTY));
        for next in copies {
            let (from, to) = std::mem::replace(&mut last, next);
            self.copier.submit(from, to, NOT_LAST);
        }
        self.submit(last.0, last.1)
    }

    #[inline]
    fn next_id(&mut self) -> CopyId {
        self.submitted += 1;
        CopyId(self.submitted - 1)
    }
}

/// Each of `parts` with its place in `flat`, as far as that goes.
pub(super) fn beside(
    parts: impl Iterator<Item = Region>,
    mut flat: Region,
) -> impl Iterator<Item = (Region, Region)> {
    parts.map_while(move |part| {
        let place = flat.take(part.len());
        flat = flat.skip(place.len());
        (!place.is_empty()).then_some((part.take(place.len()), place))
    })
}
