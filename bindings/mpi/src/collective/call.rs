//! One rank's part in one collective: its messages, and why it never waits for ever.
//!
//! - Each message carries a hash of the call, so its receiver sees a call that differs.
//! - Calls that differ may choose different partners and so exchange nothing. A rank that has
//!   waited long therefore asks its partners where they are.
//! - A rank at which the call fails tells all the others.

use smallvec::SmallVec;
use tagwire::{Error, ErrorKind, Pending, RecvBuffer, Result, SendBuffer};

use super::Position;
use crate::memory::{ScratchPool, View, ViewMut};
use crate::notice::Notice;
use crate::patience::Patience;
use crate::{Communicator, tag};

#[derive(Clone, Copy, Debug)]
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
    group: &'c Communicator,
    kind: Kind,
    hash: u64,
    pub(super) rank: usize,
    pub(super) size: usize,
}

/// One message, to or from a rank.
pub(super) enum Leg<'a> {
    To(usize, View<'a>),
    From(usize, ViewMut<'a>),
}

/// A leg in flight.
struct Flight<'scope, 'env> {
    partner: usize,
    length: usize,
    pending: Pending<'scope, 'env>,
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

    /// Runs `legs` side by side. Each message must fill its buffer exactly.
    pub(super) fn exchange(&self, legs: &mut [Leg<'_>]) -> Result<()> {
        self.exchange_while(legs, || Ok(()))
    }

    /// As [`exchange`](Self::exchange), doing `local_work` once the legs have started.
    #[inline]
    pub(super) fn exchange_while(
        &self,
        legs: &mut [Leg<'_>],
        local_work: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let Communicator { ledger, peers, members, .. } = self.group;
        let tag = tag::collective(ledger.context, self.hash);
        ledger.position.set(Position { tag, ..ledger.position.get() });
        peers.worker.try_scope(|scope| {
            let mut flights = SmallVec::<[_; 4]>::new();
            for leg in legs {
                let (Leg::To(rank, _) | Leg::From(rank, _)) = *leg;
                let partner = members[rank];
                let endpoint = peers.endpoint(partner)?;
                let (length, pending) = match leg {
                    Leg::To(_, view) => (view.len(), scope.isend(endpoint, tag, view)),
                    Leg::From(_, view) => {
                        (view.len(), scope.irecv(tag::collective_pattern(tag).from(endpoint), view))
                    }
                };
                flights.push(Flight { partner, length, pending });
            }
            local_work()?;
            let mut patience = Patience::new(&peers.worker);
            while !flights.is_empty() {
                let mut landed = None;
                let has_news = patience.wait(|| {
                    landed = flights.iter().position(|flight| flight.pending.is_complete());
                    landed.is_some() || ledger.check().is_err()
                });
                match landed {
                    Some(index) => self.land(flights.swap_remove(index), tag)?,
                    None if has_news => ledger.check()?,
                    None => flights.iter().try_for_each(|flight| self.inquire(flight))?,
                }
            }
            Ok(())
        })
    }

    #[inline]
    fn land(&self, Flight { partner, length, pending }: Flight<'_, '_>, tag: u64) -> Result<()> {
        let (their_tag, their_length) = match pending.wait() {
            Ok(envelope) => (envelope.tag, envelope.length),
            Err(error) => match error.kind() {
                ErrorKind::Truncated { tag, length } => (tag, length),
                _ => return Err(self.group.peers.explain(partner, error)),
            },
        };
        match (their_tag == tag, their_length == length) {
            (true, true) => Ok(()),
            (true, false) => Err(wrong_length(partner, their_length, length)),
            (false, _) => Err(different_call(partner)),
        }
    }

    /// Judges the partner's last answer, and asks again.
    #[cold]
    fn inquire(&self, &Flight { partner, ref pending, .. }: &Flight<'_, '_>) -> Result<()> {
        let Communicator { ledger, peers, .. } = self.group;
        let (ours, theirs) = (ledger.position.get(), ledger.last_answer(partner));
        let is_in_another =
            theirs.finished == ours.finished && ![0, ours.tag].contains(&theirs.tag);
        // Its answer came after all its messages, so a leg that is still unmatched will stay so.
        if is_in_another || theirs.finished > ours.finished && pending.withdraw() {
            return Err(different_call(partner));
        }
        peers.tell(partner, &Notice::Question { context: ledger.context });
        Ok(())
    }

    #[cold]
    fn fail(&self, error: Error) -> Error {
        let Communicator { ledger, peers, .. } = self.group;
        // What we saw may only follow from a failure elsewhere, whose notice is then close behind.
        peers.catch_up();
        if let Err(cause) = ledger.check() {
            return cause;
        }
        let (name, rank) = (format!("{:?}", self.kind).to_lowercase(), peers.rank);
        let error = Error::new(error.kind(), format!("{name} failed at rank {rank}: {error}"));
        let (context, sequence) = (ledger.context, ledger.position.get().finished);
        ledger.fail(sequence, error.clone());
        let notice = Notice::Failure { context, sequence, error: error.clone() };
        self.group.others().for_each(|member| drop(peers.tell(member, &notice)));
        peers.catch_up();
        error
    }
}

#[cold]
fn wrong_length(partner: usize, sent: usize, expected: usize) -> Error {
    Error::invalid(format!("rank {partner} sent {sent} bytes where {expected} were expected"))
}

#[cold]
fn different_call(partner: usize) -> Error {
    Error::invalid(format!(
        "the call of rank {partner} differs in its length, type, root or operation, \
         or is another collective"
    ))
}
