//! SYCL's `vec`: the layout of OpenCL C's vector types.

use std::fmt;
use std::ops::{Deref, DerefMut};

use bytemuck::{Pod, Zeroable};

use crate::{Data, f16};

/// `N` scalars aligned to their total size, like `float4`. `N` is 1, 2, 3, 4, 8 or 16.
///
/// Three lanes take the room of four. That padding makes them kernel data only, unlike CUDA's
/// packed `float3`, which is `[f32; 3]`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Vector<T: Lanes<N>, const N: usize> {
    alignment: [T::Alignment; 0],
    lanes: [T; N],
}

/// A scalar that can fill a [`Vector`] of `N` lanes.
#[expect(private_bounds, reason = "a vector's layout is known only for this crate's scalars")]
pub trait Lanes<const N: usize>: Data + Pod + Scalar {
    /// A type with the vector's alignment.
    #[doc(hidden)]
    type Alignment: Data;
}

impl<T: Lanes<N>, const N: usize> From<[T; N]> for Vector<T, N> {
    fn from(lanes: [T; N]) -> Self {
        Self { alignment: [], lanes }
    }
}

impl<T: Lanes<N>, const N: usize> Deref for Vector<T, N> {
    type Target = [T; N];

    fn deref(&self) -> &[T; N] {
        &self.lanes
    }
}

impl<T: Lanes<N>, const N: usize> DerefMut for Vector<T, N> {
    fn deref_mut(&mut self) -> &mut [T; N] {
        &mut self.lanes
    }
}

impl<T: Lanes<N> + PartialEq, const N: usize> PartialEq for Vector<T, N> {
    fn eq(&self, other: &Self) -> bool {
        self.lanes == other.lanes
    }
}

impl<T: Lanes<N> + fmt::Debug, const N: usize> fmt::Debug for Vector<T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lanes.fmt(f)
    }
}

// SAFETY: the lanes may be zero, and nothing else has bytes.
unsafe impl<T: Lanes<N>, const N: usize> Zeroable for Vector<T, N> {}

macro_rules! unpadded {
    ($($lanes:literal)*) => {$(
        // SAFETY: the lanes are plain data, and a power of two of them fills the alignment.
        unsafe impl<T: Lanes<$lanes>> Pod for Vector<T, $lanes> {}
    )*};
}

unpadded!(1 2 4 8 16);

trait Scalar {}

/// Zero-sized markers, named for their alignment in bytes.
mod align {
    macro_rules! markers {
        ($($name:ident $bytes:literal)*) => {$(
            #[derive(Clone, Copy)]
            #[repr(align($bytes))]
            pub struct $name;
        )*};
    }

    markers!(To1 1 To2 2 To4 4 To8 8 To16 16 To32 32 To64 64 To128 128);
}

macro_rules! scalars {
    ($($scalar:ty),*: $one:ident $two:ident $four:ident $eight:ident $sixteen:ident) => {$(
        impl Scalar for $scalar {}
        scalars!($scalar => 1 $one 2 $two 3 $four 4 $four 8 $eight 16 $sixteen);
    )*};
    ($scalar:ty => $($lanes:literal $marker:ident)*) => {$(
        impl Lanes<$lanes> for $scalar {
            type Alignment = align::$marker;
        }
        const _: () = {
            let size = size_of::<$scalar>() * usize::next_power_of_two($lanes);
            assert!(size_of::<Vector<$scalar, $lanes>>() == size);
            assert!(align_of::<Vector<$scalar, $lanes>>() == size);
        };
    )*};
}

scalars!(i8, u8: To1 To2 To4 To8 To16);
scalars!(i16, u16, f16: To2 To4 To8 To16 To32);
scalars!(i32, u32, f32: To4 To8 To16 To32 To64);
scalars!(i64, u64, f64: To8 To16 To32 To64 To128);
#[cfg(target_pointer_width = "64")]
scalars!(isize, usize: To8 To16 To32 To64 To128);
