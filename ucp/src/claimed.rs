//! A message that is set aside for one receiver.

use crate::buffer::{Lease, filling};
use crate::engine::ClaimId;
use crate::{
    Endpoint, Envelope, Error, ErrorKind, Local, Mode, OwnedBuffer, Pod, RecvBuffer, Request,
    Result, Worker,
};

/// A message that no other receive can take. Dropping it discards the message.
#[must_use = "dropping a claimed message discards it"]
pub struct Claimed<M: Mode = Local> {
    worker: Worker<M>,
    /// [`ClaimId::NONE`] once a receive has started.
    claim: ClaimId,
    envelope: Envelope,
}

impl<M: Mode> Claimed<M> {
    /// The message's tag, length and sender.
    pub fn envelope(&self) -> Envelope {
        self.envelope
    }

    /// An endpoint to the message's sender, for which no address is needed.
    pub fn reply_endpoint(&self) -> Result<Endpoint<M>> {
        let peer = self.worker.enter(|state| state.engine.sender_of(self.claim))?;
        Ok(Endpoint::new(self.worker.clone(), peer, self.envelope.sender))
    }

    /// Receives the message into `buffer`, as [`Worker::recv`] does.
    pub fn recv<B: RecvBuffer + ?Sized>(mut self, buffer: &mut B) -> Result<Envelope> {
        filling(buffer, |buffer| {
            self.worker
                .complete(|engine, token| engine.recv_claimed(take(&mut self.claim), buffer, token))
        })
    }

    /// Starts receiving the message into `buffer`.
    pub fn irecv<B: RecvBuffer + OwnedBuffer>(mut self, buffer: B) -> Request<B, M> {
        Request::start(&self.worker, Lease::to_fill(buffer), |engine, buffer, token| {
            engine.recv_claimed(take(&mut self.claim), buffer, token)
        })
    }

    /// Receives the message into a new vector.
    ///
    /// If the message is not a whole number of `T`s or there is no memory for it, it is discarded.
    pub fn recv_vec<T: Pod>(self) -> Result<Vec<T>> {
        let mut values = vector_for(self.envelope)?;
        self.recv(&mut values).map(|_| values)
    }

    pub(crate) fn new(worker: Worker<M>, claim: ClaimId, envelope: Envelope) -> Self {
        Self { worker, claim, envelope }
    }
}

impl<M: Mode> Drop for Claimed<M> {
    fn drop(&mut self) {
        self.worker.enter(|state| state.engine.discard(self.claim));
    }
}

impl<M: Mode> std::fmt::Debug for Claimed<M> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Claimed").field(&self.envelope).finish()
    }
}

fn take(claim: &mut ClaimId) -> ClaimId {
    std::mem::replace(claim, ClaimId::NONE)
}

/// A vector that holds exactly the message. Its length is the peer's word, so this must not abort.
pub(crate) fn vector_for<T: Pod>(Envelope { length, .. }: Envelope) -> Result<Vec<T>> {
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
