//! Operations that own their buffers, and waiting for several.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tagwire::report::Call;
use tagwire::{Error, Failed, Result, Shared};

use super::{Status, Transfer};
use crate::Communicator;
use crate::progress::{ReviewTimer, Waiter};

/// A send or a receive in flight. It holds the buffer, and gives it back with the outcome.
///
/// It is also a future, on any executor. Dropping a receive cancels it; a dropped send goes on for
/// as long as the rank stays in the job.
///
/// ```
/// # tagwire_mpi::run_ranks(2, |world| {
/// // On two ranks:
/// let other = 1 - world.rank();
/// let receive = world.irecv(other, 0, vec![0; 1000])?;
/// let send = world.isend(other, 0, vec![world.rank(); 1000])?;
/// // Compute meanwhile.
/// let done = tagwire_mpi::wait_all([receive, send])?; // Or `wait` for each, or `.await` it.
/// assert_eq!(done[0].buffer, [other; 1000]);
/// # Ok(()) }).unwrap();
/// ```
#[must_use = "only waiting for a request shows whether it succeeded"]
#[doc(alias = "MPI_Request")]
pub struct Request<B: Send + 'static> {
    inner: tagwire::Request<B, Shared>,
    group: Communicator,
    transfer: Transfer,
    timer: ReviewTimer,
    /// Why a receive from any source was given up.
    verdict: Option<Error>,
}

/// An operation that succeeded.
#[derive(Debug)]
pub struct Done<B> {
    /// The buffer that it was given.
    pub buffer: B,
    /// The message that was sent or received.
    pub status: Status,
}

/// Waits for all `requests`, and returns their outcomes in the same order. See [`Request`] for an example.
///
/// It returns as soon as it finds that one has [failed](Communicator#how-messages-fail), and drops the rest.
#[doc(alias = "MPI_Waitall")]
pub fn wait_all<B: Send + 'static>(
    requests: impl IntoIterator<Item = Request<B>>,
) -> Result<Vec<Done<B>>> {
    let mut open: Vec<_> = requests.into_iter().map(Some).collect();
    let mut done: Vec<_> = open.iter().map(|_| None).collect();
    for awaited in 0..open.len() {
        let Some(group) = open[awaited].as_ref().map(|it| it.group.clone()) else { continue };
        let mut waiter = Waiter::new(group.scheduler());
        while let Some(request) = &mut open[awaited] {
            let is_over = waiter.wait(|| request.inner.is_complete());
            // An earlier request may never end once a later one has failed.
            let last = if is_over { awaited } else { open.len() - 1 };
            for index in awaited..=last {
                if let Some(request) = open[index].take_if(|request| request.review(true)) {
                    done[index] = Some(request.wait()?);
                }
            }
            if open[awaited].is_some() {
                waiter.check(&|| call_for(open.iter().flatten()));
            }
        }
    }
    Ok(done.into_iter().flatten().collect())
}

/// Waits until one of `requests` is over, removes it, and returns the index that it had.
///
/// One that has [failed](Communicator#how-messages-fail) is removed too, and its error is returned.
/// An empty list is [`InvalidInput`](crate::ErrorKind::InvalidInput).
///
/// ```
/// # tagwire_mpi::run_ranks(3, |world| {
/// if world.rank() == 0 {
///     let receives = (1..world.size()).map(|from| world.irecv(from, 0, vec![0]));
///     let mut requests = receives.collect::<Result<Vec<_>, _>>()?;
///     while !requests.is_empty() {
///         let (_, done) = tagwire_mpi::wait_any(&mut requests)?;
///         assert_eq!(done.buffer, [done.status.source]);
///     }
/// } else {
///     world.send(0, 0, &[world.rank()])?;
/// }
/// # Ok(()) }).unwrap();
/// ```
#[doc(alias("MPI_Waitany", "MPI_Waitsome"))]
pub fn wait_any<B: Send + 'static>(requests: &mut Vec<Request<B>>) -> Result<(usize, Done<B>)> {
    let first =
        requests.first().ok_or_else(|| Error::invalid("there is no request to wait for"))?;
    let group = first.group.clone();
    let (mut waiter, mut found) = (Waiter::new(group.scheduler()), None);
    loop {
        waiter.wait(|| {
            found = requests.iter_mut().position(|request| request.inner.is_complete());
            found.is_some()
        });
        if let Some(index) = found.or_else(|| requests.iter_mut().position(|it| it.review(true))) {
            return Ok((index, requests.remove(index).wait()?));
        }
        waiter.check(&|| call_for(requests.iter()));
    }
}

