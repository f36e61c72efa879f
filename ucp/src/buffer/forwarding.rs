//! Buffers that only lead to another buffer.

use std::sync::Arc;

use super::{RecvBuffer, SendBuffer};
use crate::engine::Buffer;
use crate::{Pod, Result};

macro_rules! forward {
    ($trait:ident, $method:ident, $receiver:ty: $([$($generics:tt)*] $type:ty => $element:ty, |$this:ident| $inner:expr;)+) => {$(
        // SAFETY: it describes what the inner buffer does, which it borrows in the same way.
        unsafe impl<$($generics)*> $trait for $type {
            type Element = $element;

            #[inline(always)]
            unsafe fn $method(self: $receiver) -> Result<Buffer> {
                let $this = self;
                // SAFETY: the caller's promise.
                unsafe { $inner.$method() }
            }
        }
    )+};
}

forward! { SendBuffer, source, &Self:
    [T: Pod, const N: usize] [T; N] => T, |this| this.as_slice();
    [T: Pod] Vec<T> => T, |this| this.as_slice();
    [] str => u8, |this| this.as_bytes();
    [] String => u8, |this| this.as_bytes();
    [T: Pod] Box<[T]> => T, |this| **this;
    [] Box<str> => u8, |this| this.as_bytes();
    [B: SendBuffer + ?Sized] &B => B::Element, |this| **this;
    [B: SendBuffer + ?Sized] &mut B => B::Element, |this| **this;
    [B: SendBuffer + ?Sized] Arc<B> => B::Element, |this| **this;
}

forward! { RecvBuffer, destination, &mut Self:
    [T: Pod, const N: usize] [T; N] => T, |this| this.as_mut_slice();
    [T: Pod] Vec<T> => T, |this| this.as_mut_slice();
    [T: Pod] Box<[T]> => T, |this| **this;
    [B: RecvBuffer + ?Sized] &mut B => B::Element, |this| **this;
}

#[cfg(feature = "bytes")]
forward! { SendBuffer, source, &Self:
    [] bytes::Bytes => u8, |this| **this;
    [] bytes::BytesMut => u8, |this| **this;
}

#[cfg(feature = "bytes")]
forward! { RecvBuffer, destination, &mut Self:
    [] bytes::BytesMut => u8, |this| **this;
}
