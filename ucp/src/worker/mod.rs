//! The safe API: a worker, and the endpoints, requests and scopes that share it.
//!
//! This file has the worker itself and the calls that receive. All of them reach the engine
//! through [`Worker::enter`].

mod active;
mod awaiting;
mod claimed;
mod context;
mod endpoint;
mod listener;
mod long_wait;
mod mode;
mod one_sided;
mod pack;
mod request;
mod scope;
mod state;
mod stream;
#[cfg(test)]
mod tests;
mod threads;
mod wait;
mod window;

pub use self::active::ActiveMessage;
pub use self::claimed::Claimed;
pub use self::context::Context;
pub use self::endpoint::Endpoint;
pub use self::listener::{ConnectionRequest, Listener};
pub use self::long_wait::LongWait;
pub use self::mode::{Local, Mode, Shared};
pub use self::one_sided::{AtomicWord, Block};
pub use self::pack::{Pack, Unpack};
pub use self::request::{Done, Failed, Request};
pub use self::scope::{Pending, Scope};
use self::state::{Kept, Launch, State};
pub use self::stream::Stream;
pub use self::window::Window;
use crate::buffer::{Lease, filling, reading};
use crate::engine::{ClaimId, Engine};
use crate::report::Call;
use crate::{
    Address, Envelope, Match, OwnedBuffer, Pod, RecvBuffer, Report, Result, SendBuffer, Statistics,
    WorkerId,
};

/// A worker that any number of threads may use at once. Its endpoints and requests are `Send` too.
///
/// ```
/// let worker = tagwire::Context::new()?.shared_worker()?;
/// let peer = worker.connect(&worker.address())?;
/// let sender = std::thread::spawn(move || peer.send(1, "hello"));
/// assert_eq!(worker.recv_vec::<u8>(1)?.0, b"hello");
/// sender.join().unwrap()?;
/// # Ok::<(), tagwire::Error>(())
/// ```
pub type SharedWorker = Worker<Shared>;

/// Receives messages, and makes progress on all the transfers of its [endpoints](Endpoint).
///
/// - **Order.** A message goes to the oldest receive that accepts it, and a receive takes the oldest
///   message that it accepts. The messages of one sender never overtake each other.
/// - **Progress.** Transfers that have been started go on while the program computes: the library's
///   thread takes over within about 2 ms of the last call. Handlers run only inside calls that wait,
///   test or make [progress](Self::progress), and in tasks that await a request or
///   [`serve`](Self::serve).
/// - **Drop.** Clones, endpoints and requests share the worker. When the last is dropped, it waits
///   until every completed send has reached its peer's host, and cancels whatever is unfinished.
///
/// # Example
///
/// ```
/// use tagwire::{Context, ErrorKind};
///
/// let worker = Context::new()?.worker()?;
/// let address = worker.address();
/// let sender = std::thread::spawn(move || {
///     let peer = Context::new()?.worker()?.connect(&address)?;
///     (1..=3).try_for_each(|tag| peer.send(tag, &[10u32, 20, 30]))
/// });
///
/// // A probe gives the length in bytes, and leaves the message queued.
/// assert_eq!(worker.probe(1)?.length, 12);
/// let mut values = [0u32; 3];
/// worker.recv(1, &mut values)?;
/// assert_eq!(worker.recv_vec::<u32>(2)?.0, values);
///
/// let error = worker.recv(3, &mut values[..2]).unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::Truncated { tag: 3, length: 12 });
/// sender.join().unwrap()?;
/// # Ok::<(), tagwire::Error>(())
/// ```
///
/// # How receives fail
///
/// | Kind | When |
/// |---|---|
/// | [`Truncated`](crate::ErrorKind::Truncated) | The message is longer than the buffer. The buffer holds its first bytes, and the rest is dropped |
/// | [`PeerLost`](crate::ErrorKind::PeerLost) | The sender died during a rendezvous. Or the receive [names a sender](Match::from) that has died, and none of its queued messages matches |
/// | [`Unreachable`](crate::ErrorKind::Unreachable) | The receive names a sender whose link could not be opened |
/// | [`Cancelled`](crate::ErrorKind::Cancelled) | The receive was [cancelled](Request::cancel), or the sender withdrew the message that it had matched |
/// | [`InvalidInput`](crate::ErrorKind::InvalidInput) | The buffer is a [`Part`](crate::buffer::Part) or [`Strided`](crate::buffer::Strided) that is out of bounds |
///
/// A receive from any sender goes on waiting when a peer dies. [A few more kinds](crate#errors) can
/// come from any call.
pub struct Worker<M: Mode = Local> {
    cell: M::Cell,
}

impl<M: Mode> Worker<M> {
    /// Makes a worker of either [`Mode`]. See [`Context::worker`].
    pub fn new(context: &Context) -> Result<Self> {
        Ok(Self { cell: M::hold(Kept::new(context)?) })
    }

