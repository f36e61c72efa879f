//! The calls that send to one peer.

use std::net::SocketAddr;

use crate::buffer::{Lease, reading};
use crate::engine::{Buffer, EndpointId, Engine, Flush, SendMode, Token};
use crate::{
    Error, Local, MemoryType, Mode, OwnedBuffer, Request, Result, Route, SendBuffer, Worker,
    WorkerId,
};

/// A handle for sending to one worker, from [`Worker::connect`] or a [`Listener`](crate::Listener).
///
/// Dropping it stops nothing: what was started goes on, and the link closes when neither side needs it.
/// A connection through a listener ends for both sides once every clone is gone.
///
/// # Example
///
/// ```
/// use tagwire::{Context, Result};
///
/// let worker = Context::new()?.worker()?;
/// let address = worker.address();
/// let sender = std::thread::spawn(move || -> Result<()> {
///     let peer = Context::new()?.worker()?.connect(&address)?;
///     peer.send(1, "small")?; // Eager: it does not wait for the receive.
///     peer.send(2, &vec![7u8; 1 << 20])?; // Rendezvous: it does.
///     peer.close()
/// });
///
/// assert_eq!(worker.recv_vec::<u8>(2)?.0.len(), 1 << 20);
/// assert_eq!(worker.recv_vec::<u8>(1)?.0, b"small");
/// sender.join().unwrap()?;
/// # Ok::<(), tagwire::Error>(())
/// ```
///
/// # How sends fail
///
/// | Kind | When |
/// |---|---|
/// | [`PeerLost`](crate::ErrorKind::PeerLost) | The peer has exited or closed the connection, or its host has been silent for the [link time-out](crate::Config::link_timeout) |
/// | [`Unreachable`](crate::ErrorKind::Unreachable) | The link could not be opened |
/// | [`Rejected`](crate::ErrorKind::Rejected) | The peer [rejected](crate::Claimed::reject) a rendezvous or synchronous message |
/// | [`Cancelled`](crate::ErrorKind::Cancelled) | The send was [cancelled](Request::cancel) or [withdrawn](Request::withdraw), or this side [aborted](Self::abort) the link |
/// | [`InvalidInput`](crate::ErrorKind::InvalidInput) | The buffer is a [`Part`](crate::buffer::Part) or [`Strided`](crate::buffer::Strided) that is out of bounds |
///
/// Once the link has failed, so does every later send on it. Success means that the buffer is free
/// again; [`flush`](Self::flush) shows that the message has reached the peer's host.
/// [A few more kinds](crate#errors) can come from any call.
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

    /// Sends `buffer` with `tag`, and waits until the buffer is free again.
    ///
    /// Up to 8 KiB from host memory (64 KiB over TCP) go eagerly, without waiting for the receive, while
    /// the peer has [room](crate::Config::unmatched_budget). Any other message may wait, and one of over
    /// 128 KiB does. So two peers that both send first need [`Worker::scope`].
    ///
    /// See the [example](Endpoint#example) and [how sends fail](Endpoint#how-sends-fail).
    #[inline]
    pub fn send<B: SendBuffer + ?Sized>(&self, tag: u64, buffer: &B) -> Result<()> {
        self.send_as(SendMode::Standard, tag, buffer)
    }

    /// Sends `buffer` if that takes no waiting at all: it is small, in host memory, and a ring in
    /// shared memory has room for it. Returns whether it did. If not, nothing has happened.
    ///
    /// It reports no error: fall back to [`send`](Self::send), which does.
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

    /// As [`send`](Self::send), but always waits until a receive has matched the message.
    pub fn send_sync<B: SendBuffer + ?Sized>(&self, tag: u64, buffer: &B) -> Result<()> {
        self.send_as(SendMode::Synchronous, tag, buffer)
    }

    /// Starts a [`send`](Self::send), whose outcome the [`Request`] gives. If that is dropped, the send
    /// goes on while the worker lives.
    #[inline]
    pub fn isend<B: SendBuffer + OwnedBuffer>(&self, tag: u64, buffer: B) -> Request<B, M> {
        self.isend_as(SendMode::Standard, tag, buffer)
    }

    /// Starts a [`send_sync`](Self::send_sync).
    pub fn isend_sync<B: SendBuffer + OwnedBuffer>(&self, tag: u64, buffer: B) -> Request<B, M> {
        self.isend_as(SendMode::Synchronous, tag, buffer)
    }

    /// Waits until every earlier message has reached the peer's host, so that it survives our exit, and
    /// every earlier one-sided operation has been applied.
    ///
    /// It does not wait for receives: the bytes of a rendezvous stay here until it is matched. It fails
    /// [as a send does](Endpoint#how-sends-fail), but only if something that we sent did not arrive.
    pub fn flush(&self) -> Result<()> {
        if self.worker.enter(|state| !state.owes_handlers() && state.engine().try_flush(self.peer))
        {
            return Ok(());
        }
        self.worker
            .complete(|engine, token| engine.flush(self.peer, Flush::Departed, token))
            .map(drop)
    }

    /// Starts a [`flush`](Self::flush).
    pub fn iflush(&self) -> Request<(), M> {
        self.start_flush(Flush::Departed)
    }

    /// Waits until every message to this peer, of any size, has reached its host, and then releases the
    /// link. See the [example](Endpoint#example). It fails as [`flush`](Self::flush) does.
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
    /// Its unfinished operations fail, each as soon as the peer has stopped copying its buffer: here as
    /// [`Cancelled`](crate::ErrorKind::Cancelled), and at the peer as
    /// [`PeerLost`](crate::ErrorKind::PeerLost).
    pub fn abort(&self) {
        self.worker.enter(|state| state.engine().abort(self.peer));
    }

    /// The [error](Endpoint#how-sends-fail) that ended the link, if one has. It makes no progress.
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
    ///
    /// It fails as [`status`](Self::status) does.
    ///
    /// ```
    /// # use tagwire::{MemoryType, Path};
    /// # let worker = tagwire::Context::new()?.worker()?;
    /// # let peer = worker.connect(&worker.address())?;
    /// assert_eq!(peer.route(&[0u8; 64], MemoryType::Host)?.path, Path::Eager);
    /// # Ok::<(), tagwire::Error>(())
    /// ```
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
