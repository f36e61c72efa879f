//! One rank's part in one collective, as a future, and why it never waits for ever.
//!
//! - Each message and each post to a board carries a hash of the call, so its reader sees a call
//!   that differs.
//! - Calls that differ may choose different partners and so exchange nothing. A rank that has
//!   waited long therefore [asks](super::inquiry) its partners where they are.
//! - A rank at which the call fails, or is dropped unfinished, tells all the others.

use std::ops::Deref;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tagwire::engine::Token;
use tagwire::{Error, ErrorKind, Result};

use super::plan::Plan;
use super::signature::Kind;
use super::task::Task;
use super::{Signature, Team, name, select};
use crate::memory::ScratchPool;
use crate::progress::{Scheduler, Stall};
use crate::tag;

/// How long a rank that knows of a failure waits to hear its cause from another.
const EXPLANATION_TIMEOUT: Duration = Duration::from_secs(5);

/// A collective that has begun.
pub(super) struct Call<'c> {
    pub(super) team: &'c Team,
    pub(super) sequence: u64,
    pub(super) signature: Signature,
    pub(super) hash: u64,
}

/// A place in the order of a team's collectives. Dropping it unfinished fails them from there on.
struct Entry<T: Deref<Target = Team>> {
    team: T,
    sequence: u64,
    kind: Kind,
    is_over: bool,
}

/// The team's next collective. It may be polled only after the earlier ones have ended.
pub(super) fn next(team: Arc<Team>, task: Task<'_>) -> impl Future<Output = Result<()>> {
    let (mut entry, mut plan) = (Entry::new(team.clone(), task.kind), Plan::new(task, &team));
    async move {
        let outcome = run(&entry.team, entry.sequence, &mut plan).await;
        entry.end(outcome)
    }
}

/// Runs that on this thread. It is inlined so that the compiler works out most of the plan.
#[inline(always)]
pub(super) fn run_next(team: &Team, scheduler: &Scheduler, task: Task<'_>) -> Result<()> {
    run_here(team, scheduler, task.kind, &mut Plan::new(task, team))
}

#[inline(never)]
fn run_here(team: &Team, on: &Scheduler, kind: Kind, plan: &mut Result<Plan<'_>>) -> Result<()> {
    team.peers.origin.check()?;
    let mut entry = Entry::new(team, kind);
    // Its end is recorded within its turn, so before the next collective can begin.
    let collective = async {
        let outcome = run(team, entry.sequence, plan).await;
        entry.end(outcome)
    };
    on.run(&team.lane, pin!(collective))
}

#[inline(always)]
async fn run(team: &Team, sequence: u64, plan: &mut Result<Plan<'_>>) -> Result<()> {
    let plan = plan.as_mut().map_err(|error| error.clone())?;
    team.ledger.check(sequence)?;
    let signature = plan.signature;
    let call = Call { team, sequence, signature, hash: signature.hash(sequence) };
    team.ledger.begin(sequence, signature);
    while !(plan.input.is_ready()? && plan.output.is_ready()?) {
        team.ledger.check(sequence)?;
        team.lane.pause(Stall::Unsignalled).await;
    }
    let outcome = match select::shortcut(&call, plan) {
        Some((board, input, output)) => select::on_board(board, plan, input, output).await,
        None => Box::pin(select::run(&call, plan)).await,
    };
    if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Cancelled) {
        // A partner withdraws its message only when the call has failed, so a notice will come.
        call.await_explanation(|| false).await;
    }
    outcome
}

impl<'c> Call<'c> {
    #[inline]
    pub(super) fn tag(&self) -> u64 {
        tag::collective(self.team.ledger.context, self.signature.kind, self.hash)
    }

    #[inline]
    pub(super) fn scratch(&self) -> &'c ScratchPool {
        &self.team.peers.scratch
    }

    /// Fails if this collective has failed at another rank.
    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        self.team.ledger.check(self.sequence)
    }

    /// Has a hang's report say that we wait for these `operations`.
    pub(super) fn note_awaited(&self, operations: impl IntoIterator<Item = Token>) {
        let Team { peers, lane, ledger, .. } = self.team;
        peers.names.note_collective(self.tag());
        lane.note_awaited((name(self.signature.kind), ledger.context), operations);
    }

    /// Waits, for 5 s at most, until `is_explained` or another rank reports a failure.
    pub(super) async fn await_explanation(&self, mut is_explained: impl FnMut() -> bool) {
        let start = Instant::now();
        while !is_explained() && self.check().is_ok() && start.elapsed() < EXPLANATION_TIMEOUT {
            self.team.lane.pause(Stall::Unsignalled).await;
        }
    }
}

impl<T: Deref<Target = Team>> Entry<T> {
    #[inline]
    fn new(team: T, kind: Kind) -> Self {
        Self { sequence: team.ledger.next_sequence(), team, kind, is_over: false }
    }

    #[inline]
    fn end(&mut self, outcome: Result<()>) -> Result<()> {
        self.is_over = true;
        outcome.map_err(|error| self.team.fail(self.sequence, name(self.kind as u8), error))?;
        self.team.ledger.finish(self.sequence);
        Ok(())
    }
}

impl<T: Deref<Target = Team>> Drop for Entry<T> {
    #[inline]
    fn drop(&mut self) {
        if !self.is_over && self.team.peers.origin.is_here() {
            let cause = "it was given up, by a panic, a failed scope or the rank's leaving";
            let _ = self.end(Err(Error::new(ErrorKind::Cancelled, cause)));
        }
    }
}
