//! The CUDA back end, and its images.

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
