//! One rank's part in one collective: its messages, and why it never waits for ever.
//!
//! - Each message carries a hash of the call, so its receiver sees a call that differs.
//! - Calls that differ may choose different partners and so exchange nothing. A rank that has
//!   waited long therefore asks its partners where they are.
//! - A rank at which the call fails tells all the others.

use std::time::Duration;

use tagwire::{Error, ErrorKind, RecvBuffer, Result, SendBuffer};

use super::Position;
use crate::memory::{ScratchPool, View, ViewMut};
use crate::notice::Notice;
use crate::{Communicator, tag};

/// How long a rank waits to hear why its partner gave up. None tells it if that partner panicked.
const LONGEST_NOTICE: Duration = Duration::from_secs(5);

/// In the order of [`name`]. A tag has room for sixteen.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Barrier,
    Broadcast,
    Reduce,
    Allreduce,
    Gather,
    Gatherv,
    Scatter,
    Scatterv,
    Allgather,
    Allgatherv,
    Alltoall,
    Alltoallv,
}

pub(super) struct Call<'c> {
    pub(super) group: &'c Communicator,
    pub(super) kind: Kind,
    pub(super) hash: u64,
    pub(super) rank: usize,
    pub(super) size: usize,
}

/// The name of the collective whose [`Kind`] has this number.
pub(crate) fn name(kind: u8) -> &'static str {
    const NAMES: [&str; Kind::Alltoallv as usize + 1] = [
        "barrier",
        "broadcast",
        "reduce",
        "allreduce",
        "gather",
        "gatherv",
        "scatter",
        "scatterv",
        "allgather",
        "allgatherv",
        "alltoall",
        "alltoallv",
    ];
    NAMES.get(usize::from(kind)).unwrap_or(&"collective")
}

impl Communicator {
    /// Runs `body` as the next collective.
    #[inline]
    pub(super) fn collective(
        &self,
        kind: Kind,
        body: impl FnOnce(&mut Call<'_>) -> Result<()>,
    ) -> Result<()> {
        self.ledger.check()?;
        let finished = self.ledger.position.get().finished;
        let mut call =
            Call { group: self, kind, hash: finished, rank: self.rank(), size: self.size() };
        call.agree_on(&[kind as usize]);
        body(&mut call).map_err(|error| call.fail(error))?;
        self.ledger.position.set(Position { finished: finished + 1, tag: 0 });
        Ok(())
    }
}

impl<'c> Call<'c> {
    /// Adds to what must be the same at every rank. It comes before any message.
    #[inline]
    pub(super) fn agree_on(&mut self, facts: &[usize]) {
        self.hash = tag::hash(self.hash, facts);
    }

    #[inline]
    pub(super) fn agree_on_root(&mut self, root: usize) -> Result<()> {
        self.agree_on(&[root]);
        self.group.member(root).map(drop)
    }

    #[inline]
    pub(super) fn input<'a, B: SendBuffer + ?Sized>(&self, buffer: &'a B) -> Result<View<'a>> {
        View::of(buffer, self.group.worker())
    }

    #[inline]
    pub(super) fn output<'a, B: RecvBuffer + ?Sized>(
        &self,
        buffer: &'a mut B,
    ) -> Result<ViewMut<'a>> {
        ViewMut::of(buffer, self.group.worker())
    }

    #[inline]
    pub(super) fn scratch(&self) -> &'c ScratchPool {
        &self.group.peers.scratch
    }

    /// The rank `distance` places above ours, around the ring. It is at most the size.
    #[inline]
    pub(super) fn above(&self, distance: usize) -> usize {
        let rank = self.rank + distance;
        if rank >= self.size { rank - self.size } else { rank }
    }

    #[inline]
    pub(super) fn below(&self, distance: usize) -> usize {
        self.above(self.size - distance)
    }

    /// 1, 2, 4 and so on, below the size.
    #[inline]
    pub(super) fn doubling_distances(&self) -> impl Iterator<Item = usize> + use<> {
        (0..self.size.next_power_of_two().ilog2()).map(|power| 1 << power)
    }

    #[cold]
    fn fail(&self, error: Error) -> Error {
        let Communicator { ledger, peers, .. } = self.group;
        // Our error may be the effect of another rank's failure. If its notice has come, report
        // that cause instead.
        peers.catch_up();
        if error.kind() == ErrorKind::Cancelled {
            // A partner withdraws its message only when the call has failed, so a notice will come.
            peers.worker.wait_until(Some(LONGEST_NOTICE), || ledger.check().is_err());
        }
        if let Err(cause) = ledger.check() {
            return cause;
        }
        let (name, rank) = (name(self.kind as u8), peers.rank);
        let error = Error::new(error.kind(), format!("{name} failed at rank {rank}: {error}"));
        let (context, sequence) = (ledger.context, ledger.position.get().finished);
        ledger.fail(sequence, error.clone());
        let notice = Notice::Failure { context, sequence, error: error.clone() };
        for member in self.group.others() {
            peers.tell(member, &notice);
        }
        peers.catch_up();
        error
    }
}