    /// What peers need in order to connect.
    pub fn address(&self) -> Address {
        self.enter(|state| state.engine().address().clone())
    }

    /// The identity that peers see as the sender of our messages.
    pub fn id(&self) -> WorkerId {
        self.enter(|state| state.engine().address().id())
    }

    /// An endpoint for sending to the worker at `address`. See the [example](Endpoint#example).
    ///
    /// It does not wait for the peer. All the endpoints that it gives for one address behave as
    /// clones: they share a link, their flushes and their stream.
    ///
    /// # Errors
    /// [`Unreachable`](crate::ErrorKind::Unreachable) if no allowed transport can reach the worker. Over
    /// TCP that is usually known only later, and the first operation reports it.
    /// [`Limit`](crate::ErrorKind::Limit) if descriptors have run out.
    pub fn connect(&self, address: &Address) -> Result<Endpoint<M>> {
        self.enter(|state| state.engine().connect(address))
            .map(|peer| Endpoint::new(self.clone(), peer, address.id()))
    }

    /// An endpoint to the sender of a message that was received, for which no address is needed. See
    /// the [example](crate).
    ///
    /// # Errors
    /// It uses the link that the message came by, so it fails as
    /// [`Unreachable`](crate::ErrorKind::Unreachable) once the sender has dropped its endpoint and
    /// that link has closed. A [claimed](Claimed::reply_endpoint) message keeps its link open.
    pub fn reply_endpoint(&self, envelope: &Envelope) -> Result<Endpoint<M>> {
        self.enter(|state| state.engine().link_from(envelope.sender))
            .map(|peer| Endpoint::new(self.clone(), peer, envelope.sender))
    }

    /// Receives a message into `buffer`, and waits until it is all there.
    ///
    /// `pattern` is a tag or a [`Match`]. A shorter message leaves the rest of the buffer unchanged.
    /// See the [example](Worker#example) and [how receives fail](Worker#how-receives-fail).
    #[inline]
    pub fn recv<B: RecvBuffer + ?Sized>(
        &self,
        pattern: impl Into<Match>,
        buffer: &mut B,
    ) -> Result<Envelope> {
        let pattern = pattern.into();
        filling(
            buffer,
            #[inline(always)]
            |buffer| {
                self.complete_with(
                    #[inline(always)]
                    |state| state.recv(pattern, buffer),
                )
            },
        )
    }

    /// Starts a [`recv`](Self::recv), whose outcome the [`Request`] gives. Dropping that cancels it.
    #[inline]
    pub fn irecv<B: RecvBuffer + OwnedBuffer>(
        &self,
        pattern: impl Into<Match>,
        buffer: B,
    ) -> Request<B, M> {
        let pattern = pattern.into();
        Request::start_with(
            self,
            Lease::to_fill(buffer),
            #[inline(always)]
            |state, buffer| state.recv(pattern, buffer),
        )
        .cancelled_on_drop()
    }

    /// As [`recv`](Self::recv), into a new vector of the message's length.
    ///
    /// # Errors
    /// Also [`InvalidInput`](crate::ErrorKind::InvalidInput) if the message is not a whole number of
    /// `T`s, and [`Limit`](crate::ErrorKind::Limit) if there is no memory for it. It then stays queued.
    pub fn recv_vec<T: Pod>(&self, pattern: impl Into<Match>) -> Result<(Vec<T>, Envelope)> {
        let pattern = pattern.into();
        let (mut values, envelope, claim) =
            self.wait_to_find(pattern, |engine| claimed::claim_with_room(engine, pattern))?;
        if let Some(claim) = claim {
            self.hold((claim, envelope)).recv(&mut values)?;
        }
        Ok((values, envelope))
    }

    /// Waits until a message that `pattern` accepts is queued, and leaves it there.
    ///
    /// See the [example](Worker#example). It fails [as a receive does](Worker#how-receives-fail) if
    /// `pattern` names a sender that is lost.
    pub fn probe(&self, pattern: impl Into<Match>) -> Result<Envelope> {
        let pattern = pattern.into();
        self.wait_to_find(pattern, |engine| engine.probe(pattern))
    }

    /// As [`probe`](Self::probe), but does not wait.
    pub fn try_probe(&self, pattern: impl Into<Match>) -> Result<Option<Envelope>> {
        let pattern = pattern.into();
        self.catch_up();
        self.enter(|state| state.engine().probe(pattern))
    }

    /// As [`probe`](Self::probe), and sets the message aside so that no other receive gets it. See
    /// [`Claimed`] for an example.
    pub fn claim(&self, pattern: impl Into<Match>) -> Result<Claimed<M>> {
        let pattern = pattern.into();
        self.wait_to_find(pattern, |engine| engine.claim(pattern)).map(|claim| self.hold(claim))
    }

