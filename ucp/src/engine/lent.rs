//! Moving a matched message by one copy, straight from the sender's buffer to the receiver's.
//!
//! The receiver picks the path. If a copy fails, it moves the same message to a staged one.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use tagwire_ucs::memory::{self, MemoryType, Region};
use tagwire_uct::local::{self, Shown};
use tagwire_uct::{LinkId, Loan, gpu};

use super::Core;
use super::transfer::{GpuCopy, Stage, Turn};
use crate::Path;
use crate::path::{self, End, Exposure};
use crate::wire::{Accept, Area, Control, Offer, Site};

/// How long a receiver leaves a GPU copy to the sender before it issues the copy itself.
const PATIENCE: Duration = Duration::from_micros(200);
/// A small copy that takes longer than this has waited for the card to turn to our process.
const TURN: Duration = Duration::from_micros(100);

/// Our side of a loan.
pub(super) struct Lending {
    pub(super) loan: Loan,
    /// Our buffer, if the receiver is in this process.
    pub(super) shown: Option<Shown>,
    pub(super) theirs: Site,
    pub(super) their_memory: MemoryType,
    claim_after: Option<Instant>,
}

impl Lending {
    pub(super) fn new(loan: Loan, shown: Option<Shown>) -> Self {
        Self {
            loan,
            shown,
            theirs: Site::Private,
            their_memory: MemoryType::Host,
            claim_after: None,
        }
    }
}

/// Which of two workers that share a card should issue the copies of both directions: the one
/// that last had it. This is only a preference, so the two need not agree.
pub(super) struct Issuer {
    is_us: bool,
    slow_copies: u8,
}

impl Issuer {
    pub(super) fn take_role(&mut self) {
        *self = Self { is_us: true, slow_copies: 0 };
    }
}

/// How another process can get at `region`.
pub(super) fn site_of(region: Region) -> Site {
    if region.memory_type().is_host() {
        return Site::Address(region.as_ptr() as u64);
    }
    gpu::export(region).map_or(Site::Private, |export| Site::Exported(Box::new(export)))
}

impl Site {
    pub(super) fn exposure(&self) -> Exposure {
        match self {
            Self::Inline | Self::Indirect => Exposure::Indirect,
            Self::Private => Exposure::Private,
            Self::Local(_) | Self::Address(_) | Self::Exported(_) => Exposure::Open,
        }
    }
}

impl Core {
    /// As the receiver, picks the path of a message whose bytes are with its sender.
    pub(super) fn choose_path(&mut self, key: usize, offer: Offer) {
        let link = self.transfers[key].link;
        let reach = self.peers[link].reach(self.context.config().transports);
        let (memory, region) =
            (self.transfers[key].buffer.memory_type(), self.transfers[key].buffer.contiguous());
        let is_shared = match (reach.direct(offer.memory), &offer.site) {
            (Ok(Path::Cma), _) => {
                memory.is_host() && self.transfers[key].length >= path::SHARED_COPY_BYTES
            }
            (Ok(Path::GpuIpc), _) if memory.is_host() => false,
            (Ok(Path::GpuIpc), Site::Exported(_)) => !self.issuer(link).is_us,
            (direct, _) => direct == Ok(Path::GpuIpc),
        };
        let site =
            region.map_or(
                Site::Indirect,
                |region| if is_shared { site_of(region) } else { Site::Private },
            );
        // Between two cards nobody waits for a turn, so the receiver simply copies.
        let site = match (&offer.site, site) {
            (Site::Exported(theirs), Site::Exported(ours)) if !theirs.shares_card_with(&ours) => {
                Site::Private
            }
            (_, site) => site,
        };
        let is_withheld = offer.loan == 0 && offer.site.exposure() != Exposure::Indirect;
        let sender = End {
            memory: offer.memory,
            exposure: if is_withheld { Exposure::Withheld } else { offer.site.exposure() },
        };
        let route = reach.rendezvous(sender, End { memory, exposure: site.exposure() });
        self.statistics.last_refusal = route.refusal;
        let Some(neighbour) =
            self.peers[link].neighbour.as_ref().filter(|_| route.refusal.is_none())
        else {
            return self.accept(key, route.path, Site::Private);
        };

        let (can_pull, can_push) =
            (sender.exposure == Exposure::Open, site.exposure() == Exposure::Open);
        let claim_after =
            (route.path == Path::GpuIpc && can_push).then(|| Instant::now() + PATIENCE);
        let loan = neighbour.join_loan(offer.loan);
        let transfer = &mut self.transfers[key];
        transfer.lending = Some(Box::new(Lending {
            loan,
            shown: None,
            theirs: offer.site,
            their_memory: offer.memory,
            claim_after,
        }));
        (transfer.path, transfer.stage) = (route.path, Stage::Lent);
        if can_push {
            self.accept(key, route.path, site);
        }
        if can_pull || !can_push {
            self.make_runnable(key);
        }
    }

    /// As the receiver, asks the sender to do its part.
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

    /// As the receiver, stops waiting for a sender that cannot copy.
    pub(super) fn take_over(&mut self, key: usize) {
        if let Some(lending) = &mut self.transfers[key].lending {
            lending.claim_after = None;
            self.make_runnable(key);
        }
    }

