//! SYCL's interoperability model over CUDA and OpenCL, with Tagwire messages as commands.
//!
//! A [`Queue`] runs native kernels, host tasks, sends and receives in the order that their
//! [`Accessor`]s demand. Every object can give its native handle ([`get_native`]) or be made from
//! one of yours ([`make_queue`] and its kin). The back end is a type: [`Cuda`] or [`OpenCl`].
//!
//! ```no_run
//! use tagwire_sycl::{Buffer, Context, Device, OpenCl, Program, Queue};
//!
//! let context = Context::new(&Device::<OpenCl>::first()?)?;
//! let queue = Queue::new(&context)?;
//! let source = "kernel void triple(global int *x) { x[get_global_id(0)] *= 3; }";
//! let triple = Program::build(&context, source, &[])?.kernel("triple")?;
//!
//! let mut values = [1, 2, 3, 4];
//! let buffer = Buffer::with_host_data(&context, &mut values)?;
//! // SAFETY: the kernel takes one pointer to `int`, and each work-item stays in its own element.
//! unsafe { queue.parallel_for(buffer.len(), &triple, &[&buffer.read_write()]) }?;
//! buffer.close()?;
//! assert_eq!(values, [3, 6, 9, 12]);
//! # Ok::<(), tagwire_sycl::Error>(())
//! ```

mod backend;
mod context;
pub mod cuda;
mod device;
mod event;
mod interop;
mod kernel;
mod memory;
pub mod opencl;
mod order;
mod queue;
mod vector;

pub use backend::{Backend, NativeTypes};
pub use context::Context;
pub use cuda::Cuda;
pub use device::{Device, Platform};
pub use event::Event;
pub use half::f16;
pub use interop::{
    BackendInput, BackendReturn, GetNative, Interop, get_native, make_context, make_device,
    make_event, make_kernel, make_queue,
};
pub use kernel::{Kernel, KernelArg, LocalAccessor, NdRange, Program, Value};
pub use memory::{
    AccessMode, Accessor, Buffer, ConstantAccessor, Data, HostAccessor, Read, ReadWrite, Span, Svm,
    Write, WriteMode,
};
pub use opencl::OpenCl;
pub use queue::{Handler, InteropHandle, Queue, Receive};
pub use tagwire_ucs::{Error, ErrorKind, Result};
pub use vector::{Lanes, Vector};
