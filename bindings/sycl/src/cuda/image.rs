//! Images, which kernels see as textures and surfaces.

use std::marker::PhantomData;
use std::sync::Arc;

use super::array::Array;
use super::{Cuda, Sampler, Surface, Texel, Texture};
use crate::backend::{Argument, Handle};
use crate::kernel::Bind;
use crate::memory::{Effects, Needs};
use crate::order::{Claim, HostTurn, Mode, Resource};
use crate::{AccessMode, Context, Interop, Read, ReadWrite, Result, Write};

/// An image of `D` dimensions that kernels read through a [`Sampler`]. It never changes.
///
/// See the [example](super).
#[derive(Clone)]
pub struct SampledImage<T, const D: usize>(Image<T, D>);

/// A kernel's access to a [`SampledImage`], which it takes as a `tagwire::texture<T, D>`.
#[derive(Clone)]
pub struct SampledImageAccessor<T, const D: usize>(Image<T, D>);

/// An image of `D` dimensions that kernels read and write by whole coordinates.
///
/// See the [example](super).
#[derive(Clone)]
pub struct UnsampledImage<T, const D: usize>(Image<T, D>);

/// A kernel's access to an [`UnsampledImage`], which it takes as a `tagwire::surface<T, D>`.
#[derive(Clone)]
pub struct UnsampledImageAccessor<T, const D: usize, M>(Image<T, D>, PhantomData<M>);

impl<T: Texel, const D: usize> SampledImage<T, D> {
    /// An image of `size`, width first, that holds a copy of `texels`, row by row.
    ///
    /// It fails as [`InvalidInput`](crate::ErrorKind::InvalidInput) if `texels` is empty or does not
    /// match `size`, or if the sampler has a mode that its coordinates or these texels do not allow.
    pub fn new(
        context: &Context<Cuda>,
        size: [usize; D],
        texels: &[T],
        sampler: Sampler,
    ) -> Result<Self> {
        let array = Array::new(context.session()?, size, texels)?;
        let object = array.texture(context.session()?, sampler)?;
        Ok(Self(Image { array, object, resource: Resource::new(context) }))
    }

    /// The width, height and depth, as far as there are any.
    pub fn size(&self) -> [usize; D] {
        self.0.array.size
    }

    /// Lets a kernel sample the image.
    pub fn read(&self) -> SampledImageAccessor<T, D> {
        SampledImageAccessor(self.0.clone())
    }
}

impl<T: Texel, const D: usize> UnsampledImage<T, D> {
    /// An image of `size`, width first, that starts as a copy of `texels`, row by row.
    ///
    /// It fails as [`InvalidInput`](crate::ErrorKind::InvalidInput) if `texels` is empty or does not
    /// match `size`.
    pub fn new(context: &Context<Cuda>, size: [usize; D], texels: &[T]) -> Result<Self> {
        let array = Array::new(context.session()?, size, texels)?;
        let object = array.surface(context.session()?)?;
        Ok(Self(Image { array, object, resource: Resource::new(context) }))
    }

    /// The width, height and depth, as far as there are any.
    pub fn size(&self) -> [usize; D] {
        self.0.array.size
    }

    /// Lets a kernel read the image.
    pub fn read(&self) -> UnsampledImageAccessor<T, D, Read> {
        UnsampledImageAccessor(self.0.clone(), PhantomData)
    }

    /// Lets a kernel write the image.
    pub fn write(&self) -> UnsampledImageAccessor<T, D, Write> {
        UnsampledImageAccessor(self.0.clone(), PhantomData)
    }

    /// Lets a kernel read and write the image.
    pub fn read_write(&self) -> UnsampledImageAccessor<T, D, ReadWrite> {
        UnsampledImageAccessor(self.0.clone(), PhantomData)
    }

    /// Waits for earlier writers, and copies the texels to the host. Fails if a writer did.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let (_turn, writers) = HostTurn::take(self.0.claim(Read::MODE))?;
        // SAFETY: we have the turn.
        writers.and_then(|()| unsafe { self.0.array.download(self.0.resource.context.session()?) })
    }
}

impl<T: Texel, const D: usize> Interop<Cuda> for SampledImageAccessor<T, D> {
    type Input = Texture<T, D>;
    type Return = Texture<T, D>;
}

impl<T: Texel, const D: usize, M: AccessMode> Interop<Cuda> for UnsampledImageAccessor<T, D, M> {
    type Input = Surface<T, D>;
    type Return = Surface<T, D>;
}

impl<T: Texel, const D: usize> Bind<Cuda> for SampledImageAccessor<T, D> {
    fn bind(&self, needs: &mut Needs<Cuda>) -> Result<Argument<Cuda>> {
        needs.claims.push(self.0.claim(Read::MODE));
        Ok(Argument::Object(self.0.object.clone()))
    }
}

impl<T: Texel, const D: usize, M: AccessMode> Bind<Cuda> for UnsampledImageAccessor<T, D, M> {
    fn bind(&self, needs: &mut Needs<Cuda>) -> Result<Argument<Cuda>> {
        needs.claims.push(self.0.claim(M::MODE));
        Ok(Argument::Object(self.0.object.clone()))
    }
}

#[derive(Clone)]
struct Image<T, const D: usize> {
    array: Array<T, D>,
    object: Handle<u64>,
    resource: Arc<Resource<Cuda>>,
}

impl<T, const D: usize> Image<T, D> {
    /// An image is always claimed whole, so any one range will do.
    fn claim(&self, mode: Mode) -> Claim<Cuda> {
        Claim { resource: self.resource.clone(), range: 0..1, mode }
    }
}
