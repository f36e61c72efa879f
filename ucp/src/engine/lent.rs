//! Moving a matched message by one copy, straight from the sender's buffer to the receiver's.
//!
//! If a copy fails, the receiver moves the same message to a staged path.

use std::io::ErrorKind;
use std::ops::Range;

use tagwire_ucs::memory::{self, MemoryType, Region};
use tagwire_uct::Loan;
use tagwire_uct::local::{self, Shown};

use super::Core;
use super::transfer::{Stage, Turn};
use crate::Path;
use crate::path::{self, End, Exposure, Part};
use crate::wire::{Control, Site};

/// Our side of a loan.
pub(super) struct Lending {
    pub(super) loan: Loan,
    /// Our buffer, if the receiver is in this process.
    pub(super) shown: Option<Shown>,
    pub(super) theirs: Site,
    pub(super) their_memory: MemoryType,
    pub(super) part: Part,
}

impl Lending {
    /// The sender's side, before the receiver has answered.
    pub(super) fn offered(loan: Loan, shown: Option<Shown>) -> Self {
        Self {
            loan,
            shown,
            theirs: Site::Private,
            their_memory: MemoryType::Host,
            part: Part::Half,
        }
    }
}

impl Core {
    /// Claims a chunk, and copies it or has the GPU start to.
    pub(super) fn copy_chunk(&mut self, key: usize) -> Turn {
        let Some((chunk, ours, is_on_gpu)) = self.claim_chunk(key) else { return Turn::Idle };
        let is_copied = if self.transfers[key].path == Path::Cma {
            self.copy_across(key, chunk.start, ours)
        } else {
            let theirs = self.their_buffer(key, ours);
            let theirs = theirs.and_then(|theirs| theirs.part(chunk.start, chunk.len()));
            let is_receive = self.transfers[key].traits.is_receive;
            match theirs.map(|theirs| if is_receive { (theirs, ours) } else { (ours, theirs) }) {
                Some((from, to)) if is_on_gpu => {
                    let ticket = self.book_copy(key, None);
                    self.copier.submit(from, to, ticket);
                    return Turn::Worked(0);
                }
                Some((from, to)) => memory::copy(from, to).is_ok(),
                None => false,
            }
        };
        self.chunk_copied(key, is_copied);
        Turn::Worked(chunk.len())
    }

    /// Lets go of our chunk. Whoever finishes the last one tells the other side.
    pub(super) fn chunk_copied(&mut self, key: usize, is_copied: bool) {
        let transfer = &mut self.transfers[key];
        let peer = &self.peers[transfer.link];
        let (Some(lending), Some(neighbour)) = (&mut transfer.lending, &peer.neighbour) else {
            return;
        };
        let is_last = is_copied && neighbour.loans.finish(&lending.loan, transfer.length);
        if !is_copied {
            neighbour.loans.give_back(&mut lending.loan);
        }
        if !matches!(transfer.stage, Stage::Lent) {
            return;
        }
        let (link, id, offer) = (transfer.link, transfer.id, transfer.offer);
        match (is_copied, is_last, transfer.traits.is_receive) {
            (true, false, _) => self.make_runnable(key),
            (true, true, true) => self.succeed_lent(key, Some(Control::Received(offer))),
            (true, true, false) => self.succeed_lent(key, Some(Control::Pushed(id))),
            (false, _, false) => self.queue_control(link, Control::HandBack(id)),
            (false, _, true) => {
                // A relay would take it for the sender's area.
                transfer.imported = None;
                let reach = peer.reach(self.context.config().transports);
                let end = |memory| End { memory, exposure: Exposure::Private };
                let path =
                    reach.staged(end(lending.their_memory), end(transfer.buffer.memory_type()));
                self.statistics.last_refusal =
                    reach.direct(lending.their_memory).err().or(Some("the direct copy failed"));
                self.accept(key, path, Site::Private);
            }
        }
    }

    /// Ends a transfer of which the peer has copied all that it ever will. Its loan needs no
    /// recall, which would take the word's cache line from the peer.
    #[inline]
    pub(super) fn succeed_lent(&mut self, key: usize, notice: Option<Control>) {
        let transfer = &mut self.transfers[key];
        if transfer.copies == 0
            && let Some(neighbour) = &mut self.peers[transfer.link].neighbour
            && let Some(lending) = transfer.lending.take()
        {
            neighbour.loans.close(&lending.loan);
        }
        self.succeed(key, notice);
    }

    /// Where the chunk is in the message and in our buffer, and whether both buffers are on a GPU.
    fn claim_chunk(&mut self, key: usize) -> Option<(Range<usize>, Region, bool)> {
        let transfer = &mut self.transfers[key];
        let (lending, whole) = (transfer.lending.as_mut()?, transfer.buffer.contiguous()?);
        let loans = &self.peers[transfer.link].neighbour.as_ref()?.loans;
        let is_on_gpu = !whole.memory_type().is_host() && !lending.their_memory.is_host();
        let wanted = match transfer.length {
            length if is_on_gpu => length,
            length => path::chunk_bytes(length, lending.part),
        };
        let chunk = loans.claim(&mut lending.loan, transfer.length, wanted)?;
        let ours = whole.skip(chunk.start).take(chunk.len());
        Some((chunk, ours, is_on_gpu))
    }

    /// Copies by cross-memory attach between `ours` and what lies at `offset` of the peer's buffer.
    fn copy_across(&mut self, key: usize, offset: usize, ours: Region) -> bool {
        let transfer = &self.transfers[key];
        let peer = &mut self.peers[transfer.link];
        let (Some(Lending { theirs: Site::Address(start), .. }), Some(neighbour), true) =
            (&transfer.lending, &mut peer.neighbour, ours.memory_type().is_host())
        else {
            return false;
        };
        let address = start.wrapping_add(offset as u64);
        let (copied, is_denied) = if transfer.traits.is_receive {
            (neighbour.read(address, ours), &mut peer.is_read_denied)
        } else {
            (neighbour.write(address, ours), &mut peer.is_write_denied)
        };
        *is_denied |= copied.as_ref().is_err_and(|error| {
            matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::Unsupported)
        });
        copied.is_ok()
    }

    /// The peer's whole buffer in our address space, for as long as we hold a claim.
    fn their_buffer(&mut self, key: usize, ours: Region) -> Option<Region> {
        let is_mapped = self.transfers[key].path == Path::GpuIpc && !ours.memory_type().is_host();
        let device = if is_mapped { Some(self.home(key, ours).ok()?.device()) } else { None };
        let transfer = &self.transfers[key];
        match (&transfer.lending.as_ref()?.theirs, device) {
            (Site::Local(shown), _)
                if transfer.path == Path::LocalCopy && transfer.traits.is_receive =>
            {
                // SAFETY: we hold a claim on the loan until `chunk_copied`.
                unsafe { local::find(*shown) }
            }
            (Site::Exported(export), Some(device)) => {
                let imported = self.import(transfer.link, export, transfer.length, device)?;
                Some(self.keep_imported(key, imported))
            }
            _ => None,
        }
    }
}
