//! Ordered bytes on an endpoint.

#[cfg(any(feature = "futures-io", feature = "tokio"))]
mod tasks;

use std::{fmt, io};

use super::{Launch, State};
use crate::buffer::{Lease, filling, reading};
use crate::engine::{Buffer, Until};
use crate::{
    Endpoint, ErrorKind, Local, Mode, OwnedBuffer, RecvBuffer, Request, Result, SendBuffer,
};

/// An ordered byte stream between an endpoint and its peer, like a TCP socket. Tagged messages pass
/// beside it.
///
/// It is [`Read`](io::Read) and [`Write`](io::Write). With the feature `tokio` or `futures-io`, it is
/// also that crate's `AsyncRead` and `AsyncWrite`. Its own calls take buffers of any memory type.
///
/// A write does not wait for its read, while the peer has [room](crate::Config::unmatched_budget)
/// for it. A reader sees the end once the peer has called [`shutdown`](Self::shutdown), or closed or
/// dropped its endpoint. When the last handle of the endpoint goes, its unfinished reads are cancelled.
///
/// ```
/// use std::io::{Write, read_to_string};
/// use tagwire::Context;
///
/// let listener = Context::new()?.worker()?.listen("127.0.0.1:0", "secret")?;
/// let address = listener.local_addr();
/// let client = std::thread::spawn(move || {
///     let mut stream = Context::new()?.worker()?.connect_to(address, "secret")?.into_stream();
///     stream.write_all(b"hello, ")?;
///     stream.write_all(b"world")?;
///     Ok::<_, std::io::Error>(stream.close()?)
/// });
///
/// assert_eq!(read_to_string(listener.accept()?.into_stream())?, "hello, world");
/// client.join().unwrap()?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Stream<M: Mode = Local> {
    endpoint: Endpoint<M>,
    #[cfg(any(feature = "futures-io", feature = "tokio"))]
    awaited: tasks::Awaited<M>,
}

impl<M: Mode> Endpoint<M> {
    /// A handle on this endpoint's [`Stream`]. It keeps the endpoint open, as a clone does.
    pub fn stream(&self) -> Stream<M> {
        self.clone().into_stream()
    }

    /// As [`stream`](Self::stream), and consumes this handle.
    pub fn into_stream(self) -> Stream<M> {
        Stream {
            endpoint: self,
            #[cfg(any(feature = "futures-io", feature = "tokio"))]
            awaited: tasks::Awaited::default(),
        }
    }
}

impl<M: Mode> Stream<M> {
    /// The endpoint that it belongs to.
    pub fn endpoint(&self) -> &Endpoint<M> {
        &self.endpoint
    }

    /// Writes all of `buffer`, and waits until it is free again.
    ///
    /// It fails [as a tagged send does](Endpoint#how-sends-fail), and as
    /// [`InvalidInput`](ErrorKind::InvalidInput) after a [`shutdown`](Self::shutdown).
    pub fn send<B: SendBuffer + ?Sized>(&self, buffer: &B) -> Result<()> {
        let worker = &self.endpoint.worker;
        reading(buffer, |buffer| worker.complete_with(|state| self.write_from(state, buffer)))
            .map(drop)
    }

    /// Starts a [`send`](Self::send). It cannot be cancelled.
    pub fn isend<B: SendBuffer + OwnedBuffer>(&self, buffer: B) -> Request<B, M> {
        Request::start_with(&self.endpoint.worker, Lease::to_read(buffer), |state, buffer| {
            self.write_from(state, buffer)
        })
    }

    /// Waits for at least one element, and reads as many as have arrived and fit in `buffer`. Returns
    /// their length in bytes, which is zero at the end of the stream.
    ///
    /// If the peer is lost before it has ended the stream, the read after its last byte fails as
    /// [`PeerLost`](ErrorKind::PeerLost).
    pub fn recv<B: RecvBuffer + ?Sized>(&self, buffer: &mut B) -> Result<usize> {
        or_zero_at_end(self.read_until(buffer, Until::Elements(size_of::<B::Element>())))
    }

    /// As [`recv`](Self::recv), but fills `buffer`. If the stream ends first, it fails as
    /// [`EndOfStream`](ErrorKind::EndOfStream).
    pub fn recv_exact<B: RecvBuffer + ?Sized>(&self, buffer: &mut B) -> Result<()> {
        self.read_until(buffer, Until::Full).map(drop)
    }

    /// Starts a [`recv_exact`](Self::recv_exact). Dropping the request cancels it if it has taken no
    /// byte. Otherwise it goes on, and its bytes go with its buffer.
    pub fn irecv_exact<B: RecvBuffer + OwnedBuffer>(&self, buffer: B) -> Request<B, M> {
        Request::start_with(&self.endpoint.worker, Lease::to_fill(buffer), |state, buffer| {
            self.read_into(state, buffer, Until::Full)
        })
        .cancelled_on_drop()
    }

    /// Ends our half of the stream, after all that was written. We can still read.
    pub fn shutdown(&self) -> Result<()> {
        let Endpoint { worker, peer, .. } = &self.endpoint;
        worker.enter(|state| state.engine().shut_down_stream(*peer))
    }

    /// [Closes](Endpoint::close) its endpoint.
    pub fn close(self) -> Result<()> {
        self.endpoint.close()
    }

    fn read_until<B: RecvBuffer + ?Sized>(&self, buffer: &mut B, until: Until) -> Result<usize> {
        let worker = &self.endpoint.worker;
        filling(buffer, |buffer| worker.complete_with(|state| self.read_into(state, buffer, until)))
            .map(|envelope| envelope.length)
    }

    #[inline(always)]
    fn write_from(&self, state: &mut State<M>, buffer: Buffer) -> Launch {
        let peer = self.endpoint.peer;
        state.launch_fast(
            buffer,
            |engine, region, token| engine.try_write_stream(peer, region, token),
            |engine, buffer, token| engine.write_stream(peer, buffer, token),
        )
    }

    #[inline(always)]
    fn read_into(&self, state: &mut State<M>, buffer: Buffer, until: Until) -> Launch {
        let peer = self.endpoint.peer;
        state.launch_in_turn(
            buffer,
            |engine, region, _| engine.try_read_stream(peer, region),
            |engine, buffer, token| engine.read_stream(peer, buffer, until, token),
        )
    }
}

impl<M: Mode> io::Read for Stream<M> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(self.recv(buffer)?)
    }

    fn read_exact(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        Ok(self.recv_exact(buffer)?)
    }
}

impl<M: Mode> io::Write for Stream<M> {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.send(buffer)?;
        Ok(buffer.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(self.endpoint.flush()?)
    }
}

impl<M: Mode> fmt::Debug for Stream<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stream").field(&self.endpoint.id()).finish()
    }
}

fn or_zero_at_end(length: Result<usize>) -> Result<usize> {
    length.or_else(|error| if error.kind() == ErrorKind::EndOfStream { Ok(0) } else { Err(error) })
}
