//! An operation that owns its buffer.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use super::{Launch, State};
use crate::buffer::Lease;
use crate::engine::{Buffer, Engine, Started, Token};
use crate::{Envelope, Error, Local, Mode, Worker};

/// An operation in flight. It holds the buffer, and gives it back with the outcome.
///
/// It is a future that works on any executor. Await `&mut request` where the wait may be abandoned,
/// as in a `select!`, so that the request and its message outlive it.
///
/// Dropping a receive cancels it; if it already has its message, the message goes with the buffer.
/// Dropping any other request lets it go on. Either way the buffer lives until nothing touches it.
///
/// ```
/// use std::time::Duration;
/// # let worker = tagwire::Context::new()?.worker()?;
/// # let peer = worker.connect(&worker.address())?;
///
/// let receive = worker.irecv(1, vec![0u32; 3]);
/// let send = peer.isend(1, vec![1u32, 2, 3]);
/// send.wait()?; // Or `send.await?`.
/// let buffer = receive.wait()?.buffer;
/// assert_eq!(buffer, [1, 2, 3]);
///
/// // A receive with a time-out. A failure gives the buffer back too.
/// let mut receive = worker.irecv(2, buffer);
/// if !receive.wait_timeout(Duration::from_millis(1)) {
///     receive.cancel();
/// }
/// let failed = receive.wait().unwrap_err();
/// assert_eq!((failed.error.kind(), failed.buffer.len()), (tagwire::ErrorKind::Cancelled, 3));
/// # Ok::<(), tagwire::Error>(())
/// ```
#[must_use = "only waiting for a request shows whether it succeeded"]
pub struct Request<B: Send + 'static, M: Mode = Local> {
    worker: Worker<M>,
    launch: Launch,
    /// Absent once it has been given back.
    buffer: Option<B>,
    is_cancelled_on_drop: bool,
}

/// An operation that succeeded.
#[derive(Debug)]
pub struct Done<B> {
    /// The buffer that it was given.
    pub buffer: B,
    /// The message that was sent or received.
    pub envelope: Envelope,
}

/// An operation that failed. `?` turns it into its [`Error`].
pub struct Failed<B> {
    /// The buffer that it was given.
    pub buffer: B,
    /// Why it failed.
    pub error: Error,
}

