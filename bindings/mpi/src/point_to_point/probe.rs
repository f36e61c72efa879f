//! Looking at a message before it is received.

use std::marker::PhantomData;
use std::time::Duration;

use tagwire::report::Call;
use tagwire::{Claimed, Envelope, Match, OwnedBuffer, Pod, RecvBuffer, Result, Shared};

use super::{Request, Status, Transfer};
use crate::Communicator;
use crate::progress::Waiter;

/// A message of `T`s that no other receive can take, in any thread. Dropping it discards the message.
///
/// ```
/// # tagwire_mpi::run_ranks(2, |world| {
/// if world.rank() == 0 {
///     world.send(1, 7, &[1u32, 2, 3])?;
/// } else if world.rank() == 1 {
///     let message = world.claim::<u32>(0, 7)?;
///     let mut values = vec![0; message.status().count];
///     message.recv(&mut values)?;
///     assert_eq!(values, [1, 2, 3]);
/// }
/// # Ok(()) }).unwrap();
/// ```
#[derive(Debug)]
#[must_use = "dropping a claimed message discards it"]
#[doc(alias = "MPI_Message")]
pub struct Message<T> {
    inner: Claimed<Shared>,
    group: Communicator,
    status: Status,
    element: PhantomData<fn() -> T>,
}

impl Communicator {
    /// Waits for a message, and gives its status without receiving it. The count is in `T`s.
    ///
    /// It fails [as a receive does](Self#how-messages-fail). To size a buffer, prefer
    /// [`claim`](Self::claim), after which no other thread can take the message.
    #[doc(alias = "MPI_Probe")]
    pub fn probe<T: Pod>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Status> {
        let found = self.await_message::<T>(from.into(), tag.into(), None)?;
        Ok(found.expect("a wait with no time-out ends only with a message"))
    }

    /// As [`probe`](Self::probe), for at most `timeout`.
    pub fn probe_timeout<T: Pod>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
        timeout: Duration,
    ) -> Result<Option<Status>> {
        self.await_message::<T>(from.into(), tag.into(), Some(timeout))
    }

    /// As [`probe`](Self::probe), but does not wait.
    ///
    /// It fails if `from` names a rank that is lost. With [`ANY_SOURCE`](crate::ANY_SOURCE), a lost rank
    /// is no error.
    #[doc(alias = "MPI_Iprobe")]
    pub fn try_probe<T: Pod>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Option<Status>> {
        let from = from.into();
        self.scheduler().advance_once();
        self.describe::<T>(from, self.worker().try_probe(self.pattern(from, tag.into())?))
    }

    /// As [`probe`](Self::probe), and sets the message aside for this caller. See [`Message`] for
    /// an example.
    #[doc(alias = "MPI_Mprobe")]
    pub fn claim<T: Pod>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Message<T>> {
        let (from, tag) = (from.into(), tag.into());
        loop {
            if let Some(message) = self.take(self.probe::<T>(from, tag)?)? {
                return Ok(message);
            }
        }
    }

    /// As [`claim`](Self::claim), but does not wait.
    #[doc(alias = "MPI_Improbe")]
    pub fn try_claim<T: Pod>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Option<Message<T>>> {
        self.try_probe::<T>(from, tag)?.map_or(Ok(None), |status| self.take(status))
    }

    /// As [`recv`](Self::recv), into a new vector of the message's length.
    ///
    /// If the message is not a whole number of `T`s, it fails as
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput). The message then stays queued, unless another
    /// thread receives from the same rank with the same tag meanwhile.
    pub fn recv_vec<T: Pod>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<(Vec<T>, Status)> {
        let message = self.claim::<T>(from, tag)?;
        let status = message.status();
        Ok((message.recv_vec()?, status))
    }

    /// Claims the message that a probe has just shown, unless another thread has been quicker.
    fn take<T>(&self, Status { source, tag, .. }: Status) -> Result<Option<Message<T>>> {
        // If its sender is lost as well, the next probe says so.
        let Ok(Some(inner)) = self.worker().try_claim(self.pattern(Some(source), Some(tag))?)
        else {
            return Ok(None);
        };
        let status = Transfer::receive::<T>(Some(source)).status(self, Ok(inner.envelope()))?;
        Ok(Some(Message { inner, group: self.clone(), status, element: PhantomData }))
    }

    fn await_message<T>(
        &self,
        from: Option<usize>,
        tag: Option<u32>,
        timeout: Option<Duration>,
    ) -> Result<Option<Status>> {
        let pattern: Match = self.pattern(from, tag)?;
        let (mut waiter, mut found) = (Waiter::with_timeout(self.scheduler(), timeout), Ok(None));
        let mut has_come = || {
            found = self.peers().origin.check().and_then(|()| self.worker().try_probe(pattern));
            !matches!(found, Ok(None))
        };
        while !waiter.wait(&mut has_come) {
            let verdict =
                if from.is_none() { self.check_sources(timeout.is_none()) } else { Ok(()) };
            if has_come() || !verdict.map(|()| waiter.check(&|| Call::Probe(pattern)))? {
                break;
            }
        }
        self.describe::<T>(from, found)
    }

    fn describe<T>(
        &self,
        from: Option<usize>,
        found: Result<Option<Envelope>>,
    ) -> Result<Option<Status>> {
        found.transpose().map(|found| Transfer::receive::<T>(from).status(self, found)).transpose()
    }
}

impl<T: Pod> Message<T> {
    /// Its sender, tag and length.
    pub fn status(&self) -> Status {
        self.status
    }

    /// Receives it into `buffer`, as [`Communicator::recv`] does.
    #[doc(alias = "MPI_Mrecv")]
    pub fn recv<B: RecvBuffer<Element = T> + ?Sized>(self, buffer: &mut B) -> Result<Status> {
        self.transfer().status(&self.group, self.inner.recv(buffer))
    }

    /// Starts receiving it into `buffer`.
    #[doc(alias = "MPI_Imrecv")]
    pub fn irecv<B: RecvBuffer<Element = T> + OwnedBuffer>(self, buffer: B) -> Request<B> {
        Request::new(&self.group, self.transfer(), self.inner.irecv(buffer))
    }

    /// As [`recv`](Self::recv), into a new vector. It fails as [`Limit`](crate::ErrorKind::Limit) if
    /// there is no memory for that.
    pub fn recv_vec(self) -> Result<Vec<T>> {
        self.inner.recv_vec().map_err(|error| self.group.explain(self.status.source, error))
    }

    fn transfer(&self) -> Transfer {
        Transfer::receive::<T>(Some(self.status.source))
    }
}
