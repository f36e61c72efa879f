//! The operations of reductions.
//!
//! | Operation | Elements |
//! |---|---|
//! | [`Sum`], [`Product`] | Integers of up to 64 bits, floats, complex numbers |
//! | [`Min`], [`Max`] | Integers, floats |
//! | [`Average`] | Floats, complex numbers |
//! | [`BitAnd`], [`BitOr`], [`BitXor`], [`And`], [`Or`], [`Xor`] | Integers |
//! | [`MinLoc`], [`MaxLoc`] | `[value, place]` pairs of integers, `f32` or `f64` |
//! | A closure `Fn(T, T) -> T`, or your own [`Op`] | Any plain data |
//!
//! Floats are `f32` and `f64`, and with the feature `half` its `f16` and `bf16`. Complex numbers need
//! the feature `num-complex`.
//!
//! The built-in operations reduce large CUDA buffers on the GPU. Anything else goes through the host.
//!
//! ```
//! use tagwire_mpi::op::{MinLoc, Sum};
//! use tagwire_mpi::{Allocation, MemoryType};
//!
//! # tagwire_mpi::run_ranks(3, |world| {
//! // On three ranks:
//! let memory = MemoryType::Host; // Or `Cuda`, with no other change.
//! let mut gradients = Allocation::from_slice(memory, &[1.0f32, 2.0])?;
//! world.allreduce_in_place(&mut gradients, Sum)?;
//! assert_eq!(gradients.to_vec()?, [3.0, 6.0]);
//!
//! let cost = [30, 10, 20][world.rank()];
//! assert_eq!(world.allreduce_value([cost, world.rank()], MinLoc)?, [10, 1]);
//! assert_eq!(world.allreduce_value(cost, |a: usize, b: usize| a.max(b))?, 30);
//! # Ok(()) }).unwrap();
//! ```

mod builtin;
#[cfg(feature = "num-complex")]
mod complex;
mod cuda;
mod fold;
#[cfg(feature = "half")]
mod narrow;
mod reducer;

use tagwire::Pod;

pub(crate) use self::builtin::name;
pub use self::builtin::{
    And, Average, BitAnd, BitOr, BitXor, Max, MaxLoc, Min, MinLoc, Or, Product, Sum, Xor,
};
use self::cuda::Kernel;
pub(crate) use self::reducer::{Reducer, Side};

/// A way to combine two elements. See the [example](self).
///
/// It must be associative. It need not be commutative: `left` always comes from the lower ranks.
/// An operation of yours runs only inside your own calls, never on a thread of the library's.
#[doc(alias("MPI_Op", "MPI_Op_create"))]
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot combine elements of type `{T}`",
    label = "not an operation on `{T}`",
    note = "`f16` and `bf16` need tagwire-mpi's feature `half`, and `Complex` needs `num-complex`",
    note = "`Average` takes floats, and `MinLoc` and `MaxLoc` take `[value, place]` pairs",
    note = "for any other type, pass a closure such as `|a: {T}, b: {T}| ...`"
)]
pub trait Op<T: Pod> {
    /// The combination of two elements.
    fn combine(&self, left: T, right: T) -> T;

    #[doc(hidden)]
    fn kernel(&self) -> Option<Kernel> {
        None
    }

    /// The last step of [`Average`].
    #[doc(hidden)]
    fn divide(&self, sum: T, _ranks: usize) -> T {
        sum
    }
}

#[diagnostic::do_not_recommend]
impl<T: Pod, F: Fn(T, T) -> T> Op<T> for F {
    #[inline]
    fn combine(&self, left: T, right: T) -> T {
        self(left, right)
    }
}
