//! Sparing the GPU runtime the same questions for each message of a burst.
//!
//! Nothing about the program's addresses may be remembered for long. But an allocation cannot be
//! freed while a transfer uses it, so each entry lasts until the latest transfer to use it has ended.

use tagwire_ucs::Result;
use tagwire_ucs::gpu::Device;
use tagwire_ucs::memory::Region;

use super::export::KnownAllocation;
use super::{Export, Imported, import};

#[derive(Default)]
pub(super) struct AllocationCache {
    /// Our latest two allocations, for a source and a target, each with its transfer's id.
    ours: [Option<(u64, KnownAllocation)>; 2],
    /// Which of those was used less lately.
    older: usize,
    /// The latest mapping of a peer's allocation, with its transfer's id.
    theirs: Option<(u64, Imported)>,
    /// Each time this wraps, the process's table of mappings is asked, so that it sees the use.
    imports: u8,
}

impl AllocationCache {
    /// The allocation of the GPU memory `region`. If it is new, `on_new` gets its device first.
    #[inline]
    pub(super) fn ours(
        &mut self,
        transfer: u64,
        region: Region,
        on_new: impl FnOnce(&'static Device) -> Result<()>,
    ) -> Result<&mut KnownAllocation> {
        let holds = |entry: &Option<(u64, KnownAllocation)>| {
            entry.as_ref().is_some_and(|(_, allocation)| allocation.holds(region))
        };
        let known = self.ours.iter().position(holds);
        let index = known.unwrap_or(self.older);
        self.older = 1 - index;
        match (known, &mut self.ours[index]) {
            (Some(_), Some((user, allocation))) => {
                *user = transfer;
                Ok(allocation)
            }
            (_, entry) => {
                let allocation = KnownAllocation::of(region)?;
                on_new(allocation.device())?;
                Ok(&mut entry.insert((transfer, allocation)).1)
            }
        }
    }

    /// As [`import()`], with no lock if it is in the same allocation as the last.
    #[inline]
    pub(super) fn theirs(
        &mut self,
        transfer: u64,
        (exporter, export): (u64, &Export),
        length: usize,
        device: &'static Device,
        limit: usize,
    ) -> Option<Imported> {
        self.imports = self.imports.wrapping_add(1);
        if let Some((user, latest)) = self.theirs.as_mut().filter(|_| self.imports != 0)
            && let Some(imported) = latest.beside(export, exporter, length, device)
        {
            *user = transfer;
            return Some(imported);
        }
        // The old mapping may be in the way of the new one.
        self.theirs = None;
        let imported = import(export, exporter, length, device, limit).ok()?;
        self.theirs = Some((transfer, imported.clone()));
        Some(imported)
    }

    /// Forgets whatever only `transfer` still vouches for.
    #[inline]
    pub(super) fn release(&mut self, transfer: u64) {
        for entry in &mut self.ours {
            entry.take_if(|(user, _)| *user == transfer);
        }
        self.theirs.take_if(|(user, _)| *user == transfer);
    }
}
