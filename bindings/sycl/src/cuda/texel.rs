//! What images hold, how they are sampled, and what kernels see of them.

use std::marker::PhantomData;

use bytemuck::Pod;
use cudarc::driver::sys::{
    CU_TRSF_NORMALIZED_COORDINATES, CU_TRSF_READ_AS_INTEGER, CUDA_TEXTURE_DESC, CUaddress_mode,
    CUarray_format, CUfilter_mode, CUsurfObject, CUtexObject,
};

use crate::{Data, Error, Result, Vector, f16};

/// An element of an image: a [`Vector`] of four `i32`, `u32`, `f32` or [`f16`](struct@f16).
#[expect(private_bounds, reason = "the hardware fixes the formats")]
pub trait Texel: Data + Pod + Format {}

/// The layout of a kernel's `tagwire::texture<T, D>`.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Texture<T, const D: usize>(pub CUtexObject, PhantomData<T>);

/// The layout of a kernel's `tagwire::surface<T, D>`.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Surface<T, const D: usize>(pub CUsurfObject, PhantomData<T>);

/// How a [`SampledImage`](super::SampledImage) turns coordinates into a texel.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sampler {
    /// What lies outside the image.
    pub addressing: Addressing,
    /// What lies between the centres of texels.
    pub filtering: Filtering,
    /// Whether coordinates run from 0 to 1, instead of counting texels.
    pub normalized: bool,
}

/// What lies outside an image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Addressing {
    /// The nearest texel of the edge.
    #[default]
    ClampToEdge,
    /// Zeros.
    Clamp,
    /// Copies of the image. Needs normalized coordinates.
    Repeat,
    /// Mirror images. Needs normalized coordinates.
    MirroredRepeat,
}

/// What lies between the centres of texels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Filtering {
    /// The nearest texel.
    #[default]
    Nearest,
    /// A blend of the neighbours. Needs floating-point texels.
    Linear,
}

impl Sampler {
    pub(super) fn describe<T: Texel>(self) -> Result<CUDA_TEXTURE_DESC> {
        use Addressing::{Clamp, ClampToEdge, MirroredRepeat, Repeat};
        // The driver would silently clamp.
        if matches!(self.addressing, Repeat | MirroredRepeat) && !self.normalized {
            return Err(Error::invalid("a sampler that repeats needs normalized coordinates"));
        }
        if self.filtering == Filtering::Linear && T::IS_INTEGER {
            return Err(Error::invalid("linear filtering needs floating-point texels"));
        }
        let addressing = match self.addressing {
            ClampToEdge => CUaddress_mode::CU_TR_ADDRESS_MODE_CLAMP,
            Clamp => CUaddress_mode::CU_TR_ADDRESS_MODE_BORDER,
            Repeat => CUaddress_mode::CU_TR_ADDRESS_MODE_WRAP,
            MirroredRepeat => CUaddress_mode::CU_TR_ADDRESS_MODE_MIRROR,
        };
        Ok(CUDA_TEXTURE_DESC {
            addressMode: [addressing; 3],
            filterMode: match self.filtering {
                Filtering::Nearest => CUfilter_mode::CU_TR_FILTER_MODE_POINT,
                Filtering::Linear => CUfilter_mode::CU_TR_FILTER_MODE_LINEAR,
            },
            flags: (u32::from(self.normalized) * CU_TRSF_NORMALIZED_COORDINATES)
                | (u32::from(T::IS_INTEGER) * CU_TRSF_READ_AS_INTEGER),
            // SAFETY: zero is a valid value of every field, and the driver's default.
            ..unsafe { std::mem::zeroed() }
        })
    }
}

pub(super) trait Format {
    const FORMAT: CUarray_format;
    const IS_INTEGER: bool;
}

macro_rules! texels {
    ($($scalar:ty: $format:ident, $is_integer:literal;)*) => {$(
        impl Texel for Vector<$scalar, 4> {}

        impl Format for Vector<$scalar, 4> {
            const FORMAT: CUarray_format = CUarray_format::$format;
            const IS_INTEGER: bool = $is_integer;
        }
    )*};
}

texels! {
    i32: CU_AD_FORMAT_SIGNED_INT32, true;
    u32: CU_AD_FORMAT_UNSIGNED_INT32, true;
    f32: CU_AD_FORMAT_FLOAT, false;
    f16: CU_AD_FORMAT_HALF, false;
}
