//! The operations of reductions.
//!
//! | Operation | Elements |
//! |---|---|
//! | [`Sum`], [`Product`], [`Min`], [`Max`] | Integers of up to 64 bits, `f32`, `f64` |
//! | [`BitAnd`], [`BitOr`], [`BitXor`], [`And`], [`Or`], [`Xor`] | Integers |
//! | [`MinLoc`], [`MaxLoc`] | `[value, place]` pairs of any of these |
//! | A closure `Fn(T, T) -> T`, or your own [`Op`] | Any plain data |
//!
//! The built-in ones reduce CUDA memory on the GPU. Anything else goes through the host.

mod builtin;
mod cuda;
mod reducer;

use tagwire::Pod;

pub use self::builtin::*;
use self::cuda::Kernel;
pub(crate) use self::reducer::{Reducer, Side};

/// A way to combine two elements.
///
/// It must be associative. It need not be commutative: `left` always comes from the lower ranks.
pub trait Op<T: Pod> {
    /// The combination of two elements.
    fn combine(&self, left: T, right: T) -> T;

    #[doc(hidden)]
    fn kernel(&self) -> Option<Kernel> {
        None
    }
}

impl<T: Pod, F: Fn(T, T) -> T> Op<T> for F {
    #[inline]
    fn combine(&self, left: T, right: T) -> T {
        self(left, right)
    }
}
