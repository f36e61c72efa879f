//! Values that are not plain data, sent as the bytes that their own code makes of them.

use crate::{Endpoint, Envelope, Match, Mode, Request, Result, Worker};

/// A value that can write itself as bytes. The peer may receive them into any buffer.
pub trait Pack {
    /// Appends the value's bytes to `out`.
    fn pack(&self, out: &mut Vec<u8>);
}

/// A value that can fill itself from a message's bytes.
pub trait Unpack {
    /// Reads a whole message, which comes from a peer and may be anything.
    fn unpack(&mut self, bytes: &[u8]) -> Result<()>;
}

impl<M: Mode> Endpoint<M> {
    /// Packs `value` and [sends](Self::send) it.
    pub fn send_packed(&self, tag: u64, value: &(impl Pack + ?Sized)) -> Result<()> {
        self.isend_packed(tag, value).wait().map(drop).map_err(Into::into)
    }

    /// Packs `value` now, and starts sending the bytes.
    pub fn isend_packed(&self, tag: u64, value: &(impl Pack + ?Sized)) -> Request<Vec<u8>, M> {
        let mut bytes = Vec::new();
        value.pack(&mut bytes);
        self.isend(tag, bytes)
    }
}

impl<M: Mode> Worker<M> {
    /// Receives a message of any length, and has `value` unpack it.
    pub fn recv_unpacked(
        &self,
        pattern: impl Into<Match>,
        value: &mut (impl Unpack + ?Sized),
    ) -> Result<Envelope> {
        let (bytes, envelope) = self.recv_vec(pattern)?;
        value.unpack(&bytes).map(|()| envelope)
    }
}
