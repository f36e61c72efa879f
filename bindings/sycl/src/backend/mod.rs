//! What a back end is: native types for users, and driver calls for this crate.

mod driver;
mod error;
mod handle;

use std::fmt::Debug;

pub(crate) use driver::{
    Argument, DeviceInfo, Devices, Launch, Memories, Place, Programs, Queues, Session,
};
pub(crate) use error::{build_failure, c_string, foreign};
pub(crate) use handle::Handle;

/// A native API that queues run on: [`Cuda`](crate::Cuda) or [`OpenCl`](crate::OpenCl).
#[expect(private_bounds, reason = "the driver calls are private, which also seals the trait")]
pub trait Backend: NativeTypes + Devices + Queues + Memories + Programs {
    /// The name in messages and test names.
    const NAME: &'static str;
}

/// The handle types of a native API.
pub trait NativeTypes: Copy + Debug + Send + Sync + 'static {
    /// `()` or `cl_platform_id`.
    type Platform: Copy + Debug + Eq;
    /// `CUdevice` or `cl_device_id`.
    type Device: Copy + Debug + Eq;
    /// `CUcontext` or `cl_context`.
    type Context: Copy + Debug + Eq;
    /// What a context is returned as: `Vec<CUcontext>` or `cl_context`.
    type ContextReturn;
    /// `CUstream` or `cl_command_queue`.
    type Queue: Copy + Debug + Eq;
    /// `CUevent` or `cl_event`.
    type Event: Copy + Debug + Eq;
    /// A buffer: a device address or a `cl_mem`.
    type Memory: Copy + Debug + Eq;
    /// `CUmodule` or `cl_program`.
    type Program: Copy + Debug + Eq;
    /// `CUfunction` or `cl_kernel`.
    type Kernel: Copy + Debug + Eq;
}
