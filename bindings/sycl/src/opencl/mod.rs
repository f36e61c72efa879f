//! The OpenCL back end.

mod device;
mod library;
mod memory;
mod program;
mod queue;

pub use cl3::types::{
    cl_command_queue, cl_context, cl_device_id, cl_event, cl_kernel, cl_mem, cl_platform_id,
    cl_program,
};

use crate::{Backend, NativeTypes};

/// OpenCL 1.2 or later, through the ICD loader, which is loaded on first use. SVM needs 2.0.
#[derive(Clone, Copy, Debug)]
pub struct OpenCl;

impl Backend for OpenCl {
    const NAME: &'static str = "opencl";
}

impl NativeTypes for OpenCl {
    type Platform = cl_platform_id;
    type Device = cl_device_id;
    type Context = cl_context;
    type ContextReturn = cl_context;
    type Queue = cl_command_queue;
    type Event = cl_event;
    type Memory = cl_mem;
    type Program = cl_program;
    type Kernel = cl_kernel;
}
