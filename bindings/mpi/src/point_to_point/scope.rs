//! Non-blocking operations on borrowed buffers.

use std::cell::RefCell;
use std::time::Duration;

use smallvec::SmallVec;
use tagwire::report::Call;
use tagwire::{RecvBuffer, Result, SendBuffer, Shared};

use super::{Status, Transfer};
use crate::collective::AbandonOnDrop;
use crate::progress::{ReviewTimer, Waiter};
use crate::{Communicator, PendingCollective};

/// Starts operations on borrowed buffers, which are all over by the time [`Communicator::scope`]
/// returns. See the example there.
///
/// Each fails as its blocking form does. A send or receive fails at its start only if the other rank
/// does not exist or cannot be connected to.
pub struct Scope<'scope, 'env: 'scope> {
    group: &'env Communicator,
    inner: &'scope tagwire::Scope<'scope, 'env, Shared>,
    operations: RefCell<SmallVec<[Operation<'scope, 'env>; 2]>>,
    collectives: Collectives,
}

/// Dropping it abandons those that are not over, which frees their buffers.
#[derive(Default)]
struct Collectives(RefCell<Vec<AbandonOnDrop>>);

/// One send or receive of a [`Scope`]. It may be dropped: the scope still waits for the operation.
pub struct Pending<'a, 'scope, 'env> {
    scope: &'a Scope<'scope, 'env>,
    index: usize,
    /// When a test next looks for dead ranks.
    timer: RefCell<ReviewTimer>,
}

struct Operation<'scope, 'env> {
    transfer: Transfer,
    /// Absent once the operation is concluded.
    inner: Option<tagwire::Pending<'scope, 'env, Shared>>,
    /// A failure here has been reported, and so no longer fails the scope.
    outcome: Option<Result<Status>>,
}

impl Communicator {
    /// Runs `body`, which starts operations on borrowed buffers, and waits for them all.
    ///
    /// If one fails, or `body` does, the sends and receives that have not been matched are cancelled.
    /// Unfinished collectives are abandoned: at every other rank they fail, or else the next collective
    /// does. The result is the first failure.
    ///
    /// ```
    /// # tagwire_mpi::run_ranks(3, |world| {
    /// let (rank, size) = (world.rank(), world.size());
    /// let (ours, mut theirs) = (vec![rank; 100_000], vec![0; 100_000]);
    /// world.scope(|scope| {
    ///     scope.isend((rank + 1) % size, 7, &ours)?;
    ///     scope.irecv((rank + size - 1) % size, 7, &mut theirs)?;
    ///     Ok(())
    /// })?;
    /// assert_eq!(theirs[0], (rank + size - 1) % size);
    /// # Ok(()) }).unwrap();
    /// ```
    #[inline]
    pub fn scope<'env, R>(
        &'env self,
        body: impl for<'scope> FnOnce(&Scope<'scope, 'env>) -> Result<R>,
    ) -> Result<R> {
        self.worker().try_scope(|inner| {
            let (operations, collectives) = Default::default();
            let scope = Scope { group: self, inner, operations, collectives };
            let result = body(&scope)?;
            let count = scope.operations.borrow().len();
            (0..count).try_for_each(|index| scope.wait_for(index, None).map(drop))?;
            scope.collectives.try_for_each(PendingCollective::wait)?;
            Ok(result)
        })
    }
}

