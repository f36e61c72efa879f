//! The calls that send to one peer.

use std::net::SocketAddr;

use crate::buffer::{Lease, reading};
use crate::engine::{Buffer, EndpointId, Engine, Flush, SendMode, Token};
use crate::{
    Error, Local, MemoryType, Mode, OwnedBuffer, Request, Result, Route, SendBuffer, Worker,
    WorkerId,
};

/// A handle for sending to one worker.
///
/// Dropping it stops nothing: what was started goes on, and the link closes when neither side needs it.
/// A connection through a [listener](crate::Listener) then ends for both sides, once every clone is gone.
pub struct Endpoint<M: Mode = Local> {
    pub(super) worker: Worker<M>,
    pub(super) peer: EndpointId,
    id: WorkerId,
}

impl<M: Mode> Endpoint<M> {
    /// The worker at the other end. For a connection through a listener, it is a name that this side
    /// made up for that connection alone, and that the peer cannot choose.
    pub fn id(&self) -> WorkerId {
        self.id
    }

    /// The other end's socket address, if this is a connection through a listener.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.worker.enter(|state| state.engine().sockets(self.peer)).map(|sockets| sockets.remote)
    }

    /// The worker at this end.
    pub fn worker(&self) -> &Worker<M> {
        &self.worker
    }

    /// Sends `buffer`, and waits until it is free again.
    ///
    /// A small message from host memory does not wait for its receive, while the peer has room for
    /// it. Any other may, and one of over 128 KiB does.
    #[inline]
    pub fn send<B: SendBuffer + ?Sized>(&self, tag: u64, buffer: &B) -> Result<()> {
        self.send_as(SendMode::Standard, tag, buffer)
    }

    /// Sends `buffer` if that takes no waiting at all: it is small, in host memory, and a ring in
    /// shared memory has room for it. Returns whether it did. If not, nothing has happened.
    #[inline(always)]
    pub fn try_send<B: SendBuffer + ?Sized>(&self, tag: u64, buffer: &B) -> bool {
        let send = |engine: &mut Engine, buffer: Buffer| {
            // The send is then never pending, so the token is never used.
            engine.sends_at_once(self.peer).then_some(())?;
            engine.try_send(self.peer, tag, buffer.as_region()?, Token::MAX)
        };
        let enter = |buffer| self.worker.enter(|state| send(state.engine(), buffer).is_some());
        reading(buffer, |buffer| Ok(enter(buffer))).unwrap_or(false)
    }

    /// Sends `buffer`, and waits until the peer has matched it.
    pub fn send_sync<B: SendBuffer + ?Sized>(&self, tag: u64, buffer: &B) -> Result<()> {
        self.send_as(SendMode::Synchronous, tag, buffer)
    }

    /// Starts a [`send`](Self::send). If the request is dropped, the send goes on while the worker lives.
    #[inline]
    pub fn isend<B: SendBuffer + OwnedBuffer>(&self, tag: u64, buffer: B) -> Request<B, M> {
        self.isend_as(SendMode::Standard, tag, buffer)
    }

    /// Starts a [`send_sync`](Self::send_sync).
    pub fn isend_sync<B: SendBuffer + OwnedBuffer>(&self, tag: u64, buffer: B) -> Request<B, M> {
        self.isend_as(SendMode::Synchronous, tag, buffer)
    }

    /// Waits until every earlier message is with the peer's host, where our exit cannot harm it,
    /// and every earlier one-sided operation has been applied.
    ///
    /// It does not wait for receives: the bytes of a large message stay here until it is matched.
    pub fn flush(&self) -> Result<()> {
        self.worker
            .complete(|engine, token| engine.flush(self.peer, Flush::Departed, token))
            .map(drop)
    }

    /// Starts a [`flush`](Self::flush).
    pub fn iflush(&self) -> Request<(), M> {
        self.start_flush(Flush::Departed)
    }

    /// Waits until every message to this peer is with its host, then lets go of the link. It fails
    /// only if something that we sent did not reach the peer.
    ///
    /// The peer keeps the messages that it has not received yet, as far as its
    /// [budget](crate::Config::unmatched_budget) allows; the rest are waited for. A synchronous send
    /// still completes only when it is matched.
    pub fn close(self) -> Result<()> {
        self.start_flush(Flush::Completed).wait().map(drop).map_err(Into::into)
    }

    /// Starts a [`close`](Self::close).
    pub fn iclose(self) -> Request<(), M> {
        self.start_flush(Flush::Completed)
    }

    /// Closes the link by force, for both sides and for every endpoint that shares it.
    ///
    /// Its unfinished operations fail, each as soon as the peer has stopped copying its buffer.
    pub fn abort(&self) {
        self.worker.enter(|state| state.engine().abort(self.peer));
    }

    /// Why the link has failed, if progress has found that it has.
    pub fn status(&self) -> Result<()> {
        self.worker.enter(|state| state.engine().status(self.peer))
    }

    /// Waits until the peer is lost or has closed its connection, and gives the cause. All that it had
    /// sent can still be received.
    pub async fn lost(&self) -> Error {
        loop {
            let loss =
                Request::waiting(&self.worker, |engine, token| engine.await_loss(self.peer, token));
            if let Err(failed) = loss.await {
                return failed.error;
            }
        }
    }

    /// The path that `buffer` would take to an ordinary allocation of `target` memory at the peer,
    /// and why it takes no faster one.
    ///
    /// The receiver has the last word; [`Worker::statistics`] counts the paths that were taken.
    pub fn route<B: SendBuffer + ?Sized>(&self, buffer: &B, target: MemoryType) -> Result<Route> {
        reading(buffer, |buffer| {
            self.worker.enter(|state| state.engine().route(self.peer, &buffer, target))
        })
    }

    /// Takes over a reference to `peer`.
    pub(super) fn new(worker: Worker<M>, peer: EndpointId, id: WorkerId) -> Self {
        Self { worker, peer, id }
    }

    #[inline(always)]
    fn send_as<B: SendBuffer + ?Sized>(&self, mode: SendMode, tag: u64, buffer: &B) -> Result<()> {
        reading(
            buffer,
            #[inline(always)]
            |buffer| {
                self.worker
                    .complete_with(
                        #[inline(always)]
                        |state| state.send(self.peer, tag, buffer, mode),
                    )
                    .map(drop)
            },
        )
    }

    #[inline(always)]
    fn isend_as<B: SendBuffer + OwnedBuffer>(
        &self,
        mode: SendMode,
        tag: u64,
        buffer: B,
    ) -> Request<B, M> {
        Request::start_with(
            &self.worker,
            Lease::to_read(buffer),
            #[inline(always)]
            |state, buffer| state.send(self.peer, tag, buffer, mode),
        )
    }

    fn start_flush(&self, flush: Flush) -> Request<(), M> {
        Request::start(&self.worker, Lease((), Ok(Buffer::EMPTY)), |engine, _, token| {
            engine.flush(self.peer, flush, token)
        })
    }
}

impl<M: Mode> Clone for Endpoint<M> {
    fn clone(&self) -> Self {
        self.worker.enter(|state| state.engine().retain(self.peer));
        Self::new(self.worker.clone(), self.peer, self.id)
    }
}

impl<M: Mode> Drop for Endpoint<M> {
    fn drop(&mut self) {
        self.worker.enter(|state| state.engine().release(self.peer));
    }
}

impl<M: Mode> From<&Endpoint<M>> for WorkerId {
    #[inline]
    fn from(endpoint: &Endpoint<M>) -> Self {
        endpoint.id
    }
}

impl<M: Mode> std::fmt::Debug for Endpoint<M> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Endpoint").field(&self.id).finish()
    }
}
