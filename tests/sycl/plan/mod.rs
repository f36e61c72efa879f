//! The checks of SYCL's test plan for CUDA interoperability. Those that can run on OpenCL too, do.

mod application;
mod cuda;
mod elements;
mod images;
mod native_types;
mod opencl;

pub(crate) use native_types::trials as native_types;
pub(crate) use opencl::add as add_opencl;
use tagwire_sycl::Cuda;

use crate::harness::Suite;
use crate::native::Native;

pub(crate) fn add<B: Native>(suite: &mut Suite<'_, B>) {
    application::add(suite);
    elements::add(suite);
}

pub(crate) fn add_cuda(suite: &mut Suite<'_, Cuda>) {
    cuda::add(suite);
    images::add(suite);
}
