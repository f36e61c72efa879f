//! Values that are not plain data, sent as the bytes that their own code makes of them.

use super::wait::{Borrowed, call_for};
use crate::engine::{Engine, Pipe, SendMode, Started, Token};
use crate::memory::Region;
use crate::{Endpoint, Envelope, Error, ErrorKind, Match, Mode, Request, Result, Worker};

/// A value that can write itself as bytes. The peer may receive them into any buffer.
///
/// ```
/// use tagwire::{Error, Pack, Result, Unpack};
///
/// struct Name(String);
///
/// impl Pack for Name {
///     fn pack(&self, out: &mut Vec<u8>) {
///         out.extend(self.0.bytes());
///     }
/// }
///
/// impl Unpack for Name {
///     fn unpack(&mut self, bytes: &[u8]) -> Result<()> {
///         self.0 = str::from_utf8(bytes).map_err(|_| Error::invalid("not UTF-8"))?.into();
///         Ok(())
///     }
/// }
///
/// # let worker = tagwire::Context::new()?.worker()?;
/// # let peer = worker.connect(&worker.address())?;
/// peer.send_packed(1, &Name("Ada".into()))?;
/// let mut name = Name(String::new());
/// worker.recv_unpacked(1, &mut name)?;
/// assert_eq!(name.0, "Ada");
/// # Ok::<(), Error>(())
/// ```
pub trait Pack {
    /// Appends the value's bytes to `out`.
    fn pack(&self, out: &mut Vec<u8>);
}

/// A value that can fill itself from a message's bytes. See [`Pack`] for an example.
pub trait Unpack {
    /// Reads a whole message, which comes from a peer and may be anything.
    fn unpack(&mut self, bytes: &[u8]) -> Result<()>;
}

impl<M: Mode> Endpoint<M> {
    /// Packs `value` and [sends](Self::send) it. See [`Pack`] for an example.
    pub fn send_packed(&self, tag: u64, value: &(impl Pack + ?Sized)) -> Result<()> {
        self.isend_packed(tag, value).wait().map(drop).map_err(Into::into)
    }

    /// Packs `value` now, and starts sending the bytes.
    pub fn isend_packed(&self, tag: u64, value: &(impl Pack + ?Sized)) -> Request<Vec<u8>, M> {
        let mut bytes = Vec::new();
        value.pack(&mut bytes);
        self.isend(tag, bytes)
    }

    /// Sends `length` bytes that `pack` makes in pieces, while the earlier pieces travel. Only about
    /// 200 KiB of the message exist at a time. The peer may receive it into any buffer.
    ///
    /// `pack` is given an offset, and must fill its slice with the bytes from there on. It runs on this
    /// thread, in order. If it fails, so do the send and any receive that has matched it.
    ///
    /// ```
    /// # let worker = tagwire::Context::new()?.worker()?;
    /// # let peer = worker.connect(&worker.address())?;
    /// peer.send_in_pieces(1, 1000, |offset, piece| {
    ///     piece.iter_mut().zip(offset..).for_each(|(byte, at)| *byte = (at % 2) as u8);
    ///     Ok(())
    /// })?;
    /// let mut sum = 0;
    /// worker.recv_in_pieces(1, |_, piece| {
    ///     sum += piece.iter().map(|&byte| u32::from(byte)).sum::<u32>();
    ///     Ok(())
    /// })?;
    /// assert_eq!(sum, 500);
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn send_in_pieces(
        &self,
        tag: u64,
        length: usize,
        mut pack: impl FnMut(usize, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        if length <= Pipe::WHOLE_BYTES {
            let mut bytes = vec![0; length];
            return pack(0, &mut bytes).and_then(|()| self.send(tag, &bytes));
        }
        if length > Region::LONGEST {
            return Err(Error::invalid(format!("no message can have {length} bytes")));
        }
        let pipe = self.worker.enter(|state| state.engine().pipe_to(self.peer, length))?;
        let send = |engine: &mut Engine, token| {
            engine.send(self.peer, tag, pipe.clone().into(), SendMode::Standard, token)
        };
        let fill = |is_over: bool| {
            if !is_over {
                pipe.fill(|offset, piece| pack(offset, piece).map(|()| piece.len()));
            }
        };
        self.worker.run_pipe(&pipe, send, fill).map(drop)
    }
}

impl<M: Mode> Worker<M> {
    /// Receives a message of any length, and has `value` unpack it. See [`Pack`] for an example.
    ///
    /// It fails as [`recv_vec`](Self::recv_vec) does, or with the error of [`Unpack::unpack`].
    pub fn recv_unpacked(
        &self,
        pattern: impl Into<Match>,
        value: &mut (impl Unpack + ?Sized),
    ) -> Result<Envelope> {
        let (bytes, envelope) = self.recv_vec(pattern)?;
        value.unpack(&bytes).map(|()| envelope)
    }

    /// Receives a message of any length, and gives it to `unpack` in pieces while the later ones travel.
    /// See [`Endpoint::send_in_pieces`].
    ///
    /// `unpack` is given the offset and bytes of each piece, in order, on this thread. If it fails,
    /// the rest of the message is dropped, and that is the error. If the sender fails, some pieces may
    /// have come.
    pub fn recv_in_pieces(
        &self,
        pattern: impl Into<Match>,
        mut unpack: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<Envelope> {
        let (pattern, pipe) = (pattern.into(), Pipe::for_receiving(Region::LONGEST, 1));
        let receive = |engine: &mut Engine, token| engine.recv(pattern, pipe.clone().into(), token);
        let mut unpacked = Ok(());
        let drain = |is_over| {
            pipe.drain(is_over, |offset, piece| {
                unpacked = unpack(offset, piece).inspect_err(|error| pipe.close(error.clone()));
            })
        };
        let received = self.run_pipe(&pipe, receive, drain);
        unpacked.and(received)
    }

    /// Runs an operation on `pipe` to its end. `serve` is called whenever the pipe is due, and is told
    /// whether the operation has succeeded.
    fn run_pipe(
        &self,
        pipe: &Pipe,
        start: impl FnOnce(&mut Engine, Token) -> Started,
        mut serve: impl FnMut(bool),
    ) -> Result<Envelope> {
        let mut operation = Borrowed { worker: self, launch: self.enter(|it| it.launch(start)) };
        // It is dropped first, so that an operation that a panic has left can end.
        let _served = Served(self, pipe);
        loop {
            serve(false);
            self.enter(|state| state.engine().resume(pipe));
            let ended = self.wait_to_get(
                (&mut operation.launch, |launch| call_for(&[*launch])),
                |launch, state| state.conclude(launch).map(Some).or(pipe.is_due().then_some(None)),
            );
            if let Some(ended) = ended {
                return ended.inspect(|_| serve(true));
            }
        }
    }
}

/// A pipe that has an owner. Dropping this closes the pipe.
struct Served<'a, M: Mode>(&'a Worker<M>, &'a Pipe);

impl<M: Mode> Drop for Served<'_, M> {
    fn drop(&mut self) {
        self.1.close(Error::new(ErrorKind::Cancelled, "the call that packed the message was left"));
        self.0.enter(|state| state.engine().resume(self.1));
    }
}
