//! Allgather: Bruck's doubling steps when small, and a ring when large.

use tagwire::Result;

use super::Ranks;
use super::exchange::Leg;
use crate::collective::blocks::Blocks;
use crate::memory::{View, ViewMut};

/// The mean size of a block from which bandwidth matters more than the number of steps.
const RING_BLOCK: usize = 32 << 10;

impl Ranks<'_> {
    pub(in crate::collective) async fn allgather(
        self,
        input: View<'_>,
        output: ViewMut<'_>,
        blocks: &Blocks,
    ) -> Result<()> {
        let (ours, from) = (output.part(blocks.one(self.rank)), self.above(1));
        if output.len() < RING_BLOCK * self.size || self.size == 1 {
            ours.copy_from(input)?;
            return self.doubling(output, blocks).await;
        }
        // The ring's first step need not wait for our own copy.
        let next = output.part(blocks.one(from));
        let mut flights = self.start([Leg::To(self.below(1), input), Leg::From(from, next)])?;
        ours.copy_from(input)?;
        flights.finish().await?;
        self.ring(2, output, blocks, None).await
    }

    /// Passes each rank's block down the ring, from the step `first`, which counts from one. Rank
    /// `has_all` only sends.
    pub(super) async fn ring(
        self,
        first: usize,
        buffer: ViewMut<'_>,
        blocks: &Blocks,
        has_all: Option<usize>,
    ) -> Result<()> {
        let (to, from) = (self.below(1), self.above(1));
        for step in first..self.size {
            let [held, next] = [step - 1, step].map(|it| buffer.part(blocks.one(self.above(it))));
            let send = (has_all != Some(to)).then_some(Leg::To(to, held.view()));
            let receive = (has_all != Some(self.rank)).then_some(Leg::From(from, next));
            self.exchange(send.into_iter().chain(receive)).await?;
        }
        Ok(())
    }

    /// Each step doubles the run of blocks that we hold, which starts at our own. A run that passes
    /// the last rank goes as two messages, which spares the usual rotation at the end.
    async fn doubling(self, buffer: ViewMut<'_>, blocks: &Blocks) -> Result<()> {
        for distance in self.doubling_distances() {
            let (to, from) = (self.below(distance), self.above(distance));
            let count = distance.min(self.size - distance);
            let run = |first: usize| {
                let head = buffer.part(blocks.span(first..self.size.min(first + count)));
                let tail = buffer.part(blocks.span(0..(first + count).saturating_sub(self.size)));
                [head].into_iter().chain(Some(tail).filter(|tail| tail.len() > 0))
            };
            let sends = run(self.rank).map(|part| Leg::To(to, part.view()));
            self.exchange(sends.chain(run(from).map(|part| Leg::From(from, part)))).await?;
        }
        Ok(())
    }
}
