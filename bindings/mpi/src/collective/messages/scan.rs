//! Prefix reductions, by recursive doubling.

use tagwire::Result;

use super::Ranks;
use super::exchange::Leg;
use crate::memory::{View, ViewMut};
use crate::op::{Reducer, Side};

impl Ranks<'_> {
    /// After each step, `output` combines twice as many ranks, up to ours.
    pub(in crate::collective) async fn scan(
        self,
        reducer: &Reducer<'_>,
        input: View<'_>,
        output: ViewMut<'_>,
    ) -> Result<()> {
        let (scratch, lower) =
            (self.call.scratch(), self.call.scratch().like(output.view().region())?);
        output.copy_from(input)?;
        for distance in self.doubling_distances() {
            self.pass_up(distance, output.view(), lower.bytes()).await?;
            if self.rank >= distance {
                reducer.combine(output, lower.bytes().view(), Side::Left, scratch)?;
            }
        }
        reducer.finish(output, self.rank + 1, scratch)
    }

    /// Each rank's result is the scan of the rank below.
    pub(in crate::collective) async fn exscan(
        self,
        reducer: &Reducer<'_>,
        input: View<'_>,
        output: ViewMut<'_>,
    ) -> Result<()> {
        let inclusive = self.call.scratch().like(output.view().region())?;
        self.scan(reducer, input, inclusive.bytes()).await?;
        self.pass_up(1, inclusive.bytes().view(), output).await
    }

    /// Sends `distance` ranks up and receives from as far down, where there is such a rank.
    async fn pass_up(self, distance: usize, ours: View<'_>, theirs: ViewMut<'_>) -> Result<()> {
        let to = Some(self.rank + distance).filter(|&to| to < self.size);
        let receive = self.rank.checked_sub(distance).map(|from| Leg::From(from, theirs));
        self.exchange(to.map(|to| Leg::To(to, ours)).into_iter().chain(receive)).await
    }
}
