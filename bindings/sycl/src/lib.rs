//! SYCL's interoperability model over CUDA and OpenCL, with Tagwire messages as commands.
//!
//! It orders messages with your own kernels, so that a halo exchange needs no stream
//! synchronisation. A [`Queue`] runs kernels, host tasks, sends and receives. Each such *command*
//! declares the memory that it reads and writes by [`Accessor`]s, and follows the earlier commands
//! that conflict with it. The back end is a type: [`Cuda`] or [`OpenCl`].
//!
//! # Example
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
//!
//! | To | Use |
//! |---|---|
//! | Send and receive between kernels | [`Queue`] |
//! | Allocate device or managed memory, and read it on the host | [`Buffer`], [`Svm`], [`HostAccessor`] |
//! | Build CUDA C++, PTX or OpenCL C, and launch it | [`Program`], [`Handler::parallel_for`] |
//! | Call a native library in order with the rest | [`Handler::host_task`] |
//! | Get a native handle, or wrap one of yours | [`get_native`], [`make_queue`] and the other `make_` functions |
//! | Use textures and surfaces | [`cuda`] |
//!
//! # Errors
//!
//! A call that submits a command fails only if it cannot submit it. The command's own failure comes from
//! [`Event::wait`] or [`Queue::wait`]. Any call may give these kinds:
//!
//! | Kind | When |
//! |---|---|
//! | [`Unsupported`](ErrorKind::Unsupported) | The driver, NVRTC or a device is missing. The message says which |
//! | [`InvalidInput`](ErrorKind::InvalidInput) | An object belongs to another [`Context`] |
//! | [`Limit`](ErrorKind::Limit) | Device or host memory has run out |
//! | [`Gpu`](ErrorKind::Gpu) | The driver reports any other failure |
//! | [`Forked`](ErrorKind::Forked) | A forked child uses a context that it inherited |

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
