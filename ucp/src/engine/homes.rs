//! Sparing the GPU runtime the same questions for each message of a burst.
//!
//! Nothing about the program's addresses may be remembered for long. But an allocation cannot be
//! freed while a transfer uses it, so what was learnt of it holds until then.

use tagwire_ucs::Result;
use tagwire_ucs::gpu::Device;
use tagwire_ucs::memory::Region;
use tagwire_uct::LinkId;
use tagwire_uct::gpu::{self, Export, Home, Imported};

use super::Core;
use crate::wire::Site;

#[derive(Default)]
pub(super) struct Homes {
    /// The allocations of the latest send and the latest receive, each with that transfer's number.
    ours: [Option<(u64, Home)>; 2],
    /// The number of the latest transfer that mapped a peer's.
    importer: u64,
    /// Each time this wraps the cache of mappings is asked, so that it sees which is in use.
    imports: u8,
}

impl Core {
    /// Whether a transfer's buffer may be touched yet. A GPU context's first transfer loads our
    /// kernel, whether or not it needs it, so that no later one has to wait for that.
    pub(super) fn prepare(&mut self, key: usize) -> Result<bool> {
        let buffer = &mut self.transfers[key].buffer;
        if buffer.is_immediate() {
            return Ok(true);
        }
        if !buffer.is_ready()? {
            return Ok(false);
        }
        match buffer.contiguous() {
            // An empty part may start just past its allocation.
            Some(region) if region.is_empty() || region.memory_type().is_host() => {}
            Some(region) => _ = self.home(key, region)?,
            None => {
                if let Some(region) = buffer.gpu_regions().next() {
                    self.copier.warm_up(Device::near(region)?)?;
                }
            }
        }
        Ok(true)
    }

    /// How another process can get at `region`, which is the buffer of a transfer.
    pub(super) fn site_of(&mut self, key: usize, region: Region) -> Site {
        Site::of(region, || self.home(key, region).ok()?.export(region).ok())
    }

    /// Maps `length` bytes at `export`, which the peer of `link` gave, for copies by `device`.
    pub(super) fn import(
        &self,
        link: LinkId,
        export: &Export,
        length: usize,
        device: &'static Device,
    ) -> Option<Imported> {
        let exporter = self.peers[link].remote.to_bits();
        let latest = self.key_of(self.homes.importer).map(|key| &self.transfers[key]);
        let beside =
            latest.and_then(|it| it.imported.as_ref()?.beside(export, exporter, length, device));
        let limit = self.context.config().gpu_import_limit;
        beside.or_else(|| gpu::import(export, exporter, length, device, limit).ok())
    }

    /// Has a transfer hold a mapping, and returns the mapped bytes for that transfer's copies.
    pub(super) fn keep_imported(&mut self, key: usize, imported: Imported) -> Region {
        let transfer = &mut self.transfers[key];
        self.homes.imports = self.homes.imports.wrapping_add(1);
        self.homes.importer = if self.homes.imports == 0 { 0 } else { transfer.id };
        // SAFETY: the transfer keeps the mapping, and outlives its copies.
        unsafe { transfer.imported.insert(imported).region() }
    }

    /// The allocation of the GPU memory `region`, which is in the buffer of a transfer.
    #[inline]
    pub(super) fn home(&mut self, key: usize, region: Region) -> Result<&mut Home> {
        let transfer = &self.transfers[key];
        let (id, way) = (transfer.id, usize::from(transfer.traits.is_receive));
        let is_known = self.homes.ours[way]
            .as_ref()
            .is_some_and(|(user, home)| home.holds(region) && self.key_of(*user).is_some());
        match (is_known, &mut self.homes.ours[way]) {
            (true, Some((user, home))) => {
                *user = id;
                Ok(home)
            }
            (_, latest) => {
                let home = Home::of(region)?;
                self.copier.warm_up(home.device())?;
                Ok(&mut latest.insert((id, home)).1)
            }
        }
    }
}
