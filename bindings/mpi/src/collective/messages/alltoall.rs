//! Alltoall: Bruck's algorithm for tiny blocks among many ranks, and otherwise pairwise exchange.

use smallvec::SmallVec;
use tagwire::{Error, RecvBuffer, Result, SendBuffer};

use super::blocks::{Blocks, Counts, expect_length};
use super::call::{Call, Kind};
use super::exchange::Leg;
use crate::Communicator;
use crate::memory::{View, ViewMut};

/// Bruck's algorithm saves messages but forwards blocks, which pays up to this size of block.
const BRUCK_BLOCK: usize = 256;
/// With fewer ranks it saves too few.
const BRUCK_RANKS: usize = 8;
/// Partners at a time: enough that one slow rank stalls nobody, too few to flood a network.
const WINDOW: usize = 8;

impl Communicator {
    /// Cuts `send` into equal blocks, and sends block `r` to rank `r`. Block `r` of `recv`, which
    /// is as long, comes from rank `r`.
    #[inline]
    pub fn alltoall<S, R>(&self, send: &S, recv: &mut R) -> Result<()>
    where
        S: SendBuffer + ?Sized,
        R: RecvBuffer<Element = S::Element> + ?Sized,
    {
        self.collective(Kind::Alltoall, |call| {
            let (send, recv, element) =
                (call.input(send)?, call.output(recv)?, size_of::<S::Element>());
            call.agree_on(&[send.len(), element]);
            expect_length::<S::Element>("recv", recv.len(), send.len())?;
            let (count, size) = (send.len() / element.max(1), call.size);
            if !count.is_multiple_of(size) {
                return Err(Error::invalid(format!("{size} ranks cannot share {count} elements")));
            }
            let block = count / size * element;
            if size >= BRUCK_RANKS && block <= BRUCK_BLOCK {
                return bruck(call, send, recv, block);
            }
            pairwise(call, (send, &Blocks::Equal(block)), (recv, &Blocks::Equal(block)))
        })
    }

    /// As [`alltoall`](Self::alltoall), where `send_counts[r]` elements go to rank `r` and
    /// `recv_counts[r]` come from it.
    pub fn alltoallv<S, R>(
        &self,
        send: &S,
        send_counts: &[usize],
        recv: &mut R,
        recv_counts: &[usize],
    ) -> Result<()>
    where
        S: SendBuffer + ?Sized,
        R: RecvBuffer<Element = S::Element> + ?Sized,
    {
        self.collective(Kind::Alltoallv, |call| {
            let (send, recv) = (call.input(send)?, call.output(recv)?);
            call.agree_on(&[size_of::<S::Element>()]);
            let blocks = |name, length, counts| {
                Blocks::of::<S::Element>(call, name, length, Counts::ByRank(counts))
            };
            let outgoing = blocks("send", send.len(), send_counts)?;
            let incoming = blocks("recv", recv.len(), recv_counts)?;
            let [sent, expected] = [send_counts, recv_counts].map(|counts| counts[call.rank]);
            if sent != expected {
                return Err(Error::invalid(format!(
                    "it sends itself {sent} elements, not {expected}"
                )));
            }
            pairwise(call, (send, &outgoing), (recv, &incoming))
        })
    }
}

/// Empty blocks are sent too, so that a count which the two sides disagree on is noticed.
fn pairwise(
    call: &Call<'_>,
    (send, outgoing): (View<'_>, &Blocks),
    (recv, incoming): (ViewMut<'_>, &Blocks),
) -> Result<()> {
    let (mut ours, others) = incoming.cut(call, recv);
    let mut legs = SmallVec::<[_; 2 * WINDOW]>::new();
    for ((from, block), distance) in others.zip(1..) {
        if legs.len() == 2 * WINDOW {
            call.exchange(&mut legs)?;
            legs.clear();
        }
        let to = call.below(distance);
        legs.push(Leg::To(to, send.part(outgoing.one(to))));
        legs.push(Leg::From(from, block));
    }
    call.exchange_while(&mut legs, || ours.copy_from(send.part(outgoing.one(call.rank))))
}

/// The block that has `d` ranks to travel moves in each step whose distance is a bit of `d`.
fn bruck(call: &Call<'_>, send: View<'_>, mut recv: ViewMut<'_>, block: usize) -> Result<()> {
    let place = |index: usize| index * block..(index + 1) * block;
    let (mut held, mut outgoing, mut incoming) = (vec![0u8; send.len()], Vec::new(), Vec::new());
    call.output(&mut held)?.copy_from(send)?;
    held.rotate_left(call.rank * block);
    for distance in call.doubling_distances() {
        let moving = (0..call.size).filter(|index| index & distance != 0);
        outgoing.clear();
        for index in moving.clone() {
            outgoing.extend_from_slice(&held[place(index)]);
        }
        incoming.resize(outgoing.len(), 0);
        call.exchange(&mut [
            Leg::To(call.above(distance), call.input(&outgoing)?),
            Leg::From(call.below(distance), call.output(&mut incoming)?),
        ])?;
        for (order, index) in moving.enumerate() {
            held[place(index)].copy_from_slice(&incoming[place(order)]);
        }
    }
    outgoing.resize(held.len(), 0);
    for index in 0..call.size {
        outgoing[place(call.below(index))].copy_from_slice(&held[place(index)]);
    }
    recv.copy_from(call.input(&outgoing)?)
}
