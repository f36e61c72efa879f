//! Messages from one rank to one other.

mod request;
mod review;
mod scope;
mod status;

use tagwire::report::Call;
use tagwire::{Failed, Match, OwnedBuffer, Pod, RecvBuffer, Result, SendBuffer};

pub use self::request::{Done, Request, wait_all, wait_any};
pub use self::scope::{Pending, Scope};
pub use self::status::Status;
use self::status::Transfer;
use crate::wait::Waiter;
use crate::{Communicator, tag};

/// In place of a rank: receive from whichever sends first.
pub const ANY_SOURCE: Option<usize> = None;
/// In place of a tag: receive a message with any.
pub const ANY_TAG: Option<u32> = None;

impl Communicator {
    /// Sends `buffer` to rank `to`, and waits until it is free again.
    ///
    /// Only a small message from host memory may be sent before its receive is posted, so two ranks
    /// that both send first should use [`sendrecv`](Self::sendrecv).
    #[inline]
    pub fn send<B: SendBuffer + ?Sized>(&self, to: usize, tag: u32, buffer: &B) -> Result<()> {
        let sent = self.destination(to)?.send(self.user_tag(tag), buffer);
        sent.map_err(|error| self.peers.explain(self.members[to], error))
    }

    /// Receives into `buffer` from a rank or [`ANY_SOURCE`], with a tag or [`ANY_TAG`].
    ///
    /// A shorter message fills the first [`count`](Status::count) elements. A longer one is an error,
    /// [`Truncated`](tagwire::ErrorKind::Truncated). So is one that ends inside an element.
    #[inline]
    pub fn recv<B: RecvBuffer + ?Sized>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
        buffer: &mut B,
    ) -> Result<Status> {
        let (from, tag) = (from.into(), tag.into());
        if from.is_none() {
            return self.scope(|scope| scope.irecv(from, tag, buffer)?.wait());
        }
        let received = self.worker().recv(self.pattern(from, tag)?, buffer);
        Transfer::receive::<B::Element>(from).status(self, received)
    }

    /// Receives a message of any length into a new vector.
    ///
    /// If the message is not a whole number of `T`s, it stays queued.
    pub fn recv_vec<T: Pod>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<(Vec<T>, Status)> {
        let status = self.probe::<T>(from, tag)?;
        let pattern = self.pattern(Some(status.source), Some(status.tag))?;
        match self.worker().recv_vec(pattern) {
            Ok((values, _)) => Ok((values, status)),
            Err(error) => Err(self.peers.explain(self.members[status.source], error)),
        }
    }

    /// Waits for a message, and describes it as one of `T`s without receiving it.
    pub fn probe<T: Pod>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Status> {
        let from = from.into();
        let pattern = self.pattern(from, tag.into())?;
        let has_come = || !matches!(self.worker().try_probe(pattern), Ok(None));
        let mut waiter = Waiter::new(self.worker());
        while from.is_none() && !waiter.wait(has_come) {
            self.check_sources(true).or_else(|error| has_come().then_some(()).ok_or(error))?;
            waiter.check(&|| Call::Probe(pattern));
        }
        Transfer::receive::<T>(from).status(self, self.worker().probe(pattern))
    }

    /// Sends and receives at once, so that ranks in a ring or a pair cannot block each other.
    #[inline]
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
        from.map(|from| self.member(from)).transpose()?;
        self.scope(|scope| {
            scope.isend(to, send_tag, send)?;
            scope.irecv(from, recv_tag, recv)?.wait()
        })
    }

    /// Starts a [`send`](Self::send). The request owns the buffer, and gives it back at the end.
    #[inline]
    pub fn isend<B: SendBuffer + OwnedBuffer>(
        &self,
        to: usize,
        tag: u32,
        buffer: B,
    ) -> Result<Request<B>, Failed<B>> {
        let transfer = Transfer::send::<B::Element>(to);
        match self.destination(to) {
            Ok(peer) => Ok(Request::new(self, transfer, peer.isend(self.user_tag(tag), buffer))),
            Err(error) => Err(Failed { buffer, error }),
        }
    }

    /// Starts a [`recv`](Self::recv). Dropping the request cancels it.
    #[inline]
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
    fn user_tag(&self, tag: u32) -> u64 {
        tag::user(self.ledger.context, tag)
    }

    /// Naming a source connects to it, so that its death ends the receive.
    #[inline]
    fn pattern(&self, from: Option<usize>, tag: Option<u32>) -> Result<Match> {
        let pattern = tag::user_pattern(self.ledger.context, tag);
        from.map_or(Ok(pattern), |from| Ok(pattern.from(self.endpoint(from)?)))
    }
}
