//! Non-blocking operations on borrowed buffers.

use std::cell::RefCell;
use std::marker::PhantomData;

use smallvec::SmallVec;

use crate::engine::{Buffer, Engine, SendMode, Started, Token};
use crate::worker::{Borrowed, Launch};
use crate::{
    Endpoint, Envelope, Error, Local, Match, Mode, RecvBuffer, Result, SendBuffer, Worker,
};

/// Starts operations that are all over by the time [`Worker::scope`] returns.
pub struct Scope<'scope, 'env: 'scope, M: Mode = Local> {
    operations: &'scope Operations<'env, M>,
    /// Neither lifetime may shrink, or a buffer could die before the scope's end.
    invariant: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

/// One operation of a [`Scope`]. Dropping this changes nothing.
pub struct Pending<'scope, 'env, M: Mode = Local> {
    operations: &'scope Operations<'env, M>,
    index: usize,
}

struct Operations<'env, M: Mode> {
    worker: &'env Worker<M>,
    /// An exchange with a neighbour or two costs no allocation.
    all: RefCell<SmallVec<[Borrowed<'env, M>; 4]>>,
}

impl<M: Mode> Worker<M> {
    /// Runs `body`, which starts operations on borrowed buffers, and waits for them all.
    ///
    /// If one fails or `body` panics, those that have not been matched are cancelled and the rest
    /// are waited for. The result is then the first failure.
    ///
    /// ```
    /// # let worker = tagwire::Context::new()?.worker()?;
    /// # let peer = worker.connect(&worker.address())?;
    /// let (outgoing, mut incoming) = (vec![1u32; 100_000], vec![0u32; 100_000]);
    /// worker.scope(|scope| {
    ///     scope.isend(&peer, 7, &outgoing);
    ///     scope.irecv(7, &mut incoming);
    /// })?;
    /// assert_eq!(incoming, outgoing);
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn scope<'env, R>(
        &'env self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env, M>) -> R,
    ) -> Result<R> {
        self.try_scope(|scope| Ok(body(scope)))
    }

    /// As [`scope`](Self::scope), where an error from `body` also cancels what is unmatched.
    pub fn try_scope<'env, R, E: From<Error>>(
        &'env self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env, M>) -> Result<R, E>,
    ) -> Result<R, E> {
        let operations = Operations { worker: self, all: RefCell::default() };
        let result = body(&Scope { operations: &operations, invariant: PhantomData })?;
        operations.wait_for_all()?;
        Ok(result)
    }
}

impl<'scope, 'env, M: Mode> Scope<'scope, 'env, M> {
    /// Starts a [send](Endpoint::send).
    #[inline]
    pub fn isend<B: SendBuffer + ?Sized>(
        &self,
        peer: &Endpoint<M>,
        tag: u64,
        buffer: &'scope B,
    ) -> Pending<'scope, 'env, M> {
        self.isend_as(SendMode::Standard, peer, tag, buffer)
    }

    /// Starts a [synchronous send](Endpoint::send_sync).
    pub fn isend_sync<B: SendBuffer + ?Sized>(
        &self,
        peer: &Endpoint<M>,
        tag: u64,
        buffer: &'scope B,
    ) -> Pending<'scope, 'env, M> {
        self.isend_as(SendMode::Synchronous, peer, tag, buffer)
    }

    /// Starts a [receive](Worker::recv).
    #[inline]
    pub fn irecv<B: RecvBuffer + ?Sized>(
        &self,
        pattern: impl Into<Match>,
        buffer: &'scope mut B,
    ) -> Pending<'scope, 'env, M> {
        let pattern = pattern.into();
        // SAFETY: the borrow lasts until the scope has waited for every operation.
        self.start(unsafe { buffer.destination() }, |engine, buffer, token| {
            engine.recv(pattern, buffer, token)
        })
    }

    #[inline(always)]
    fn isend_as<B: SendBuffer + ?Sized>(
        &self,
        mode: SendMode,
        peer: &Endpoint<M>,
        tag: u64,
        buffer: &'scope B,
    ) -> Pending<'scope, 'env, M> {
        let described = if peer.worker.is(self.operations.worker) {
            // SAFETY: the borrow lasts until the scope has waited for every operation.
            unsafe { buffer.source() }
        } else {
            Err(Error::invalid("the endpoint belongs to another worker than the scope does"))
        };
        self.start(described, |engine, buffer, token| {
            engine.send(peer.peer, tag, buffer, mode, token)
        })
    }

    #[inline(always)]
    fn start(
        &self,
        buffer: Result<Buffer>,
        start: impl FnOnce(&mut Engine, Buffer, Token) -> Started,
    ) -> Pending<'scope, 'env, M> {
        let Operations { worker, all } = self.operations;
        let waits_for_gpu = buffer.as_ref().is_ok_and(Buffer::has_fences);
        let operation = worker.enter(|state| match buffer {
            Ok(buffer) => Borrowed {
                worker,
                launch: state.launch(|engine, token| start(engine, buffer, token)),
            },
            Err(error) => Borrowed { worker, launch: state.failed(error) },
        });
        if waits_for_gpu {
            worker.drive(&operation.launch);
        }
        let mut all = all.borrow_mut();
        all.push(operation);
        Pending { operations: self.operations, index: all.len() - 1 }
    }
}

impl<M: Mode> Pending<'_, '_, M> {
    /// Waits until this operation is over. A failure that is taken here does not fail the scope.
    pub fn wait(self) -> Result<Envelope> {
        self.operations.all.borrow_mut()[self.index].wait()
    }

    /// Stops this operation, unless the peer has matched it. Returns whether it did; the operation
    /// then ends as [cancelled](crate::ErrorKind::Cancelled).
    pub fn withdraw(&self) -> bool {
        self.operations.all.borrow()[self.index].withdraw()
    }

    /// Whether this operation is over, without making progress.
    pub fn is_complete(&self) -> bool {
        let launch = &mut self.operations.all.borrow_mut()[self.index].launch;
        self.operations.worker.enter(|state| state.refresh(launch))
    }
}

impl<M: Mode> Operations<'_, M> {
    /// Returns at the first failure, wherever in the list it is: those before it may never match.
    fn wait_for_all(&self) -> Result<()> {
        let mut all = self.all.borrow_mut();
        let (mut finished, mut failures_seen, mut failure) = (0, None, None);
        self.worker.wait_until(None, || {
            self.worker.enter(|state| {
                let may_have_failed = failures_seen.replace(state.failures) != Some(state.failures);
                for (index, operation) in all.iter_mut().enumerate().skip(finished) {
                    let is_over = state.refresh(&mut operation.launch);
                    if let Launch::Landed(outcome) = &mut operation.launch {
                        failure = failure.take().or_else(|| outcome.error.take());
                    }
                    finished += usize::from(is_over && index == finished);
                    if !is_over && !may_have_failed {
                        break;
                    }
                }
                failure.is_some() || finished == all.len()
            })
        });
        failure.map_or(Ok(()), Err)
    }
}

impl<M: Mode> Drop for Operations<'_, M> {
    /// All are withdrawn before any is waited for, as the wait might let a later one match.
    fn drop(&mut self) {
        for operation in self.all.get_mut().iter().rev() {
            operation.withdraw();
        }
    }
}
