//! A long wait at a board: sleeping, and noticing that the awaited rank will never post.

use std::ops::Range;

use tagwire::{Request, Result, Shared};

use super::OnBoard;
use crate::progress::{ReviewTimer, WaitPhase};
use crate::tag;

#[derive(Default)]
pub(super) struct LongBoardWait {
    timer: ReviewTimer,
    /// The rank that we wait for first, and a receive from it that ends only if it is lost.
    watch: Option<(usize, Request<Vec<u8>, Shared>)>,
}

impl LongBoardWait {
    /// Fails if the first of `ranks` that has yet to stamp `step` is lost, or is in another call.
    /// If the poller is about to sleep, asks that rank for a wake-up.
    #[cold]
    pub(super) fn check(&mut self, on: OnBoard<'_>, ranks: Range<usize>, step: u64) -> Result<()> {
        for late in ranks.filter(|&rank| !on.has_stamped(rank, step)) {
            let is_missing = || !on.has_stamped(late, step);
            let verdict = self.check_rank(on, late, is_missing);
            // It may have posted meanwhile, and then gone.
            if is_missing() {
                on.call.check()?;
                return verdict.map_err(|it| on.call.team.peers.explain(on.member(late), it));
            }
        }
        // The last rank has just posted, and will send no wake-up: keep the poller awake.
        on.call.team.lane.note_move();
        Ok(())
    }

    fn check_rank(
        &mut self,
        on: OnBoard<'_>,
        late: usize,
        is_missing: impl Fn() -> bool,
    ) -> Result<()> {
        let (call, peers, partner) = (on.call, &on.call.team.peers, on.member(late));
        let (is_due, will_sleep) =
            (self.timer.is_due(), call.team.lane.phase() == WaitPhase::BeforeSleep);
        if (is_due || will_sleep) && self.watch.as_ref().is_none_or(|(rank, _)| *rank != late) {
            let pattern = tag::collective_watch(call.tag()).from(peers.link(partner)?);
            let watch = peers.worker.irecv(pattern, Vec::new());
            call.note_awaited(watch.token());
            self.watch = Some((late, watch));
        }
        if will_sleep {
            on.sleep_on(late);
        }
        if is_due {
            call.ask(partner);
        }
        match self.watch.take_if(|(rank, watch)| *rank == late && watch.is_complete()) {
            Some((_, watch)) => watch.wait().map(drop).map_err(Into::into),
            None if self.watch.is_some() => call.judge(partner, is_missing),
            None => Ok(()),
        }
    }
}
