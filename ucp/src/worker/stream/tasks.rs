//! A stream's async forms.
//!
//! A task's buffer is lent only for one poll. So a read copies bytes that are already here, and a
//! write is copied to a buffer of our own. Dropping a future then loses nothing.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tagwire_ucs::memory::Span;

use super::Stream;
use crate::engine::{Buffer, Until};
use crate::{Endpoint, ErrorKind, Mode, Request};

/// The most that one write takes.
const WRITE_BYTES: usize = 1 << 20;

/// The operations that a task has been told to wait for.
pub(super) struct Awaited<M: Mode> {
    readable: Option<Request<(), M>>,
    write: Option<Request<Vec<u8>, M>>,
    flush: Option<Request<(), M>>,
    /// The last write's buffer.
    spare: Vec<u8>,
}

impl<M: Mode> Stream<M> {
    /// Offers `take` the bytes that have come. It is ready once that has taken some, or at the end.
    fn poll_take(
        &mut self,
        context: &mut Context<'_>,
        mut take: impl FnMut(Span<'_>) -> usize,
    ) -> Poll<io::Result<usize>> {
        let Endpoint { worker, peer, .. } = &self.endpoint;
        loop {
            ready!(poll_request(&mut self.awaited.readable, context))?;
            match worker.enter(|state| state.engine().take_stream(*peer, &mut take)) {
                Ok(0) => {}
                Err(error) if error.kind() == ErrorKind::EndOfStream => return Poll::Ready(Ok(0)),
                taken => return Poll::Ready(Ok(taken?)),
            }
            self.awaited.readable = Some(Request::waiting(worker, |engine, token| {
                engine.read_stream(*peer, Buffer::EMPTY, Until::Readable, token)
            }));
        }
    }

    fn poll_send(&mut self, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.poll_last_write(context))?;
        let (mut copy, length) =
            (std::mem::take(&mut self.awaited.spare), bytes.len().min(WRITE_BYTES));
        copy.clear();
        copy.extend_from_slice(&bytes[..length]);
        let mut write = self.isend(copy);
        if write.is_complete() {
            self.awaited.spare = write.wait()?.buffer;
        } else {
            self.awaited.write = Some(write);
        }
        // A flush that was begun and left does not cover this.
        self.awaited.flush = None;
        Poll::Ready(Ok(length))
    }

    fn poll_sent(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_last_write(context))?;
        self.awaited.flush.get_or_insert_with(|| self.endpoint.iflush());
        poll_request(&mut self.awaited.flush, context).map_ok(drop)
    }

    fn poll_end(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.shutdown()?;
        self.poll_sent(context)
    }

    fn poll_last_write(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if let Some(buffer) = ready!(poll_request(&mut self.awaited.write, context))? {
            self.awaited.spare = buffer;
        }
        Poll::Ready(Ok(()))
    }
}

/// Polls the request in `slot`, if there is one, and takes it out once it is over.
fn poll_request<B: Send, M: Mode>(
    slot: &mut Option<Request<B, M>>,
    context: &mut Context<'_>,
) -> Poll<io::Result<Option<B>>> {
    let Some(request) = slot else { return Poll::Ready(Ok(None)) };
    let result = ready!(Pin::new(request).poll(context));
    *slot = None;
    Poll::Ready(Ok(Some(result?.buffer)))
}

/// Copies as much of `bytes` as fits to the start of `room`, and returns how much.
fn copy(bytes: Span<'_>, room: &mut [u8]) -> usize {
    let bytes = bytes.take(room.len());
    bytes.copy_to_slice(room);
    bytes.len()
}

impl<M: Mode> Default for Awaited<M> {
    fn default() -> Self {
        Self { readable: None, write: None, flush: None, spare: Vec::new() }
    }
}

#[cfg(feature = "tokio")]
impl<M: Mode> tokio::io::AsyncRead for Stream<M> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut tokio::io::ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if buffer.remaining() == 0 {
            return Poll::Ready(Ok(()));
        }
        let take = |bytes: Span<'_>| {
            let length =
                copy(bytes, buffer.initialize_unfilled_to(bytes.len().min(buffer.remaining())));
            buffer.advance(length);
            length
        };
        self.get_mut().poll_take(context, take).map_ok(drop)
    }
}

#[cfg(feature = "tokio")]
impl<M: Mode> tokio::io::AsyncWrite for Stream<M> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().poll_send(context, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().poll_sent(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().poll_end(context)
    }
}

#[cfg(feature = "futures-io")]
impl<M: Mode> futures_io::AsyncRead for Stream<M> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        if buffer.is_empty() {
            return Poll::Ready(Ok(0));
        }
        let mut filled = 0;
        self.get_mut().poll_take(context, |bytes| {
            let length = copy(bytes, &mut buffer[filled..]);
            filled += length;
            length
        })
    }
}

#[cfg(feature = "futures-io")]
impl<M: Mode> futures_io::AsyncWrite for Stream<M> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().poll_send(context, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().poll_sent(context)
    }

    fn poll_close(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().poll_end(context)
    }
}
