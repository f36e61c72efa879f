//! A reduction so far, and the step that takes a partner's into it.

use std::ops::Range;

use tagwire::Result;

use super::Ranks;
use super::exchange::Leg;
use crate::memory::{View, ViewMut};
use crate::op::{Reducer, Side};

/// The combination of the values of a run of neighbouring ranks, ours among them.
pub(super) struct Partial<'a> {
    pub(super) ranks: Ranks<'a>,
    pub(super) reducer: &'a Reducer<'a>,
    /// Our own values until the first step, unless they are in `output`. That step receives straight
    /// into `output`, so they are never just copied.
    input: Option<View<'a>>,
    pub(super) output: ViewMut<'a>,
}

impl<'a> Partial<'a> {
    pub(super) fn new(
        ranks: Ranks<'a>,
        reducer: &'a Reducer<'a>,
        input: View<'a>,
        output: ViewMut<'a>,
    ) -> Self {
        Self { ranks, reducer, input: (!output.is(input)).then_some(input), output }
    }

    pub(super) fn values(&self) -> View<'a> {
        self.input.unwrap_or(self.output.view())
    }

    pub(super) fn everything(&self) -> Range<usize> {
        0..self.output.len()
    }

    /// Sends `partner` our bytes `given`, and combines its bytes `kept` with ours. Only those are
    /// meaningful afterwards.
    pub(super) async fn trade(
        &mut self,
        partner: usize,
        given: Option<Range<usize>>,
        kept: Range<usize>,
    ) -> Result<()> {
        let (ranks, scratch, target) =
            (self.ranks, self.ranks.call.scratch(), self.output.part(kept.clone()));
        let send = given.map(|given| Leg::To(partner, self.values().part(given))).into_iter();
        let side_of = |is_lower| if is_lower { Side::Left } else { Side::Right };
        if let Some(input) = self.input.take() {
            ranks.exchange(send.chain([Leg::From(partner, target)])).await?;
            return self.reducer.combine(
                target,
                input.part(kept),
                side_of(ranks.rank < partner),
                scratch,
            );
        }
        let theirs = scratch.like(target.view().region())?;
        ranks.exchange(send.chain([Leg::From(partner, theirs.bytes())])).await?;
        self.reducer.combine(target, theirs.bytes().view(), side_of(partner < ranks.rank), scratch)
    }

    /// Leaves the values in `output` even if there was no step.
    pub(super) fn settle(&mut self) -> Result<()> {
        self.input.take().map_or(Ok(()), |input| self.output.copy_from(input))
    }
}
