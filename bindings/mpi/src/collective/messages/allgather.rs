//! Allgather: Bruck's doubling steps when small, and a ring when large.

use smallvec::SmallVec;
use tagwire::{RecvBuffer, Result, SendBuffer};

use super::blocks::{Blocks, Counts, expect_length};
use super::call::{Call, Kind};
use super::exchange::Leg;
use crate::Communicator;
use crate::memory::ViewMut;

/// The mean size of a block from which bandwidth matters more than the number of steps.
const RING_BLOCK: usize = 32 << 10;

impl Communicator {
    /// Puts every rank's `send`, in the order of the ranks, into every rank's `recv`.
    pub fn allgather<S, R>(&self, send: &S, recv: &mut R) -> Result<()>
    where
        S: SendBuffer + ?Sized,
        R: RecvBuffer<Element = S::Element> + ?Sized,
    {
        self.collective(Kind::Allgather, |call| allgather(call, send, recv, None))
    }

    /// As [`allgather`](Self::allgather), where rank `r` sends `counts[r]` elements.
    pub fn allgatherv<S, R>(&self, send: &S, recv: &mut R, counts: &[usize]) -> Result<()>
    where
        S: SendBuffer + ?Sized,
        R: RecvBuffer<Element = S::Element> + ?Sized,
    {
        self.collective(Kind::Allgatherv, |call| {
            call.agree_on(counts);
            allgather(call, send, recv, Some(counts))
        })
    }
}

fn allgather<S: SendBuffer + ?Sized, R: RecvBuffer + ?Sized>(
    call: &mut Call<'_>,
    send: &S,
    recv: &mut R,
    counts: Option<&[usize]>,
) -> Result<()> {
    let (send, mut recv) = (call.input(send)?, call.output(recv)?);
    call.agree_on(&[recv.len(), size_of::<S::Element>()]);
    let counts = counts.map_or(Counts::Each(send.len()), Counts::ByRank);
    let blocks = Blocks::of::<S::Element>(call, "recv", recv.len(), counts)?;
    expect_length::<S::Element>("send", send.len(), blocks.one(call.rank).len())?;
    recv.part(blocks.one(call.rank)).copy_from(send)?;
    if recv.len() < RING_BLOCK * call.size {
        doubling(call, recv, &blocks)
    } else {
        ring(call, recv, &blocks, None)
    }
}

/// Passes each rank's block down the ring. Rank `has_all` only sends.
pub(super) fn ring(
    call: &Call<'_>,
    mut buffer: ViewMut<'_>,
    blocks: &Blocks,
    has_all: Option<usize>,
) -> Result<()> {
    let (to, from) = (call.below(1), call.above(1));
    let (sends, receives) = (has_all != Some(to), has_all != Some(call.rank));
    (1..call.size).try_for_each(|step| {
        let [held, next] = buffer.parts([step - 1, step].map(|it| blocks.one(call.above(it))));
        let mut legs = SmallVec::<[_; 2]>::new();
        legs.extend(sends.then(|| Leg::To(to, held.into_view())));
        legs.extend(receives.then_some(Leg::From(from, next)));
        call.exchange(&mut legs)
    })
}

/// Each step doubles the run of blocks that we hold, which starts at our own. A run that passes
/// the last rank goes as two messages, which spares the usual rotation at the end.
fn doubling(call: &Call<'_>, mut buffer: ViewMut<'_>, blocks: &Blocks) -> Result<()> {
    call.doubling_distances().try_for_each(|distance| {
        let (to, from) = (call.below(distance), call.above(distance));
        let count = distance.min(call.size - distance);
        let head = |first: usize| blocks.span(first..call.size.min(first + count));
        let tail = |first: usize| blocks.span(0..(first + count).saturating_sub(call.size));
        let [our_head, their_head, our_tail, their_tail] =
            buffer.parts([head(call.rank), head(from), tail(call.rank), tail(from)]);
        let mut legs = SmallVec::<[_; 4]>::new();
        legs.extend([Leg::To(to, our_head.into_view()), Leg::From(from, their_head)]);
        legs.extend((our_tail.len() > 0).then(|| Leg::To(to, our_tail.into_view())));
        legs.extend((their_tail.len() > 0).then_some(Leg::From(from, their_tail)));
        call.exchange(&mut legs)
    })
}