impl<B: Send + 'static, M: Mode> Request<B, M> {
    /// Waits until the operation is over. See the [example](Request).
    ///
    /// # Errors
    /// Those of the blocking form: see [sends](crate::Endpoint#how-sends-fail),
    /// [receives](Worker#how-receives-fail) and [one-sided accesses](crate::Window#how-accesses-fail).
    ///
    /// # Panics
    /// If the request has already been awaited to its end.
    #[inline]
    pub fn wait(mut self) -> Result<Done<B>, Failed<B>> {
        self.finish()
    }

    /// Waits for at most `timeout`. Returns whether the operation is over, so that
    /// [`wait`](Self::wait) returns at once.
    pub fn wait_timeout(&mut self, timeout: Duration) -> bool {
        self.worker.wait_until(Some(timeout), || self.is_over())
    }

    /// Makes progress once. Returns whether the operation is over.
    #[inline]
    pub fn test(&mut self) -> bool {
        self.is_complete() || (self.worker.progress() && self.is_complete())
    }

    /// Whether the operation is over, without making progress.
    #[inline]
    pub fn is_complete(&mut self) -> bool {
        self.is_over()
    }

    /// Stops a receive that has no message yet, or a send that has not begun to leave.
    ///
    /// If it returns true the request ends as [cancelled](crate::ErrorKind::Cancelled), and no
    /// message was taken or sent. If it returns false the operation goes on to its own end.
    /// To stop a send that waits for its receive, [withdraw](Self::withdraw) it.
    pub fn cancel(&mut self) -> bool {
        self.worker.enter(|state| {
            state.handle(self.launch).is_some_and(|handle| state.engine().cancel(handle))
        })
    }

    /// As [`cancel`](Self::cancel), but also takes back a rendezvous or synchronous send that has reached
    /// the peer and has not been matched. See [`Pending::withdraw`](crate::Pending::withdraw).
    pub fn withdraw(&mut self) -> bool {
        self.worker.withdraw(self.launch)
    }

    /// Its name in a [`Call`](crate::report::Call), unless it is known to be over.
    #[doc(hidden)]
    pub fn token(&self) -> Option<Token> {
        self.launch.token()
    }

    #[inline(always)]
    pub(super) fn start(
        worker: &Worker<M>,
        lease: Lease<B>,
        start: impl FnOnce(&mut Engine, Buffer, Token) -> Started,
    ) -> Self {
        Self::start_with(worker, lease, |state, buffer| {
            state.launch(|engine, token| start(engine, buffer, token))
        })
    }

    #[inline(always)]
    pub(super) fn start_with(
        worker: &Worker<M>,
        Lease(buffer, described): Lease<B>,
        launch: impl FnOnce(&mut State<M>, Buffer) -> Launch,
    ) -> Self {
        worker.enter(
            #[inline(always)]
            |state| {
                let launch = match described {
                    Ok(buffer) => launch(state, buffer),
                    Err(error) => state.failed(error),
                };
                Self {
                    worker: worker.clone(),
                    launch,
                    buffer: Some(buffer),
                    is_cancelled_on_drop: false,
                }
            },
        )
    }

    #[inline(always)]
    pub(super) fn cancelled_on_drop(mut self) -> Self {
        self.is_cancelled_on_drop = true;
        self
    }

    #[inline(always)]
    fn is_over(&self) -> bool {
        let Launch::Pending(token) = self.launch else { return true };
        self.worker.enter(|state| state.is_over(token))
    }

    /// Waits if need be, and gives the buffer back.
    #[inline(always)]
    fn finish(&mut self) -> Result<Done<B>, Failed<B>> {
        let result = match self.launch {
            Launch::Done(envelope) => Ok(envelope),
            Launch::Pending(_) => self.worker.conclude(&mut self.launch),
        };
        let buffer = self.buffer.take().expect("a request gives its result only once");
        match result {
            Ok(envelope) => Ok(Done { buffer, envelope }),
            Err(error) => Err(Failed { buffer, error }),
        }
    }

    #[cold]
    fn abandon(&mut self, token: Token) {
        let buffer = self.buffer.take();
        // A buffer's drop is the user's code, so it runs outside.
        drop(self.worker.enter(|state| {
            if let (Some(handle), true) = (state.handle(self.launch), self.is_cancelled_on_drop) {
                state.engine().cancel(handle);
            }
            state.adopt(token, buffer)
        }));
    }
}

impl<M: Mode> Request<(), M> {
    /// Starts an operation that has no buffer, and only waits. Dropping the request ends it.
    pub(super) fn waiting(
        worker: &Worker<M>,
        start: impl FnOnce(&mut Engine, Token) -> Started,
    ) -> Self {
        Self::start(worker, Lease((), Ok(Buffer::EMPTY)), |engine, _, token| start(engine, token))
            .cancelled_on_drop()
    }
}

impl<B: Send + 'static, M: Mode> Future for Request<B, M> {
    type Output = Result<Done<B>, Failed<B>>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let request = self.get_mut();
        if request.worker.poll(request.launch, context.waker()) {
            Poll::Ready(request.finish())
        } else {
            Poll::Pending
        }
    }
}

/// The buffer's memory does not move with it.
impl<B: Send + 'static, M: Mode> Unpin for Request<B, M> {}

impl<B: Send + 'static, M: Mode> Drop for Request<B, M> {
    #[inline]
    fn drop(&mut self) {
        if let Launch::Pending(token) = self.launch {
            self.abandon(token);
        }
    }
}

impl<B: Send + 'static, M: Mode> fmt::Debug for Request<B, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Request").field(&self.launch).finish()
    }
}

impl<B> From<Failed<B>> for Error {
    fn from(failed: Failed<B>) -> Self {
        failed.error
    }
}

impl<B> From<Failed<B>> for std::io::Error {
    fn from(failed: Failed<B>) -> Self {
        failed.error.into()
    }
}

impl<B> fmt::Debug for Failed<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, f)
    }
}

impl<B> fmt::Display for Failed<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

impl<B> std::error::Error for Failed<B> {}
