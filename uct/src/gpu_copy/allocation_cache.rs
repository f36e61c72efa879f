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
}

impl AllocationCache {
    /// The allocation of the GPU memory `region`.
    #[inline]
    pub(super) fn ours(&mut self, transfer: u64, region: Region) -> Result<&mut KnownAllocation> {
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
            (_, entry) => Ok(&mut entry.insert((transfer, KnownAllocation::of(region)?)).1),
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
    ) -> Result<Imported> {
        if let Some((user, latest)) = &mut self.theirs
            && let Some(imported) = latest.beside(export, exporter, length, device)
        {
            *user = transfer;
            return Ok(imported);
        }
        let imported = import(export, exporter, length, device, limit)?;
        self.theirs = Some((transfer, imported.clone()));
        Ok(imported)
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
