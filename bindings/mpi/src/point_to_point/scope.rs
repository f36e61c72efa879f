//! Non-blocking operations on borrowed buffers.

use std::cell::{Cell, RefCell};
use std::time::Instant;

use smallvec::SmallVec;
use tagwire::report::Call;
use tagwire::{RecvBuffer, Result, SendBuffer};

use super::{Status, Transfer};
use crate::Communicator;
use crate::wait::{REVIEW_INTERVAL, Waiter};

/// Starts operations that are all over by the time [`Communicator::scope`] returns.
pub struct Scope<'scope, 'env: 'scope> {
    group: &'env Communicator,
    inner: &'scope tagwire::Scope<'scope, 'env>,
    operations: RefCell<SmallVec<[Operation<'scope, 'env>; 2]>>,
}

/// One operation of a [`Scope`]. Dropping this changes nothing.
pub struct Pending<'a, 'scope, 'env> {
    scope: &'a Scope<'scope, 'env>,
    index: usize,
    /// When a test last looked for dead ranks.
    last_review: Cell<Option<Instant>>,
}

struct Operation<'scope, 'env> {
    transfer: Transfer,
    /// Absent once the operation is concluded.
    inner: Option<tagwire::Pending<'scope, 'env>>,
    /// A failure here has been reported, and so no longer fails the scope.
    outcome: Option<Result<Status>>,
}

impl Communicator {
    /// Runs `body`, which starts operations on borrowed buffers, and waits for them all.
    ///
    /// If one fails, or `body` does, those that have not been matched are cancelled.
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
            let scope = Scope { group: self, inner, operations: RefCell::default() };
            let result = body(&scope)?;
            let count = scope.operations.borrow().len();
            (0..count).try_for_each(|index| scope.wait_for(index))?;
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

    #[inline]
    fn keep(
        &self,
        transfer: Transfer,
        inner: tagwire::Pending<'scope, 'env>,
    ) -> Pending<'_, 'scope, 'env> {
        let mut operations = self.operations.borrow_mut();
        operations.push(Operation { transfer, inner: Some(inner), outcome: None });
        Pending { scope: self, index: operations.len() - 1, last_review: Cell::new(None) }
    }

    /// Waits until operation `index` is over, or until any is found to have failed.
    fn wait_for(&self, index: usize) -> Result<()> {
        let mut operations = self.operations.borrow_mut();
        let mut waiter = Waiter::new(self.group.worker());
        while !waiter.wait(|| operations[index].is_over()) {
            operations.iter_mut().try_for_each(|operation| operation.review(self.group, true))?;
            let tokens = || operations.iter().filter_map(|it| it.inner.as_ref()?.token());
            waiter.check(&|| Call::Operations(tokens().collect()));
        }
        operations[index].conclude(self.group)
    }
}

impl Pending<'_, '_, '_> {
    /// Waits until this operation is over. It also fails if another of the scope does meanwhile.
    #[inline]
    pub fn wait(self) -> Result<Status> {
        self.scope.wait_for(self.index)?;
        self.scope.operations.borrow_mut()[self.index]
            .outcome
            .take()
            .expect("the wait has concluded it")
    }

    /// Makes progress once. Returns whether the operation has succeeded, or why it has failed.
    pub fn test(&self) -> Result<bool> {
        let Scope { group, operations, .. } = self.scope;
        let (operation, now) = (&mut operations.borrow_mut()[self.index], Instant::now());
        group.worker().progress();
        let is_due = self.last_review.get().is_none_or(|last| now - last > REVIEW_INTERVAL);
        if is_due || operation.is_over() {
            self.last_review.set(Some(now));
            operation.review(group, false)?;
        }
        Ok(operation.outcome.clone().transpose()?.is_some())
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
