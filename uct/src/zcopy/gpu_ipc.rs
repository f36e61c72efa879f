//! GPU IPC: one side imports the other's GPU memory, and has the card make the copy.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tagwire_ucs::lock;
use tagwire_ucs::memory::Region;

use super::Locator;
use super::copy_owner::CopyOwner;
use crate::gpu_copy::GpuCopies;

/// How long a receiver leaves a copy to the sender before it issues the copy itself.
const SENDER_GRACE: Duration = Duration::from_micros(200);

/// One link's choice of who issues each GPU copy.
pub(super) struct GpuIpc {
    /// Shared by all links to the worker.
    owner: Arc<Mutex<CopyOwner>>,
    /// The receives that the sender is to copy, and when we stop waiting for that.
    deferred: VecDeque<(Instant, (usize, u64))>,
}

impl GpuIpc {
    pub(super) fn new(owner: Arc<Mutex<CopyOwner>>) -> Self {
        Self { owner, deferred: VecDeque::new() }
    }

    /// Where `target` is, if the sender should issue the copy to it.
    pub(super) fn leave_to_sender(
        &mut self,
        gpu: &mut GpuCopies,
        id: u64,
        source: &Locator,
        target: Region,
    ) -> Option<Locator> {
        let theirs = if let Locator::Exported(theirs) = source { Some(theirs) } else { None };
        if theirs.is_some() && lock(&self.owner).is_us(self.deferred.len(), Instant::now) {
            return None;
        }
        let ours = gpu.export(id, target)?;
        // Between two cards nobody waits for a switch, so the receiver simply copies. It also does if
        // only its own memory is the sort that is slow to map.
        let is_worthwhile = theirs.is_none_or(|theirs| {
            theirs.shares_card_with(&ours)
                && (theirs.needs_descriptor() || !ours.needs_descriptor())
        });
        is_worthwhile.then(|| Locator::Exported(Box::new(ours)))
    }

    /// Gives the sender the first chance to copy `transfer`.
    pub(super) fn defer(&mut self, transfer: (usize, u64)) {
        self.deferred.push_back((Instant::now() + SENDER_GRACE, transfer));
    }

    pub(super) fn has_deferred(&self) -> bool {
        !self.deferred.is_empty()
    }

    /// The next transfer that is still open, though its sender's time is up.
    pub(super) fn next_overdue(
        &mut self,
        is_open: impl Fn((usize, u64)) -> bool,
    ) -> Option<(usize, u64)> {
        while self.deferred.pop_front_if(|(_, transfer)| !is_open(*transfer)).is_some() {}
        self.deferred.pop_front_if(|(due, _)| *due <= Instant::now()).map(|(_, transfer)| transfer)
    }

    /// Notes how long a copy took. Returns whether the peer should issue the next ones.
    pub(super) fn passes_after(&mut self, took: Duration) -> bool {
        lock(&self.owner).passes_after(took, Instant::now)
    }

    pub(super) fn take_turn(&mut self) {
        *lock(&self.owner) = CopyOwner::new(true);
    }
}
