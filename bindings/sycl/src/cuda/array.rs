//! The CUDA arrays that hold images, and the texture and surface objects over them.

use std::marker::PhantomData;
use std::{mem, ptr};

use cudarc::driver::sys::CUmemorytype::{CU_MEMORYTYPE_ARRAY, CU_MEMORYTYPE_HOST};
use cudarc::driver::sys::{
    CUDA_ARRAY3D_DESCRIPTOR, CUDA_ARRAY3D_SURFACE_LDST, CUDA_MEMCPY3D, CUDA_RESOURCE_DESC, CUarray,
    CUresourcetype,
};

use super::device::create;
use super::library::{call, obtain};
use super::queue::run_copy;
use super::{Cuda, Sampler, Texel};
use crate::backend::{Handle, Session};
use crate::memory::staging;
use crate::{Error, Result};

#[derive(Clone)]
pub(super) struct Array<T, const D: usize> {
    handle: Handle<CUarray>,
    pub(super) size: [usize; D],
    texel: PhantomData<T>,
}

impl<T: Texel, const D: usize> Array<T, D> {
    pub(super) fn new(session: &Session<Cuda>, size: [usize; D], texels: &[T]) -> Result<Self> {
        const { assert!(1 <= D && D <= 3, "an image has one to three dimensions") };
        let count = size.iter().try_fold(1_usize, |count, &side| count.checked_mul(side));
        if texels.is_empty() || count != Some(texels.len()) {
            return Err(Error::invalid(format!(
                "an image of {size:?} cannot be made of {} texels",
                texels.len()
            )));
        }
        let side = |d| size.get(d).copied().unwrap_or(0);
        let shape = CUDA_ARRAY3D_DESCRIPTOR {
            Width: side(0),
            Height: side(1),
            Depth: side(2),
            Format: T::FORMAT,
            NumChannels: 4,
            Flags: CUDA_ARRAY3D_SURFACE_LDST,
        };
        // SAFETY: an array is valid until it is destroyed.
        let handle = unsafe {
            create(
                &session.context,
                || obtain!(cuArray3DCreate_v2(&raw const shape)),
                |array| call!(cuArrayDestroy(array)),
            )
        };
        let handle = handle.map_err(|error| {
            Error::new(error.kind(), format!("cannot make an image of {size:?}: {error}"))
        })?;
        let array = Self { handle, size, texel: PhantomData };
        let copy = CUDA_MEMCPY3D {
            srcMemoryType: CU_MEMORYTYPE_HOST,
            srcHost: texels.as_ptr().cast(),
            ..array.copy_onto_itself()
        };
        // SAFETY: there are as many texels as the array holds, and nothing else knows of it yet.
        run_copy(session, |stream| unsafe { call!(cuMemcpy3DAsync_v2(&raw const copy, stream)) })?;
        Ok(array)
    }

    /// # Safety
    /// No kernel may be writing to the array.
    pub(super) unsafe fn download(&self, session: &Session<Cuda>) -> Result<Vec<T>> {
        let count = self.size.iter().product();
        let mut texels = staging(count)?;
        texels.resize(count, T::zeroed());
        let copy = CUDA_MEMCPY3D {
            dstMemoryType: CU_MEMORYTYPE_HOST,
            dstHost: texels.as_mut_ptr().cast(),
            ..self.copy_onto_itself()
        };
        // SAFETY: the caller's promise, and there is room.
        run_copy(session, |stream| unsafe { call!(cuMemcpy3DAsync_v2(&raw const copy, stream)) })?;
        Ok(texels)
    }

    pub(super) fn texture(&self, session: &Session<Cuda>, sampler: Sampler) -> Result<Handle<u64>> {
        let (resource, sampling) = (self.as_resource(), sampler.describe::<T>()?);
        let array = self.handle.clone();
        // SAFETY: the object is valid until it is destroyed, and keeps the array until then.
        unsafe {
            create(
                &session.context,
                || {
                    obtain!(cuTexObjectCreate(
                        &raw const resource,
                        &raw const sampling,
                        ptr::null()
                    ))
                },
                move |texture| call!(cuTexObjectDestroy(texture)).map(|()| drop(array)),
            )
        }
    }

    pub(super) fn surface(&self, session: &Session<Cuda>) -> Result<Handle<u64>> {
        let (resource, array) = (self.as_resource(), self.handle.clone());
        // SAFETY: the object is valid until it is destroyed, and keeps the array until then.
        unsafe {
            create(
                &session.context,
                || obtain!(cuSurfObjectCreate(&raw const resource)),
                move |surface| call!(cuSurfObjectDestroy(surface)).map(|()| drop(array)),
            )
        }
    }

    fn as_resource(&self) -> CUDA_RESOURCE_DESC {
        // SAFETY: zero is a valid value of every field, and reserved ones must have it.
        let mut resource: CUDA_RESOURCE_DESC = unsafe { mem::zeroed() };
        resource.resType = CUresourcetype::CU_RESOURCE_TYPE_ARRAY;
        resource.res.array.hArray = self.handle.raw();
        resource
    }

    /// A copy of the whole array, for the caller to turn one end of into packed host memory.
    fn copy_onto_itself(&self) -> CUDA_MEMCPY3D {
        let side = |d| self.size.get(d).copied().unwrap_or(1);
        let row = side(0) * size_of::<T>();
        let mut copy = mem::MaybeUninit::<CUDA_MEMCPY3D>::zeroed();
        // SAFETY: zero is a valid value of every field but these two.
        let blank = unsafe {
            (&raw mut (*copy.as_mut_ptr()).srcMemoryType).write(CU_MEMORYTYPE_ARRAY);
            (&raw mut (*copy.as_mut_ptr()).dstMemoryType).write(CU_MEMORYTYPE_ARRAY);
            copy.assume_init()
        };
        CUDA_MEMCPY3D {
            srcArray: self.handle.raw(),
            srcPitch: row,
            srcHeight: side(1),
            dstArray: self.handle.raw(),
            dstPitch: row,
            dstHeight: side(1),
            WidthInBytes: row,
            Height: side(1),
            Depth: side(2),
            ..blank
        }
    }
}