impl<'scope, 'env> Scope<'scope, 'env> {
    /// Starts a [send](Communicator::send).
    #[inline]
    pub fn isend<B: SendBuffer + ?Sized>(
        &self,
        to: usize,
        tag: u32,
        buffer: &'scope B,
    ) -> Result<Pending<'_, 'scope, 'env>> {
        let inner = self.inner.isend(self.group.destination(to)?, self.group.user_tag(tag), buffer);
        Ok(self.keep(Transfer::send::<B::Element>(to), inner))
    }

    /// Starts a [synchronous send](Communicator::send_sync).
    pub fn isend_sync<B: SendBuffer + ?Sized>(
        &self,
        to: usize,
        tag: u32,
        buffer: &'scope B,
    ) -> Result<Pending<'_, 'scope, 'env>> {
        let (peer, tag) = (self.group.destination(to)?, self.group.user_tag(tag));
        Ok(self.keep(Transfer::send::<B::Element>(to), self.inner.isend_sync(peer, tag, buffer)))
    }

    /// Starts a [receive](Communicator::recv).
    #[inline]
    pub fn irecv<B: RecvBuffer + ?Sized>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
        buffer: &'scope mut B,
    ) -> Result<Pending<'_, 'scope, 'env>> {
        let from = from.into();
        let inner = self.inner.irecv(self.group.pattern(from, tag.into())?, buffer);
        Ok(self.keep(Transfer::receive::<B::Element>(from), inner))
    }

    /// Has the scope wait for the collective that `start` begins, or abandon it.
    pub(crate) fn keep_collective(
        &self,
        start: impl FnOnce(&Communicator) -> PendingCollective,
    ) -> PendingCollective {
        let pending = start(self.group);
        self.collectives.0.borrow_mut().push(AbandonOnDrop::new(pending.clone()));
        pending
    }

    #[inline]
    fn keep(
        &self,
        transfer: Transfer,
        inner: tagwire::Pending<'scope, 'env, Shared>,
    ) -> Pending<'_, 'scope, 'env> {
        let mut operations = self.operations.borrow_mut();
        operations.push(Operation { transfer, inner: Some(inner), outcome: None });
        Pending { scope: self, index: operations.len() - 1, timer: RefCell::default() }
    }

    /// Waits until operation `index` is over, or until any is found to have failed. Returns false
    /// if the `timeout` passes first.
    fn wait_for(&self, index: usize, timeout: Option<Duration>) -> Result<bool> {
        let mut operations = self.operations.borrow_mut();
        let mut waiter = Waiter::with_timeout(self.group.scheduler(), timeout);
        while !waiter.wait(|| operations[index].is_over()) {
            operations.iter_mut().try_for_each(|it| it.review(self.group, timeout.is_none()))?;
            self.collectives.try_for_each(|it| it.outcome().unwrap_or(Ok(())))?;
            let tokens = || operations.iter().filter_map(|it| it.inner.as_ref()?.token());
            if !waiter.check(&|| Call::Operations(tokens().collect())) {
                return Ok(operations[index].outcome.is_some());
            }
        }
        operations[index].conclude(self.group).map(|()| true)
    }
}

impl Collectives {
    #[inline]
    fn try_for_each(&self, visit: impl FnMut(&PendingCollective) -> Result<()>) -> Result<()> {
        self.0.borrow().iter().filter_map(AbandonOnDrop::pending).try_for_each(visit)
    }
}

impl Drop for Collectives {
    #[inline]
    fn drop(&mut self) {
        // The latest first, so that none begins because an earlier one has gone. The vector drops
        // them all, even if one panics.
        self.0.get_mut().reverse();
    }
}

impl Pending<'_, '_, '_> {
    /// Waits until this operation is over. It also fails if another of the scope does meanwhile.
    #[inline]
    pub fn wait(self) -> Result<Status> {
        self.scope.wait_for(self.index, None)?;
        self.scope.operations.borrow_mut()[self.index]
            .outcome
            .take()
            .expect("the wait has concluded it")
    }

    /// As [`wait`](Self::wait), for at most `timeout`. Returns whether the operation has succeeded.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<bool> {
        self.scope.wait_for(self.index, Some(timeout))?;
        self.has_succeeded()
    }

    /// Makes progress once. Returns whether the operation has succeeded, or why it has failed.
    pub fn test(&self) -> Result<bool> {
        let Scope { group, operations, .. } = self.scope;
        group.worker().progress();
        group.scheduler().advance_once();
        if self.timer.borrow_mut().is_due() || operations.borrow()[self.index].is_over() {
            operations.borrow_mut()[self.index].review(group, false)?;
        }
        self.has_succeeded()
    }

    /// As [`Request::cancel`](crate::Request::cancel). A cancelled operation does not fail the scope.
    pub fn cancel(&self) -> bool {
        let operation = &mut self.scope.operations.borrow_mut()[self.index];
        operation.inner.as_ref().is_some_and(tagwire::Pending::withdraw)
            && operation.conclude(self.scope.group).is_err()
    }

    fn has_succeeded(&self) -> Result<bool> {
        Ok(self.scope.operations.borrow()[self.index].outcome.clone().transpose()?.is_some())
    }
}

impl Operation<'_, '_> {
    #[inline]
    fn is_over(&self) -> bool {
        self.inner.as_ref().is_none_or(tagwire::Pending::is_complete)
    }

    /// Takes the outcome of an operation that is over. Only the first call reports a failure.
    #[inline]
    fn conclude(&mut self, group: &Communicator) -> Result<()> {
        let Some(inner) = self.inner.take() else { return Ok(()) };
        self.record(self.transfer.status(group, inner.wait()))
    }

    /// Concludes an operation that is over, or a receive from any source that should give up.
    fn review(&mut self, group: &Communicator, is_blocked: bool) -> Result<()> {
        if self.is_over() {
            return self.conclude(group);
        }
        if self.transfer.partner.is_none()
            && let Err(cause) = group.check_sources(is_blocked)
            && self.inner.as_ref().is_some_and(tagwire::Pending::withdraw)
        {
            // Report why we gave up: the operation's own error says only that it was cancelled.
            return self.conclude(group).or_else(|_| self.record(Err(cause)));
        }
        Ok(())
    }

    #[inline]
    fn record(&mut self, outcome: Result<Status>) -> Result<()> {
        self.outcome.insert(outcome).clone().map(drop)
    }
}
