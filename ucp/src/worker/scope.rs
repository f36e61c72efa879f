//! Non-blocking operations on borrowed buffers.

use std::cell::RefCell;
use std::marker::PhantomData;

use super::wait::Borrowed;
use super::wait::call_for;
use super::{Launch, State};
use crate::engine::{Buffer, SendMode, Token};
use crate::{
    Endpoint, Envelope, Error, Local, Match, Mode, RecvBuffer, Result, SendBuffer, Worker,
};

/// A worker keeps the list of a scope with up to this many operations for the next one.
const KEPT_OPERATIONS: usize = 1 << 16;

/// Starts operations on borrowed buffers, which are all over by the time [`Worker::scope`] returns.
/// See the example there.
///
/// Each fails as its blocking form does. A send also fails as
/// [`InvalidInput`](crate::ErrorKind::InvalidInput) if its endpoint is another worker's.
pub struct Scope<'scope, 'env: 'scope, M: Mode = Local> {
    operations: &'scope Operations<'env, M>,
    /// Neither lifetime may shrink, or a buffer could die before the scope's end.
    invariant: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

/// One operation of a [`Scope`]. It may be dropped: the scope still waits for the operation.
pub struct Pending<'scope, 'env, M: Mode = Local> {
    operations: &'scope Operations<'env, M>,
    stage: Stage,
}

#[derive(Clone, Copy)]
enum Stage {
    /// It succeeded at its start, so the scope keeps nothing for it.
    Done(Envelope),
    Listed(usize),
}

struct Operations<'env, M: Mode> {
    worker: &'env Worker<M>,
    all: RefCell<Vec<Launch>>,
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

    /// Starts an [active message](Endpoint::send_active). The header is copied at once.
    pub fn isend_active<B: SendBuffer + ?Sized>(
        &self,
        peer: &Endpoint<M>,
        id: u16,
        header: &[u8],
        payload: &'scope B,
    ) -> Pending<'scope, 'env, M> {
        self.start(
            self.source(peer, payload),
            #[inline(always)]
            |state, payload| state.send_active(peer.peer, id, header, payload),
        )
    }

    /// Starts a [receive](Worker::recv).
    #[inline(always)]
    pub fn irecv<B: RecvBuffer + ?Sized>(
        &self,
        pattern: impl Into<Match>,
        buffer: &'scope mut B,
    ) -> Pending<'scope, 'env, M> {
        let pattern = pattern.into();
        // SAFETY: the borrow lasts until the scope has waited for every operation.
        self.start(
            unsafe { buffer.destination() },
            #[inline(always)]
            |state, buffer| state.recv(pattern, buffer),
        )
    }

    #[inline(always)]
    fn isend_as<B: SendBuffer + ?Sized>(
        &self,
        mode: SendMode,
        peer: &Endpoint<M>,
        tag: u64,
        buffer: &'scope B,
    ) -> Pending<'scope, 'env, M> {
        self.start(
            self.source(peer, buffer),
            #[inline(always)]
            |state, buffer| state.send(peer.peer, tag, buffer, mode),
        )
    }

    #[inline(always)]
    fn source<B: SendBuffer + ?Sized>(
        &self,
        peer: &Endpoint<M>,
        buffer: &'scope B,
    ) -> Result<Buffer> {
        if peer.worker.is(self.operations.worker) {
            // SAFETY: the borrow lasts until the scope has waited for every operation.
            unsafe { buffer.source() }
        } else {
            Err(Error::invalid("the endpoint belongs to another worker than the scope does"))
        }
    }

    #[inline(always)]
    fn start(
        &self,
        buffer: Result<Buffer>,
        launch: impl FnOnce(&mut State<M>, Buffer) -> Launch,
    ) -> Pending<'scope, 'env, M> {
        let Operations { worker, all } = self.operations;
        let stage = worker.enter(
            #[inline(always)]
            |state| {
                let launch = match buffer {
                    Ok(buffer) => launch(state, buffer),
                    Err(error) => state.failed(error),
                };
                let token = match launch {
                    Launch::Done(envelope) => return Stage::Done(envelope),
                    Launch::Pending(token) => token,
                };
                let mut all = all.borrow_mut();
                if all.capacity() == 0 {
                    state.swap_spare_list(&mut all);
                }
                all.push(Launch::Pending(token));
                Stage::Listed(all.len() - 1)
            },
        );
        Pending { operations: self.operations, stage }
    }
}

impl<M: Mode> Pending<'_, '_, M> {
    /// Waits until this operation is over. A failure that is taken here does not fail the scope.
    #[inline]
    pub fn wait(self) -> Result<Envelope> {
        let Operations { worker, all } = self.operations;
        match self.stage {
            Stage::Done(envelope) => Ok(envelope),
            Stage::Listed(index) => worker.conclude(&mut all.borrow_mut()[index]),
        }
    }

    /// Stops this operation, unless the peer is known to have matched it. Returns whether it did;
    /// the operation then ends as [cancelled](crate::ErrorKind::Cancelled).
    ///
    /// A message that is stopped is never delivered: a receive that has just matched it fails as
    /// cancelled too. A small synchronous message is already with the peer, so for that one this
    /// waits for the peer's answer.
    pub fn withdraw(&self) -> bool {
        self.operations.worker.withdraw(self.launch())
    }

    /// Whether this operation is over, without making progress.
    pub fn is_complete(&self) -> bool {
        let Launch::Pending(token) = self.launch() else { return true };
        self.operations.worker.enter(|state| state.is_over(token))
    }

    /// Its name in a [`Call`](crate::report::Call), unless it is known to be over.
    #[doc(hidden)]
    pub fn token(&self) -> Option<Token> {
        self.launch().token()
    }

    fn launch(&self) -> Launch {
        match self.stage {
            Stage::Done(envelope) => Launch::Done(envelope),
            Stage::Listed(index) => self.operations.all.borrow()[index],
        }
    }
}

impl<M: Mode> Operations<'_, M> {
    /// Returns at the first failure, wherever in the list it is: those before it may never match.
    fn wait_for_all(&self) -> Result<()> {
        let mut all = self.all.borrow_mut();
        if all.is_empty() {
            return Ok(());
        }
        let (mut finished, mut failures_seen) = (0, None);
        self.worker.wait_to_get((&mut *all, |all| call_for(all)), |all, state| {
            let state = &mut state.copy();
            let may_have_failed = failures_seen.replace(state.failures()) != Some(state.failures());
            let (mut rest, mut count) = (all[finished..].iter_mut(), finished);
            while let Some(result) = rest.next().and_then(|launch| state.conclude(launch)) {
                if let Err(error) = result {
                    return Some(Err(error));
                }
                count += 1;
            }
            finished = count;
            // A failure behind an operation that is not over ends the wait too.
            if may_have_failed
                && let Some(error) = rest.find_map(|launch| state.conclude(launch)?.err())
            {
                return Some(Err(error));
            }
            (finished == all.len()).then(|| {
                all.clear();
                if all.capacity() <= KEPT_OPERATIONS {
                    state.swap_spare_list(all);
                }
                Ok(())
            })
        })
    }
}

impl<M: Mode> Drop for Operations<'_, M> {
    /// All are withdrawn before any is waited for, as the wait might let a later one match.
    fn drop(&mut self) {
        let worker = self.worker;
        // Each waits when it is dropped, even if a handler panics during the wait of another.
        let rest: Vec<_> =
            self.all.get_mut().drain(..).map(|launch| Borrowed { worker, launch }).collect();
        for operation in rest.iter().rev() {
            worker.abandon(operation.launch);
        }
    }
}
