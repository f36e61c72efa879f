//! Buffers made of other buffers. Each takes them by value, so give it a reference to borrow.

use std::ops::Range;
use std::sync::Arc;

use super::{OwnedBuffer, RecvBuffer, SendBuffer};
use crate::engine::Buffer;
use crate::{Error, Fence, Result};

/// A range of the elements of a buffer. A range that does not lie inside fails the operation.
#[derive(Clone, Debug)]
pub struct Part<B>(pub B, pub Range<usize>);

/// Buffers end to end, as one message: a scatter-gather list.
///
/// To mix kinds of buffer, list references to `dyn SendBuffer` or `dyn RecvBuffer`.
#[derive(Clone, Debug)]
pub struct List<B>(pub Vec<B>);

/// A buffer that is not touched before the GPU has reached a [`Fence`].
///
/// The caller is not blocked. Messages keep their order, so later sends to the same peer wait
/// behind a send that waits for its fence.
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
    ($trait:ident, $method:ident, $iterate:ident, ($($borrow:tt)+)) => {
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
                self.0.$iterate().map(|buffer| unsafe { buffer.$method() }).collect()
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

views!(SendBuffer, source, iter, (&));
views!(RecvBuffer, destination, iter_mut, (&mut));

// SAFETY: the inner buffer's promise.
unsafe impl<B: OwnedBuffer> OwnedBuffer for Part<B> {}
// SAFETY: as above.
unsafe impl<B: OwnedBuffer> OwnedBuffer for List<B> {}
// SAFETY: as above.
unsafe impl<B: OwnedBuffer> OwnedBuffer for After<B> {}

fn elements(whole: Buffer, range: &Range<usize>, size: usize) -> Result<Buffer> {
    let count = whole.len() / size.max(1);
    let is_inside = range.start <= range.end && range.end <= count;
    let part = is_inside.then(|| whole.part(range.start * size, range.len() * size)).flatten();
    part.ok_or_else(|| {
        Error::invalid(format!("elements {range:?} do not lie inside a buffer of {count}"))
    })
}
