//! A reduction so far, and the step that takes a partner's into it.

use std::ops::Range;

use tagwire::Result;

use super::call::Call;
use super::exchange::Leg;
use crate::memory::{View, ViewMut};
use crate::op::{Reducer, Side};

/// The combination of the values of a run of neighbouring ranks, ours among them.
pub(super) struct Partial<'a> {
    pub(super) call: &'a Call<'a>,
    pub(super) reducer: &'a Reducer<'a>,
    /// Our own values, until the first step. That step receives straight into `output`, so they
    /// are never just copied.
    pub(super) input: Option<View<'a>>,
    pub(super) output: ViewMut<'a>,
}

impl Partial<'_> {
    #[inline]
    pub(super) fn values(&self) -> View<'_> {
        self.input.unwrap_or(self.output.view())
    }

    #[inline]
    pub(super) fn everything(&self) -> Range<usize> {
        0..self.output.len()
    }

    /// Sends `partner` our bytes `given`, and combines its bytes `kept` with ours. Only those are
    /// meaningful afterwards.
    pub(super) fn trade(
        &mut self,
        partner: usize,
        given: Option<Range<usize>>,
        kept: Range<usize>,
    ) -> Result<()> {
        let (call, reducer, scratch) = (self.call, self.reducer, self.call.scratch());
        let swap = |ours: View<'_>, theirs: ViewMut<'_>| match given.clone() {
            Some(given) => {
                call.exchange(&mut [Leg::To(partner, ours.part(given)), Leg::From(partner, theirs)])
            }
            None => call.exchange(&mut [Leg::From(partner, theirs)]),
        };
        let side_of = |is_lower| if is_lower { Side::Left } else { Side::Right };
        if let Some(input) = self.input.take() {
            let mut target = self.output.part(kept.clone());
            swap(input, target.reborrow())?;
            let side = side_of(call.rank < partner);
            return reducer.combine(&mut target, input.part(kept), side, scratch);
        }
        scratch.like(self.output.view().part(kept.clone()).region(), |mut theirs| {
            swap(self.output.view(), theirs.reborrow())?;
            let side = side_of(partner < call.rank);
            reducer.combine(&mut self.output.part(kept), theirs.view(), side, scratch)
        })
    }

    /// Leaves the values in `output` even if there was no step.
    pub(super) fn settle(&mut self) -> Result<()> {
        self.input.take().map_or(Ok(()), |input| self.output.copy_from(input))
    }
}
