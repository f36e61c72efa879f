//! What a peer on the same host allows beyond frames.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use tagwire_ucs::memory::Region;

use crate::cma::{Attachment, CrossMemory};
use crate::shm::{Segment, Side};
use crate::{Loan, Loans};

/// A peer that shares memory with us. It stays usable after its link has ended.
#[derive(Debug)]
pub struct Neighbour {
    /// The buffers that either side has lent to the other.
    pub loans: Loans,
    segment: Segment,
    memory: CrossMemory,
}

/// How close a neighbour's process is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Closeness {
    /// It is this process.
    SameProcess,
    /// We would learn of its exit, and it has a PID in our namespace.
    Visible,
    /// We would learn of its exit, but it has no PID in our namespace.
    Hidden,
    /// We would learn only that its socket has closed, so we can lend it nothing.
    Unwatched,
}

impl Neighbour {
    /// The bytes of each side's [relay area](Self::relay).
    pub const RELAY_BYTES: usize = crate::shm::RELAY_BYTES;

    /// How close its process is.
    #[inline]
    pub fn closeness(&self) -> Closeness {
        match self.memory.attachment.process() {
            _ if self.segment.is_looped() => Closeness::SameProcess,
            Some(process) if process.is_ours() => Closeness::SameProcess,
            Some(process) if process.is_visible() => Closeness::Visible,
            Some(_) => Closeness::Hidden,
            None => Closeness::Unwatched,
        }
    }

    /// Revokes `loan`. Returns whether our buffer is back; if not, ask again later.
    #[inline]
    pub fn recall(&mut self, loan: &Loan) -> bool {
        let is_back = !self.loans.revoke(loan)
            || self.memory.attachment.process().is_some_and(|process| process.has_exited());
        if is_back {
            self.loans.close(loan);
        }
        is_back
    }

    /// Says that we may now free what we exported for this link without a loan.
    pub fn leave(&self) {
        self.segment.departure(Side::Ours).store(1, SeqCst);
    }

    /// Whether the neighbour has [left](Self::leave). If not, all that we have read so far was whole.
    pub fn has_left(&self) -> bool {
        // Our reads must not move below this look.
        fence(SeqCst);
        self.segment.departure(Side::Theirs).load(SeqCst) != 0
    }

    /// Fills the host region `local` from `address` in the neighbour's memory.
    pub fn read(&mut self, address: u64, local: Region) -> io::Result<()> {
        self.memory.read(address, local)
    }

    /// Copies the host region `local` to `address` in the neighbour's memory.
    pub fn write(&mut self, address: u64, local: Region) -> io::Result<()> {
        self.memory.write(address, local)
    }

    /// The shared host memory through which `side` relays pieces of its messages.
    ///
    /// The first call maps it. If that fails, so does every later one.
    ///
    /// # Safety
    /// The region must not be used after this neighbour is dropped.
    pub unsafe fn relay(&self, side: Side) -> Option<Region> {
        // SAFETY: we hold a clone of the segment.
        unsafe { self.segment.relay(side) }
    }

    /// False once it is known that there is no [relay area](Self::relay).
    #[inline]
    pub fn may_relay(&self) -> bool {
        self.segment.may_relay()
    }

    pub(crate) fn new(segment: Segment, attachment: Arc<Attachment>) -> Self {
        Self { loans: Loans::new(segment.clone()), segment, memory: CrossMemory::new(attachment) }
    }
}
