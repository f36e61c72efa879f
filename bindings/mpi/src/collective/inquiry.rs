//! Asking a partner where it is, to find calls that differ and to say how they do.

use tagwire::{Error, Result};

use super::Position;
use super::call::Call;
use crate::notice::Notice;

impl Call<'_> {
    /// Its answer comes during one of its calls, and after all the messages that it has sent us.
    pub(super) fn ask(&self, partner: usize) {
        let (context, sequence) = (self.team.ledger.context, self.sequence);
        self.team.peers.tell(partner, &Notice::Question { context, sequence });
    }

    /// Fails if the partner's last answer shows that our wait for it cannot end. If it has finished,
    /// `is_part_missing` must say whether we are still without its part.
    pub(super) fn judge(
        &self,
        partner: usize,
        is_part_missing: impl FnOnce() -> bool,
    ) -> Result<()> {
        let Some(Position { signature, has_finished, .. }) = self.answer(partner) else {
            return Ok(());
        };
        match signature.and_then(|theirs| self.difference(theirs, partner)) {
            Some(difference) => Err(difference),
            None if has_finished && is_part_missing() => Err(different_call(partner)),
            None => Ok(()),
        }
    }

    /// Finds out how the partner's call differs, given a message of its that has another hash.
    pub(super) async fn explain_difference(&self, partner: usize) -> Error {
        let has_begun = |it: &Position| it.has_finished || it.signature.is_some();
        let answer = || self.answer(partner).filter(has_begun);
        self.ask(partner);
        let is_gone = || !matches!(self.team.peers.is_running(partner), Ok(true));
        self.await_explanation(|| answer().is_some() || is_gone()).await;
        let difference = answer().and_then(|it| self.difference(it.signature?, partner));
        difference.unwrap_or_else(|| different_call(partner))
    }

    pub(super) fn difference(&self, theirs: super::Signature, partner: usize) -> Option<Error> {
        self.signature.difference(self.team.peers.rank, theirs, partner)
    }

    fn answer(&self, partner: usize) -> Option<Position> {
        self.team.ledger.answer(partner, self.sequence)
    }
}

#[cold]
pub(super) fn different_call(partner: usize) -> Error {
    Error::invalid(format!(
        "this call or an earlier one differs at rank {partner}: in its length, type, root or \
         operation, or in which collective it is"
    ))
}
