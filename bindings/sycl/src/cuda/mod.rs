//! The CUDA back end, and its images.
//!
//! ```no_run
//! use tagwire_sycl::cuda::{SampledImage, Sampler, UnsampledImage};
//! # use tagwire_sycl::*;
//!
//! # fn blur(queue: &Queue<Cuda>, kernel: &Kernel<Cuda>, texels: &[Vector<f32, 4>]) -> Result<()> {
//! let input = SampledImage::new(queue.context(), [64, 48], texels, Sampler::default())?;
//! let output = UnsampledImage::new(queue.context(), [64, 48], texels)?;
//! // SAFETY: the kernel takes a `tagwire::texture<float4, 2>` and a `tagwire::surface<float4, 2>`.
//! unsafe { queue.parallel_for([64, 48], kernel, &[&input.read(), &output.write()]) }?;
//! let blurred = output.to_vec()?;
//! # Ok(()) }
//! ```

mod array;
mod device;
mod image;
mod library;
mod memory;
mod nvrtc;
mod program;
mod queue;
mod texel;

use std::ffi::c_void;

pub use cudarc::driver::sys::{CUcontext, CUdevice, CUevent, CUfunction, CUmodule, CUstream};
pub use image::{SampledImage, SampledImageAccessor, UnsampledImage, UnsampledImageAccessor};
pub use texel::{Addressing, Filtering, Sampler, Surface, Texel, Texture};

use crate::{Backend, NativeTypes};

/// The C++ types that kernels take local and image accessors as.
///
/// [`Program::build`](crate::Program::build) includes it. For `nvcc`, write it to a file.
pub const HEADER: &str = include_str!("tagwire.cuh");

/// NVIDIA's driver API, from CUDA 12.0 on. The driver and NVRTC are loaded on first use.
#[derive(Clone, Copy, Debug)]
pub struct Cuda;

impl Backend for Cuda {
    const NAME: &'static str = "cuda";
}

impl NativeTypes for Cuda {
    type Platform = ();
    type Device = CUdevice;
    type Context = CUcontext;
    type ContextReturn = Vec<CUcontext>;
    type Queue = CUstream;
    type Event = CUevent;
    type Memory = *mut c_void;
    type Program = CUmodule;
    type Kernel = CUfunction;
}
