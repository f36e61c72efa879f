//! What can be passed to a kernel.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::slice;

use crate::backend::Argument;
use crate::memory::Needs;
use crate::{AccessMode, Accessor, Backend, Data, Error, Result};

/// An argument of a kernel: an [`Accessor`], a [`LocalAccessor`], a number, a [`Value`], or on CUDA
/// an image's accessor.
#[expect(private_bounds, reason = "only this crate can present an argument to a driver")]
pub trait KernelArg<B: Backend>: Bind<B> {}

impl<B: Backend, A: Bind<B>> KernelArg<B> for A {}

/// Passes any `T`, such as a `#[repr(C)]` struct, by value. Numbers need no wrapper.
#[derive(Clone, Copy, Debug)]
pub struct Value<T>(pub T);

/// Uninitialised memory that the work-items of one group share.
///
/// An OpenCL kernel takes it as a `local T*`. A CUDA kernel takes it as a
/// `tagwire::local_accessor<T>`, which converts to a `T*` into dynamic shared memory.
///
/// ```no_run
/// # use tagwire_sycl::*;
/// # fn launch(queue: &Queue<Cuda>, kernel: &Kernel<Cuda>, data: &Buffer<f32, Cuda>) -> Result<()> {
/// let (range, scratch) = (NdRange::new([1024], [256]), LocalAccessor::<f32>::new(256));
/// // SAFETY: the kernel takes `(float*, tagwire::local_accessor<float>, float)`, and stays in bounds.
/// unsafe { queue.parallel_for(range, kernel, &[&data.read_write(), &scratch, &0.5_f32]) }?;
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct LocalAccessor<T> {
    length: usize,
    element: PhantomData<T>,
}

impl<T: Data> LocalAccessor<T> {
    /// Room for `length` elements in each work-group.
    pub fn new(length: usize) -> Self {
        Self { length, element: PhantomData }
    }
}

pub(crate) trait Bind<B: Backend> {
    /// The argument for the driver. What it touches is added to `needs`.
    fn bind(&self, needs: &mut Needs<B>) -> Result<Argument<B>>;
}

impl<T: Data, M: AccessMode, B: Backend> Bind<B> for Accessor<T, M, B> {
    fn bind(&self, needs: &mut Needs<B>) -> Result<Argument<B>> {
        needs.add(self);
        Ok(Argument::Memory(self.view.place().clone()))
    }
}

impl<T: Data, B: Backend> Bind<B> for LocalAccessor<T> {
    fn bind(&self, _: &mut Needs<B>) -> Result<Argument<B>> {
        match self.length.checked_mul(size_of::<T>()).map(u32::try_from) {
            // OpenCL refuses a size of zero.
            Some(Ok(size)) => {
                Ok(Argument::Local { size: size.max(1) as usize, alignment: align_of::<T>() })
            }
            _ => Err(Error::invalid(format!("{} elements exceed local memory", self.length))),
        }
    }
}

impl<T: Data, B: Backend> Bind<B> for Value<T> {
    fn bind(&self, _: &mut Needs<B>) -> Result<Argument<B>> {
        let start = (&raw const self.0).cast::<MaybeUninit<u8>>();
        // SAFETY: these are the value's own bytes, and padding is allowed for.
        Ok(Argument::Value(unsafe { slice::from_raw_parts(start, size_of::<T>()) }.into()))
    }
}

macro_rules! numbers {
    ($($number:ty)*) => {$(
        impl<B: Backend> Bind<B> for $number {
            fn bind(&self, needs: &mut Needs<B>) -> Result<Argument<B>> {
                Value(*self).bind(needs)
            }
        }
    )*};
}

numbers!(i8 u8 i16 u16 i32 u32 i64 u64 isize usize f32 f64);