    /// Claims a chunk, and copies it or has the GPU start to.
    pub(super) fn copy_chunk(&mut self, key: usize) -> Turn {
        let transfer = &mut self.transfers[key];
        let peer = &mut self.peers[transfer.link];
        let (Some(lending), Some(whole), Some(neighbour)) =
            (&mut transfer.lending, transfer.buffer.contiguous(), &peer.neighbour)
        else {
            return Turn::Idle;
        };
        if lending.claim_after.is_some_and(|after| Instant::now() < after) {
            return Turn::Waiting;
        }
        let (length, is_receive, is_host) =
            (transfer.length, transfer.traits.is_receive, whole.memory_type().is_host());
        let is_on_gpu = !is_host && !lending.their_memory.is_host();
        let Some(chunk) =
            lending.loan.claim(length, if is_on_gpu { length } else { path::chunk_bytes(length) })
        else {
            return Turn::Idle;
        };
        let ours = whole.skip(chunk.start).take(chunk.len());
        let theirs = match (&lending.theirs, transfer.path) {
            (Site::Address(address), Path::Cma) if is_host => {
                let address = address.wrapping_add(chunk.start as u64);
                let copied = if is_receive {
                    neighbour.read(address, ours)
                } else {
                    neighbour.write(address, ours)
                };
                if copied.as_ref().is_err_and(|error| {
                    matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::Unsupported)
                }) {
                    *(if is_receive {
                        &mut peer.is_read_denied
                    } else {
                        &mut peer.is_write_denied
                    }) = true;
                }
                self.chunk_copied(key, copied.is_ok());
                return Turn::Worked(chunk.len());
            }
            // SAFETY: we hold a claim on the loan until `chunk_copied`.
            (Site::Local(shown), Path::LocalCopy) if is_receive => unsafe { local::find(*shown) },
            (Site::Exported(export), Path::GpuIpc) if !is_host => {
                let limit = self.context.config().gpu_import_limit;
                transfer.imported =
                    gpu::import(export, peer.remote.to_bits(), length, ours, limit).ok();
                // SAFETY: the transfer keeps the mapping, and outlives its copies.
                transfer.imported.as_ref().map(|imported| unsafe { imported.region() })
            }
            _ => None,
        };
        match theirs.and_then(|theirs| theirs.part(chunk.start, chunk.len())) {
            None => self.chunk_copied(key, false),
            Some(theirs) => {
                let (from, to) = if is_receive { (theirs, ours) } else { (ours, theirs) };
                if !is_on_gpu {
                    self.chunk_copied(key, memory::copy(from, to).is_ok());
                    return Turn::Worked(chunk.len());
                }
                transfer.copies += 1;
                self.copier.submit(
                    from,
                    to,
                    self.gpu_copies.insert(GpuCopy { key, piece: None }) as u64,
                );
            }
        }
        Turn::Worked(0)
    }

    /// Lets go of our chunk. Whoever finishes the last one tells the other side.
    pub(super) fn chunk_copied(&mut self, key: usize, is_copied: bool) {
        let transfer = &mut self.transfers[key];
        let Some(lending) = &mut transfer.lending else { return };
        let is_last = is_copied && lending.loan.finish(transfer.length);
        if !is_copied {
            lending.loan.give_back();
        }
        if !matches!(transfer.stage, Stage::Lent) {
            return;
        }
        let (link, id, offer) = (transfer.link, transfer.id, transfer.offer);
        match (is_copied, is_last, transfer.traits.is_receive) {
            (true, false, _) => self.make_runnable(key),
            (true, true, true) => self.succeed(key, Some(Control::Received(offer))),
            (true, true, false) => self.succeed(key, Some(Control::Pushed(id))),
            (false, _, false) => self.queue_control(link, Control::HandBack(id)),
            (false, _, true) => {
                let reach = self.peers[link].reach(self.context.config().transports);
                let end = |memory| End { memory, exposure: Exposure::Private };
                let path =
                    reach.staged(end(lending.their_memory), end(transfer.buffer.memory_type()));
                self.statistics.last_refusal =
                    reach.direct(lending.their_memory).err().or(Some("the direct copy failed"));
                self.accept(key, path, Site::Private);
            }
        }
    }

    /// Passes the role of issuer on after two slow copies running. One alone proves nothing: the
    /// first copy in a new role always waits for the card.
    pub(super) fn note_copy_time(&mut self, key: usize, took: Duration) {
        let Some(link) = Some(&self.transfers[key])
            .filter(|transfer| transfer.path == Path::GpuIpc)
            .map(|transfer| transfer.link)
        else {
            return;
        };
        let issuer = self.issuer(link);
        issuer.slow_copies = if took > TURN { issuer.slow_copies + 1 } else { 0 };
        if issuer.slow_copies == 2 {
            *issuer = Issuer { is_us: false, slow_copies: 0 };
            self.queue_control(link, Control::YourTurn);
        }
    }

    pub(super) fn issuer(&mut self, link: LinkId) -> &mut Issuer {
        let remote = self.peers[link].remote;
        self.issuers.entry(remote).or_insert(Issuer { is_us: self.id < remote, slow_copies: 0 })
    }
}
