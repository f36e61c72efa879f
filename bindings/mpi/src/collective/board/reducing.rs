//! Reductions on a board. Operands are combined in the order of the ranks, from the left.

use std::ops::Range;

use tagwire::Result;

use super::slots::{ROOM, Round};
use super::{LINE, OnBoard, pieces};
use crate::collective::blocks::Blocks;
use crate::memory::{View, ViewMut};
use crate::op::Reducer;

/// If each rank combines only a share, it reads less but needs a second step. That pays once it
/// saves reading this many bytes.
const WORTH_A_STEP: usize = 8 << 10;

/// Whether a post has room for an element for each rank.
#[inline]
pub(in crate::collective) fn can_reduce(reducer: &Reducer<'_>, ranks: usize) -> bool {
    grain(reducer).saturating_mul(ranks) <= ROOM
}

/// The bytes of which every share is a multiple: a cache line, if that is whole elements.
#[inline]
fn grain(reducer: &Reducer<'_>) -> usize {
    let size = reducer.element_size();
    if size.is_power_of_two() { size.max(LINE) } else { size }
}

impl OnBoard<'_> {
    #[inline(always)]
    pub(in crate::collective) fn allreduce(
        self,
        reducer: &Reducer<'_>,
        input: View<'_>,
        output: ViewMut<'_>,
    ) -> impl Future<Output = Result<()>> {
        self.reduce(reducer, input, output, None, self.size())
    }

    /// Leaves the result at `root`, or else at every rank. An average divides by `ranks`.
    #[inline(always)]
    pub(in crate::collective) async fn reduce(
        self,
        reducer: &Reducer<'_>,
        input: View<'_>,
        output: ViewMut<'_>,
        root: Option<usize>,
        ranks: usize,
    ) -> Result<()> {
        let is_ours = root.is_none_or(|root| root == self.rank());
        let most = if input.len() <= ROOM { ROOM } else { ROOM / grain(reducer) * grain(reducer) };
        for piece in pieces(input.len(), most) {
            let (input, output) = (input.part(piece.clone()), output.part(piece));
            if input.len() * (self.size() - 2) > WORTH_A_STEP {
                self.reduce_in_shares(reducer, input, is_ours.then_some(output), ranks).await?;
                continue;
            }
            let draft = self.draft(input.len()).await?;
            if root != Some(self.rank()) {
                draft.ours().copy_from(input)?;
            }
            let round = draft.post();
            if is_ours {
                round.wait_for_all().await?;
                reducer.fold(output, self.operands(round, 0..input.len(), input));
                reducer.finish(output, ranks, self.call.scratch())?;
            }
        }
        Ok(())
    }

    /// Leaves at each rank the combination of every rank's block for it.
    pub(in crate::collective) async fn reduce_scatter(
        self,
        reducer: &Reducer<'_>,
        input: View<'_>,
        blocks: &Blocks,
        output: ViewMut<'_>,
    ) -> Result<()> {
        for piece in pieces(blocks.longest(), ROOM / self.size() / grain(reducer) * grain(reducer))
        {
            let part_for = |rank| input.part(blocks.one(rank)).part(piece.clone());
            let in_post = |rank| rank * piece.len()..rank * piece.len() + part_for(rank).len();
            let draft = self.draft(self.size() * piece.len()).await?;
            for rank in self.others() {
                draft.ours().part(in_post(rank)).copy_from(part_for(rank))?;
            }
            let (round, output) = (draft.post(), output.part(piece.clone()));
            round.wait_for_all().await?;
            reducer.fold(output, self.operands(round, in_post(self.rank()), part_for(self.rank())));
            reducer.finish(output, self.size(), self.call.scratch())?;
        }
        Ok(())
    }

    /// Combines the inputs of the lower ranks, and ours if it `is_inclusive`. One must fit a post.
    pub(in crate::collective) async fn scan(
        self,
        reducer: &Reducer<'_>,
        input: View<'_>,
        output: ViewMut<'_>,
        is_inclusive: bool,
    ) -> Result<()> {
        let draft = self.draft(input.len()).await?;
        draft.ours().copy_from(input)?;
        let (round, ranks) = (draft.post(), self.rank() + usize::from(is_inclusive));
        round.wait_for(0..ranks).await?;
        if ranks > 0 {
            reducer.fold(output, round.posts().take(ranks));
        }
        reducer.finish(output, ranks, self.call.scratch())
    }

    /// Each rank combines one share, and posts that for those that have an `output`.
    async fn reduce_in_shares(
        self,
        reducer: &Reducer<'_>,
        input: View<'_>,
        output: Option<ViewMut<'_>>,
        ranks: usize,
    ) -> Result<()> {
        let length = input.len();
        let each = length.div_ceil(self.size()).next_multiple_of(grain(reducer));
        let share = |rank: usize| length.min(rank * each)..length.min((rank + 1) * each);
        let (ours, draft) = (share(self.rank()), self.draft(length).await?);
        for theirs in [0..ours.start, ours.end..length] {
            draft.ours().part(theirs.clone()).copy_from(input.part(theirs))?;
        }
        let inputs = draft.post();
        inputs.wait_for_all().await?;

        let draft = self.draft(each).await?;
        let combined = draft.ours().part(0..ours.len());
        reducer.fold(combined, self.operands(inputs, ours.clone(), input.part(ours)));
        reducer.finish(combined, ranks, self.call.scratch())?;
        let shares = draft.post();

        let Some(output) = output else { return Ok(()) };
        let collect =
            |rank| output.part(share(rank)).copy_from(shares.of(rank).part(0..share(rank).len()));
        collect(self.rank())?;
        shares.wait_for_all().await?;
        self.others().try_for_each(collect)
    }

    /// That `part` of each rank's post, with `ours` in place of our own.
    #[inline(always)]
    fn operands<'v>(
        self,
        round: Round<'v>,
        part: Range<usize>,
        ours: View<'v>,
    ) -> impl Iterator<Item = View<'v>> {
        let us = self.rank();
        let posts = round.part(part).posts().enumerate();
        posts.map(move |(rank, post)| if rank == us { ours } else { post })
    }
}
