//! The messages of one step of a collective.

use smallvec::SmallVec;
use tagwire::progress::Backoff;
use tagwire::{Envelope, Error, ErrorKind, Pending, Result, report};

use super::Position;
use super::call::{Call, name};
use crate::memory::{View, ViewMut};
use crate::notice::Notice;
use crate::wait::Waiter;
use crate::{Communicator, tag};

/// Up to here, copying a message out of the queue costs less than posting a receive for it.
const SMALL: usize = 256;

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

impl Call<'_> {
    /// Runs `legs` side by side. Each message must fill its buffer exactly.
    #[inline(always)]
    pub(super) fn exchange(&self, legs: &mut [Leg<'_>]) -> Result<()> {
        self.exchange_while(legs, || Ok(()))
    }

    /// As [`exchange`](Self::exchange), doing `local_work` once the legs have started.
    ///
    /// Most small steps are sends that leave at once and one message that soon comes. They need no
    /// record of what is in flight, which would take as long as the messages do.
    #[inline(always)]
    pub(super) fn exchange_while(
        &self,
        legs: &mut [Leg<'_>],
        local_work: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let Communicator { ledger, peers, members, .. } = self.group;
        let (tag, mut sent) = (tag::collective(ledger.context, self.kind as u8, self.hash), 0);
        while let Some(&Leg::To(rank, view)) = legs.get(sent)
            && peers.endpoint(members[rank])?.try_send(tag, &view)
        {
            sent += 1;
        }
        match &mut legs[sent..] {
            [] => local_work(),
            [Leg::From(rank, view)] if view.len() <= SMALL => {
                local_work()?;
                if self.receive_if_prompt(members[*rank], view, tag)? {
                    return Ok(());
                }
                self.run_in_scope(&mut legs[sent..], tag, || Ok(()))
            }
            rest => self.run_in_scope(rest, tag, local_work),
        }
    }

    /// Receives the partner's message if it comes within about a round trip. Says whether it did.
    #[inline(always)]
    fn receive_if_prompt(&self, partner: usize, view: &mut ViewMut<'_>, tag: u64) -> Result<bool> {
        let peers = &self.group.peers;
        let pattern = tag::collective_pattern(tag).from(peers.endpoint(partner)?);
        if !Backoff::poll_briefly(|| !matches!(peers.worker.try_probe(pattern), Ok(None))) {
            return Ok(false);
        }
        let length = view.len();
        self.check_leg(partner, peers.worker.recv(pattern, view), tag, length).map(|()| true)
    }

    /// Starts every leg, and waits for them while watching for a failure elsewhere.
    #[inline(never)]
    fn run_in_scope(
        &self,
        legs: &mut [Leg<'_>],
        tag: u64,
        local_work: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let Communicator { ledger, peers, members, .. } = self.group;
        ledger.position.set(Position { tag, ..ledger.position.get() });
        peers.names.note_collective(tag);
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
            let mut waiter = Waiter::new(&peers.worker);
            while !flights.is_empty() {
                let mut landed = None;
                let has_news = waiter.wait(|| {
                    landed = flights.iter().position(|flight| flight.pending.is_complete());
                    landed.is_some() || ledger.check().is_err()
                });
                match landed {
                    Some(index) => {
                        let Flight { partner, length, pending } = flights.swap_remove(index);
                        self.check_leg(partner, pending.wait(), tag, length)?;
                    }
                    None if has_news => ledger.check()?,
                    None => {
                        flights.iter().try_for_each(|flight| self.check_partner(flight))?;
                        waiter.check(&|| self.describe(&flights));
                    }
                }
            }
            Ok(())
        })
    }

    /// Fails unless a leg has carried exactly the message that was expected.
    #[inline(always)]
    fn check_leg(
        &self,
        partner: usize,
        outcome: Result<Envelope>,
        tag: u64,
        length: usize,
    ) -> Result<()> {
        let (their_tag, their_length) = match outcome {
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

    fn describe(&self, flights: &[Flight<'_, '_>]) -> report::Call {
        report::Call::Collective {
            name: name(self.kind as u8),
            communicator: self.group.ledger.context,
            operations: flights.iter().filter_map(|flight| flight.pending.token()).collect(),
        }
    }

    /// Fails if the partner's last answer shows that the leg cannot end, and otherwise asks again.
    #[cold]
    fn check_partner(&self, &Flight { partner, ref pending, .. }: &Flight<'_, '_>) -> Result<()> {
        let Communicator { ledger, peers, .. } = self.group;
        let (ours, theirs) = (ledger.position.get(), ledger.last_answer(partner));
        let is_in_another =
            theirs.finished == ours.finished && ![0, ours.tag].contains(&theirs.tag);
        // The partner sent its answer after all its messages, so a leg that is unmatched now never
        // will be matched.
        if is_in_another || theirs.finished > ours.finished && pending.withdraw() {
            return Err(different_call(partner));
        }
        peers.tell(partner, &Notice::Question { context: ledger.context });
        Ok(())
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
