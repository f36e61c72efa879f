//! The receiver's choice of path for a message whose bytes are with its sender, and its answer.

use tagwire_ucs::memory::Region;
use tagwire_uct::Loan;
use tagwire_uct::gpu::Export;

use super::Core;
use super::lent::Lending;
use super::transfer::Stage;
use crate::Path;
use crate::path::{End, Exposure, Part, Reach};
use crate::wire::{Accept, Area, Control, Offer, Site};

impl Site {
    /// How another process can get at `region`, given a way to export it if it is on a GPU.
    #[inline]
    pub(super) fn of(region: Region, export: impl FnOnce() -> Option<Export>) -> Self {
        if region.memory_type().is_host() {
            return Self::Address(region.as_ptr() as u64);
        }
        export().map_or(Self::Private, |export| Self::Exported(Box::new(export)))
    }

    pub(super) fn exposure(&self) -> Exposure {
        match self {
            Self::Inline | Self::Indirect | Self::Following => Exposure::Indirect,
            Self::Private => Exposure::Private,
            Self::Local(_) | Self::Address(_) | Self::Exported(_) => Exposure::Open,
        }
    }
}

impl Core {
    pub(super) fn choose_path(&mut self, key: usize, offer: Offer) {
        let transfer = &self.transfers[key];
        let reach = self.peers[transfer.link].reach(self.context.config().transports);
        let memory = transfer.buffer.memory_type();
        let site = self.shown_to_sender(key, reach, &offer);
        let exposure = match offer.site.exposure() {
            Exposure::Private | Exposure::Open if offer.loan == 0 => Exposure::Withheld,
            exposure => exposure,
        };
        let sender = End { memory: offer.memory, exposure };
        let route = reach.rendezvous(sender, End { memory, exposure: site.exposure() });
        self.statistics.last_refusal = route.refusal;
        if route.refusal.is_some() {
            return self.accept(key, route.path, Site::Private);
        }

        let transfer = &mut self.transfers[key];
        let (loan, theirs, their_memory) = (Loan::join(offer.loan), offer.site, offer.memory);
        let part = match site.exposure() {
            Exposure::Open if self.peers[transfer.link].counts.transfers == 1 => Part::HeadStart,
            Exposure::Open => Part::Half,
            _ => Part::Whole,
        };
        transfer.lending = Some(Lending { loan, shown: None, theirs, their_memory, part });
        (transfer.path, transfer.stage) = (route.path, Stage::Lent);
        if part == Part::Whole {
            return self.make_runnable(key);
        }
        self.accept(key, route.path, site);
        match (exposure, route.path) {
            (Exposure::Open, Path::GpuIpc) => self.leave_to_sender(key),
            (Exposure::Open, _) => self.make_runnable(key),
            _ => {}
        }
    }

    /// Asks the sender to do its part.
    pub(super) fn accept(&mut self, key: usize, path: Path, site: Site) {
        let transfer = &mut self.transfers[key];
        transfer.path = path;
        transfer.stage = match path {
            Path::Stream => Stage::Streaming,
            Path::HostRelay => Stage::Relaying(Area::Host),
            Path::DeviceRelay => Stage::Relaying(Area::Device),
            _ => Stage::Lent,
        };
        let accept =
            Accept { length: transfer.length, path, memory: transfer.buffer.memory_type(), site };
        let (link, control) = (transfer.link, Control::Accept(transfer.offer, accept));
        self.queue_control(link, control);
    }

    /// Our buffer as the sender is to see it: open only if we want the sender to copy to it.
    fn shown_to_sender(&mut self, key: usize, reach: Reach, offer: &Offer) -> Site {
        let transfer = &self.transfers[key];
        let Some(region) = transfer.buffer.contiguous() else { return Site::Indirect };
        let is_host = region.memory_type().is_host();
        let wants_help = match (reach.direct(offer.memory), &offer.site) {
            (Ok(Path::Cma), _) => {
                let partner = &mut self.partners[self.peers[transfer.link].partner];
                partner.exchange.overlap(partner.outgoing_bytes);
                is_host && partner.exchange.should_share(transfer.length)
            }
            (Ok(Path::GpuIpc), Site::Exported(_)) => !is_host && !self.is_issuer(transfer.link),
            (Ok(Path::GpuIpc), _) => !is_host,
            _ => false,
        };
        if !wants_help {
            return Site::Private;
        }
        match (&offer.site, self.site_of(key, region)) {
            // Between two cards nobody waits for a turn, so the receiver simply copies.
            (Site::Exported(theirs), Site::Exported(ours)) if !theirs.shares_card_with(&ours) => {
                Site::Private
            }
            (_, site) => site,
        }
    }
}