    /// As [`claim`](Self::claim), but does not wait.
    pub fn try_claim(&self, pattern: impl Into<Match>) -> Result<Option<Claimed<M>>> {
        let pattern = pattern.into();
        self.catch_up();
        Ok(self.enter(|state| state.engine().claim(pattern))?.map(|claim| self.hold(claim)))
    }

    /// Moves every transfer on as far as it can go now, and runs the handlers of active messages.
    /// Returns whether anything happened.
    #[inline]
    pub fn progress(&self) -> bool {
        let (worked, has_backlog) = self.progress_and(|state| state.engine().has_backlog());
        (has_backlog && self.read_backlog()) | worked
    }

    /// [Flushes](Endpoint::flush) every link that has not already failed. It waits for all of them, and
    /// then reports the first failure.
    pub fn flush(&self) -> Result<()> {
        self.complete(|engine, token| engine.flush_all(false, token)).map(drop)
    }

    /// Prepares for transfers in the GPU context that holds `buffer`.
    ///
    /// A worker does this for the context that is current when it is made. In any other, the first
    /// transfer loads a kernel, which waits for the kernels that are running there. Calling this
    /// beforehand moves that wait to a time of your choice.
    ///
    /// It does nothing for host memory, and fails as [`Gpu`](crate::ErrorKind::Gpu) if the GPU runtime does.
    pub fn warm_up<B: SendBuffer + ?Sized>(&self, buffer: &B) -> Result<()> {
        reading(buffer, |buffer| self.enter(|state| state.engine().warm_up(&buffer)))
    }

    /// How many messages have taken each path. See [`Statistics`] for an example.
    pub fn statistics(&self) -> Statistics {
        self.enter(|state| state.engine().statistics())
    }

    /// What this worker is waiting for: posted receives, unmatched messages, sends that wait for a
    /// receive, and transfers. It makes no progress, and changes nothing.
    ///
    /// ```
    /// let worker = tagwire::Context::new()?.worker()?;
    /// let _receive = worker.irecv(2, vec![0u8; 64]);
    /// let report = worker.report();
    /// assert_eq!(report.posted.count, 1);
    /// assert!(report.to_string().contains("tag 2 from anyone, 64 B"));
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn report(&self) -> Report {
        self.enter(|state| state.engine().report())
    }

    /// Runs `action` under the lock, and then the wakers and drops that it queued for after the unlock.
    #[inline(always)]
    fn enter<R>(&self, action: impl FnOnce(&mut State<M>) -> R) -> R {
        let (result, after_unlock) = M::with(
            &self.cell,
            #[inline(always)]
            |kept| kept.enter(action),
        );
        if let Some(after_unlock) = after_unlock {
            after_unlock.run();
        }
        result
    }

    /// Makes progress and then asks `look`, under one lock. Returns whether anything happened,
    /// and the answer.
    #[inline(always)]
    fn progress_and(&self, look: impl FnOnce(&mut State<M>) -> bool) -> (bool, bool) {
        let (worked, answer, has_arrivals) = self.enter(
            #[inline(always)]
            |state| {
                let worked = state.progress();
                (worked, look(state), state.handlers().has_arrivals())
            },
        );
        (worked | (has_arrivals && self.dispatch()), answer)
    }

    /// Makes progress until no batch leaves frames behind. Returns whether anything happened.
    #[inline(never)]
    fn read_backlog(&self) -> bool {
        /// Enough for the longest ring, so a peer that goes on sending cannot keep us here.
        const MOST_BATCHES: usize = 128;
        let mut worked = false;
        for _ in 0..MOST_BATCHES {
            let (has_read, has_more) = self.progress_and(|state| state.engine().has_backlog());
            worked |= has_read;
            if !has_more {
                break;
            }
        }
        worked
    }

    #[inline(always)]
    fn is(&self, other: &Self) -> bool {
        M::is_same(&self.cell, &other.cell)
    }

    /// Takes in what has arrived. That takes two calls, as an idle link gives up only one message in
    /// the first.
    fn catch_up(&self) {
        if self.progress() {
            self.progress();
        }
    }

    fn hold(&self, (claim, envelope): (ClaimId, Envelope)) -> Claimed<M> {
        Claimed::new(self.clone(), claim, envelope)
    }

    fn wait_to_find<T>(
        &self,
        pattern: Match,
        mut look: impl FnMut(&mut Engine) -> Result<Option<T>>,
    ) -> Result<T> {
        let found =
            self.enter(
                |state| if state.owes_handlers() { None } else { look(state.engine()).transpose() },
            );
        found.unwrap_or_else(|| {
            self.wait_to_get((&mut (), |_| Call::Probe(pattern)), |_, state| {
                look(state.engine()).transpose()
            })
        })
    }
}

impl<M: Mode> Clone for Worker<M> {
    #[inline]
    fn clone(&self) -> Self {
        Self { cell: self.cell.clone() }
    }
}

impl<M: Mode> std::fmt::Debug for Worker<M> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Worker").field(&self.id()).finish()
    }
}
