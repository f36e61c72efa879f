//! The messages of one step of a collective.

use std::marker::PhantomData;

use smallvec::SmallVec;
use tagwire::buffer::Buffer;
use tagwire::{Error, ErrorKind, OwnedBuffer, RecvBuffer, Request, Result, SendBuffer, Shared};

use super::Ranks;
use crate::collective::call::Call;
use crate::memory::{View, ViewMut};
use crate::progress::{ReviewTimer, Stall, WaitPhase};
use crate::tag;

/// One message, to or from a rank. It must fill its buffer exactly.
pub(super) enum Leg<'a> {
    To(usize, View<'a>),
    /// The same as a synchronous send, whose bytes the receiver copies once.
    Offer(usize, View<'a>),
    From(usize, ViewMut<'a>),
}

/// Legs in flight. Dropping this withdraws them, and waits until no peer touches their buffers.
///
/// It borrows those buffers, so it must never be leaked.
pub(super) struct Flights<'a> {
    call: &'a Call<'a>,
    all: SmallVec<[Flight; 2]>,
    buffers: PhantomData<ViewMut<'a>>,
}

struct Flight {
    /// Its rank in the world.
    partner: usize,
    length: usize,
    request: Request<Lent, Shared>,
}

/// Memory that [`Flights`] has borrowed.
struct Lent(Buffer);

impl<'a> Ranks<'a> {
    /// Runs `legs` side by side.
    pub(super) async fn exchange(self, legs: impl IntoIterator<Item = Leg<'a>>) -> Result<()> {
        self.start(legs)?.finish().await
    }

    /// Starts `legs`, for a caller with work of its own to do meanwhile.
    pub(super) fn start(self, legs: impl IntoIterator<Item = Leg<'a>>) -> Result<Flights<'a>> {
        let mut flights = Flights::new(self.call);
        for leg in legs {
            match leg {
                Leg::To(rank, view) => flights.send(self.members[rank], view.region().into())?,
                Leg::Offer(rank, view) => {
                    flights.offer(self.members[rank], view.region().into())?
                }
                Leg::From(rank, view) => {
                    flights.receive(self.members[rank], view.view().region().into())?;
                }
            }
        }
        Ok(flights)
    }
}

/// Copies between two of the collective's own buffers, by a message to this rank.
pub(in crate::collective) async fn copy_by_message(
    call: &Call<'_>,
    from: Buffer,
    to: Buffer,
) -> Result<()> {
    let (mut flights, us) = (Flights::new(call), call.team.peers.rank);
    flights.receive(us, to)?;
    flights.send(us, from)?;
    flights.finish().await
}

impl<'a> Flights<'a> {
    fn new(call: &'a Call<'a>) -> Self {
        Self { call, all: SmallVec::new(), buffers: PhantomData }
    }

    fn send(&mut self, partner: usize, buffer: Buffer) -> Result<()> {
        let (endpoint, length) = (self.call.team.peers.endpoint(partner)?, buffer.len());
        let (tag, buffer) = (self.call.tag(), Lent(buffer));
        if !endpoint.try_send(tag, &buffer) {
            self.all.push(Flight { partner, length, request: endpoint.isend(tag, buffer) });
        }
        Ok(())
    }

    fn offer(&mut self, partner: usize, buffer: Buffer) -> Result<()> {
        let (endpoint, length) = (self.call.team.peers.endpoint(partner)?, buffer.len());
        let request = endpoint.isend_sync(self.call.tag(), Lent(buffer));
        self.all.push(Flight { partner, length, request });
        Ok(())
    }

    fn receive(&mut self, partner: usize, buffer: Buffer) -> Result<()> {
        let (peers, length) = (&self.call.team.peers, buffer.len());
        let pattern = tag::collective_pattern(self.call.tag()).from(peers.endpoint(partner)?);
        self.all.push(Flight {
            partner,
            length,
            request: peers.worker.irecv(pattern, Lent(buffer)),
        });
        Ok(())
    }

    /// Waits for all the legs, while watching for a failure elsewhere.
    pub(super) async fn finish(&mut self) -> Result<()> {
        let (call, lane) = (self.call, &self.call.team.lane);
        let (mut timer, mut has_asked) = (ReviewTimer::default(), false);
        loop {
            while let Some(index) = self.all.iter_mut().position(|it| it.request.is_complete()) {
                lane.note_move();
                self.all.swap_remove(index).conclude(call).await?;
            }
            if self.all.is_empty() {
                return Ok(());
            }
            call.check()?;
            if lane.phase().is_long() {
                let is_due = timer.is_due();
                if is_due || lane.phase() == WaitPhase::BeforeSleep {
                    call.note_awaited(self.all.iter().filter_map(|it| it.request.token()));
                }
                has_asked |= is_due;
                for Flight { partner, request, .. } in self.all.iter_mut().filter(|_| has_asked) {
                    // A leg that is unmatched after the partner's answer never will be matched.
                    call.judge(*partner, || request.withdraw())?;
                    if is_due {
                        call.ask(*partner);
                    }
                }
            }
            lane.pause(Stall::Worker).await;
        }
    }
}

impl Drop for Flights<'_> {
    fn drop(&mut self) {
        // All are withdrawn before any is waited for, as the wait might let a later one match.
        for flight in self.all.iter_mut().rev() {
            flight.request.withdraw();
        }
        for flight in self.all.drain(..) {
            let _ = flight.request.wait();
        }
    }
}

impl Flight {
    /// Fails unless it has carried exactly the message that was expected.
    async fn conclude(self, call: &Call<'_>) -> Result<()> {
        let (Self { partner, length, request }, peers) = (self, &call.team.peers);
        let (their_tag, their_length) = match request.wait() {
            Ok(done) => (done.envelope.tag, done.envelope.length),
            Err(failed) => match failed.error.kind() {
                ErrorKind::Truncated { tag, length } => (tag, length),
                _ => return Err(peers.explain(partner, failed.error)),
            },
        };
        if their_tag != call.tag() {
            return Err(Box::pin(call.explain_difference(partner)).await);
        }
        if their_length != length {
            let (element, us) = (call.signature.element, peers.rank);
            let [sent, expected] = [their_length, length].map(|bytes| element.count(bytes));
            let message =
                format!("rank {partner} sent {sent} {element}, rank {us} expected {expected}");
            return Err(Error::invalid(message));
        }
        Ok(())
    }
}

// SAFETY: `Flights` keeps the memory borrowed until the request is over, and only sends what may be
// read.
unsafe impl SendBuffer for Lent {
    type Element = u8;

    unsafe fn source(&self) -> Result<Buffer> {
        Ok(self.0.clone())
    }
}

// SAFETY: as above, and it only receives into what may be written.
unsafe impl RecvBuffer for Lent {
    type Element = u8;

    unsafe fn destination(&mut self) -> Result<Buffer> {
        Ok(self.0.clone())
    }
}

// SAFETY: as above.
unsafe impl OwnedBuffer for Lent {}
