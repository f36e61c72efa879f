//! Messages from one rank to one other.

mod probe;
mod request;
mod scope;
mod status;

use std::time::Duration;

use tagwire::{Failed, Match, OwnedBuffer, RecvBuffer, Result, SendBuffer, Shared};

pub use self::probe::Message;
pub use self::request::{Done, Request, wait_all, wait_any};
pub use self::scope::{Pending, Scope};
pub use self::status::Status;
use self::status::Transfer;
use crate::peers::Endpoint;
use crate::{Communicator, tag};

/// In place of a rank: receive from whichever sends first.
#[doc(alias = "MPI_ANY_SOURCE")]
pub const ANY_SOURCE: Option<usize> = None;
/// In place of a tag: receive a message with any.
#[doc(alias = "MPI_ANY_TAG")]
pub const ANY_TAG: Option<u32> = None;

impl Communicator {
    /// Sends `buffer` to rank `to`, and waits until the buffer is free again.
    ///
    /// Up to 8 KiB from host memory go eagerly, while the receiver has room. Any other message may wait
    /// for its receive, so two ranks that both send first should use [`sendrecv`](Self::sendrecv).
    ///
    /// See the [example](Self#point-to-point-example) and [how messages fail](Self#how-messages-fail).
    #[inline]
    #[doc(alias("MPI_Send", "MPI_Rsend"))]
    pub fn send<B: SendBuffer + ?Sized>(&self, to: usize, tag: u32, buffer: &B) -> Result<()> {
        // The worker's own wait is quicker to set up, but would not advance our collectives.
        if !self.scheduler().is_idle() {
            return self.scope(|scope| scope.isend(to, tag, buffer).map(drop));
        }
        let sent = self.destination(to)?.send(self.user_tag(tag), buffer);
        sent.map_err(|error| self.explain(to, error))
    }

    /// As [`send`](Self::send), but always waits until a receive has matched the message.
    #[doc(alias = "MPI_Ssend")]
    pub fn send_sync<B: SendBuffer + ?Sized>(&self, to: usize, tag: u32, buffer: &B) -> Result<()> {
        self.scope(|scope| scope.isend_sync(to, tag, buffer).map(drop))
    }

    /// Receives into `buffer` from a rank or [`ANY_SOURCE`], with a tag or [`ANY_TAG`].
    ///
    /// A shorter message fills the first [`count`](Status::count) elements. See the
    /// [example](Self#point-to-point-example) and [how messages fail](Self#how-messages-fail).
    #[inline]
    #[doc(alias("MPI_Recv"))]
    pub fn recv<B: RecvBuffer + ?Sized>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
        buffer: &mut B,
    ) -> Result<Status> {
        let (from, tag) = (from.into(), tag.into());
        if from.is_none() || !self.scheduler().is_idle() {
            return self.scope(|scope| scope.irecv(from, tag, buffer)?.wait());
        }
        let received = self.worker().recv(self.pattern(from, tag)?, buffer);
        Transfer::receive::<B::Element>(from).status(self, received)
    }

    /// As [`recv`](Self::recv), but returns `None` if no message has matched within `timeout`.
    pub fn recv_timeout<B: RecvBuffer + ?Sized>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
        buffer: &mut B,
        timeout: Duration,
    ) -> Result<Option<Status>> {
        self.scope(|scope| {
            let receive = scope.irecv(from, tag, buffer)?;
            let is_given_up = !receive.wait_timeout(timeout)? && receive.cancel();
            (!is_given_up).then(|| receive.wait()).transpose()
        })
    }

    /// Sends and receives at once, so that ranks in a ring or a pair cannot block each other.
    ///
    /// It fails [as either would](Self#how-messages-fail).
    ///
    /// ```
    /// # tagwire_mpi::run_ranks(3, |world| {
    /// let (rank, size) = (world.rank(), world.size());
    /// let (right, left) = ((rank + 1) % size, (rank + size - 1) % size);
    /// let mut halo = [0];
    /// world.sendrecv(right, 0, &[rank], left, 0, &mut halo)?;
    /// assert_eq!(halo, [left]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[inline]
    #[doc(alias("MPI_Sendrecv"))]
    pub fn sendrecv<S: SendBuffer + ?Sized, R: RecvBuffer + ?Sized>(
        &self,
        to: usize,
        send_tag: u32,
        send: &S,
        from: impl Into<Option<usize>>,
        recv_tag: impl Into<Option<u32>>,
        recv: &mut R,
    ) -> Result<Status> {
        let from = from.into();
        from.map(|from| self.team().member(from)).transpose()?;
        self.scope(|scope| {
            scope.isend(to, send_tag, send)?;
            scope.irecv(from, recv_tag, recv)?.wait()
        })
    }

    /// Starts a [`send`](Self::send). The [`Request`] owns the buffer, and gives it back at the end.
    ///
    /// It fails at once only if rank `to` does not exist or cannot be connected to.
    #[inline]
    #[doc(alias("MPI_Isend", "MPI_Bsend"))]
    pub fn isend<B: SendBuffer + OwnedBuffer>(
        &self,
        to: usize,
        tag: u32,
        buffer: B,
    ) -> Result<Request<B>, Failed<B>> {
        self.start_send(to, buffer, |peer, buffer| peer.isend(self.user_tag(tag), buffer))
    }

    /// Starts a [`send_sync`](Self::send_sync).
    #[doc(alias = "MPI_Issend")]
    pub fn isend_sync<B: SendBuffer + OwnedBuffer>(
        &self,
        to: usize,
        tag: u32,
        buffer: B,
    ) -> Result<Request<B>, Failed<B>> {
        self.start_send(to, buffer, |peer, buffer| peer.isend_sync(self.user_tag(tag), buffer))
    }

    /// Starts a [`recv`](Self::recv). Dropping the [`Request`] cancels it.
    ///
    /// It fails at once only if rank `from` does not exist or cannot be connected to.
    #[inline]
    #[doc(alias("MPI_Irecv"))]
    pub fn irecv<B: RecvBuffer + OwnedBuffer>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
        buffer: B,
    ) -> Result<Request<B>, Failed<B>> {
        let from = from.into();
        let transfer = Transfer::receive::<B::Element>(from);
        match self.pattern(from, tag.into()) {
            Ok(pattern) => Ok(Request::new(self, transfer, self.worker().irecv(pattern, buffer))),
            Err(error) => Err(Failed { buffer, error }),
        }
    }

    #[inline]
    fn start_send<B: SendBuffer + OwnedBuffer>(
        &self,
        to: usize,
        buffer: B,
        start: impl FnOnce(&Endpoint, B) -> tagwire::Request<B, Shared>,
    ) -> Result<Request<B>, Failed<B>> {
        match self.destination(to) {
            Ok(peer) => {
                Ok(Request::new(self, Transfer::send::<B::Element>(to), start(peer, buffer)))
            }
            Err(error) => Err(Failed { buffer, error }),
        }
    }

    #[inline]
    fn user_tag(&self, tag: u32) -> u64 {
        tag::user(self.team().ledger.context, tag)
    }

    /// Naming a source connects to it, so that its death ends the receive.
    #[inline]
    fn pattern(&self, from: Option<usize>, tag: Option<u32>) -> Result<Match> {
        let pattern = tag::user_pattern(self.team().ledger.context, tag);
        from.map_or(Ok(pattern), |from| Ok(pattern.from(self.endpoint(from)?)))
    }
}
