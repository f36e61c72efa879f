//! Running a collective: to its end, or as a job with a handle.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tagwire::{Failed, Result};

use super::call;
use super::task::Task;
use crate::Communicator;
use crate::progress::{Job, Waiter};

/// A collective in flight. It holds the buffers `B`, and gives them back with the outcome.
///
/// It advances while the program computes, unless it has an [operation](crate::op::Op) of the
/// program's own. It is also a future, on any executor.
///
/// It cannot be cancelled. If it is dropped it goes on, for as long as the rank stays in the job.
///
/// ```
/// use tagwire_mpi::op::Sum;
///
/// # tagwire_mpi::run_ranks(3, |world| {
/// let sum = world.iallreduce_in_place(vec![1.0; 1000], Sum);
/// // Compute meanwhile.
/// assert_eq!(sum.wait()?, [3.0; 1000]);
/// # Ok(()) }).unwrap();
/// ```
#[must_use = "only waiting for a collective gives its result"]
pub struct Collective<B: Send + 'static> {
    pending: PendingCollective,
    /// Absent once they have been given back.
    buffers: Option<B>,
}

/// A collective of a [`Scope`](crate::Scope). It can be awaited, or dropped: the scope still waits for it.
///
/// ```
/// use tagwire_mpi::op::Max;
///
/// # tagwire_mpi::run_ranks(3, |world| {
/// let mut highest = [world.rank()];
/// world.scope(|scope| {
///     let pending = scope.iallreduce_in_place(&mut highest, Max);
///     // Compute meanwhile.
///     pending.wait()
/// })?;
/// assert_eq!(highest, [world.size() - 1]);
/// # Ok(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct PendingCollective {
    group: Communicator,
    job: Arc<Job>,
}

/// Dropping it stops a collective that is not over, which frees the buffers.
pub(crate) struct AbandonOnDrop(Option<PendingCollective>);

impl Communicator {
    #[inline(always)]
    pub(super) fn run(&self, task: Task<'_>) -> Result<()> {
        call::run_next(self.team(), self.scheduler(), task)
    }

    /// # Safety
    /// The task's operation must be `Send`. What it borrows must last until the result is over or
    /// has been [abandoned](AbandonOnDrop).
    pub(super) unsafe fn start(&self, task: Task<'_>) -> PendingCollective {
        let (team, needs_caller, is_large) = (self.team(), task.needs_caller(), task.is_large());
        // SAFETY: the caller's promise. All else in the future is `Send`, or is reached only from it.
        let job =
            unsafe { Job::new(team.lane.clone(), needs_caller, call::next(team.clone(), task)) };
        // Submitting runs wakers, which may panic before the caller has the result.
        let mut guard =
            AbandonOnDrop::new(PendingCollective { group: self.clone(), job: job.clone() });
        if team.peers.origin.is_here() {
            self.scheduler().submit(&job, is_large);
        }
        guard.0.take().expect("it was put there")
    }
}

impl AbandonOnDrop {
    pub(crate) fn new(pending: PendingCollective) -> Self {
        Self(Some(pending))
    }

    pub(crate) fn pending(&self) -> Option<&PendingCollective> {
        self.0.as_ref()
    }
}

impl Drop for AbandonOnDrop {
    fn drop(&mut self) {
        if let Some(PendingCollective { group, job }) = &self.0 {
            group.scheduler().abandon(job);
        }
    }
}

impl PendingCollective {
    /// Waits until the collective is over. A [failure](Communicator#how-collectives-fail) fails
    /// the scope too.
    pub fn wait(&self) -> Result<()> {
        self.wait_at_most(None);
        self.conclude().expect("a wait with no time-out ends only when it is over")
    }

    /// Waits for at most `timeout`. Returns whether it is over, so that [`wait`](Self::wait)
    /// returns at once.
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        self.wait_at_most(Some(timeout))
    }

    /// Makes progress once. Returns whether it is over.
    pub fn test(&self) -> bool {
        if !self.is_over() {
            self.group.worker().progress();
            self.group.scheduler().advance_once();
        }
        self.is_over()
    }

    /// Absent until it is over.
    pub(crate) fn outcome(&self) -> Option<Result<()>> {
        match self.group.peers().origin.check() {
            Ok(()) => self.job.outcome(),
            forked => Some(forked),
        }
    }

    /// The same for the caller that waits for it, who also gets its operation's panic.
    fn conclude(&self) -> Option<Result<()>> {
        let outcome = self.outcome()?;
        if self.group.peers().origin.is_here() {
            self.job.resume_panic();
        }
        Some(outcome)
    }

    fn is_over(&self) -> bool {
        self.job.is_over() || !self.group.peers().origin.is_here()
    }

    fn wait_at_most(&self, timeout: Option<Duration>) -> bool {
        let mut waiter = Waiter::with_timeout(self.group.scheduler(), timeout);
        while !waiter.wait(|| self.is_over()) {
            if !waiter.check(&|| self.group.team().lane.describe()) {
                return false;
            }
        }
        true
    }
}

impl Future for PendingCollective {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if !self.is_over() {
            self.job.set_waker(context.waker());
            self.group.scheduler().advance_for_task(context.waker());
        }
        self.conclude().map_or(Poll::Pending, Poll::Ready)
    }
}

impl<B: Send + 'static> Collective<B> {
    /// Waits until the collective is over, and gives its buffers back, also if it has
    /// [failed](Communicator#how-collectives-fail).
    ///
    /// # Panics
    /// If it has already been awaited to its end, or if your own operation panicked in it.
    #[doc(alias = "MPI_Wait")]
    pub fn wait(mut self) -> Result<B, Failed<B>> {
        let outcome = self.pending.wait();
        self.conclude(outcome)
    }

    /// Waits for at most `timeout`. Returns whether it is over, so that [`wait`](Self::wait)
    /// returns at once.
    pub fn wait_timeout(&mut self, timeout: Duration) -> bool {
        self.pending.wait_timeout(timeout)
    }

    /// Makes progress once. Returns whether it is over.
    #[doc(alias = "MPI_Test")]
    pub fn test(&mut self) -> bool {
        self.pending.test()
    }

    pub(super) fn new(pending: PendingCollective, buffers: B) -> Self {
        Self { pending, buffers: Some(buffers) }
    }

    fn conclude(&mut self, outcome: Result<()>) -> Result<B, Failed<B>> {
        let buffer = self.buffers.take().expect("a collective gives its result only once");
        match outcome {
            Ok(()) => Ok(buffer),
            Err(error) => Err(Failed { buffer, error }),
        }
    }
}

impl<B: Send + 'static> Future for Collective<B> {
    type Output = Result<B, Failed<B>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.pending).poll(context).map(|outcome| self.conclude(outcome))
    }
}

/// The buffers' memory does not move with it.
impl<B: Send + 'static> Unpin for Collective<B> {}

impl<B: Send + 'static> Drop for Collective<B> {
    fn drop(&mut self) {
        if let Some(buffers) = self.buffers.take().filter(|_| !self.pending.is_over()) {
            self.pending.job.adopt(Box::new(buffers));
        }
    }
}

impl<B: Send + 'static> fmt::Debug for Collective<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Collective").field("is_over", &self.pending.is_over()).finish()
    }
}

impl fmt::Debug for PendingCollective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PendingCollective").field("is_over", &self.is_over()).finish()
    }
}