impl<B: Send + 'static> Request<B> {
    /// Waits until the operation is over. See the [example](Request) and
    /// [how messages fail](Communicator#how-messages-fail).
    ///
    /// # Panics
    /// If the request has already been awaited to its end.
    #[inline]
    #[doc(alias = "MPI_Wait")]
    pub fn wait(mut self) -> Result<Done<B>, Failed<B>> {
        if self.transfer.partner.is_none() || !self.group.scheduler().is_idle() {
            self.wait_at_most(None);
        }
        conclude(&self.group, self.transfer, self.verdict, self.inner.wait())
    }

    /// Makes progress once. Returns whether the operation is over, so that [`wait`](Self::wait)
    /// returns at once.
    #[doc(alias("MPI_Test", "MPI_Testany", "MPI_Testsome", "MPI_Testall"))]
    pub fn test(&mut self) -> bool {
        self.group.scheduler().advance_once();
        self.inner.test() || self.review_if_due()
    }

    /// Waits for at most `timeout`. Returns whether the operation is over.
    pub fn wait_timeout(&mut self, timeout: Duration) -> bool {
        self.wait_at_most(Some(timeout))
    }

    /// Stops the operation, unless it has been matched. Returns whether it did.
    ///
    /// If so, no message was taken or delivered, and [`wait`](Self::wait) gives the buffer back in a
    /// [`Cancelled`](tagwire::ErrorKind::Cancelled) failure. A small send has usually left already.
    #[doc(alias("MPI_Cancel", "MPI_Test_cancelled"))]
    pub fn cancel(&mut self) -> bool {
        self.inner.withdraw()
    }

    #[inline]
    pub(super) fn new(
        group: &Communicator,
        transfer: Transfer,
        inner: tagwire::Request<B, Shared>,
    ) -> Self {
        Self { inner, group: group.clone(), transfer, timer: ReviewTimer::default(), verdict: None }
    }

    fn wait_at_most(&mut self, timeout: Option<Duration>) -> bool {
        let group = self.group.clone();
        let mut waiter = Waiter::with_timeout(group.scheduler(), timeout);
        while !waiter.wait(|| self.inner.is_complete()) && !self.review(timeout.is_none()) {
            if !waiter.check(&|| call_for([&*self])) {
                return false;
            }
        }
        true
    }

    /// Gives up a receive from any source that should wait no longer. Returns whether it is over.
    fn review(&mut self, is_blocked: bool) -> bool {
        if self.transfer.partner.is_none()
            && !self.inner.is_complete()
            && let Err(error) = self.group.check_sources(is_blocked)
            && self.inner.cancel()
        {
            self.verdict = Some(error);
        }
        self.inner.test()
    }

    fn review_if_due(&mut self) -> bool {
        self.transfer.partner.is_none() && self.timer.is_due() && self.review(false)
    }
}

impl<B: Send + 'static> Future for Request<B> {
    type Output = Result<Done<B>, Failed<B>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { inner, group, transfer, verdict, .. } = &mut *self;
        let polled = Pin::new(inner).poll(context);
        let polled = polled.map(|outcome| conclude(group, *transfer, verdict.take(), outcome));
        if polled.is_pending() {
            self.group.scheduler().advance_for_task(context.waker());
        }
        if polled.is_pending() && self.transfer.partner.is_none() {
            if self.review_if_due() {
                context.waker().wake_by_ref();
            } else {
                self.timer.wake_when_due(context.waker());
            }
        }
        polled
    }
}

impl<B: Send + 'static> fmt::Debug for Request<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Request").field(&self.transfer).finish()
    }
}

fn call_for<'a, B: Send + 'static>(requests: impl IntoIterator<Item = &'a Request<B>>) -> Call {
    Call::Operations(requests.into_iter().filter_map(|request| request.inner.token()).collect())
}

#[inline]
fn conclude<B>(
    group: &Communicator,
    transfer: Transfer,
    verdict: Option<Error>,
    outcome: Result<tagwire::Done<B>, Failed<B>>,
) -> Result<Done<B>, Failed<B>> {
    let (buffer, outcome) = match outcome {
        Ok(done) => (done.buffer, Ok(done.envelope)),
        Err(failed) => (failed.buffer, Err(verdict.unwrap_or(failed.error))),
    };
    match transfer.status(group, outcome) {
        Ok(status) => Ok(Done { buffer, status }),
        Err(error) => Err(Failed { buffer, error }),
    }
}
