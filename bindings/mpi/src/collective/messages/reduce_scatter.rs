//! Reduce-scatter by pairwise exchange, in which each byte travels once.

use tagwire::Result;

use super::Ranks;
use super::exchange::Leg;
use crate::collective::blocks::Blocks;
use crate::memory::{View, ViewMut};
use crate::op::{Reducer, Side};

impl Ranks<'_> {
    /// Our block comes from the ranks below ours, downwards, and then from the last rank down. The
    /// two runs are combined apart, which keeps the order of the operands.
    pub(in crate::collective) async fn reduce_scatter(
        self,
        reducer: &Reducer<'_>,
        input: View<'_>,
        blocks: &Blocks,
        output: ViewMut<'_>,
    ) -> Result<()> {
        let (scratch, last) = (self.call.scratch(), self.size - 1);
        let like_output = || scratch.like(output.view().region());
        let (upper, incoming) = (like_output()?, like_output()?);
        output.copy_from(input.part(blocks.one(self.rank)))?;
        for distance in 1..self.size {
            let (to, from) = (self.above(distance), self.below(distance));
            let place = if from == last { upper.bytes() } else { incoming.bytes() };
            self.exchange([Leg::To(to, input.part(blocks.one(to))), Leg::From(from, place)])
                .await?;
            if from != last {
                let run = if from < self.rank { output } else { upper.bytes() };
                reducer.combine(run, place.view(), Side::Left, scratch)?;
            }
        }
        if self.rank != last {
            reducer.combine(output, upper.bytes().view(), Side::Right, scratch)?;
        }
        reducer.finish(output, self.size, scratch)
    }
}
