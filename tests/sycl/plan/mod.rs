//! The checks of SYCL's test plan for CUDA interoperability. Those that can run on OpenCL too, do.

mod application;
mod cuda;
mod elements;
mod images;
mod native_types;
mod opencl;
mod visibility;

pub(crate) use native_types::trials as native_types;
use tagwire_sycl::{Cuda, OpenCl};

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

pub(crate) fn add_opencl(suite: &mut Suite<'_, OpenCl>) {
    opencl::add(suite);
    visibility::add(suite);
}
