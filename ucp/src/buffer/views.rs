//! Buffers made of other buffers. Each takes them by value, so give it a reference to borrow.

use std::ops::Range;
use std::sync::Arc;

use super::{OwnedBuffer, RecvBuffer, SendBuffer};
use crate::engine::Buffer;
use crate::{Error, Fence, Result};

/// A range of the elements of a buffer. See [`List`] for an example.
///
/// A range that is out of bounds fails the operation as [`InvalidInput`](crate::ErrorKind::InvalidInput).
#[derive(Clone, Debug)]
pub struct Part<B>(pub B, pub Range<usize>);

/// Buffers end to end, as one message: a scatter-gather list.
///
/// To mix kinds of buffer, list references to `dyn SendBuffer` or `dyn RecvBuffer`.
///
/// ```
/// use tagwire::buffer::{List, Part};
/// # let worker = tagwire::Context::new()?.worker()?;
/// # let peer = worker.connect(&worker.address())?;
///
/// let values = [1u32, 2, 3, 4, 5];
/// peer.send(0, &List(vec![Part(&values, 3..5), Part(&values, 0..1)]))?;
/// assert_eq!(worker.recv_vec::<u32>(0)?.0, [4, 5, 1]);
/// # Ok::<(), tagwire::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct List<B>(pub Vec<B>);

/// Evenly spaced runs of the elements of a buffer, as one message: a column of a matrix, for instance.
///
/// Runs that overlap or are out of bounds fail the operation as
/// [`InvalidInput`](crate::ErrorKind::InvalidInput).
///
/// ```
/// # use tagwire::buffer::Strided;
/// # let worker = tagwire::Context::new()?.worker()?;
/// # let peer = worker.connect(&worker.address())?;
/// let matrix = [1u32, 2, 3, 4, 5, 6];
/// let column = Strided { buffer: &matrix, start: 1, length: 1, stride: 3, count: 2 };
/// peer.send(0, &column)?;
/// assert_eq!(worker.recv_vec::<u32>(0)?.0, [2, 5]);
/// assert!(peer.send(0, &Strided { count: 3, ..column }).is_err());
/// # Ok::<(), tagwire::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Strided<B> {
    /// The whole.
    pub buffer: B,
    /// The first element of the first run.
    pub start: usize,
    /// The elements in each run.
    pub length: usize,
    /// The elements from the start of one run to that of the next.
    pub stride: usize,
    /// The number of runs.
    pub count: usize,
}

/// A buffer that is not touched before the GPU has reached a [`Fence`].
///
/// The caller is not blocked. Messages keep their order, so later sends to the same peer wait
/// behind a send that waits for its fence.
///
/// ```no_run
/// use tagwire::buffer::{After, RawBuffer};
/// use tagwire::{Endpoint, Fence, Result, cudarc::driver::CudaStream};
///
/// /// Sends what the kernels now queued on `stream` write, with no synchronisation.
/// fn send_result(peer: &Endpoint, stream: &CudaStream, result: RawBuffer) -> Result<()> {
///     peer.send(1, &After::new(result, Fence::after(stream)?))
/// }
/// ```
#[derive(Clone)]
pub struct After<B> {
    buffer: B,
    fence: Arc<Fence>,
}

impl<B> After<B> {
    /// Orders the use of `buffer` after `fence`.
    pub fn new(buffer: B, fence: Fence) -> Self {
        Self { buffer, fence: Arc::new(fence) }
    }

    /// The buffer.
    pub fn into_inner(self) -> B {
        self.buffer
    }
}

macro_rules! views {
    ($trait:ident, $method:ident, $of_all:ident, ($($borrow:tt)+)) => {
        // SAFETY: it describes some of what the inner buffer does.
        unsafe impl<B: $trait> $trait for Part<B> {
            type Element = B::Element;

            unsafe fn $method($($borrow)+ self) -> Result<Buffer> {
                // SAFETY: the caller's promise.
                elements(unsafe { self.0.$method() }?, &self.1, size_of::<B::Element>())
            }
        }

        // SAFETY: it describes what the inner buffers do.
        unsafe impl<B: $trait> $trait for List<B> {
            type Element = B::Element;

            unsafe fn $method($($borrow)+ self) -> Result<Buffer> {
                // SAFETY: the caller's promise.
                unsafe { B::$of_all($($borrow)+ self.0) }
            }
        }

        // SAFETY: it describes some of what the inner buffer does, and no byte twice.
        unsafe impl<B: $trait> $trait for Strided<B> {
            type Element = B::Element;

            unsafe fn $method($($borrow)+ self) -> Result<Buffer> {
                // SAFETY: the caller's promise.
                let whole = unsafe { self.buffer.$method() }?;
                self.select(whole, size_of::<B::Element>())
            }
        }

        // SAFETY: it describes what the inner buffer does.
        unsafe impl<B: $trait> $trait for After<B> {
            type Element = B::Element;

            unsafe fn $method($($borrow)+ self) -> Result<Buffer> {
                // SAFETY: the caller's promise.
                Ok(unsafe { self.buffer.$method() }?.after(self.fence.clone()))
            }
        }
    };
}

views!(SendBuffer, source, source_of_all, (&));
views!(RecvBuffer, destination, destination_of_all, (&mut));

// SAFETY: the inner buffer's promise.
unsafe impl<B: OwnedBuffer> OwnedBuffer for Part<B> {}
// SAFETY: as above.
unsafe impl<B: OwnedBuffer> OwnedBuffer for List<B> {}
// SAFETY: as above.
unsafe impl<B: OwnedBuffer> OwnedBuffer for After<B> {}
// SAFETY: as above.
unsafe impl<B: OwnedBuffer> OwnedBuffer for Strided<B> {}

impl<B> Strided<B> {
    fn select(&self, whole: Buffer, size: usize) -> Result<Buffer> {
        let Self { start, length, stride, count, .. } = *self;
        let (elements, bytes) = (whole.len() / size.max(1), |it: usize| it.saturating_mul(size));
        whole.strided(bytes(start), bytes(length), bytes(stride), count).ok_or_else(|| {
            Error::invalid(format!(
                "{count} runs of {length} elements, {stride} apart from element {start} on, \
                 overlap or do not lie inside a buffer of {elements}"
            ))
        })
    }
}

fn elements(whole: Buffer, range: &Range<usize>, size: usize) -> Result<Buffer> {
    let count = whole.len() / size.max(1);
    let is_inside = range.start <= range.end && range.end <= count;
    let part = is_inside.then(|| whole.part(range.start * size, range.len() * size)).flatten();
    part.ok_or_else(|| {
        Error::invalid(format!("elements {range:?} do not lie inside a buffer of {count}"))
    })
}
