//! Alltoall: Bruck's algorithm for tiny blocks among many ranks, and otherwise pairwise exchange.

use tagwire::Result;

use super::Ranks;
use super::exchange::Leg;
use crate::collective::blocks::Blocks;
use crate::collective::hosts::Layout;
use crate::memory::{View, ViewMut};

/// Bruck's algorithm saves messages but forwards blocks, which pays up to this size of block.
const BRUCK_BLOCK: usize = 256;
/// With fewer ranks it saves too few.
const BRUCK_RANKS: usize = 8;
/// Partners at a time: enough that one slow rank stalls nobody, too few to flood a network.
const WINDOW: usize = 8;
/// On one host a standard send of a middle size is copied twice, which wins only while the bytes stay
/// in a cache. Among this many ranks, blocks of this size do not.
const OFFERING_RANKS: usize = 4;
const OFFERED_BLOCK: usize = 32 << 10;

impl Ranks<'_> {
    pub(in crate::collective) async fn alltoall(
        self,
        input: View<'_>,
        output: ViewMut<'_>,
        block: usize,
    ) -> Result<()> {
        if self.size >= BRUCK_RANKS && block <= BRUCK_BLOCK {
            return self.bruck(input, output, block).await;
        }
        let blocks = &Blocks::Equal(block);
        if !output.is(input) {
            return self.alltoallv((input, blocks), (output, blocks)).await;
        }
        let copy = self.call.scratch().like(input.region())?;
        copy.bytes().copy_from(input)?;
        self.alltoallv((copy.bytes().view(), blocks), (output, blocks)).await
    }

    /// Empty blocks are sent too, so that a count which the two sides disagree on is noticed.
    pub(in crate::collective) async fn alltoallv(
        self,
        (input, outgoing): (View<'_>, &Blocks),
        (output, incoming): (ViewMut<'_>, &Blocks),
    ) -> Result<()> {
        let (sent, place) =
            (|to| input.part(outgoing.one(to)), |from| output.part(incoming.one(from)));
        let may_offer = self.size >= OFFERING_RANKS
            && input.is_on_host()
            && matches!(self.call.team.layout.get(), Some(Layout::OneHost(_)));
        for first in (1..self.size.max(2)).step_by(WINDOW) {
            let legs = (first..self.size.min(first + WINDOW)).flat_map(|distance| {
                let (to, from) = (self.below(distance), self.above(distance));
                let is_offered = may_offer && sent(to).len() >= OFFERED_BLOCK;
                let send = if is_offered { Leg::Offer } else { Leg::To };
                [send(to, sent(to)), Leg::From(from, place(from))]
            });
            let mut flights = self.start(legs)?;
            if first == 1 {
                place(self.rank).copy_from(sent(self.rank))?;
            }
            flights.finish().await?;
        }
        Ok(())
    }

    /// The block that has `d` ranks to travel moves in each step whose distance is a bit of `d`.
    async fn bruck(self, input: View<'_>, output: ViewMut<'_>, block: usize) -> Result<()> {
        let place = |index: usize| index * block..(index + 1) * block;
        let (mut held, mut outgoing, mut incoming) =
            (vec![0u8; input.len()], Vec::new(), Vec::new());
        ViewMut::of(&mut held).copy_from(input)?;
        held.rotate_left(self.rank * block);
        for distance in self.doubling_distances() {
            let moving = (0..self.size).filter(|index| index & distance != 0);
            outgoing.clear();
            for index in moving.clone() {
                outgoing.extend_from_slice(&held[place(index)]);
            }
            incoming.resize(outgoing.len(), 0);
            let send = Leg::To(self.above(distance), View::of(&outgoing));
            self.exchange([send, Leg::From(self.below(distance), ViewMut::of(&mut incoming))])
                .await?;
            for (order, index) in moving.enumerate() {
                held[place(index)].copy_from_slice(&incoming[place(order)]);
            }
        }
        outgoing.resize(held.len(), 0);
        for index in 0..self.size {
            outgoing[place(self.below(index))].copy_from_slice(&held[place(index)]);
        }
        output.copy_from(View::of(&outgoing))
    }
}
