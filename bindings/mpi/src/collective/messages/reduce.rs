//! Reduce and allreduce: whole buffers in few steps when small, and shares of them when large.

use tagwire::Result;

use super::Ranks;
use super::exchange::Leg;
use super::partial::Partial;
use super::tree::Tree;
use crate::memory::{View, ViewMut};
use crate::op::Reducer;

/// From this size on, halving is faster: it takes twice the steps, but each moves and combines only
/// a share of the buffer.
const LARGE: usize = 64 << 10;

impl Ranks<'_> {
    /// An average divides by `ranks`, which is more than our size among leaders.
    pub(in crate::collective) async fn allreduce(
        self,
        reducer: &Reducer<'_>,
        input: View<'_>,
        output: ViewMut<'_>,
        ranks: usize,
    ) -> Result<()> {
        Partial::new(self, reducer, input, output).allreduce(output.len() >= LARGE).await?;
        reducer.finish(output, ranks, self.call.scratch())
    }

    pub(in crate::collective) async fn reduce(
        self,
        reducer: &Reducer<'_>,
        input: View<'_>,
        output: ViewMut<'_>,
        root: usize,
    ) -> Result<()> {
        let (tree, scratch) = (Tree::new(self.rank, self.size, root), self.call.scratch());
        let is_large = input.len() >= LARGE && self.size > 2;
        if let Some(parent) = tree.parent.filter(|_| tree.children.is_empty() && !is_large) {
            return self.exchange([Leg::To(parent, input)]).await;
        }
        let spare = (self.rank != root).then(|| scratch.like(input.region())).transpose()?;
        let mut partial =
            Partial::new(self, reducer, input, spare.as_ref().map_or(output, |it| it.bytes()));
        if is_large {
            partial.reduce_by_halving(root).await?;
        } else {
            for &(child, _) in tree.children.iter().rev() {
                partial.trade(child, None, partial.everything()).await?;
            }
            match tree.parent {
                Some(parent) => self.exchange([Leg::To(parent, partial.values())]).await?,
                None => partial.settle()?,
            }
        }
        reducer.finish(output, self.size, scratch)
    }
}
