//! A message that is set aside for one receiver.

use std::cell::Cell;

use super::{Launch, State};
use crate::buffer::{Lease, filling};
use crate::engine::{Buffer, ClaimId, Engine};
use crate::{
    Endpoint, Envelope, Error, ErrorKind, Local, Match, Mode, OwnedBuffer, Pod, RecvBuffer,
    Request, Result, Worker,
};

/// A message that no other receive can take, like MPI's matched probe. Dropping it discards the message.
///
/// It comes from [`Worker::claim`], or is the payload of an [`ActiveMessage`](crate::ActiveMessage). It
/// can be received once. A call that refuses its buffer, or its type, leaves it claimed:
///
/// ```
/// # let worker = tagwire::Context::new()?.worker()?;
/// # worker.connect(&worker.address())?.send(1, &[1u8, 2, 3])?;
/// let message = worker.claim(1)?;
/// assert_eq!(message.envelope().length, 3);
/// assert!(message.recv_vec::<u16>().is_err());
/// assert_eq!(message.recv_vec::<u8>()?, [1, 2, 3]);
/// assert!(message.recv_vec::<u8>().is_err());
/// # Ok::<(), tagwire::Error>(())
/// ```
#[must_use = "dropping a claimed message discards it"]
pub struct Claimed<M: Mode = Local> {
    worker: Worker<M>,
    /// [`ClaimId::NONE`] once a receive has started.
    claim: Cell<ClaimId>,
    /// From then on, what keeps the link to the sender open for a reply.
    sender: Cell<ClaimId>,
    envelope: Envelope,
}

impl<M: Mode> Claimed<M> {
    /// The message's tag, length and sender.
    pub fn envelope(&self) -> Envelope {
        self.envelope
    }

    /// An endpoint to the message's sender, for which no address is needed. It can be had before
    /// or after the message is received.
    ///
    /// It fails as [`PeerLost`](ErrorKind::PeerLost) if the link has been closed.
    pub fn reply_endpoint(&self) -> Result<Endpoint<M>> {
        let peer = self.worker.enter(|state| state.engine().sender_of(self.current()))?;
        Ok(Endpoint::new(self.worker.clone(), peer, self.envelope.sender))
    }

    /// Receives the message into `buffer`. It fails as [`Worker::recv`] does, and as
    /// [`InvalidInput`](ErrorKind::InvalidInput) if the message has already been received.
    pub fn recv<B: RecvBuffer + ?Sized>(&self, buffer: &mut B) -> Result<Envelope> {
        filling(
            buffer,
            #[inline(always)]
            |buffer| {
                self.worker.complete_with(
                    #[inline(always)]
                    |state| self.start(state, buffer),
                )
            },
        )
    }

    /// Starts a [`recv`](Self::recv).
    pub fn irecv<B: RecvBuffer + OwnedBuffer>(&self, buffer: B) -> Request<B, M> {
        Request::start_with(&self.worker, Lease::to_fill(buffer), |state, buffer| {
            self.start(state, buffer)
        })
    }

    /// As [`recv`](Self::recv), into a new vector. It also fails as [`Worker::recv_vec`] does.
    pub fn recv_vec<T: Pod>(&self) -> Result<Vec<T>> {
        let mut values = vector_for(self.envelope)?;
        self.recv(&mut values).map(|_| values)
    }

    /// Refuses the message. If its sender waits for the receive, as a large or synchronous send
    /// does, it fails as [`Rejected`](ErrorKind::Rejected) with `code`.
    pub fn reject(self, code: i8) {
        self.worker.enter(|state| state.engine().reject(self.claim.replace(ClaimId::NONE), code));
    }

    pub(super) fn new(worker: Worker<M>, claim: ClaimId, envelope: Envelope) -> Self {
        Self { worker, claim: Cell::new(claim), sender: Cell::new(ClaimId::NONE), envelope }
    }

    /// The one claim that it holds.
    fn current(&self) -> ClaimId {
        if self.claim.get() == ClaimId::NONE { self.sender.get() } else { self.claim.get() }
    }

    #[inline(always)]
    fn start(&self, state: &mut State<M>, buffer: Buffer) -> Launch {
        let claim = self.claim.replace(ClaimId::NONE);
        state.launch_fast(
            buffer,
            #[inline(always)]
            |engine, region, _| {
                engine.try_empty_claim(claim, region).inspect(|_| self.sender.set(claim))
            },
            |engine, buffer, token| {
                if let Some(sender) = engine.keep_sender(claim) {
                    self.sender.set(sender);
                }
                engine.recv_claimed(claim, buffer, token)
            },
        )
    }
}

impl<M: Mode> Drop for Claimed<M> {
    fn drop(&mut self) {
        self.worker.enter(|state| {
            state.engine().discard(self.current());
        });
    }
}

impl<M: Mode> std::fmt::Debug for Claimed<M> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Claimed").field(&self.envelope).finish()
    }
}

/// A vector for the oldest message that `pattern` accepts. Unless one plain copy has filled it, the
/// message is then claimed.
#[inline]
pub(super) fn claim_with_room<T: Pod>(
    engine: &mut Engine,
    pattern: Match,
) -> Result<Option<Room<T>>> {
    let Some(envelope) = engine.probe(pattern)? else { return Ok(None) };
    let mut values = vector_for(envelope)?;
    // There is a match, so this posts no receive, and the token is never used.
    let mut copy = |room: Buffer| room.as_region().and_then(|it| engine.try_recv(pattern, it, 0));
    if filling(&mut values, |room| Ok(copy(room)))?.is_some() {
        return Ok(Some((values, envelope, None)));
    }
    Ok(engine.claim(pattern)?.map(|(claim, envelope)| (values, envelope, Some(claim))))
}

type Room<T> = (Vec<T>, Envelope, Option<ClaimId>);

/// A vector that holds exactly the message. The peer chose the length, so running out of memory
/// is an error and not an abort.
pub(super) fn vector_for<T: Pod>(Envelope { length, .. }: Envelope) -> Result<Vec<T>> {
    let size = size_of::<T>();
    if !length.is_multiple_of(size) {
        return Err(Error::invalid(format!(
            "a message of {length} bytes is not a whole number of {size}-byte values"
        )));
    }
    let no_memory = |()| {
        Error::new(ErrorKind::Limit, format!("there is no memory for a message of {length} bytes"))
    };
    bytemuck::try_zeroed_vec(length / size.max(1)).map_err(no_memory)
}
